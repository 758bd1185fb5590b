-- One row per comparison, candidate arm and metric.
select * from {{ source('metric_results') }}
