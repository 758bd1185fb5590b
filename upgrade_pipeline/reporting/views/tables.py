"""The report's tables as text, shared so that every format shows identical values and labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from upgrade_pipeline import formatting
from upgrade_pipeline.domain.findings import (
    NOT_SHOWN_SAFE,
    TOO_SMALL,
    UNDECIDED,
    CandidateResult,
    Flip,
    Measure,
    MetricResult,
    SliceResult,
)
from upgrade_pipeline.domain.gates import Calibration, GateResult
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.formatting import format_delta, format_interval, format_score
from upgrade_pipeline.reporting.views.headings import get_heading
from upgrade_pipeline.reporting.views.messages import (
    Label,
    format_metric_title,
    format_model_and_prompt,
)

Row = Sequence[str | Label]
NO_LABEL = Label("")
FLAGGED_LABEL = Label("flagged", "warn")
STATUS_LABELS = {
    "better": Label("better", "good"),
    "within_noise": Label("within noise"),
    "unclear": Label("no clear change"),
    "worse": Label("worse, not blocking"),
    "not_measured": Label("not measured", "warn"),
    "unchanged": Label("no change"),
    "primary_better": Label("better", "good"),
    "primary_holds": Label("non-inferior", "good"),
    "no_regression": Label("no regression", "good"),
    TOO_SMALL: Label("inconclusive", "warn"),
    NOT_SHOWN_SAFE: Label("not shown safe", "bad"),
    "primary_worse": Label("worse", "bad"),
    "guardrail_slipped": Label("slipped", "warn"),
    "guardrail_regressed": Label("worse", "bad"),
    "waived": Label("waived", "warn"),
    UNDECIDED: Label("undecided", "warn"),
}
"""By the code of the reason that a metric gave, or else by its `status`."""


class Table(NamedTuple):
    headers: Sequence[str]
    rows: list[Row]
    numeric_columns: range = range(0)
    """Indexes of the numeric columns, which are right-aligned."""

    def drop_columns(self, *headers: str) -> Table:
        indexes = [index for index, header in enumerate(self.headers) if header not in headers]
        numeric = [
            position for position, index in enumerate(indexes) if index in self.numeric_columns
        ]
        return Table(
            [self.headers[index] for index in indexes],
            [[row[index] for index in indexes] for row in self.rows],
            range(numeric[0], numeric[-1] + 1) if numeric else range(0),
        )


def build_arms_table(report: Report) -> Table:
    results = {candidate.arm: candidate for candidate in report.candidates}
    rows: list[Row] = []
    for arm in report.arms:
        result = results.get(arm.arm)
        is_recommended = arm.arm == report.recommended and len(results) > 1 and not report.halted
        name = f"{arm.arm} ({_get_recommendation_tag(report)})" if is_recommended else arm.arm
        rows.append(
            (
                name,
                format_model_and_prompt(arm),
                get_heading(report, result) if result else NO_LABEL,
            )
        )
    return Table(("Arm", "Model and prompt", "Verdict"), rows)


def _get_recommendation_tag(report: Report) -> str:
    return "recommended" if report.best.is_safe else "closest"


def format_estimate_cells(result: MetricResult | SliceResult, unit_range: bool) -> Row:
    return (
        format_score(result.baseline, unit_range=unit_range),
        format_score(result.candidate, unit_range=unit_range),
        format_delta(result.delta, unit_range=unit_range),
        format_interval(result.ci, unit_range=unit_range),
    )


def build_metrics_table(candidate: CandidateResult) -> Table:
    rows: list[Row] = [
        (
            format_metric_title(metric),
            metric.role,
            *format_estimate_cells(metric, metric.unit_range),
            _format_noise_floor(metric),
            get_metric_label(metric, candidate),
        )
        for metric in candidate.metrics
    ]
    headers = ("Metric", "Role", "Baseline", "Candidate", "Delta")
    interval_header = format_interval_header(metric.confidence for metric in candidate.metrics)
    table = Table((*headers, interval_header, "Noise", "Status"), rows, range(2, 7))
    has_noise = any(metric.noise_measured for metric in candidate.metrics)
    return table if has_noise else table.drop_columns("Noise")


def format_interval_header(levels: Iterable[float]) -> str:
    level, *other_levels = set(map(formatting.format_confidence, levels))
    return "Interval" if other_levels else f"{level} interval"


def get_metric_label(
    metric: MetricResult, candidate: CandidateResult, labels: Mapping[str, Label] = STATUS_LABELS
) -> Label:
    """Return the status of `metric` from the reason it gave, so that it matches the heading."""
    if metric.role != "tracked" and any(reason.code == UNDECIDED for reason in candidate.reasons):
        return labels[UNDECIDED]
    for reason in candidate.reasons:
        if reason.metric == metric.name:
            return labels["waived" if reason.waived else reason.code]
    if metric.status == "within_noise" and not metric.noise_measured:
        return labels["unclear"]
    if metric.status == "worse" and not any(reason.metric for reason in candidate.reasons):
        return labels["primary_worse"]  # Format version 1 does not link reasons to metrics.
    return labels[metric.status]


def _format_noise_floor(metric: MetricResult) -> str:
    if metric.noise_floor is None or not metric.noise_measured:
        return formatting.UNKNOWN
    return "±" + format_delta(metric.noise_floor, unit_range=metric.unit_range).removeprefix("+")


def build_metric_details_table(candidate: CandidateResult) -> Table:
    rows: list[Row] = [
        (
            metric.name,
            *(f"{count:,}" for count in (metric.n, metric.improved, metric.regressed)),
            formatting.format_p_value(metric.p_value) if metric.p_value is not None else "",
            ""
            if metric.mde is None
            else formatting.format_points(metric.mde, unit_range=metric.unit_range),
            *(f"{count:,}" for count in (metric.missing, metric.not_applicable)),
        )
        for metric in candidate.metrics
    ]
    headers = ("Metric", "Examples", "Improved", "Regressed", "McNemar p", "Detectable change")
    return Table((*headers, "Missing", "Not applicable"), rows, range(1, 8))


def rank_slices(candidate: CandidateResult) -> list[SliceResult]:
    """Return the slices of `candidate`: flagged first, then from worst to best."""
    sign = candidate.metrics[0].spec.sign
    return sorted(
        candidate.slices,
        key=lambda slice_result: (not slice_result.flagged, sign * slice_result.delta),
    )


def build_slices_table(candidate: CandidateResult) -> Table:
    rows: list[Row] = [
        (
            slice_result.name,
            f"{slice_result.n:,}",
            *format_estimate_cells(slice_result, candidate.metrics[0].unit_range),
            FLAGGED_LABEL
            if slice_result.flagged
            else Label("directional" if slice_result.directional else ""),
        )
        for slice_result in rank_slices(candidate)
    ]
    headers = ("Slice", "Examples", "Baseline", "Candidate", "Delta")
    interval_header = format_interval_header([candidate.slice_confidence])
    return Table((*headers, interval_header, "Status"), rows, range(1, 6))


def get_gate_label(gate: GateResult) -> Label:
    if gate.waived:
        return Label("waived", "warn")
    if gate.undecided:
        return Label("undecided", "warn")
    return Label("passed", "good") if gate.passed else Label("failed", "bad")


def build_gates_table(candidate: CandidateResult) -> Table:
    rows: list[Row] = [(gate.name, get_gate_label(gate), gate.message) for gate in candidate.gates]
    return Table(("Gate", "Status", "Result"), rows)


def build_behavior_table(candidate: CandidateResult) -> Table:
    behavior_result = candidate.behavior
    measures: list[tuple[str, Measure, Callable[[float | None], str]]] = [
        ("Median length, characters", behavior_result.median_length, formatting.format_integer),
        ("p90 length, characters", behavior_result.p90_length, formatting.format_integer),
        ("Refusals", behavior_result.refusal_rate, format_score),
        ("Format failures", behavior_result.format_failure_rate, format_score),
        ("Errors", behavior_result.error_rate, format_score),
        ("Cut-off answers", behavior_result.cut_off_rate, format_score),
        ("Citations per answer", behavior_result.citations_per_answer, _format_mean),
        ("Tool calls per answer", behavior_result.tool_calls_per_answer, _format_mean),
        *(
            (f"Share of tool calls: {tool}", share, format_score)
            for tool, share in behavior_result.tool_mix.items()
        ),
    ]
    rows: list[Row] = [
        (
            name,
            format_value(measure.baseline),
            format_value(measure.candidate),
            FLAGGED_LABEL if measure.flagged else NO_LABEL,
        )
        for name, measure, format_value in measures
        if (measure.baseline, measure.candidate) != (None, None)
    ]
    return Table(("Behaviour", "Baseline", "Candidate", "Status"), rows, range(1, 3))


def _format_mean(value: float | None) -> str:
    return format_score(value, unit_range=False)


def build_unstable_table(candidate: CandidateResult) -> Table:
    rows: list[Row] = [
        (
            case.example_id,
            format_score(case.baseline_pass_rate),
            format_score(case.candidate_pass_rate),
            Label("unstable in the last release too", "warn")
            if case.unstable_last_release
            else NO_LABEL,
        )
        for case in sorted(candidate.unstable, key=lambda case: not case.unstable_last_release)
    ]
    return Table(("Case", "Baseline passes", "Candidate passes", "Status"), rows, range(1, 3))


def build_noise_table(calibration: Calibration) -> Table:
    noise_floors = [("overall", calibration.overall_noise), *calibration.slice_noise.items()]
    rows: list[Row] = [
        (name, formatting.format_points(noise_floor, unit_range=calibration.unit_range))
        for name, noise_floor in noise_floors
    ]
    return Table(("Slice", "Moves by chance"), rows, range(1, 2))


def build_correction_table(metric: MetricResult) -> Table:
    """Return the automatic `metric` beside its correction by human labels. Empty without any."""
    baseline_error, candidate_error = metric.baseline_error, metric.candidate_error
    if not (baseline_error and candidate_error):
        return Table((), [])
    uncorrected = {
        "baseline": (metric.baseline or 0) + baseline_error.bias,
        "candidate": (metric.candidate or 0) + candidate_error.bias,
        "delta": metric.uncorrected_delta,
        "ci": metric.uncorrected_ci,
    }
    unit_range, errors = metric.unit_range, (baseline_error, candidate_error)
    biases = [error.bias for error in errors]
    rows: list[Row] = [
        ("Automatic", *format_estimate_cells(metric.model_copy(update=uncorrected), unit_range)),
        ("Corrected by labels", *format_estimate_cells(metric, unit_range)),
        (
            "Bias of the metric",
            *(
                format_delta(bias, unit_range=unit_range)
                for bias in (*biases, biases[1] - biases[0])
            ),
            "",
        ),
        (
            "Mean absolute error",
            *(format_score(error.absolute_error, unit_range=unit_range) for error in errors),
            *("", ""),
        ),
    ]
    interval_header = format_interval_header([metric.confidence])
    return Table(
        (metric.name, "Baseline", "Candidate", "Delta", interval_header), rows, range(1, 5)
    )


def build_collapsed_tables(candidate: CandidateResult) -> list[tuple[str, Table]]:
    """Return (title, table) pairs for the non-empty tables that are collapsed by default."""
    titled_tables = [
        *(("Human labels", build_correction_table(metric)) for metric in candidate.metrics[:1]),
        ("Behaviour", build_behavior_table(candidate)),
        ("Counts and test power", build_metric_details_table(candidate)),
        (f"Unstable cases: {len(candidate.unstable):,}", build_unstable_table(candidate)),
    ]
    return [(title, table) for title, table in titled_tables if table.rows]


def get_flip_label(flip: Flip) -> Label:
    if flip.direction == "improved":
        return Label("improved", "good")
    if flip.accepted:
        return Label("regressed, accepted", "warn")
    return Label("regressed" if flip.hard else "regressed in part", "bad")
