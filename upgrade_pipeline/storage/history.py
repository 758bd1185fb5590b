"""What the store holds beyond one comparison: earlier comparisons and the latest drift check."""

from contextlib import suppress
from typing import NamedTuple

import polars as pl

from upgrade_pipeline.storage import tables
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.parquet import CorruptPartError

_MAX_EARLIER_COMPARISONS = 9


class History(NamedTuple):
    metric_results: pl.DataFrame
    """One row per earlier comparison and metric, for its recommended arm."""
    drift_signals: pl.DataFrame


def load_history(store: Store, comparison_id: str) -> History:
    """Return the comparisons just before `comparison_id`, and the latest drift check."""
    earlier_ids = [name for name in store.list_parts(tables.COMPARISONS) if name < comparison_id]
    earlier_ids = earlier_ids[-_MAX_EARLIER_COMPARISONS:]
    rows = _read_parts(store, tables.COMPARISONS, earlier_ids).rename({"recommended": "arm"})
    for table in (tables.ARMS, tables.METRIC_RESULTS):
        rows = rows.join(_read_parts(store, table, earlier_ids), on=["comparison_id", "arm"])
    last_check = store.list_parts(tables.DRIFT_SIGNALS)[-1:]
    return History(rows, _read_parts(store, tables.DRIFT_SIGNALS, last_check))


def _read_parts(store: Store, table: tables.Table, part_names: list[str]) -> pl.DataFrame:
    frames = [table.schema.to_frame()]
    for part_name in part_names:
        # A corrupt or concurrently pruned part must not fail the current report.
        with suppress(CorruptPartError):
            frames.append(store.read_part(table, part_name))
    return pl.concat(frames)
