"""The heading of a verdict and the sentence beside it, identical in every format."""

from upgrade_pipeline.domain.findings import BASELINE_PREFERRED, NO_CHANGE, CandidateResult
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.reporting.views.messages import VERDICT_LABELS, Label


def get_heading(report: Report, candidate: CandidateResult | None = None) -> Label:
    """Return the heading of `candidate`, by default the recommended arm of `report`.

    It refines the JSON verdict, which stays one of a few fixed values for scripts.
    """
    candidate = candidate or report.best
    if report.subset and not report.halt:
        return Label("Partial run: no verdict")
    if candidate.verdict in ("incomplete", "not_run"):
        return VERDICT_LABELS[candidate.verdict]
    if report.kind == "aa":
        is_false_alarm = candidate.verdict == "dont_ship"
        return Label("A/A run: false alarm", "warn") if is_false_alarm else Label("A/A run")
    label = _get_verdict_heading(report, candidate)
    if any(reason.waived for reason in candidate.reasons):
        return label._replace(text=f"{label.text} (block waived)")
    return label


def _get_verdict_heading(report: Report, candidate: CandidateResult) -> Label:
    if candidate.verdict == "ship" and report.mode == "regression":
        is_unchanged = any(reason.code == NO_CHANGE for reason in candidate.reasons)
        return Label("Ship" if is_unchanged else "No regression detected", "good")
    codes = {reason.code for reason in candidate.reasons if reason.precludes_switch}
    if candidate.verdict == "ship_with_caveats" and codes:
        return Label(
            "Baseline preferred" if codes == {BASELINE_PREFERRED} else "Inconclusive", "warn"
        )
    return VERDICT_LABELS[candidate.verdict]
