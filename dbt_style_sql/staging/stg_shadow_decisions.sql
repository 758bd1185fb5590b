-- One row per sampled live decision.
select * from {{ source('shadow_decisions') }}
