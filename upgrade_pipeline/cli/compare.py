"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    Mode,
    Objective,
    exit_with_verdict,
    print_stderr,
)


def compare(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE [FILE]",
            help="One file with both models, or the baseline's file and then the candidate's.",
        ),
    ],
    baseline: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that runs today.")
    ] = None,
    candidate: Annotated[
        list[str] | None,
        typer.Option(metavar="MODEL", help="A model to compare with it. Can be repeated."),
    ] = None,
    primary: Annotated[
        str | None,
        typer.Option(metavar="METRIC", help="The metric that decides, if there are several."),
    ] = None,
    guardrail: Annotated[
        list[str] | None,
        typer.Option(metavar="METRIC", help="A metric that must not get worse. Can be repeated."),
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(metavar="X", help="The loss that you can accept. The default is -0.02."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Human labels for a random sample of the examples."),
    ] = None,
    mode: Mode = None,
    objective: Objective = None,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Give a verdict on recorded results. A config is optional."""
    import asyncio

    from upgrade_pipeline.comparison.publishing import write_reports
    from upgrade_pipeline.comparison.recorded.compare import compare_in_project
    from upgrade_pipeline.comparison.recorded.policy import PolicyOverrides
    from upgrade_pipeline.project import load_project

    project = load_project(config, required=False)
    overrides = PolicyOverrides(primary, guardrail or (), margin, mode, objective)
    report, results = asyncio.run(
        compare_in_project(
            project, files, overrides, baseline=baseline, candidates=candidate or (), labels=labels
        )
    )
    print_stderr(f"Reports: {write_reports(project, report, results)}")
    exit_with_verdict(report, as_json=as_json)
