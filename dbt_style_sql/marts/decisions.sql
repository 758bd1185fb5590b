-- One row per live decision that `shadow` or `canary` has scored, or has failed to score.
-- For rates over all traffic, leave out the rows that are oversampled.
select * exclude (key, evaluators, attempts, is_masked)
    replace (coalesce(is_oversampled, false) as is_oversampled)
from {{ ref('stg_shadow_decisions') }}
where attempts > 0
