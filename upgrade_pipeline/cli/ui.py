"""The `ui` command."""

from typing import Annotated

import typer

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    ConfigPath,
    print_stderr,
)


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Start Dagster's web server and daemon for this project."""
    from upgrade_pipeline.orchestration.ui import HOST, require_free_port, serve_ui
    from upgrade_pipeline.project import load_project

    project = load_project(config)
    require_free_port(port)
    print_stderr(
        f"Starting Dagster at http://{HOST}:{port}. It takes a few seconds. Ctrl-C stops it."
    )
    serve_ui(project, port)
