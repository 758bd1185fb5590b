"""The `TraceSource` extension point."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from upgrade_pipeline.domain.trace import Cursor, Trace


@dataclass
class SkipLog:
    """The records that a source could not read. It never quotes their content."""

    counts: Counter[str] = field(default_factory=Counter)
    """By reason."""
    first_error: str = ""

    def record_skip(self, location: str, reason: str) -> None:
        self.counts[reason] += 1
        self.first_error = self.first_error or f"{location}: {reason}"


class TraceSource(Protocol):
    id: str
    """The key of its saved cursor."""
    skipped: SkipLog
    cursor: Cursor
    """The position after the last complete `read_traces`."""
    bytes_read: int

    def read_traces(self, cursor: Cursor | None, sample_rate: float = 1) -> Iterator[Trace]:
        """Yield the sample of the traces after `cursor`. It may repeat earlier traces."""
        ...
