-- One row per comparison and arm.
select * from {{ source('arms') }}
