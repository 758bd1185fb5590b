"""The `drift` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, print_json
from upgrade_pipeline.errors import UsageError

SummaryOption = Annotated[Path | None, typer.Option(metavar="FILE", help="A summary, in JSON.")]


def drift(
    baseline: SummaryOption = None,
    current: SummaryOption = None,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Check current metrics against the promoted baseline, or one summary against another."""
    from upgrade_pipeline.monitoring.drift.rendering import format_drift_report
    from upgrade_pipeline.project import load_project

    if baseline and current:
        from upgrade_pipeline.monitoring.drift.summaries import compare_summaries

        drift_report = compare_summaries(
            baseline, current, load_project(config, required=False).config
        )
    elif baseline or current:
        raise UsageError("--baseline and --current go together. Give both, or neither.")
    else:
        from upgrade_pipeline.monitoring.drift.check import check_drift

        drift_report = check_drift(load_project(config))
    if as_json:
        print_json(drift_report.model_dump())
    print(format_drift_report(drift_report), file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(drift_report.exit_code)
