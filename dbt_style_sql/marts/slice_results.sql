-- One row per comparison, candidate arm and slice of the primary metric.
with slice_results as (select * from {{ ref('stg_slice_results') }}),

arms as (select comparison_id, arm, model from {{ ref('stg_arms') }}),

comparisons as (select comparison_id, created_at from {{ ref('stg_comparisons') }})

select slice_results.*, arms.model, comparisons.created_at
from slice_results
join comparisons using (comparison_id)
left join arms using (comparison_id, arm)
