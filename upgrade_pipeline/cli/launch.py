"""Launches or estimates a comparison, for the commands that take a run request."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from upgrade_pipeline.cli.common import (
    exit_with_verdict,
    print_json,
    print_stderr,
)
from upgrade_pipeline.formatting import format_count, format_usd

if TYPE_CHECKING:
    from upgrade_pipeline.comparison.cost_estimation.estimate import CostEstimate
    from upgrade_pipeline.comparison.request import RunRequest
    from upgrade_pipeline.domain.report import Report


def run_or_estimate(config: Path, request: RunRequest, *, dry_run: bool, as_json: bool) -> None:
    if dry_run:
        from upgrade_pipeline.comparison.cost_estimation.estimate import estimate_cost
        from upgrade_pipeline.project import load_project

        print_estimate(estimate_cost(load_project(config), request), as_json)
    else:
        exit_with_verdict(execute_run_request(config, request), as_json=as_json)


def execute_run_request(config: Path, request: RunRequest) -> Report:
    """Run `request` on the project at `config`, and print the path of the HTML report."""
    from upgrade_pipeline.project import load_project
    from upgrade_pipeline.user_code.loader import redirect_stdout_to_stderr

    project = load_project(config)
    from upgrade_pipeline.comparison.publishing import get_report_directory
    from upgrade_pipeline.orchestration.local import launch_compare

    # A timed-out call may keep printing after its event loop has closed.
    with redirect_stdout_to_stderr():
        report = launch_compare(project, request)
    print_stderr(f"Report: {get_report_directory(project, report.comparison_id) / 'report.html'}")
    return report


def print_estimate(cost_estimate: CostEstimate, as_json: bool) -> None:
    if as_json:
        print_json(cost_estimate.model_dump(mode="json"))
        return
    print(
        f"The config and data are valid: {format_count(cost_estimate.examples, 'example')}, "
        f"{format_count(cost_estimate.repeats, 'repeat')}. No call was made.\n"
    )
    for line in cost_estimate.lines:
        cached = f" ({line.cached:,} cached)" if line.cached else ""
        is_upper_bound = line.name == "judge" and line.calls and cost_estimate.calls.target
        calls = f"{'at most ' if is_upper_bound else ''}{format_count(line.calls, 'call')}{cached}"
        cost = _format_usd_range(*line.cost_range_usd) if line.cost_range_usd else "price unknown"
        basis = f", {line.basis}" if line.cost_usd else ""
        print(f"  {line.name} ({line.model}): {calls}, {cost}{basis}")
    for reuse in cost_estimate.reuse:
        if text := reuse.describe_reuse(datetime.now(UTC)):
            print(f"  Cache of {reuse.arm}: {text}.")
    calls = format_count(cost_estimate.calls.target + cost_estimate.calls.judge, "call")
    total_range_usd = cost_estimate.cost_range_usd
    cost = (
        f"for about {_format_usd_range(*total_range_usd)}"
        if total_range_usd
        else "at an unknown cost"
    )
    print(f"\nA full run makes at most {calls}, {cost}.")
    if selection_range_usd := cost_estimate.selection_cost_range_usd:
        print(
            "Selection stops once the choice is clear, so this run costs "
            f"{_format_usd_range(*selection_range_usd)}."
        )
    if extra_repeats := cost_estimate.max_extra_repeats:
        print(
            f"A result close to the margin adds up to {format_count(extra_repeats, 'repeat')} "
            "(decision.extra_repeats)."
        )
    if cost_estimate.batch_cap_usd:
        cap = format_usd(cost_estimate.batch_cap_usd * 1.05)  # Rounding subtracts up to 5%.
        print(
            "A batch must fit under --max-spend at the most that it can cost. "
            f"About {cap} lets each batch be submitted in full."
        )


def _format_usd_range(low_usd: float, high_usd: float) -> str:
    return " to ".join(dict.fromkeys([format_usd(low_usd), format_usd(high_usd)]))
