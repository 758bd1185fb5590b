from typing import Any

import dagster as dg

from .arm_runs import arm_runs, report_partitions, run_missing_calls
from .dataset_snapshot import dataset_snapshot
from .resources import ProjectResource
from .steps import translate_step_errors


@dg.op(
    ins={"snapshot": dg.In(dg.Nothing), "earlier_runs": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing)
)
@translate_step_errors
def run_calls(context: dg.OpExecutionContext, project: ProjectResource) -> None:
    """Call every arm's target side by side, and score each output as it arrives."""
    run_missing_calls(project.get_comparison(context), project.create_reporter(context))


@dg.op(ins={"calls": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing))
@translate_step_errors
def summarize_scores(context: dg.OpExecutionContext, project: ProjectResource) -> None:
    """Report the `arm_runs` partitions that were filled, and count the scores."""
    comparison = project.get_comparison(context)
    report_partitions(context, comparison)
    context.add_output_metadata(
        {"comparison_id": comparison.stored.id, **comparison.count_scores()}
    )


@dg.graph_asset(
    group_name="comparison",
    ins={
        "snapshot": dg.AssetIn(dataset_snapshot.key, dagster_type=dg.Nothing),
        "earlier_runs": dg.AssetIn(arm_runs.key, dagster_type=dg.Nothing),
    },
)
def judge_scores(snapshot: None, earlier_runs: None) -> Any:
    """Each evaluator's score for each output of each arm."""
    return summarize_scores(calls=run_calls(snapshot=snapshot, earlier_runs=earlier_runs))
