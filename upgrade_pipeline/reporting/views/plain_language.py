"""Findings for non-technical readers. `Reason.message` is not used: it contains case ids."""

from upgrade_pipeline.domain.findings import CandidateResult, MetricResult, Reason, Verdict
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.formatting import format_list
from upgrade_pipeline.reporting.views.messages import Label
from upgrade_pipeline.reporting.views.tables import (
    Row,
    Table,
    format_estimate_cells,
    get_metric_label,
)

_RECOMMENDATIONS: dict[Verdict, str] = {
    "ship": "We recommend the switch. In these tests the proposed version holds up.",
    "ship_with_caveats": "The switch can go ahead if the points below are acceptable.",
    "dont_ship": "We recommend keeping the current version for now.",
    "incomplete": "The test did not finish, so there is no recommendation yet.",
}
_STATUS_LABELS = {
    "better": Label("better", "good"),
    "within_noise": Label("about the same"),
    "unclear": Label("no clear change"),
    "worse": Label("worse, within limits"),
    "not_measured": Label("not measured", "warn"),
    "unchanged": Label("no change"),
    "primary_better": Label("better", "good"),
    "primary_holds": Label("holds up", "good"),
    "no_regression": Label("no sign of harm", "good"),
    "too_small": Label("too close to call", "warn"),
    "primary_not_shown_safe": Label("not shown to be safe", "bad"),
    "primary_worse": Label("worse", "bad"),
    "guardrail_slipped": Label("slightly worse", "warn"),
    "guardrail_regressed": Label("worse", "bad"),
    "waived": Label("signed off", "warn"),
    "undecided": Label("undecided", "warn"),
}
_FINDING_TEXTS = {
    "primary_better": "It scores better on the main measure, by more than chance would explain.",
    "primary_holds": "On the main measure, the test rules out any loss large enough to matter.",
    "primary_worse": "It scores worse on the main measure, by more than chance would explain.",
    "primary_not_shown_safe": "It scored worse on the main measure. That may be chance, but the "
    "test cannot rule out a loss that matters.",
    "no_regression": "On the main measure, the test found no sign of a loss that matters.",
    "no_change": "Nothing that affects the answers has changed.",
    "model_ignored": "Both versions appear to have used the same model.",
    "too_small": "There are too few test cases to rule out a small loss of quality.",
    "primary_always_worst": "Both versions fail every case, so the test may be set up wrongly.",
    "not_measured": "One of the measures could not be taken.",
    "undecided": "Some results are missing, and they could change the outcome.",
    "guardrail_regressed": "It is clearly worse on a measure that must not slip.",
    "guardrail_slipped": "It is slightly worse on a measure that must not slip.",
    "slice_regressed": "It does worse on some kinds of request: {slices}.",
    "length_changed": "Its answers are noticeably different in length.",
    "refusals_up": "It declines to answer more often.",
    "format_failures_up": "More of its answers are in the wrong format.",
    "errors_up": "It fails to give an answer more often.",
    "cut_off_up": "More of its answers are cut off before the end.",
    "cost_up": "It costs noticeably more to run.",
    "labels_applied": "People checked a sample of the answers, and the main measure is corrected "
    "to match their judgement.",
    "labels_skipped": "People left out many of the answers that they were asked to check.",
    "baseline_preferred": "Shown both answers, an automated judge prefers the current version's.",
    "below_known_good": "It scores below the last approved release.",
    "gate_critical": "It fails a test case that must never fail.",
    "gate_flips": "Some cases that always passed now always fail, and need a review.",
    "gate_max_cost_increase": "It does not meet the agreed limit on cost.",
    "gate_max_p95_increase": "It does not meet the agreed limit on response time.",
    "gate_max_validation_failures": "It does not meet the agreed limit on malformed answers.",
    "gate_undecided": "Some results are missing, and they could change the outcome.",
}
_DEFAULT_GATE_TEXT = "It falls short of an agreed minimum of quality."
_DEFAULT_FINDING_TEXT = "A further check raised a concern. The full report has the details."


def format_recommendation(report: Report) -> str:
    if report.kind == "aa" and report.verdict != "incomplete":
        return "The current version was tested against itself, to see how far chance moves a score."
    if report.verdict == "ship_with_caveats" and not report.best.is_safe:
        return "The test does not show that the proposed version is safe, so keep the current one."
    if report.verdict == "ship_with_caveats" and report.caveats_block:
        return "The points below must be resolved before the switch, so keep the current version."
    if report.verdict == "ship" and report.mode == "regression":
        return "The change can go ahead. These tests found no sign that it does harm."
    return _RECOMMENDATIONS[report.verdict]


def list_findings(candidate: CandidateResult) -> list[Label]:
    reportable_reasons = (
        reason
        for reason in candidate.reasons
        if reason.severity != "info" or reason.code in _FINDING_TEXTS
    )
    return list(
        dict.fromkeys(_build_finding_label(candidate, reason) for reason in reportable_reasons)
    )


def _build_finding_label(candidate: CandidateResult, reason: Reason) -> Label:
    text = _FINDING_TEXTS.get(
        reason.code,
        _DEFAULT_GATE_TEXT if reason.code.startswith("gate_") else _DEFAULT_FINDING_TEXT,
    )
    text = text.format(
        slices=format_list(
            [slice_result.name for slice_result in candidate.slices if slice_result.flagged]
        )
    )
    if reason.severity == "info":
        return Label(text, "good")
    return Label(text, "bad" if reason.severity == "block" else "warn")


def format_metric_name(metric: MetricResult) -> str:
    words = metric.name.replace("_", " ")
    return words[:1].upper() + words[1:]


def build_metrics_table(candidate: CandidateResult) -> Table:
    rows: list[Row] = [
        (
            format_metric_name(metric)
            + (" (main measure)" if metric.role == "primary" else "")
            + (", lower is better" if metric.lower_is_better else ""),
            *format_estimate_cells(metric, metric.unit_range),
            get_metric_label(metric, candidate, _STATUS_LABELS),
        )
        for metric in candidate.metrics
    ]
    headers = ("Measure", "Current", "Proposed", "Change", "Likely range", "Result")
    return Table(headers, rows, range(1, 5))


def format_proposal(report: Report) -> str:
    current, best = report.baseline_arm, report.best
    revised = " with revised instructions" if best.prompt != current.prompt else ""
    return f"Current version: {current.model}. Proposed version: {best.model}{revised}."
