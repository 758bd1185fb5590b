"""Cases whose text stays in a temporary file, so that memory follows only their number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from tempfile import SpooledTemporaryFile
from typing import overload
from weakref import finalize

import orjson

from upgrade_pipeline.domain.case import Case, Json

_MAX_IN_MEMORY_BYTES = 8 * 2**20


@dataclass(slots=True)
class SpoolEntry:
    """The in-memory part of a case, and the position of its text in the file."""

    id: str
    content_hash: str
    input_hash: str
    slices: Sequence[str]
    cluster: str | None
    metadata: Json
    location: str
    offset: int
    size_bytes: int


class CaseSpool(Sequence[Case]):
    """Each access parses a new `Case`. To change an id or a slice, edit `entries`."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._file = SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115
        finalize(self, self._file.close)
        self.entries = [self._write_case(case) for case in cases]

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, index: int) -> Case: ...
    @overload
    def __getitem__(self, index: slice) -> list[Case]: ...
    def __getitem__(self, index: int | slice) -> Case | list[Case]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        entry = self.entries[index]
        inputs, reference, checks = map(orjson.loads, self.read_text(index))
        return Case(
            entry.id,
            inputs,
            reference,
            checks,
            entry.slices,
            entry.cluster,
            entry.metadata,
            entry.location,
        )

    def read_text(self, index: int) -> list[str]:
        """Return the inputs, reference and checks of the case at `index`, each as JSON."""
        entry = self.entries[index]
        self._file.seek(entry.offset)
        return self._file.read(entry.size_bytes).decode().split("\n")

    def sort_by_id(self) -> None:
        self.entries.sort(key=attrgetter("id"))

    def _write_case(self, case: Case) -> SpoolEntry:
        offset = self._file.tell()
        text = b"\n".join(map(orjson.dumps, (case.inputs, case.reference, case.checks)))
        return SpoolEntry(
            case.id,
            case.content_hash,
            case.input_hash,
            case.slices,
            case.cluster,
            case.metadata,
            case.location,
            offset,
            self._file.write(text),
        )
