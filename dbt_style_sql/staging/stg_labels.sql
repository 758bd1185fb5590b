-- One row per answer that was labelled, skipped or exported.
select * from {{ source('labels') }}
