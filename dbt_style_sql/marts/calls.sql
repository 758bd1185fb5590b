-- One row per comparison, arm, example and repeat.
with calls as (select * from {{ ref('stg_calls') }}),

arms as (select comparison_id, arm, model, prompt from {{ ref('stg_arms') }})

select calls.*, arms.model, arms.prompt
from calls
left join arms using (comparison_id, arm)
