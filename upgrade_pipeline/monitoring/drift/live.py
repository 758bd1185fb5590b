"""Live drift: compares stored traces with the release's reference window."""

from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl

from upgrade_pipeline.domain.drift import DriftReport
from upgrade_pipeline.domain.release import Release
from upgrade_pipeline.formatting import format_count
from upgrade_pipeline.monitoring.drift.alerts import build_alerts
from upgrade_pipeline.monitoring.drift.concurrent_changes import list_traffic_changes
from upgrade_pipeline.monitoring.drift.detection import compute_live_signals
from upgrade_pipeline.monitoring.drift.new_models import detect_worse_models
from upgrade_pipeline.monitoring.drift.traffic import (
    aggregate_traffic,
    resolve_reference_start,
    select_release_traces,
)
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.traces import DAY, scan_traces

STALE_AFTER = timedelta(days=2)


def detect_live_drift(project: Project, release: Release | None) -> DriftReport:
    """Return the drift report for the stored traces of `release`."""
    with scan_traces(project.store) as all_traces:
        # The nightly run also ingests the first minutes of today, which the next run scores.
        attempted_traces = all_traces.filter(pl.col("attempts") > 0)
        if not _count_rows(attempted_traces):
            return DriftReport(
                notes=["No live decisions yet. `upgrade-pipeline shadow` reads them."]
            )
        traces = select_release_traces(attempted_traces, release)
        if release is None:
            return _compare_with_reference_window(project, attempted_traces, "before any release")
        if _count_rows(traces):
            return _compare_with_reference_window(
                project, traces, f"{release.number} {release.promoted_at}"
            )
        no_traffic_note = f"No decision has been logged since {release.name} was promoted."
        if release.number > 1:
            return DriftReport(notes=[no_traffic_note])
        # The first release is often already in production, and no earlier baseline applies.
        pre_release_report = _compare_with_reference_window(
            project, attempted_traces, "before any release"
        )
        return (
            DriftReport(notes=[f"{no_traffic_note} Live signals are from the traffic before."])
            + pre_release_report
        )


def _compare_with_reference_window(
    project: Project, traces: pl.LazyFrame, window_key: str
) -> DriftReport:
    worse_models = detect_worse_models(project, traces)
    # The canary's extra sample would give its arm too much weight in the total.
    traces = traces.filter(~pl.col("is_oversampled").fill_null(False))
    if not _count_rows(traces):
        return worse_models
    window_days = project.config.drift.window_days
    start = resolve_reference_start(project, traces, window_key)
    end = start + timedelta(days=window_days)
    traces = traces.filter(start <= DAY)
    traffic = aggregate_traffic(traces, start, window_days)
    signals = compute_live_signals(traffic, project.config)
    latest_date = traffic.get_date(-1)
    notes = [
        f"Live signals: up to {latest_date}, against the {format_count(window_days, 'day')} from "
        f"{start}."
        if latest_date >= end
        else f"Live signals: not enough data. The reference window fills from {start} until {end}."
    ]
    if datetime.now(UTC).date() - latest_date > STALE_AFTER:
        notes.append(
            f"Nothing newer than {latest_date} has been read. Check that `shadow` still runs."
        )
    if unscored_count := _count_rows(traces.filter(pl.col("status") != "scored")):
        notes.append(
            f"The pass rate excludes {format_count(unscored_count, 'decision')} with no score."
        )
    alerts = build_alerts(signals, partial(list_traffic_changes, traces, end))
    return worse_models + DriftReport(signals=signals, alerts=alerts, notes=notes)


def _count_rows(traces: pl.LazyFrame) -> int:
    return int(traces.select(pl.len()).collect().item())
