"""The text of cases and calls, stored apart from their measurements and read on demand.

Text is written once per owner (a dataset version or an arm's fingerprint), in parts that are small
enough to read whole. A rerun refers to the parts that exist, so it stores no text.
"""

from contextlib import suppress
from hashlib import blake2b
from uuid import uuid4

import polars as pl

from upgrade_pipeline.domain.results import TEXT_REFERENCE
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.parquet import CorruptPartError
from upgrade_pipeline.storage.tables import Table

_MAX_PART_CHARACTERS = 8 * 2**20

type TextReference = tuple[str, int]
"""The name of a part, and a row index in it."""


class TextWriter:
    """Appends the text of `owner` to `table`. Call `flush` before storing any reference to it."""

    def __init__(self, store: Store, table: Table, owner: str) -> None:
        self._store, self._table, self._owner = store, table, owner
        self._references: dict[bytes, TextReference] = {}
        for part_name in store.list_parts(table, prefix=f"{owner}-"):
            # The text of a corrupt part is written again, from the journal.
            with suppress(CorruptPartError):
                hashes = store.read_part(table, part_name, ["text_hash"])["text_hash"]
                self._references |= {key: (part_name, row) for row, key in enumerate(hashes)}
        self._start_part()

    def add_text(self, identity: str, *columns: str | None) -> TextReference:
        """Return a reference to the text `columns`, which `identity` determines."""
        key = blake2b(identity.encode(), digest_size=16).digest()
        if reference := self._references.get(key):
            return reference
        reference = self._references[key] = self._part_name, len(self._rows)
        self._rows.append((*reference, key, *columns))
        self._character_count += sum(map(len, filter(None, columns)))
        if self._character_count > _MAX_PART_CHARACTERS:
            self.flush()
        return reference

    def flush(self) -> None:
        if self._rows:
            columns = zip(self._table.schema, zip(*self._rows, strict=True), strict=True)
            frame = pl.DataFrame(dict(columns), self._table.schema)
            self._store.write_part(self._table, self._part_name, frame)
            self._start_part()

    def _start_part(self) -> None:
        self._part_name = f"{self._owner}-{uuid4().hex[:12]}"
        self._rows: list[tuple[object, ...]] = []
        self._character_count = 0


def load_text(store: Store, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with those of its columns that `table` holds filled in, one part at a time."""
    key = list(TEXT_REFERENCE)
    columns = [name for name in rows.columns if name in table.schema]
    texts = []
    for (part_name,), references in rows.select(key).drop_nulls().unique().group_by("text_part"):
        selected = store.read_part(table, part_name, columns)[references["text_row"]]
        # Copied through Python, because gathered strings keep the whole part's buffers alive.
        texts.append(pl.DataFrame(selected.to_dict(as_series=False), selected.schema))
    return rows.update(pl.concat(texts), on=key) if texts else rows


def get_text_owner(part_name: str) -> str:
    return part_name.rpartition("-")[0]
