-- One row per comparison that reached a report.
select * from {{ source('comparisons') }}
