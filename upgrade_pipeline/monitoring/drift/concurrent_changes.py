"""Detects changes in live traffic that coincide with the onset of drift."""

from collections.abc import Iterator
from datetime import date

import polars as pl

from upgrade_pipeline import formatting
from upgrade_pipeline.domain.drift import Sample
from upgrade_pipeline.statistics.drift import compute_z_score
from upgrade_pipeline.storage.traces import DAY

_MIN_SHARE_INCREASE, _MIN_Z_SCORE = 0.05, 3.0
_MAX_LABEL_LENGTH = 60  # Some apps log the prompt text instead of its name.


def list_traffic_changes(traces: pl.LazyFrame, reference_end: date, since: date) -> list[str]:
    """Describe the values in `traces` that are more frequent from `since` than before
    `reference_end`.
    """

    def list_share_increases(column: str) -> list[str]:
        return list(_iter_share_increases(traces, column, reference_end, since))

    return [
        f"{column} {formatting.format_list(values)}"
        for column in ("model", "prompt", "release", "evaluators", "slice")
        if (values := list_share_increases(column))
    ]


def _iter_share_increases(
    traces: pl.LazyFrame, column: str, reference_end: date, since: date
) -> Iterator[str]:
    """Describe each value of `column` whose share of `traces` increased significantly."""
    counts = (
        traces.group_by(column)
        .agg(before=(reference_end > DAY).sum(), after=(since <= DAY).sum(), first=DAY.min())
        .sort("after", column, descending=True)
        .collect()
    )
    sizes = int(counts["before"].sum()), int(counts["after"].sum())
    for value, *value_counts, first_seen in counts.drop_nulls(column).iter_rows():
        reference_share, current_share = (
            count / size for count, size in zip(value_counts, sizes, strict=True)
        )
        if current_share - reference_share < _MIN_SHARE_INCREASE:
            continue
        z = compute_z_score(
            Sample(mean=reference_share, n=sizes[0]), Sample(mean=current_share, n=sizes[1])
        )
        if z and z > _MIN_Z_SCORE:
            comparison_text = (
                f"up from {formatting.format_score(reference_share)}"
                if reference_share
                else f"first seen {first_seen}"
            )
            yield (
                f"{value[:_MAX_LABEL_LENGTH]} ({formatting.format_score(current_share)} of "
                f"traffic, {comparison_text})"
            )
