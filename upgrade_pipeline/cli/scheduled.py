"""The `scheduled` command."""

from typing import Annotated

import typer

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    print_json,
)
from upgrade_pipeline.errors import NoVerdictError


def scheduled(
    if_configured: Annotated[
        bool, typer.Option("--if-configured", help="Exit 0 if the config has no `schedule`.")
    ] = False,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """List the provider's models, and compare each new one."""
    import asyncio

    from upgrade_pipeline.integrations.github.actions import append_to_step_file
    from upgrade_pipeline.model_watch.attempts import ModelWatch
    from upgrade_pipeline.orchestration.scheduled import compare_due_models
    from upgrade_pipeline.project import load_project

    project = load_project(config)
    if if_configured and project.config.schedule is None:
        typer.echo(f"{config} has no `schedule` section, so no models were listed.", err=True)
        if as_json:
            print('{"first_run": false, "compared": [], "retiring": []}')
        return
    model_watch = ModelWatch(project)
    outcome = compare_due_models(model_watch, asyncio.run(model_watch.poll_models()))
    if as_json:
        print_json(outcome.model_dump(mode="json"))
    else:
        print("\n".join(outcome.format_lines()))
    append_to_step_file("GITHUB_STEP_SUMMARY", outcome.render_markdown())
    if any(comparison.verdict == "incomplete" for comparison in outcome.compared):
        raise typer.Exit(NoVerdictError.exit_code)
