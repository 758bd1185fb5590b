-- One row per comparison, candidate arm and metric.
with metric_results as (select * from {{ ref('stg_metric_results') }}),

arms as (select comparison_id, arm, model from {{ ref('stg_arms') }}),

comparisons as (select comparison_id, created_at from {{ ref('stg_comparisons') }})

select metric_results.*, arms.model, comparisons.created_at
from metric_results
join comparisons using (comparison_id)
left join arms using (comparison_id, arm)
