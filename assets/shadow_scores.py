import asyncio
from datetime import date

import dagster as dg

from .resources import ProjectResource
from .steps import translate_step_errors

# end_offset=1 adds today, so that the latest partition includes every logged trace.
DAILY_PARTITIONS = dg.DailyPartitionsDefinition(start_date="2025-01-01", end_offset=1)


@dg.asset(partitions_def=DAILY_PARTITIONS, group_name="monitoring")
@translate_step_errors
def shadow_scores(
    context: dg.AssetExecutionContext, project: ProjectResource
) -> dg.MaterializeResult[None]:
    """One day's sample of production traces, de-identified and scored, including late arrivals."""
    from upgrade_pipeline.monitoring.ingestion import find_logs
    from upgrade_pipeline.monitoring.shadow import run_shadow_scoring

    loaded_project = project.get_project()
    until = date.fromisoformat(context.partition_key) if context.has_partition_key else date.max
    summary = asyncio.run(
        run_shadow_scoring(loaded_project, find_logs(loaded_project), until=until)
    )
    for note in summary.notes:
        context.log.warning(note)
    return dg.MaterializeResult(
        metadata={**summary.counts, "errors": summary.error_count, "new_bytes": summary.new_bytes}
    )
