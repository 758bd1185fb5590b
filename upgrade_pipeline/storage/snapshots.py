"""Dataset snapshots: the cases of each dataset version, stored once."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from upgrade_pipeline.domain.case import Case, parse_cases_frame
from upgrade_pipeline.domain.results import TEXT_REFERENCE
from upgrade_pipeline.storage import tables
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.parquet import CorruptPartError, read_verified_bytes
from upgrade_pipeline.storage.text import TextWriter, load_text


def save_snapshot(
    store: Store, version: str, cases: pl.DataFrame, texts: Iterable[Sequence[str]] | None = None
) -> None:
    """Store `cases` as `version`, unless an intact snapshot of it exists.

    `texts` gives the inputs, reference and checks of each row, if `cases` does not hold them.
    """
    if _is_intact(store, version):
        store.get_part_path(tables.CASES, version).touch()  # Marks it as in use, for `prune`.
        return
    if texts is not None:
        writer = TextWriter(store, tables.CASE_TEXT, version)
        references = [
            writer.add_text(case_hash, *text)
            for case_hash, text in zip(cases["case_hash"], texts, strict=True)
        ]
        writer.flush()
        cases = cases.with_columns(pl.DataFrame(references, dict(TEXT_REFERENCE), orient="row"))
    store.write_part(tables.CASES, version, cases.with_columns(dataset_version=pl.lit(version)))


def load_snapshot(store: Store, version: str) -> pl.DataFrame:
    return store.read_part(tables.CASES, version).drop("dataset_version")


def read_snapshot_cases(store: Store, version: str) -> Iterator[Case]:
    """Yield the cases of `version` with their text, holding one part in memory at a time."""
    for _, rows in load_snapshot(store, version).group_by("text_part"):
        yield from parse_cases_frame(load_text(store, tables.CASE_TEXT, rows))


def _is_intact(store: Store, version: str) -> bool:
    try:
        for part_name in load_snapshot(store, version)["text_part"].drop_nulls().unique():
            read_verified_bytes(store.get_part_path(tables.CASE_TEXT, part_name))
    except CorruptPartError:
        return False
    return True
