"""The `canary` command."""

from typing import Annotated, Literal

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, print_stderr


def canary(
    baseline: Annotated[
        str | None, typer.Option(metavar="VALUE", help="What serves today.")
    ] = None,
    candidate: Annotated[
        str | None, typer.Option(metavar="VALUE", help="What is rolling out.")
    ] = None,
    by: Annotated[
        Literal["model", "prompt", "release"] | None,
        typer.Option(help="The logged field that names the arm. Default: model."),
    ] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Decide a rollout from live traffic: exit 0 to promote, 10 to wait, 20 to roll back."""
    import asyncio

    from upgrade_pipeline.monitoring.canary.check import check_canary, resolve_arms
    from upgrade_pipeline.project import load_project
    from upgrade_pipeline.reporting.renderers.canary import format_canary_report

    project = load_project(config)
    report, page_path = asyncio.run(
        check_canary(project, resolve_arms(project, baseline, candidate, by))
    )
    print_stderr(f"Report: {page_path}")
    print(report.model_dump_json(indent=2) if as_json else format_canary_report(report))
    raise typer.Exit(report.exit_code)
