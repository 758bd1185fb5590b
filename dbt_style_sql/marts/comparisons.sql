-- One row per comparison. The verdict and the candidate are the recommended arm's.
with comparisons as (select * from {{ ref('stg_comparisons') }}),

arms as (select * from {{ ref('stg_arms') }})

select
    comparisons.*,
    baseline.model as baseline_model,
    baseline.prompt as baseline_prompt,
    candidate.model as candidate_model,
    candidate.prompt as candidate_prompt
from comparisons
left join arms as baseline
    on baseline.comparison_id = comparisons.comparison_id and baseline.arm = 'baseline'
left join arms as candidate
    on candidate.comparison_id = comparisons.comparison_id and candidate.arm = comparisons.recommended
