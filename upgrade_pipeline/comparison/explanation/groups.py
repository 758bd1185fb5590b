"""A group of cases that share a property: a hypothesis for the search."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from upgrade_pipeline.statistics.paired import Indices

MIN_GROUP_SIZE = 5
_MAX_BATCH_ROWS = 20_000


class Group(NamedTuple):
    kind: str
    description: str
    generic_description: str
    """Quotes nothing from the cases."""
    rows: Indices


def iter_text_batches(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield `rows` by the part that stores their text, so that memory holds one part at a time."""
    for _, part_rows in rows.group_by("text_part"):
        yield from part_rows.iter_slices(_MAX_BATCH_ROWS)
