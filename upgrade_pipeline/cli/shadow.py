"""The `shadow` command."""

from pathlib import Path
from typing import Annotated

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, print_json, print_stderr
from upgrade_pipeline.errors import NoVerdictError, UsageError


def shadow(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Decision logs. By default, shadow.source.")
    ] = None,
    rate: Annotated[float | None, typer.Option(help="The share to sample, from 0 to 1.")] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Sample logged live decisions, de-identify and score them, and queue the failures."""
    import asyncio

    from upgrade_pipeline.monitoring.ingestion import find_logs
    from upgrade_pipeline.monitoring.shadow import run_shadow_scoring
    from upgrade_pipeline.project import load_project

    if rate is not None and not 0 <= rate <= 1:
        raise UsageError(f"--rate is {rate:g}. Give a share from 0 to 1, such as 0.05.")
    project = load_project(config)
    result = asyncio.run(run_shadow_scoring(project, files or find_logs(project), sample_rate=rate))
    for note in result.notes:
        print_stderr(note)
    if as_json:
        print_json(result.counts)
    else:
        print(result.summary)
    if result.error_count and not result.counts["scored"]:
        raise typer.Exit(NoVerdictError.exit_code)
