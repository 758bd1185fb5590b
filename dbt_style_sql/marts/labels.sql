-- One row per human label, with the comparison and arm that it was given in.
with labels as (select * from {{ ref('stg_labels') }} where status = 'labelled'),

arms as (select comparison_id, arm, model from {{ ref('stg_arms') }})

select label_id, comparison_id, arm, arms.model, example_id, metric, label, created_at
from labels
left join arms using (comparison_id, arm)
