-- One row per drift check, source, metric and slice.
select * from {{ source('drift_signals') }}
