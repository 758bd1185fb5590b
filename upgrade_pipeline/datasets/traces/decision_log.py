"""Reads this project's decision logs, from their saved cursors."""

import os
import sys
from array import array
from collections.abc import Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydantic import ValidationError

from upgrade_pipeline.datasets.traces.base import SkipLog
from upgrade_pipeline.domain.trace import (
    BUCKET_COUNT,
    Cursor,
    Trace,
    compute_bucket_limit,
    hash_trace_id,
)
from upgrade_pipeline.files.opening import format_path, open_input_file
from upgrade_pipeline.files.reading import load_json

_PROBE_COUNT, _PROBE_BYTES = 64, 1024
_BYTE_ORDER_MARK = "\ufeff".encode()


class DecisionLogSource:
    def __init__(self, path: Path) -> None:
        self._path = path
        with open_input_file(path, sys.maxsize) as file:
            # The first line identifies the log after rotation renames it.
            self.id = blake2b(file.readline().strip(), digest_size=12).hexdigest()
        self.skipped = SkipLog()
        self.cursor = Cursor(rate=0)
        self.bytes_read = 0

    def read_traces(self, cursor: Cursor | None, sample_rate: float = 1) -> Iterator[Trace]:
        self.skipped = SkipLog()
        with open_input_file(self._path, sys.maxsize) as file:
            if not (cursor and cursor.rate == sample_rate and _is_cursor_valid(file, cursor)):
                cursor = Cursor(rate=sample_rate)
            reader = _LogReader(file, format_path(self._path), cursor, self.skipped)
            yield from reader.sample_traces()
            self.cursor = reader.build_cursor()
            self.bytes_read = self.cursor.offset - cursor.offset


class _LogReader:
    """A single pass over the lines after `start`."""

    def __init__(self, file: BinaryIO, name: str, start: Cursor, skipped: SkipLog) -> None:
        self._file, self._name, self._start, self._skipped = file, name, start, skipped
        self._bucket_limit = compute_bucket_limit(start.rate)
        self._hashes = array("Q")
        self._offset, self._line_count = start.offset, start.lines

    def sample_traces(self) -> Iterator[Trace]:
        """Yield the sampled traces after the start cursor, skipping invalid lines."""
        self._file.seek(self._offset)
        for line in self._file:
            is_terminated = line.endswith(b"\n")
            try:
                fields = load_json(line.removeprefix(_BYTE_ORDER_MARK))
            except ValueError:
                if not is_terminated and b"}\r{" not in line:
                    return  # The last line is still being written.
                if line.strip():
                    self._skip_line("it is not one JSON object, in UTF-8 and ended by a newline")
            else:
                if trace := self._parse_if_sampled(fields):
                    yield trace
            self._offset += len(line)
            self._line_count += is_terminated

    def build_cursor(self) -> Cursor:
        unique_hashes = np.unique_counts(np.frombuffer(self._hashes, dtype=np.uint64)).values
        return Cursor(
            rate=self._start.rate,
            offset=self._offset,
            lines=self._line_count,
            seen=self._start.seen + len(unique_hashes),
            sampled=self._start.sampled
            + int((unique_hashes % BUCKET_COUNT < self._bucket_limit).sum()),
            fingerprint=_compute_fingerprint(self._file, self._offset),
            modified_ns=os.fstat(self._file.fileno()).st_mtime_ns,
        )

    def _parse_if_sampled(self, fields: Any) -> Trace | None:
        decision_id = fields.get("decision_id") if isinstance(fields, dict) else None
        if not isinstance(decision_id, str | int) or decision_id == "":
            self._skip_line("it has no decision_id")
            return None
        id_digest = hash_trace_id(str(decision_id))
        try:
            trace = Trace(**fields) if id_digest % BUCKET_COUNT < self._bucket_limit else None
        except ValidationError as error:
            # Omit the invalid value, since it has not been de-identified.
            first_error = error.errors()[0]
            self._skip_line(f"{first_error['loc'][0]}: {first_error['msg']}")
            return None
        self._hashes.append(id_digest)
        return trace

    def _skip_line(self, reason: str) -> None:
        self._skipped.record_skip(f"{self._name} line {self._line_count + 1}", reason)


def _is_cursor_valid(file: BinaryIO, cursor: Cursor) -> bool:
    """Return whether `file` is unchanged up to `cursor`: neither truncated nor rewritten."""
    file_stat = os.fstat(file.fileno())
    if file_stat.st_size <= cursor.offset and file_stat.st_mtime_ns != cursor.modified_ns:
        return False
    return _compute_fingerprint(file, cursor.offset) == cursor.fingerprint


def _compute_fingerprint(file: BinaryIO, end: int) -> str:
    """Return a hash of evenly spaced blocks in the first `end` bytes, the last one included."""
    digest = blake2b(digest_size=12)
    for probe in range(1, _PROBE_COUNT + 1):
        stop = end * probe // _PROBE_COUNT
        start = file.seek(max(stop - _PROBE_BYTES, 0))
        digest.update(file.read(stop - start))
    return digest.hexdigest()
