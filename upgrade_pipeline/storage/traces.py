"""Storage for the de-identified sample of live traces, partitioned by day."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from upgrade_pipeline.domain.results import conform_to_schema
from upgrade_pipeline.domain.trace import FLAG_RATES
from upgrade_pipeline.errors import NoVerdictError
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.parquet import CorruptPartError, read_verified_bytes
from upgrade_pipeline.storage.tables import SHADOW_DECISIONS

DAY = pl.col("timestamp").dt.date().alias("day")


@contextmanager
def scan_traces(store: Store) -> Iterator[pl.LazyFrame]:
    """Yield a lazy frame of all traces in `store`, so that queries read only the
    columns they use.
    """
    paths = [
        store.get_part_path(SHADOW_DECISIONS, day) for day in store.list_parts(SHADOW_DECISIONS)
    ]
    try:
        for path in paths:
            read_verified_bytes(path)
        schema = SHADOW_DECISIONS.schema
        yield (
            pl.scan_parquet(paths, glob=False, schema=schema, missing_columns="insert")
            if paths
            else schema.to_frame().lazy()
        )
    except (pl.exceptions.ComputeError, CorruptPartError) as error:
        raise NoVerdictError(
            f"{getattr(error, 'path', paths[0].parent)} is corrupt. Restore it, or delete it to "
            "continue without that day."
        ) from error


def add_traces(store: Store, rows: pl.DataFrame) -> pl.DataFrame:
    """Store the new traces in `rows`, and return all of `rows` as they are now stored.

    A duplicate of a stored trace can only set its flags, or bring it into the regular sample.
    """
    flag_columns = list(FLAG_RATES.values())
    rows = conform_to_schema(rows, SHADOW_DECISIONS.schema)
    with scan_traces(store) as stored_traces:
        existing_rows = stored_traces.filter(pl.col("key").is_in(rows["key"].implode())).collect()
    merged = (
        pl.concat([existing_rows, rows])
        .with_columns(
            pl.col(flag_columns).max().over("key"),
            pl.col("is_oversampled").fill_null(False).min().over("key"),
        )
        .unique("key", keep="first", maintain_order=True)
    )
    mutable_columns = ["key", "is_oversampled", *flag_columns]
    upsert_traces(store, merged.join(existing_rows, mutable_columns, how="anti", nulls_equal=True))
    return merged


def apply_flag_updates(store: Store, rows: pl.DataFrame) -> int:
    """Set the flags in `rows` on stored traces, and return the number of unmatched rows."""
    with scan_traces(store) as stored_traces:
        matched = rows.lazy().join(stored_traces.select("key"), on="key", how="semi").collect()
    add_traces(store, matched.with_columns(is_oversampled=True))
    return rows.height - matched.height


def upsert_traces(store: Store, rows: pl.DataFrame) -> None:
    """Write `rows`, replacing stored rows with the same key."""
    days = set(store.list_parts(SHADOW_DECISIONS))
    for (day,), changed_rows in conform_to_schema(rows, SHADOW_DECISIONS.schema).group_by(DAY):
        existing_parts = [store.read_part(SHADOW_DECISIONS, str(day))] if str(day) in days else []
        merged = pl.concat([*existing_parts, changed_rows.drop("day", strict=False)]).unique(
            "key", keep="last"
        )
        store.write_part(SHADOW_DECISIONS, str(day), merged.sort("timestamp", "key"))
