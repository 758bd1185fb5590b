"""The case order of a run with early stopping."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
import polars as pl

from upgrade_pipeline.decision.score_matrix import resolve_clusters

MIN_STRATUM_SIZE = 10


def compute_seeded_order(cases: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return `example_id` and `unit`, the order index of its cluster or of the unclustered case.

    Each combination of slices is spread evenly, so every prefix is a stratified sample. Indices
    derive from hashes of `seed` and the ids, so adding or editing a case barely moves the others.
    """
    named_cases = cases.select(
        "example_id",
        "slices",
        name=pl.coalesce("cluster " + resolve_clusters(cases), "example " + pl.col("example_id")),
    )
    units = _assign_strata(named_cases)
    units = units.with_columns(
        draw=_hash_to_uniform(units["name"], seed), offset=_hash_to_uniform(units["stratum"], seed)
    )
    position = (pl.col("draw").rank() - pl.col("offset")) / pl.len()
    units = units.sort(position.over("stratum"), "name").with_row_index("unit")
    return (
        named_cases.join(units, on="name").select("example_id", "unit").sort("unit", "example_id")
    )


def _assign_strata(named_cases: pl.DataFrame) -> pl.DataFrame:
    # Rare tags would create singleton strata, which balance nothing.
    tags = named_cases.select("name", "slices").explode("slices").drop_nulls().unique()
    frequent_tags = tags.filter(pl.len().over("slices") >= MIN_STRATUM_SIZE)
    strata = frequent_tags.group_by("name").agg(stratum=pl.col("slices").sort().str.join("\n"))
    return named_cases.select("name").unique().join(strata, on="name", how="left").fill_null("")


def _hash_to_uniform(names: Iterable[str], seed: int) -> pl.Series:
    # The Polars hash may change between releases, and the order must be stable.
    digests = b"".join(blake2b(f"{seed} {name}".encode(), digest_size=8).digest() for name in names)
    return pl.Series(np.frombuffer(digests, dtype="<u8") / 2.0**64)
