"""Report sections about earlier comparisons and the latest drift check."""

from datetime import datetime
from typing import NamedTuple

import polars as pl

from upgrade_pipeline.domain.findings import Verdict
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.formatting import format_delta, format_score
from upgrade_pipeline.reporting.charts import Axis, build_score_axis
from upgrade_pipeline.reporting.views.messages import VERDICT_LABELS, Label
from upgrade_pipeline.reporting.views.tables import Row, Table
from upgrade_pipeline.storage.history import History

# The stored verdict does not tell Inconclusive from Ship with caveats.
_TREND_LABELS = VERDICT_LABELS | {"ship_with_caveats": Label("Not a plain Ship", "warn")}
_DRIFT_STATUSES = {"drift": Label("drift", "bad"), "steady": Label("steady", "good")}


class TrendPoint(NamedTuple):
    created_at: datetime
    dataset_version: str
    model: str
    baseline: float
    candidate: float
    verdict: Verdict


class Trend(NamedTuple):
    points: list[TrendPoint]
    axis: Axis
    table: Table


class DriftCheck(NamedTuple):
    checked_at: datetime
    table: Table


def build_trend(history: History, report: Report) -> Trend | None:
    """Return the recommended arm's primary metric per comparison up to `report`, oldest first."""
    primary = report.best.metrics[0]
    if primary.baseline is None or primary.candidate is None:
        return None
    rows = history.metric_results.filter(
        pl.col("kind") != "aa", pl.col("verdict") != "incomplete", project=report.project
    )
    rows = rows.filter(metric=primary.name).sort("comparison_id").select(TrendPoint._fields)
    points = [TrendPoint(*row) for row in rows.drop_nulls().iter_rows()]
    if not points:
        return None
    current_fields = (report.created_at, report.dataset_version, report.best.model)
    points.append(TrendPoint(*current_fields, primary.baseline, primary.candidate, report.verdict))
    scores = (value for point in points for value in (point.baseline, point.candidate))
    return Trend(
        points, build_score_axis(scores, primary), _build_trend_table(points, primary.unit_range)
    )


def _build_trend_table(points: list[TrendPoint], unit_range: bool) -> Table:
    rows: list[Row] = [
        (
            f"{number}. {point.created_at:%Y-%m-%d %H:%M}",
            point.model,
            point.dataset_version,
            format_score(point.baseline, unit_range=unit_range),
            format_score(point.candidate, unit_range=unit_range),
            format_delta(point.candidate - point.baseline, unit_range=unit_range),
            _TREND_LABELS[point.verdict],
        )
        for number, point in enumerate(points, 1)
    ]
    headers = ("Comparison, UTC", "Model", "Dataset", "Baseline", "Candidate", "Delta", "Verdict")
    return Table(headers, rows, range(3, 6))


def build_drift_check(signals: pl.DataFrame, report: Report) -> DriftCheck | None:
    """Return the latest drift check: each overall signal and each drifting slice."""
    if signals.is_empty():
        return None
    scaled_metrics = {metric.name for metric in report.best.metrics if not metric.unit_range}
    selected_signals = signals.filter(pl.col("slice").is_null() | pl.col("drift"))
    rows: list[Row] = []
    for signal in selected_signals.sort("drift", descending=True, maintain_order=True).iter_rows(
        named=True
    ):
        unit_range = signal["metric"] not in scaled_metrics and all(
            0 <= (signal[side] or 0) <= 1 for side in ("baseline", "current")
        )
        rows.append(
            (
                f"{signal['metric']} ({signal['source']})",
                signal["slice"] or "overall",
                format_score(signal["baseline"], unit_range=unit_range),
                format_score(signal["current"], unit_range=unit_range),
                format_delta(signal["delta"], unit_range=unit_range),
                str(signal["since"] or ""),
                _DRIFT_STATUSES.get(signal["status"], Label("not enough data", "warn")),
            )
        )
    headers = ("Signal", "Slice", "Baseline", "Current", "Delta", "Since", "Status")
    return DriftCheck(signals["checked_at"][0], Table(headers, rows, range(2, 5)))
