"""Run Dagster jobs in process, recording them in the instance that the UI reads."""

from typing import Any
from uuid import uuid4

import dagster as dg

from upgrade_pipeline.assets.report import IncompleteComparisonError
from upgrade_pipeline.assets.resources import COMPARISON_TAG, ProjectResource
from upgrade_pipeline.assets.steps import StepFailure
from upgrade_pipeline.assets.verdict import VERDICT_CHECK
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.definitions import defs
from upgrade_pipeline.domain.release import Release
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.orchestration.instance import (
    hold_database_connections,
    open_instance,
    translate_storage_errors,
)
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.comparisons import StoredComparison

QUIET_LOGGER_CONFIG = {"console": {"config": {"log_level": "CRITICAL"}}}
# The UI's job page lists only runs tagged with the job's code location.
CODE_LOCATION_TAGS = {".dagster/repository": "__repository__@upgrade_pipeline"}


def launch_compare(project: Project, request: RunRequest) -> Report:
    options = request.model_dump(exclude_defaults=True)
    job = defs.resolve_job_def("compare")
    if request.candidate_ref is None:
        job = _select_checks(job, [VERDICT_CHECK, *project.config.gates.enabled_gates])
    return _execute_comparison_job(project, job, {"dataset_snapshot": {"config": options}})


def launch_adapt(project: Project, max_spend: float | None) -> Report:
    ops_config = {"search_prompt": {"config": {"max_spend": max_spend}}}
    return _execute_comparison_job(project, defs.resolve_job_def("adapt"), ops_config)


def launch_promote(
    project: Project,
    comparison_id: str | None,
    *,
    by: str,
    reason: str,
    arm: str | None = None,
    release: str | None = None,
) -> Release:
    options = {"comparison_id": comparison_id, "by": by, "reason": reason, "arm": arm}
    ops_config = {"promote_release": {"config": options | {"release": release}}}
    result = _execute_job(project, defs.resolve_job_def("promote"), ops_config)
    promoted: Release = result.output_for_node("promote_release")
    return promoted


def _select_checks(job: dg.JobDefinition, check_names: list[str]) -> dg.JobDefinition:
    """Restrict `job` to the checks in `check_names`.

    Dagster stores an event for each planned check, even for a disabled gate.
    """
    asset_layer = job.asset_layer
    check_keys = {
        key for key in asset_layer.asset_graph.asset_check_keys if key.name in check_names
    }
    return job.get_subset(
        asset_selection=asset_layer.selected_asset_keys, asset_check_selection=check_keys
    )


def _execute_comparison_job(
    project: Project, job: dg.JobDefinition, ops_config: dict[str, Any]
) -> Report:
    """Execute `job` and return the report of its comparison, even one without a verdict."""
    try:
        result = _execute_job(project, job, ops_config)
    except IncompleteComparisonError as error:
        report: Report = error.report
        return report
    return StoredComparison(project.store, result.dagster_run.tags[COMPARISON_TAG]).load_report()


def _execute_job(
    project: Project, job: dg.JobDefinition, ops_config: dict[str, Any]
) -> dg.ExecuteInProcessResult:
    """Execute `job` with `ops_config`. Re-raise the original exception of a failed step."""
    resource = ProjectResource.from_project(project)
    run_id = str(uuid4())
    with (
        translate_storage_errors(project),
        open_instance(project) as instance,
        hold_database_connections(project, run_id),
    ):
        try:
            resource.lock_run(run_id)
            return job.execute_in_process(
                {"ops": ops_config, "loggers": QUIET_LOGGER_CONFIG},
                instance=instance,
                resources={"project": dg.ResourceDefinition.hardcoded_resource(resource)},
                run_id=run_id,
                tags=CODE_LOCATION_TAGS,
            )
        except StepFailure as failure:
            error: BaseException = failure.original_error
        except dg.DagsterExecutionInterruptedError:
            error = KeyboardInterrupt()
        finally:
            resource.release_locks()
    raise error
