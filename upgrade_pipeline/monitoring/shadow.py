"""Runs shadow scoring: ingests the logs and scores the sample outside the app's request path."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from upgrade_pipeline.datasets.traces.sources import open_trace_sources
from upgrade_pipeline.formatting import format_count
from upgrade_pipeline.monitoring.ingestion import Ingestion, LogCursors
from upgrade_pipeline.monitoring.scoring import TraceScorer
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.state import load_state, save_state
from upgrade_pipeline.user_code.loader import enter_project_directory


@dataclass(frozen=True)
class ShadowResult:
    counts: dict[str, int]
    """`seen` and `sampled` are cumulative over the logs; the other counts cover only this run."""
    new_bytes: int
    error_count: int
    notes: list[str]

    @property
    def summary(self) -> str:
        return (
            "{seen:,} decisions in the logs, {sampled:,} in the sample. "
            "{scored:,} newly scored: {passed:,} passed, {queued:,} queued for review."
        ).format_map(self.counts)


async def run_shadow_scoring(
    project: Project,
    log_paths: Sequence[Path],
    *,
    sample_rate: float | None = None,
    until: date = date.max,
) -> ShadowResult:
    """Ingest the unread lines of `log_paths`, and score the pending traces dated up to `until`."""
    rate = project.config.shadow.sample_rate if sample_rate is None else sample_rate
    sources = open_trace_sources([path.absolute() for path in log_paths])
    with project.store.create_lock("shadow"), enter_project_directory(project.root):
        cursors = load_state(project.store, LogCursors).by_log
        async with TraceScorer(project) as scorer:
            ingestion = await Ingestion(project, scorer, rate).ingest_sources(
                sources, cursors, lambda source, cursor: source.read_traces(cursor, rate)
            )
            # Saved after the traces: after a crash the logs are read again, and deduplicated.
            save_state(project.store, LogCursors(by_log=cursors | ingestion.resume_cursors))
            await scorer.score_pending(until)
    ingestion.raise_if_unusable(project.config.shadow.source)
    attempted = scorer.outcomes
    errors = attempted.filter(pl.col("status") != "scored")
    counts = {
        "seen": sum(cursor.seen for cursor in ingestion.cursors.values()),
        "sampled": sum(cursor.sampled for cursor in ingestion.cursors.values()),
        "scored": attempted.height - errors.height,
        "passed": int(attempted["passed"].sum()),
        "queued": attempted["review"].count(),
    }
    notes = list(ingestion.notes)
    if errors.height:
        notes.append(
            f"{format_count(errors.height, 'decision')} could not be scored. "
            f"The first error: {errors['comment'][0]}"
        )
    if inapplicable_count := counts["scored"] - attempted["passed"].count():
        notes.append(
            "Nothing in shadow.evaluators applied to "
            f"{format_count(inapplicable_count, 'decision')}."
        )
    return ShadowResult(counts, ingestion.new_bytes, errors.height, notes)
