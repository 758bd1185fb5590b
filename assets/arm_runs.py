import asyncio

import dagster as dg

from upgrade_pipeline.comparison.continuation import Partition
from upgrade_pipeline.comparison.stages import ArmRun, Comparison
from upgrade_pipeline.errors import NoVerdictError, UsageError, suggest_closest_name
from upgrade_pipeline.reporting.progress import ProgressReporter

from .dataset_snapshot import dataset_snapshot
from .partitions import (
    ARM_RUN_PARTITIONS,
    format_partition_key,
    list_partitions,
    parse_comparison_id,
)
from .resources import ProjectResource
from .steps import translate_step_errors


@dg.asset(deps=[dataset_snapshot], partitions_def=ARM_RUN_PARTITIONS, group_name="comparison")
@translate_step_errors
def arm_runs(
    context: dg.AssetExecutionContext, project: ProjectResource
) -> dg.MaterializeResult[None]:
    """One arm's outputs for one repeat, partitioned by comparison:arm:repeat.

    The `compare` job materializes all partitions together, so that the arms run concurrently.
    Materializing one partition executes only the calls that it lacks, and deletes nothing.
    """
    key = context.partition_key
    comparison = project.open_comparison(parse_comparison_id(key))
    partitions = list_partitions(comparison.provenance)
    if key not in partitions:
        raise UsageError(
            f'The comparison has no partition "{key}". {suggest_closest_name(key, partitions)}'
        )
    run_missing_calls(comparison, project.create_reporter(context), partitions[key])
    for arm_run in comparison.summarize_partitions():
        if (arm_run.arm, arm_run.repeat) == partitions[key]:
            return dg.MaterializeResult(metadata=_build_run_metadata(arm_run))
    raise NoVerdictError(f"No call was made. {comparison.provenance.halted}")


def run_missing_calls(
    comparison: Comparison,
    reporter: ProgressReporter,
    partition: Partition | None = None,
) -> None:
    with reporter:
        asyncio.run(comparison.run_missing_calls(partition, reporter.report_progress))


def report_partitions(context: dg.OpExecutionContext, comparison: Comparison) -> None:
    """Record a materialization for every partition of `comparison` from another asset's step.

    The UI cannot launch a job with a partitioned asset without a selected partition, and a
    comparison's partitions do not exist until it has started.
    """
    partitions = list_partitions(comparison.provenance)
    for arm_run in comparison.summarize_partitions():
        key = format_partition_key(comparison.stored.id, arm_run.arm, arm_run.repeat)
        if key not in partitions:
            continue  # A repeat from `decision.extra_repeats` has no partition.
        event = dg.AssetMaterialization(
            arm_runs.key, partition=key, metadata=_build_run_metadata(arm_run)
        )
        context.log_event(event)


def _build_run_metadata(arm_run: ArmRun) -> dict[str, float | str]:
    return arm_run.model_dump(exclude={"arm", "repeat"}, exclude_none=True)
