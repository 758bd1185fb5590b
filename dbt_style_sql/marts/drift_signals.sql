-- One row per drift check, source, metric and slice. A null slice is the whole.
select * from {{ ref('stg_drift_signals') }}
