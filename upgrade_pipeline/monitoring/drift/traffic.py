"""Selects the promoted release's stored traces and aggregates them by hour."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from upgrade_pipeline.domain.release import Release
from upgrade_pipeline.domain.trace import FLAG_RATES
from upgrade_pipeline.monitoring.drift.detection import TrafficStatistics
from upgrade_pipeline.monitoring.drift.signals import CONFIDENCE, PASS_RATE, SLICE_SHARE
from upgrade_pipeline.project import Project
from upgrade_pipeline.statistics.sequential.sufficient_statistics import SufficientStatistics
from upgrade_pipeline.storage.state import MonitoringState, load_state, save_state
from upgrade_pipeline.storage.traces import DAY

MAX_SLICES = 200
"""Only the largest slices are tested individually. The others count in the overall series."""
_COLUMN_BY_METRIC = {PASS_RATE: "passed", **FLAG_RATES, CONFIDENCE: "confidence"}
_TIMESTAMP = pl.col("timestamp")


class ReferenceWindows(MonitoringState):
    """The first day of each closed reference window, stored so that late logs cannot shift it."""

    file_stem = "references"
    first_days: dict[str, date] = {}


def select_release_traces(stored_traces: pl.LazyFrame, release: Release | None) -> pl.LazyFrame:
    """Return `stored_traces` from the first one tagged with `release`, else from its promotion."""
    if release is None:
        return stored_traces
    release_traces = stored_traces.filter(
        pl.col("release") == release.name, *_build_rollback_filter(release)
    )
    start = release_traces.select(_TIMESTAMP.min()).collect().item()
    if start is None:
        return stored_traces.filter(release.promoted_at <= _TIMESTAMP)
    # During a rollout, the previous release still serves traffic.
    older_releases = stored_traces.filter(
        start > _TIMESTAMP, pl.col("release") != release.name
    ).select("release")
    return stored_traces.filter(start <= _TIMESTAMP).join(
        older_releases.unique(), "release", how="anti"
    )


def resolve_reference_start(project: Project, traces: pl.LazyFrame, window_key: str) -> date:
    """Return the first day of the reference window `window_key`, saving it once the
    window closes.
    """
    first_day: date
    first_day, last_day = traces.select(DAY.min(), DAY.max().alias("last")).collect().row(0)
    saved_first_days = load_state(project.store, ReferenceWindows).first_days
    if (
        window_key not in saved_first_days
        and (last_day - first_day).days >= project.config.drift.window_days
    ):
        save_state(
            project.store, ReferenceWindows(first_days=saved_first_days | {window_key: first_day})
        )
    return saved_first_days.get(window_key, first_day)


def aggregate_traffic(traces: pl.LazyFrame, start: date, window_days: int) -> TrafficStatistics:
    """Aggregate `traces` into sufficient statistics by series, day and hour."""
    hourly_sums = _compute_hourly_sums(traces)
    slice_sizes = hourly_sums.drop_nulls("slice").group_by("slice").agg(pl.col("decisions").sum())
    slices = sorted(slice_sizes.top_k(MAX_SLICES, by=["decisions", "slice"])["slice"])
    days = hourly_sums["day"].unique().sort()
    cell_indices = (
        hourly_sums["slice"]
        .cast(pl.Enum(slices), strict=False)
        .to_physical()
        .fill_null(len(slices)),
        days.search_sorted(hourly_sums["day"]),
        hourly_sums["hour"],
    )

    def sum_by_series(column: str) -> np.ndarray:
        grid = np.zeros((len(slices) + 1, len(days), 24))  # The last row sums all other slices.
        np.add.at(
            grid,
            tuple(indices.to_numpy() for indices in cell_indices),
            hourly_sums[column].to_numpy(),
        )
        return np.concatenate([grid.sum(axis=0, keepdims=True), grid[:-1]])

    def build_statistics(metric: str, field: str) -> SufficientStatistics:
        # If a flag is never logged as false, treat a missing flag as false.
        is_logged_only_when_true = metric in FLAG_RATES and hourly_sums[f"{field}_n"].equals(
            hourly_sums[f"{field}_total"]
        )
        columns = (
            "decisions" if is_logged_only_when_true else f"{field}_n",
            f"{field}_total",
            f"{field}_squares",
        )
        return SufficientStatistics(
            np.stack([sum_by_series(column) for column in columns]), metric != CONFIDENCE
        )

    statistics = {
        metric: build_statistics(metric, field)
        for metric, field in _COLUMN_BY_METRIC.items()
        if hourly_sums[f"{field}_n"].sum()
    }
    if slices:
        counts = sum_by_series("decisions")
        statistics[SLICE_SHARE] = SufficientStatistics(
            np.stack(np.broadcast_arrays(counts[0], counts, counts)), True
        )
    reference_days = int((days < start + timedelta(days=window_days)).sum())
    return TrafficStatistics(
        slices, np.array([day.toordinal() for day in days]), reference_days, statistics
    )


def _build_rollback_filter(release: Release) -> list[pl.Expr]:
    """Return a filter that excludes the traces of a restored `release` from before the rollback."""
    return [release.promoted_at <= _TIMESTAMP] if release.restores else []


def _compute_hourly_sums(traces: pl.LazyFrame) -> pl.DataFrame:
    sums = [pl.len().alias("decisions")]
    for field in _COLUMN_BY_METRIC.values():
        value = pl.col(field).cast(pl.Float64)
        sums += [
            value.count().cast(pl.Float64).alias(f"{field}_n"),
            value.sum().alias(f"{field}_total"),
            value.pow(2).sum().alias(f"{field}_squares"),
        ]
    return traces.group_by("slice", DAY, _TIMESTAMP.dt.hour().alias("hour")).agg(sums).collect()
