-- One row per comparison, arm, metric and example: the unit that every statistic uses.
with scores as (select * from {{ ref('scores') }})

select
    comparison_id,
    arm,
    model,
    metric,
    example_id,
    avg(score) as score,
    count(score) as repeats,
    max(score) - min(score) as spread
from scores
group by all
