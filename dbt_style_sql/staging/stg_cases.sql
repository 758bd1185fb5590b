-- One row per dataset version and example, with its text.
select cases.* exclude (text_part, text_row) replace (
    coalesce(texts.inputs, cases.inputs) as inputs,
    coalesce(texts.reference, cases.reference) as reference,
    coalesce(texts.checks, cases.checks) as checks
)
from {{ source('cases') }} as cases
left join {{ source('case_text') }} as texts using (text_part, text_row)
