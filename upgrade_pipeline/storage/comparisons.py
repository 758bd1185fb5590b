"""Persists a comparison's records, results and report."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
from filelock import FileLock
from pydantic import BaseModel

from upgrade_pipeline.domain.provenance import Provenance
from upgrade_pipeline.domain.report import SCHEMA_VERSION, Report
from upgrade_pipeline.domain.results import CALL_KEY, Results
from upgrade_pipeline.errors import NoVerdictError, UsageError, suggest_closest_name
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.storage import tables
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.report_rows import build_report_frames
from upgrade_pipeline.storage.snapshots import load_snapshot
from upgrade_pipeline.storage.text import load_text
from upgrade_pipeline.storage.versions import parse_versioned_json
from upgrade_pipeline.storage.views import refresh_database


@dataclass(frozen=True)
class StoredComparison:
    """Results are appended in numbered revisions, and a `Provenance` names the last one it covers.

    A report therefore keeps the rows that it was drawn from when a partition is filled later.
    """

    store: Store
    id: str

    @property
    def directory(self) -> Path:
        return self.store.get_record_path(self.id, "report").parent

    @property
    def has_report(self) -> bool:
        return self.has_record("report")

    @property
    def has_results(self) -> bool:
        return self.store.get_part_path(tables.CALLS, self.id).exists()

    def create_lock(self) -> FileLock:
        """Return the lock that a run holds while it works on this comparison."""
        return self.store.create_lock(self.id)

    def has_record(self, name: str) -> bool:
        return self.store.get_record_path(self.id, name).exists()

    def save_record(self, name: str, record: BaseModel) -> None:
        self.store.ensure_directory()
        write_text(self.store.get_record_path(self.id, name), record.model_dump_json())

    def load_record[ModelT: BaseModel](self, name: str, model_class: type[ModelT]) -> ModelT:
        path = self.store.get_record_path(self.id, name)
        try:
            return parse_versioned_json(path.read_bytes(), model_class, SCHEMA_VERSION, path)
        except (ValueError, FileNotFoundError) as error:
            raise NoVerdictError(
                f"{path} is missing or corrupt. Run the comparison again: "
                "the journal still holds every paid call."
            ) from error

    def append_results(self, results: Results, revision: int) -> None:
        """Write the calls and scores of `results` as `revision`."""
        # Calls are last, so that a revision with calls is complete.
        for table, frame in (
            (tables.PREFERENCES, results.preferences),
            (tables.LATENCIES, results.latencies),
            (tables.SCORES, results.scores),
            (tables.CALLS, results.calls),
        ):
            if frame is not None:
                rows = frame.with_columns(comparison_id=pl.lit(self.id), revision=revision)
                self.store.write_part(table, self._format_part_name(revision), rows)

    def load_results(self, provenance: Provenance) -> Results:
        """Return the results up to the revision of `provenance`, which may be a report."""
        revisions = range(provenance.revision + 1)
        return Results(
            cases=load_snapshot(self.store, provenance.dataset_version),
            calls=self._load_current_rows(tables.CALLS, revisions),
            scores=self._load_current_rows(tables.SCORES, revisions),
            preferences=self._load_last_part(tables.PREFERENCES, revisions),
            latencies=self._load_last_part(tables.LATENCIES, revisions),
            load_case_text=partial(load_text, self.store, tables.CASE_TEXT),
            load_call_text=partial(load_text, self.store, tables.CALL_TEXT),
        )

    def save_report(self, report: Report) -> None:
        for table, rows in build_report_frames(report):
            self.store.write_part(table, self.id, rows.with_columns(comparison_id=pl.lit(self.id)))
        # Write the report last, because its presence marks the comparison as complete.
        self.save_record("report", report)
        refresh_database(self.store)

    def load_report(self) -> Report:
        return self.load_record("report", Report)

    def delete_files(self) -> None:
        """Delete the comparison. Its directory is last, so an interrupted deletion can resume."""
        self.store.get_record_path(self.id, "report").unlink(missing_ok=True)
        for table in tables.COMPARISON_TABLES:
            for part_name in self.store.list_parts(table, prefix=self.id):
                self.store.get_part_path(table, part_name).unlink()
        shutil.rmtree(self.directory)
        self.store.get_lock_path(self.id).unlink(missing_ok=True)

    def _format_part_name(self, revision: int) -> str:
        return f"{self.id}.{revision}" if revision else self.id

    def _read_revision(self, table: tables.Table, revision: int) -> pl.DataFrame:
        rows = self.store.read_part(table, self._format_part_name(revision))
        return rows.drop("comparison_id", "revision")

    def _load_current_rows(self, table: tables.Table, revisions: range) -> pl.DataFrame:
        rows = self._read_revision(table, revisions[0])
        for revision in revisions[1:]:
            rows = merge_call_rows(rows, self._read_revision(table, revision))
        return rows

    def _load_last_part(self, table: tables.Table, revisions: range) -> pl.DataFrame | None:
        for revision in reversed(revisions):
            if self.store.get_part_path(table, self._format_part_name(revision)).exists():
                return self._read_revision(table, revision)
        return None


def merge_call_rows(earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `later`, and those of `earlier` for every other call, sorted by call."""
    retained = earlier.join(later, on=CALL_KEY, how="anti", maintain_order="left")
    return pl.concat([retained, later]).sort(CALL_KEY, maintain_order=True)


def list_comparisons(store: Store) -> list[StoredComparison]:
    """Return all comparisons in `store`, including incomplete ones, oldest first."""
    directories = sorted(store.comparisons_directory.glob("*"))
    return [StoredComparison(store, directory.name) for directory in directories]


def find_comparison(store: Store, comparison_id: str | None = None) -> StoredComparison:
    """Return the completed comparison `comparison_id`, or the latest if it is None."""
    comparisons_by_id = {comparison.id: comparison for comparison in list_comparisons(store)}
    if comparison_id is None:
        if latest := next(
            (
                comparison
                for comparison in reversed(comparisons_by_id.values())
                if comparison.has_report
            ),
            None,
        ):
            return latest
        raise UsageError(f"{store.root} holds no comparison yet. Run `upgrade-pipeline run` first.")
    if comparison_id not in comparisons_by_id:
        raise UsageError(
            f'No comparison "{comparison_id}". '
            f"{suggest_closest_name(comparison_id, comparisons_by_id)}"
        )
    if not comparisons_by_id[comparison_id].has_report:
        raise UsageError(
            f"Comparison {comparison_id} did not finish. Run it again: only missing calls are paid."
        )
    return comparisons_by_id[comparison_id]
