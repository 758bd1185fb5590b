-- One row per comparison, candidate arm and example whose majority result changed.
with flips as (select * from {{ ref('stg_flips') }}),

arms as (select comparison_id, arm, model from {{ ref('stg_arms') }}),

comparisons as (select comparison_id, created_at from {{ ref('stg_comparisons') }})

select flips.*, arms.model, comparisons.created_at
from flips
join comparisons using (comparison_id)
left join arms using (comparison_id, arm)
