"""A canary's decision as text, and as a page that plots its interval over time."""

from collections.abc import Sequence
from typing import NamedTuple

from upgrade_pipeline import formatting
from upgrade_pipeline.domain.canary import CanaryDecision, CanaryMetric, CanaryReport
from upgrade_pipeline.formatting import format_plain_table
from upgrade_pipeline.reporting.escaping import replace_control_characters
from upgrade_pipeline.reporting.templating import render_html
from upgrade_pipeline.reporting.views.messages import Label

_DECISION_LABELS: dict[CanaryDecision, Label] = {
    "promote": Label("Promote", "good"),
    "wait": Label("Wait", "warn"),
    "rollback": Label("Roll back", "bad"),
}
_METRIC_STATUSES: dict[CanaryDecision, str] = {
    "promote": "non-inferior",
    "wait": "undecided",
    "rollback": "worse",
}
METRIC_HEADERS = ("Metric", "Baseline", "n", "Candidate", "n", "Delta", "95% interval", "Status")


class _IntervalPlot(NamedTuple):
    """Coordinates in percent of the plot, for SVG."""

    band: str
    line: str
    margin_y: float
    limit: float
    """The delta at the top edge. The bottom edge is its negative."""


def format_headline(report: CanaryReport) -> str:
    arms = report.arms
    return (
        f"{_DECISION_LABELS[report.decision].text}: {arms.by} {arms.candidate} against "
        f"{arms.baseline}"
    )


def describe_decision(
    decision: CanaryDecision, metrics: Sequence[CanaryMetric], more_requests: int
) -> str:
    deciding = [metric for metric in metrics if metric.decision == decision]
    names = formatting.format_list([metric.name for metric in deciding])
    if decision == "promote":
        return "Every metric's interval clears its margin."
    if decision == "rollback":
        return " ".join(
            f"{metric.name} went from {_format_value(metric, metric.baseline)} to "
            f"{_format_value(metric, metric.candidate)}."
            for metric in deciding
        )
    if not more_requests or any(metric.ci is None for metric in deciding):
        return (
            f"Too little concurrent traffic has a value for {names}: each arm needs 20 users or "
            "requests to start."
        )
    rounded_count = float(f"{more_requests:.2g}")
    return (
        f"Undecided on {names}. About {rounded_count:,.0f} more scored requests to the candidate "
        "should settle it."
    )


def format_metric_cells(metric: CanaryMetric) -> tuple[str, ...]:
    if metric.is_rate or metric.ci is None or metric.delta is None:
        delta, interval = (
            formatting.format_delta(metric.delta),
            formatting.format_interval(metric.ci),
        )
    else:
        delta, interval = f"{metric.delta:+.3g}", "{:+.3g} to {:+.3g}".format(*metric.ci)
    return (
        metric.name,
        _format_value(metric, metric.baseline),
        f"{metric.baseline_n:,}",
        _format_value(metric, metric.candidate),
        f"{metric.candidate_n:,}",
        delta,
        interval,
        _METRIC_STATUSES[metric.decision],
    )


def format_canary_report(report: CanaryReport) -> str:
    blocks = [f"{format_headline(report)}\n{report.message}"]
    if report.metrics:
        blocks.append(
            format_plain_table(
                [METRIC_HEADERS, *map(format_metric_cells, report.metrics)], "<>>>>>><"
            )
        )
    return replace_control_characters("\n\n".join([*blocks, *report.notes]))


def render_canary_page(report: CanaryReport, project_name: str) -> str:
    return render_html(
        "canary.html.j2",
        report=report,
        project_name=project_name,
        label=_DECISION_LABELS[report.decision],
        headers=METRIC_HEADERS,
        rows=[
            (format_metric_cells(metric), _DECISION_LABELS[metric.decision].tone)
            for metric in report.metrics
        ],
        plot=_build_plot(report),
    )


def _format_value(metric: CanaryMetric, value: float | None) -> str:
    return formatting.format_score(value) if metric.is_rate or value is None else f"{value:.3g}"


def _build_plot(report: CanaryReport) -> _IntervalPlot | None:
    points = [
        (point.timestamp, point.metric.delta or 0, *point.metric.ci)
        for point in report.history
        if point.metric.ci
    ]
    if len(points) < 2 or points[0][0] == points[-1][0]:
        return None
    metric, start, end = report.metrics[0], points[0][0], points[-1][0]
    margin = metric.margin or 0
    # The first intervals are very wide, so the scale follows the middle one, and they are clipped.
    limit = 1.25 * max(
        2 * margin, *map(abs, points[len(points) // 2][1:]), *map(abs, points[-1][1:])
    )

    def compute_y(delta: float) -> float:
        return round(min(max(50 - 50 * delta / limit, 0), 100), 2)

    lines, lows, highs = (
        [
            f"{(point[0] - start) / (end - start) * 100:.2f},{compute_y(delta)}"
            for point, delta in zip(points, column, strict=True)
        ]
        for column in list(zip(*points, strict=True))[1:]
    )
    margin_y = compute_y(margin if metric.lower_is_better else -margin)
    return _IntervalPlot(" ".join([*highs, *reversed(lows)]), " ".join(lines), margin_y, limit)
