import dagster as dg
from upgrade_pipeline.assets.canary import canary
from upgrade_pipeline.assets.resources import ProjectResource
from upgrade_pipeline.assets.steps import translate_step_errors


@dg.schedule(
    job=canary,
    cron_schedule="*/15 * * * *",
    execution_timezone="UTC",
    default_status=dg.DefaultScheduleStatus.RUNNING,
)
@translate_step_errors
def canary_schedule(project: ProjectResource) -> dg.RunRequest | dg.SkipReason:
    """Check the rollout that config.yaml names under `canary:`, every 15 minutes."""
    if project.get_project().config.canary.candidate is None:
        return dg.SkipReason("The config has no canary.candidate.")
    return dg.RunRequest()
