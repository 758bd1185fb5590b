import dagster as dg

from .dataset_snapshot import dataset_snapshot
from .judge_scores import judge_scores
from .report import report
from .verdict import verdict

compare = dg.define_asset_job(
    "compare",
    selection=[dataset_snapshot, judge_scores, verdict, report],
    description="Compare the candidate with the baseline. Needs no config.",
)
