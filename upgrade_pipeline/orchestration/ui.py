"""Dagster's web server and daemon for one project, bound to the loopback interface."""

import os
import socket
import sys
from typing import NoReturn

from upgrade_pipeline.config.schema.service import CONFIG_ENV_VAR
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.orchestration.instance import open_instance
from upgrade_pipeline.project import Project

HOST = "127.0.0.1"  # The GraphQL API is unauthenticated.
WORKSPACE_YAML = """\
load_from:
  - python_module: {module_name: upgrade_pipeline.definitions, location_name: upgrade_pipeline}
"""


def require_free_port(port: int) -> None:
    """Raise UsageError if `port` cannot be bound on `HOST`."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UsageError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port."
        ) from error


def serve_ui(project: Project, port: int) -> NoReturn:
    """Replace this process with `dagster dev`, which handles signals and stops its children."""
    open_instance(project).dispose()
    home_directory = project.store.dagster_home
    write_text(home_directory / "workspace.yaml", WORKSPACE_YAML)
    options = ["--host", HOST, "--port", str(port), "--log-level", "warning"]
    # -P prevents the project's modules from shadowing Dagster's imports.
    python_command = [sys.executable, "-P", "-W", "ignore:Function `dev_command` is superseded"]
    os.chdir(project.root)
    os.execve(
        sys.executable,
        [
            *python_command,
            "-m",
            "dagster",
            "dev",
            "--workspace",
            str(home_directory / "workspace.yaml"),
            *options,
        ],
        os.environ
        | {"DAGSTER_HOME": str(home_directory), CONFIG_ENV_VAR: str(project.config_path)},
    )
