"""Chart geometry, in percent of the plot area. The templates render it as inline SVG.

Percent coordinates let a chart scale to any width while its text and markers keep their size.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import polars as pl

from upgrade_pipeline import formatting
from upgrade_pipeline.domain.findings import MetricResult, SliceResult
from upgrade_pipeline.domain.metric import Interval
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.reporting.views import selection

_ARM_COLOUR_COUNT = 7
_BINS_PER_TICK = 10  # Round bin widths, so that each bin covers equally many integer lengths.
_AXIS_MAX_QUANTILE = (
    0.99  # Clips outliers, which would otherwise compress all other values into one bin.
)


class Axis(NamedTuple):
    low: float
    high: float
    step: float

    @classmethod
    def from_values(
        cls,
        values: Iterable[float],
        *,
        step_count: int = 3,
        min_step: float = 0,
        scale_min: float = 0,
    ) -> Self:
        """Return an axis that covers `values` and ends on round numbers.

        The step is at least `min_step`, the resolution of a tick label. A single distinct value is
        the axis maximum, unless it equals `scale_min`.
        """
        value_list = list(values)
        low, high = min(value_list), max(value_list)
        raw_step = max((high - low or abs(high) / 10 or 1) / step_count, min_step)
        magnitude = 10 ** math.floor(math.log10(raw_step))
        step = next(
            magnitude * multiplier
            for multiplier in (1, 2, 5, 10)
            if magnitude * multiplier >= raw_step
        )
        # Round first: floating-point error would otherwise add a step.
        first_tick, last_tick = math.floor(round(low / step, 9)), math.ceil(round(high / step, 9))
        if first_tick == last_tick:
            first_tick, last_tick = (
                (first_tick - 1, last_tick) if low > scale_min else (first_tick, last_tick + 1)
            )
        return cls(first_tick * step, last_tick * step, step)

    def to_x_percent(self, value: float) -> float:
        """Return the horizontal position of `value`, in percent from the left."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def to_y_percent(self, value: float) -> float:
        """Return the vertical position of `value`, in percent from the top (SVG's origin)."""
        return round(100 - self.to_x_percent(value), 2)

    def clamp_value(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    @property
    def ticks(self) -> list[float]:
        step_count = round((self.high - self.low) / self.step)
        return [self.low + self.step * index for index in range(step_count + 1)]


def build_metric_axis(metric: MetricResult, metrics: list[MetricResult]) -> Axis:
    """Return the axis shared by all `metrics` with the range of `metric`.

    It is centred on zero, so that the zero lines of all rows align.
    """
    same_range_metrics = (other for other in metrics if other.range == metric.range)
    bounds = (
        bound
        for other in same_range_metrics
        for bound in (*(other.ci or ()), other.margin, other.noise_floor)
    )
    half_width = 1.1 * max((abs(bound) for bound in bounds if bound), default=1)
    return Axis(-half_width, half_width, half_width)


def build_score_axis(values: Iterable[float], metric: MetricResult, step_count: int = 3) -> Axis:
    min_step = 0.001 if metric.unit_range else 0.01
    return Axis.from_values(
        values, step_count=step_count, min_step=min_step, scale_min=metric.range[0]
    )


def build_slice_axis(slices: list[SliceResult], metric: MetricResult) -> Axis:
    bounds = [
        bound
        for slice_result in slices
        for bound in (*slice_result.ci, slice_result.noise_floor, -slice_result.noise_floor)
    ]
    return build_score_axis([0, *bounds], metric, step_count=4)


def get_arm_style(report: Report, arm: str) -> str:
    """Return the CSS class that colours `arm`, from its index among the candidates."""
    names = [candidate.arm for candidate in report.candidate_arms]
    return f"arm-{names.index(arm) % _ARM_COLOUR_COUNT}" if arm in names else "baseline"


class Histogram(NamedTuple):
    arm: str
    style: str
    median: float
    heights: list[float]


class Distribution(NamedTuple):
    title: str
    axis: Axis
    arms: list[Histogram]
    format_value: Callable[[float | None], str]


class _HistogramSpec(NamedTuple):
    column: str
    title: str
    format_value: Callable[[float | None], str]
    min_step: float


_HISTOGRAM_SPECS = (
    _HistogramSpec("length", "Answer length, characters", formatting.format_integer, 1),
    _HistogramSpec("latency_s", "Latency", formatting.format_duration, 0.001),
)


def build_distributions(report: Report, calls: pl.DataFrame) -> list[Distribution]:
    """Return the answer-length and latency histograms of the successful `calls`."""
    successful_calls = calls.select("arm", "status", "length", "latency_s").filter(status="ok")
    return [
        chart
        for spec in _HISTOGRAM_SPECS
        if (chart := _build_distribution(report, successful_calls, spec))
    ]


def _build_distribution(
    report: Report, calls: pl.DataFrame, spec: _HistogramSpec
) -> Distribution | None:
    column, title, format_value, min_step = spec
    values = calls.select("arm", value=pl.col(column).cast(pl.Float64)).drop_nulls()
    if values.is_empty():
        return None
    value = pl.col("value")
    axis = Axis.from_values(
        [0, values.select(value.quantile(_AXIS_MAX_QUANTILE)).item()], min_step=min_step
    )
    bin_count = _BINS_PER_TICK * (len(axis.ticks) - 1)
    bins = (value * _BINS_PER_TICK / axis.step).clip(0, bin_count - 1).cast(pl.Int32).alias("bin")
    counts = values.group_by("arm", bins).len()
    heights = counts.select("arm", "bin", 100 * pl.col("len") / pl.col("len").max().over("arm"))
    height_by_bin = {
        (arm, bin_index): round(height, 1) for arm, bin_index, height in heights.iter_rows()
    }
    medians = dict(values.group_by("arm").agg(value.median()).iter_rows())
    detailed_arms = {BASELINE, *(arm.arm for arm in selection.list_detailed_candidates(report))}
    histograms = [
        Histogram(
            arm,
            get_arm_style(report, arm),
            medians[arm],
            [height_by_bin.get((arm, bin_index), 0) for bin_index in range(bin_count)],
        )
        for arm in (arm_info.arm for arm_info in report.arms)
        if arm in medians and arm in detailed_arms
    ]
    return Distribution(title, axis, histograms, format_value)


class ScatterPoint(NamedTuple):
    arm: str
    style: str
    cost: float
    quality: float
    interval: Interval | None = None


class ScatterPlot(NamedTuple):
    cost: Axis
    quality: Axis
    points: list[ScatterPoint]
    front_segments: list[tuple[ScatterPoint, ScatterPoint]]
    is_numbered: bool


def build_cost_quality_scatter(report: Report) -> ScatterPlot | None:
    """Return each arm's cost and primary score, or None if there is nothing to compare."""
    points = list(_generate_scatter_points(report))
    if len(points) < 2 or not any(point.cost for point in points):
        return None
    # Only the recommended arm's interval must fit: those of dropped arms are wide, and are clipped.
    qualities = [point.quality for point in points]
    for point in points:
        qualities += point.interval if point.interval and point.arm == report.recommended else ()
    front_arms = selection.find_pareto_front(report)
    front = sorted((point for point in points if point.arm in front_arms), key=lambda p: p.cost)
    return ScatterPlot(
        Axis.from_values([0, *(point.cost for point in points)]),
        build_score_axis(qualities, report.best.metrics[0]),
        points,
        list(pairwise(front)),
        is_numbered=report.objective is not None,
    )


def _generate_scatter_points(report: Report) -> Iterator[ScatterPoint]:
    """Yield the priced arms. Each is placed by its delta, as arms may have run on other cases."""
    best = report.best
    if (reference := best.metrics[0].baseline) is None:
        return
    if best.cost.baseline_per_query is not None:
        yield ScatterPoint(BASELINE, "baseline", best.cost.baseline_per_query, reference)
    for candidate in filter(selection.has_estimate, selection.sort_candidates(report)):
        primary, cost = candidate.metrics[0], candidate.cost.candidate_per_query
        if cost is not None and primary.delta is not None and primary.ci:
            quality, low, high = (
                min(max(reference + delta, primary.range[0]), primary.range[1])
                for delta in (primary.delta, *primary.ci)
            )
            style = get_arm_style(report, candidate.arm)
            yield ScatterPoint(candidate.arm, style, cost, quality, (low, high))
