-- One row per comparison, arm, example, repeat and metric.
-- A failed call has the worst score in range. A score that is missing or does not apply is null.
with scores as (select * from {{ ref('stg_scores') }}),

arms as (select comparison_id, arm, model from {{ ref('stg_arms') }})

select scores.*, arms.model
from scores
left join arms using (comparison_id, arm)
