"""The per-project Dagster instance, shared by the CLI and the UI."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import dagster as dg
from filelock import FileLock

from upgrade_pipeline.errors import NoVerdictError
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.project import Project

# Contains no path, so the project directory is relocatable.
INSTANCE_YAML = """\
telemetry: {enabled: false}
nux: {enabled: false}
# What a target prints may hold secrets, so it is not stored.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
run_queue: {dequeue_interval_seconds: 1, max_concurrent_runs: 8}
"""


def open_instance(project: Project) -> dg.DagsterInstance:
    home_directory = project.store.dagster_home
    project.store.ensure_directory()
    home_directory.mkdir(parents=True, exist_ok=True)
    # Dagster creates its tables on first use, and fails if two processes do so at once.
    with FileLock(home_directory / "setup.lock"):
        if not (home_directory / "dagster.yaml").exists():
            write_text(home_directory / "dagster.yaml", INSTANCE_YAML)
        return dg.DagsterInstance.from_config(str(home_directory))


@contextmanager
def translate_storage_errors(project: Project) -> Iterator[None]:
    """Convert SQLite errors from the Dagster storage of `project` to NoVerdictError."""
    try:
        yield
    except Exception as error:
        driver_error = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's error.
        if not isinstance(driver_error, sqlite3.DatabaseError):
            raise
        raise NoVerdictError(
            f"Dagster cannot write its storage in {project.store.dagster_home}: {driver_error}. "
            "Check the "
            "disk's free space and the permissions. If that directory is corrupt, delete it: "
            "your results are not in it."
        ) from None


@contextmanager
def hold_database_connections(project: Project, run_id: str) -> Iterator[None]:
    """Hold an idle connection to each Dagster database that run `run_id` writes.

    Dagster reconnects for each event, and SQLite calls fsync whenever its last connection closes.
    An idle connection avoids several hundred fsync calls per run.
    """
    history_directory = project.store.dagster_home / "history"
    with ExitStack() as exit_stack:
        if (history_directory / "runs").is_dir():  # False if dagster.yaml configures other storage.
            for name in ("runs.db", "runs/index.db", f"runs/{run_id}.db"):
                connection = exit_stack.enter_context(
                    closing(sqlite3.connect(history_directory / name, timeout=60))
                )
                connection.executescript("pragma journal_mode = wal; select * from sqlite_master")
        yield
