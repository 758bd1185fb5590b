-- One row per comparison and example, as its dataset had it at the time.
with cases as (select * from {{ ref('stg_cases') }}),

comparisons as (select comparison_id, dataset_version from {{ ref('stg_comparisons') }})

select comparisons.comparison_id, cases.*
from comparisons
join cases using (dataset_version)
