"""Chooses the `TraceSource` for each file, by its content."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from upgrade_pipeline.datasets.traces.base import SkipLog, TraceSource
from upgrade_pipeline.datasets.traces.decision_log import DecisionLogSource
from upgrade_pipeline.datasets.traces.spans.records import read_records
from upgrade_pipeline.datasets.traces.spans.source import SpanSource, find_span_parser


def open_trace_sources(paths: Sequence[Path]) -> list[TraceSource]:
    """Return a source per decision log, and one for all span exports, as a trace may span files."""
    span_paths = [path for path in paths if _holds_spans(path)]
    sources: list[TraceSource] = [
        DecisionLogSource(path) for path in paths if path not in span_paths
    ]
    return [*sources, SpanSource(span_paths)] if span_paths else sources


def _holds_spans(path: Path) -> bool:
    with closing(read_records(path, SkipLog())) as records:
        _, record = next(records, ("", {}))
    return "decision_id" not in record and find_span_parser(record) is not None
