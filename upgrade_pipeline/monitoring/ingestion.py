"""Samples and de-identifies each trace source, and stores the traces as pending."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from glob import glob
from itertools import batched
from math import isfinite
from pathlib import Path

import orjson
import polars as pl

from upgrade_pipeline.datasets.traces.base import TraceSource
from upgrade_pipeline.datasets.traces.pii import build_deidentifier, mask_identifier, mask_text
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.trace import (
    BUCKET_COUNT,
    Cursor,
    Trace,
    compute_bucket_limit,
    hash_trace_id,
)
from upgrade_pipeline.errors import NoVerdictError, UsageError
from upgrade_pipeline.formatting import format_count
from upgrade_pipeline.monitoring.scoring import BATCH_SIZE, TraceScorer
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.state import MonitoringState
from upgrade_pipeline.storage.tables import SHADOW_DECISIONS
from upgrade_pipeline.storage.traces import add_traces, apply_flag_updates

type TraceReader = Callable[[TraceSource, Cursor | None], Iterator[Trace]]
"""Returns the traces to store, among those of a source after its cursor."""


class LogCursors(MonitoringState):
    file_stem = "cursors"
    by_log: dict[str, Cursor] = {}


@dataclass
class IngestionResult:
    cursors: dict[str, Cursor] = field(default_factory=dict)
    resume_cursors: dict[str, Cursor] = field(default_factory=dict)
    """Those to save. A source is read again while a rule still needs one of its original texts."""
    new_bytes: int = 0
    notes: list[str] = field(default_factory=list)
    unreadable_log_errors: list[str] = field(default_factory=list)
    """The first error of each source that contains no valid trace."""

    def raise_if_unusable(self, pattern: str | None) -> None:
        """Raise if a source is unreadable, or if none has a trace. `pattern` is `shadow.source`."""
        if self.unreadable_log_errors:
            raise UsageError(
                f"{self.unreadable_log_errors[0]}. No decision in this file could be read. Each "
                "line needs decision_id, timestamp, inputs and outputs, as log_decision "
                "writes them."
            )
        if not any(cursor.seen for cursor in self.cursors.values()):
            problem = (
                "The logs hold no decision"
                if self.cursors
                else f'No file matches shadow.source, "{pattern}"'
            )
            raise NoVerdictError(f"{problem}. Check that the app calls log_decision, and its path.")


def find_logs(project: Project) -> list[Path]:
    """Return the files that match `shadow.source`, sorted by path."""
    source = project.config.shadow.source
    pattern = project.require_setting(source, "shadow.source", "shadow: {source: logs/*.jsonl}")
    # Path.glob rejects absolute patterns, and logs are often outside the project.
    names = glob(pattern, root_dir=project.root, recursive=True)  # noqa: PTH207
    return sorted(path for name in names if (path := project.root / name).is_file())


class Ingestion:
    def __init__(self, project: Project, scorer: TraceScorer, sample_rate: float) -> None:
        """Traces beyond `sample_rate` are marked as oversampled, and `drift` omits them."""
        self._store, self._scorer = project.store, scorer
        self._deidentify = build_deidentifier(project)
        self._bucket_limit = compute_bucket_limit(sample_rate)
        self._flag_updates: list[Trace] = []
        self._result = IngestionResult()

    async def ingest_sources(
        self,
        sources: Sequence[TraceSource],
        cursors: Mapping[str, Cursor],
        read_traces: TraceReader,
    ) -> IngestionResult:
        """Store what `read_traces` yields. A trace that is stored already is not scored again."""
        result = self._result
        for source in sources:
            is_complete = True
            cursor = result.cursors.get(source.id, cursors.get(source.id))
            for batch in batched(read_traces(source, cursor), BATCH_SIZE, strict=False):
                is_complete &= await self._ingest_batch(batch)
            self._record_source(source, is_complete=is_complete)
        # Apply flag updates last, since a rotated log may be read after the log that updates it.
        if self._flag_updates and (
            unmatched_count := apply_flag_updates(
                self._store, self._build_frame(self._flag_updates)
            )
        ):
            result.notes.append(
                f"Skipped {format_count(unmatched_count, 'line')} with no inputs or outputs, and "
                "no earlier decision of that id."
            )
        return result

    async def _ingest_batch(self, batch: Sequence[Trace]) -> bool:
        """Store `batch`, and return whether its original texts are no longer needed."""
        self._flag_updates += [trace for trace in batch if trace.is_flag_update]
        traces = [trace for trace in batch if not trace.is_flag_update]
        rows = add_traces(self._store, self._build_frame(traces))
        # Local rules must see the original text, which is never stored, so they run now.
        masked_rows = rows.filter("is_masked", status="waiting")
        if masked_rows.is_empty():
            return True
        originals = {hash_trace_id(trace.decision_id): trace for trace in reversed(traces)}
        return "waiting" not in (await self._scorer.score_rows(masked_rows, originals))["status"]

    def _record_source(self, source: TraceSource, *, is_complete: bool) -> None:
        result, skipped = self._result, source.skipped
        if skipped.counts and not source.cursor.seen:
            result.unreadable_log_errors.append(skipped.first_error)
            return
        if skipped.counts:
            skipped_text = format_count(skipped.counts.total(), "line")
            result.notes.append(f"Skipped {skipped_text}. The first is {skipped.first_error}.")
        result.new_bytes += source.bytes_read
        result.cursors[source.id] = source.cursor
        if is_complete:
            result.resume_cursors[source.id] = source.cursor

    def _build_frame(self, traces: Sequence[Trace]) -> pl.DataFrame:
        return pl.from_dicts(map(self._build_row, traces), schema=SHADOW_DECISIONS.schema)

    def _build_row(self, trace: Trace) -> Json:
        key = hash_trace_id(trace.decision_id)
        row = vars(trace) | {
            "key": key,
            "decision_id": mask_identifier(trace.decision_id),
            "slice": mask_text(trace.slice.strip()) or None if trace.slice else None,
            "prompt": trace.prompt and mask_text(trace.prompt),
            "cluster": hash_trace_id(trace.cluster) if trace.cluster else None,
            "confidence": _keep_finite(trace.confidence),
            "latency_s": _keep_finite(trace.latency_s),
            "cost_usd": _keep_finite(trace.cost_usd),
            "is_oversampled": key % BUCKET_COUNT >= self._bucket_limit,
            "status": "waiting",
            "attempts": 0,
        }
        if trace.is_flag_update:
            return row
        original = trace.input_fields, trace.output_fields
        inputs, outputs = masked = tuple(map(self._deidentify, original))
        return row | {
            "is_masked": masked != original,
            "inputs": orjson.dumps(inputs).decode(),
            "outputs": orjson.dumps(outputs).decode(),
        }


def _keep_finite(value: float | None) -> float | None:
    """Return `value` if its square is finite, as sums of squares need."""
    return value if value is not None and isfinite(value * value) else None
