from datetime import timedelta

import dagster as dg
from upgrade_pipeline.assets.drift_signals import drift_signals
from upgrade_pipeline.assets.resources import ProjectResource
from upgrade_pipeline.assets.shadow_scores import shadow_scores
from upgrade_pipeline.assets.steps import translate_step_errors

shadow = dg.define_asset_job(
    "shadow",
    selection=[shadow_scores, drift_signals],
    description="Score a day's sample of live decisions, then check for drift.",
)


@dg.schedule(
    job=shadow,
    cron_schedule="15 0 * * *",
    execution_timezone="UTC",
    default_status=dg.DefaultScheduleStatus.RUNNING,
)
@translate_step_errors
def shadow_schedule(
    context: dg.ScheduleEvaluationContext, project: ProjectResource
) -> dg.RunRequest | dg.SkipReason:
    """Request a nightly `shadow` run for the previous UTC day."""
    if project.get_project().config.shadow.source is None:
        return dg.SkipReason("The config has no shadow.source.")
    day = (context.scheduled_execution_time - timedelta(days=1)).date().isoformat()
    return dg.RunRequest(run_key=day, partition_key=day)
