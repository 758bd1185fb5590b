"""The Dagster code location. UPGRADE_PIPELINE_CONFIG names the project's config file."""

import dagster as dg

from upgrade_pipeline.assets.adapt import adapt
from upgrade_pipeline.assets.arm_runs import arm_runs
from upgrade_pipeline.assets.canary import canary
from upgrade_pipeline.assets.dataset_snapshot import dataset_snapshot
from upgrade_pipeline.assets.drift_baseline import drift_baseline, promote
from upgrade_pipeline.assets.drift_signals import drift_signals
from upgrade_pipeline.assets.gates import gates
from upgrade_pipeline.assets.jobs import compare
from upgrade_pipeline.assets.judge_scores import judge_scores
from upgrade_pipeline.assets.report import report
from upgrade_pipeline.assets.resources import ProjectResource
from upgrade_pipeline.assets.shadow_scores import shadow_scores
from upgrade_pipeline.assets.verdict import verdict
from upgrade_pipeline.sensors.abandoned_runs import abandoned_runs
from upgrade_pipeline.sensors.canary_schedule import canary_schedule
from upgrade_pipeline.sensors.new_models import new_models
from upgrade_pipeline.sensors.shadow_schedule import shadow, shadow_schedule

defs = dg.Definitions(
    assets=[
        dataset_snapshot,
        arm_runs,
        judge_scores,
        verdict,
        report,
        drift_baseline,
        shadow_scores,
        drift_signals,
    ],
    asset_checks=[gates],
    jobs=[compare, promote, shadow, adapt, canary],
    schedules=[shadow_schedule, canary_schedule],
    sensors=[new_models, abandoned_runs],
    resources={"project": ProjectResource()},
    # Starting a process per step would take several times longer than a small comparison.
    executor=dg.in_process_executor,
)
