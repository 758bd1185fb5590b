-- One row per comparison, arm, example and repeat, from the call's last revision, with its text.
with parts as not materialized (select * from {{ source('calls') }}),

current_rows as (
    select parts.* exclude (revision)
    from parts
    anti join (select * from {{ source('calls') }} where revision > 0) as later
        on later.comparison_id = parts.comparison_id
        and later.arm = parts.arm
        and later.example_id = parts.example_id
        and later.repeat = parts.repeat
        and later.revision > coalesce(parts.revision, 0)
)

select calls.* exclude (text_part, text_row) replace (
    coalesce(texts.answer, calls.answer) as answer,
    coalesce(texts.output, calls.output) as output,
    coalesce(texts.tool_calls, calls.tool_calls) as tool_calls
)
from current_rows as calls
left join {{ source('call_text') }} as texts using (text_part, text_row)
