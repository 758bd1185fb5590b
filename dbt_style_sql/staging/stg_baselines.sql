-- One row per promotion and metric.
select * from {{ source('baselines') }}
