-- One row per comparison, candidate arm and slice.
select * from {{ source('slice_results') }}
