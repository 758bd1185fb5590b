"""The Dagster resource that provides the project to the assets."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import dagster as dg
from pydantic import PrivateAttr

from upgrade_pipeline.comparison.stages import Comparison
from upgrade_pipeline.config.schema.service import CONFIG_ENV_VAR
from upgrade_pipeline.domain.provenance import generate_comparison_id
from upgrade_pipeline.errors import PipelineError, UsageError
from upgrade_pipeline.project import Project, load_project
from upgrade_pipeline.reporting.progress import ProgressReporter
from upgrade_pipeline.storage.comparisons import list_comparisons

COMPARISON_TAG = "upgrade-pipeline/comparison"

type StepContext = dg.AssetExecutionContext | dg.AssetCheckExecutionContext | dg.OpExecutionContext


class ProjectResource(dg.ConfigurableResource[None]):
    """The project whose config file UPGRADE_PIPELINE_CONFIG names."""

    # No config fields, since any client of the GraphQL port could set them.
    _project: Project | None = PrivateAttr(default=None)
    _is_local: bool = PrivateAttr(default=False)
    _comparison: Comparison | None = PrivateAttr(default=None)
    _locks: ExitStack = PrivateAttr(default_factory=ExitStack)

    @classmethod
    def from_project(cls, project: Project) -> Self:
        """Return a resource for `project`, for a run launched from the local CLI."""
        resource = cls()
        resource._project, resource._is_local = project, True
        return resource

    @property
    def is_local(self) -> bool:
        return self._is_local

    def get_project(self) -> Project:
        """Return the project, loading it on first use."""
        if self._project is None:
            self._project = load_project(Path(os.environ.get(CONFIG_ENV_VAR, "config.yaml")))
        return self._project

    def create_comparison(self, context: StepContext) -> Comparison:
        comparison_id = generate_comparison_id()
        context.instance.add_run_tags(context.run.run_id, {COMPARISON_TAG: comparison_id})
        return self._lock_comparison(comparison_id)

    def get_comparison(self, context: StepContext) -> Comparison:
        """Return the comparison that this run created, or else a previous one from `context`."""
        if self._comparison is None:
            self._comparison = self.open_comparison(_find_previous_comparison_id(context))
        return self._comparison

    def open_comparison(self, comparison_id: str) -> Comparison:
        # Tags and partition keys are untrusted, and comparison_id becomes part of a path.
        if comparison_id not in {
            stored.id for stored in list_comparisons(self.get_project().store)
        }:
            raise UsageError(f'No comparison "{comparison_id}". Launch `compare` to begin one.')
        return self._lock_comparison(comparison_id)

    def create_reporter(self, context: StepContext) -> ProgressReporter:
        """Return a reporter for the terminal of a local run, or else for the run's log."""
        return ProgressReporter(log_line=None if self._is_local else context.log.info)

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        if context.run:
            # A config error is raised by the first step, which reports it with its exit code.
            with suppress(PipelineError):
                self.lock_run(context.run.run_id)

    def lock_run(self, run_id: str) -> None:
        """Hold the lock by which the `abandoned_runs` sensor knows that `run_id` is alive."""
        store = self.get_project().store
        self._locks.enter_context(store.create_lock(format_run_lock_name(run_id)))
        self._locks.callback(
            store.get_lock_path(format_run_lock_name(run_id)).unlink, missing_ok=True
        )

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        self.release_locks()

    def release_locks(self) -> None:
        self._locks.close()

    def _lock_comparison(self, comparison_id: str) -> Comparison:
        """Return the comparison, locked against other runs and `prune` until `release_locks`."""
        if self._comparison and self._comparison.stored.id == comparison_id:
            return self._comparison
        self._comparison = comparison = Comparison(self.get_project(), comparison_id)
        self._locks.enter_context(comparison.stored.create_lock())
        return comparison


def format_run_lock_name(run_id: str) -> str:
    return f"run-{run_id}"


def _find_previous_comparison_id(context: StepContext) -> str:
    """Return the comparison id of the run being re-executed, or else the latest id."""
    run = context.instance.get_run_by_id(context.run.run_id)
    if run and COMPARISON_TAG in run.tags:
        return str(run.tags[COMPARISON_TAG])
    event = context.instance.get_latest_materialization_event(dg.AssetKey("dataset_snapshot"))
    if event is None or event.asset_materialization is None:
        raise UsageError("No comparison has begun. Launch the `compare` job first.")
    return str(event.asset_materialization.metadata["comparison_id"].value)
