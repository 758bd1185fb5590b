import dagster as dg
from filelock import Timeout
from upgrade_pipeline.assets.resources import ProjectResource, format_run_lock_name
from upgrade_pipeline.assets.steps import translate_step_errors

from upgrade_pipeline.storage.layout import Store

_ACTIVE_STATUSES = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


@dg.sensor(
    minimum_interval_seconds=15,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Ends each run whose process was killed, which frees its slot in the queue.",
)
@translate_step_errors
def abandoned_runs(context: dg.SensorEvaluationContext, project: ProjectResource) -> dg.SkipReason:
    # Dagster's own run monitoring cannot check the process of a local or command-line run.
    instance, store = context.instance, project.get_project().store
    runs = instance.get_runs(dg.RunsFilter(statuses=_ACTIVE_STATUSES))
    abandoned = [run for run in runs if _is_abandoned(store, run.run_id)]
    for run in abandoned:
        if run.status == dg.DagsterRunStatus.CANCELING:
            instance.report_run_canceled(run)
        else:
            instance.report_run_failed(run, "The run's process was killed. Its calls are cached.")
        store.get_lock_path(format_run_lock_name(run.run_id)).unlink(missing_ok=True)
    return dg.SkipReason(f"Abandoned runs ended: {len(abandoned)}.")


def _is_abandoned(store: Store, run_id: str) -> bool:
    """Return whether the lock of `run_id` was left behind. A run that ends normally deletes it."""
    lock_name = format_run_lock_name(run_id)
    if not store.get_lock_path(lock_name).exists():
        return False
    try:
        with store.create_lock(lock_name).acquire(blocking=False):
            return True
    except Timeout:
        return False
