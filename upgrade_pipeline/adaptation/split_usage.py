"""Counts the verdicts drawn from the test split, since each is another chance of a false Ship."""

from typing import ClassVar

import polars as pl

from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.state import MonitoringState, edit_state, load_state


class SplitUsage(MonitoringState):
    directory_name: ClassVar[str] = "adaptation"
    file_stem: ClassVar[str] = "test_split_usage"
    recovery_hint: ClassVar[str] = "Delete it and run again: only the count of uses is lost."
    counts: dict[str, int] = {}
    """By input hash, so that renaming or editing the dataset does not reset them."""


def count_uses(store: Store, test_cases: pl.DataFrame) -> int:
    """Return the most verdicts that any of `test_cases` has contributed to."""
    counts = load_state(store, SplitUsage).counts
    return max(counts.get(input_hash, 0) for input_hash in test_cases["input_hash"])


def record_use(store: Store, test_cases: pl.DataFrame) -> None:
    with edit_state(store, SplitUsage, SplitUsage.file_stem) as usage:
        for input_hash in test_cases["input_hash"].unique().sort():
            usage.counts[input_hash] = usage.counts.get(input_hash, 0) + 1
