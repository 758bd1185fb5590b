-- One row per comparison, candidate arm and flipped example.
select * from {{ source('flips') }}
