"""The `TraceSource` for span exports, in which the spans of one trace may lie anywhere."""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import orjson

from upgrade_pipeline.datasets.traces.base import SkipLog
from upgrade_pipeline.datasets.traces.spans import langfuse, langsmith, otlp
from upgrade_pipeline.datasets.traces.spans.records import read_records
from upgrade_pipeline.datasets.traces.spans.span import Span, assemble_trace
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.trace import (
    BUCKET_COUNT,
    Cursor,
    Trace,
    compute_bucket_limit,
    hash_trace_id,
)
from upgrade_pipeline.hashing import compute_content_hash

type SpanParser = Callable[[Json], Iterator[Span]]

_FORMATS: tuple[tuple[Callable[[Json], bool], SpanParser], ...] = (
    (otlp.is_otlp_record, otlp.parse_otlp_spans),
    (langsmith.is_langsmith_record, langsmith.parse_langsmith_spans),
    (langfuse.is_langfuse_record, langfuse.parse_langfuse_spans),
)
# What a record of an unexpected shape raises. Exports are too large to validate first.
_SHAPE_ERRORS = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)


def find_span_parser(record: Json) -> SpanParser | None:
    return next((parser for is_match, parser in _FORMATS if is_match(record)), None)


class SpanSource:
    """Groups spans through a temporary file, so that memory holds 24 bytes for each.

    There is no position to resume from: if any file has changed, all are read again.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self.id = "spans"
        self.skipped = SkipLog()
        self.cursor = Cursor(rate=0)
        self.bytes_read = 0

    def read_traces(self, cursor: Cursor | None, sample_rate: float = 1) -> Iterator[Trace]:
        self.skipped, self.bytes_read = SkipLog(), 0
        file_stats = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, self._paths)]
        fingerprint = compute_content_hash(sorted(file_stats))
        if cursor and (cursor.rate, cursor.fingerprint) == (sample_rate, fingerprint):
            self.cursor = cursor
            return
        with TemporaryFile() as file:
            spool = _SpanSpool(file, compute_bucket_limit(sample_rate))
            spool.write_spans(self._read_spans())
            yield from filter(None, map(self._assemble_trace, spool.group_by_trace()))
        self.bytes_read = sum(size for size, _ in file_stats)
        self.cursor = Cursor(
            rate=sample_rate,
            seen=spool.trace_count,
            sampled=spool.sampled_count,
            fingerprint=fingerprint,
        )

    def _read_spans(self) -> Iterator[Span]:
        for path in self._paths:
            for location, record in read_records(path, self.skipped):
                if (parser := find_span_parser(record)) is None:
                    self.skipped.record_skip(location, "it is in no known trace format")
                    continue
                try:
                    yield from parser(record)
                except _SHAPE_ERRORS:
                    self.skipped.record_skip(
                        location, "a span lacks its id or time, or has a field of the wrong type"
                    )

    def _assemble_trace(self, spans: list[Span]) -> Trace | None:
        reason = "no span recorded an input: turn on content capture"
        try:
            if trace := assemble_trace(spans):
                return trace
        except _SHAPE_ERRORS:
            reason = "its messages or times have an unknown shape"
        self.skipped.record_skip(f"trace {spans[0].trace_id}", reason)
        return None


class _SpanSpool:
    def __init__(self, file: IO[bytes], bucket_limit: float) -> None:
        self._file, self._bucket_limit = file, bucket_limit
        self._hashes, self._offsets = array("Q"), array("Q", [0])
        self.trace_count = self.sampled_count = 0

    def write_spans(self, spans: Iterable[Span]) -> None:
        """Record the trace of every span, and the content of those in the sample."""
        for span in spans:
            self._hashes.append(id_hash := hash_trace_id(str(span.trace_id)))
            is_sampled = id_hash % BUCKET_COUNT < self._bucket_limit
            size_bytes = self._file.write(orjson.dumps(tuple(span))) if is_sampled else 0
            self._offsets.append(self._offsets[-1] + size_bytes)
        self._file.flush()

    def group_by_trace(self) -> Iterator[list[Span]]:
        """Yield the spans of each sampled trace, in the order in which traces first appear."""
        hashes = np.frombuffer(self._hashes, np.uint64)
        order = np.argsort(hashes, kind="stable")
        unique_hashes, starts, counts = np.unique(
            hashes[order], return_index=True, return_counts=True
        )
        sampled = np.flatnonzero(unique_hashes % BUCKET_COUNT < self._bucket_limit)
        self.trace_count, self.sampled_count = len(unique_hashes), len(sampled)
        for group in sampled[np.argsort(order[starts[sampled]])]:
            indices = order[starts[group] : starts[group] + counts[group]].tolist()
            yield [self._read_span(index) for index in indices]

    def _read_span(self, index: int) -> Span:
        offset, end = self._offsets[index : index + 2]
        return Span(*orjson.loads(os.pread(self._file.fileno(), end - offset, offset)))
