-- One row per promotion and metric.
select * from {{ ref('stg_baselines') }}
