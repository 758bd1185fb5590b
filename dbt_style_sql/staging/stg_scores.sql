-- One row per comparison, arm, example, repeat and metric, from the call's last revision.
with parts as not materialized (select * from {{ source('scores') }}),

current_rows as (
    select parts.* exclude (revision)
    from parts
    anti join (select * from {{ source('scores') }} where revision > 0) as later
        on later.comparison_id = parts.comparison_id
        and later.arm = parts.arm
        and later.example_id = parts.example_id
        and later.repeat = parts.repeat
        and later.revision > coalesce(parts.revision, 0)
)

select * from current_rows
