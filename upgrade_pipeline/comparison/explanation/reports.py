"""Patterns for a report: the top ones inside it, and all of them for `explain`."""

from upgrade_pipeline.domain.findings import CandidateResult
from upgrade_pipeline.domain.patterns import Explanation
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.reporting.views.selection import list_detailed_candidates

_MAX_REPORTED_PATTERNS = 3
_REGRESSION_CAVEATS = ("slice_regressed", "guardrail_slipped")


def add_patterns(report: Report, results: Results) -> Report:
    """Return `report` with the top patterns of each detailed candidate that regressed."""
    arms = {
        candidate.arm
        for candidate in list_detailed_candidates(report)
        if report.kind != "aa" and _has_regression(candidate)
    }

    def add_top_patterns(candidate: CandidateResult) -> CandidateResult:
        patterns = explain_report(report, results, candidate.arm).patterns
        return candidate.model_copy(update={"patterns": patterns[:_MAX_REPORTED_PATTERNS]})

    candidates = [
        add_top_patterns(candidate) if candidate.arm in arms else candidate
        for candidate in report.candidates
    ]
    return report.model_copy(update={"candidates": candidates})


def explain_report(
    report: Report, results: Results, arm: str | None = None, metric_name: str | None = None
) -> Explanation:
    """Return every pattern of `arm` on `metric_name`: by default, those behind the verdict."""
    # Imported lazily, so that a run without a regression does not load the search.
    from upgrade_pipeline.comparison.explanation.outcomes import choose_metric
    from upgrade_pipeline.comparison.explanation.patterns import find_patterns

    candidates = {candidate.arm: candidate for candidate in report.candidates}
    candidate = _get_named(candidates, arm or report.recommended, "--arm", report)
    metrics = {metric.name: metric for metric in candidate.metrics}
    metric = _get_named(metrics, metric_name or choose_metric(candidate).name, "--metric", report)
    return Explanation(
        comparison_id=report.comparison_id,
        arm=candidate.arm,
        metric=metric.name,
        case_count=metric.n,
        regressed_count=metric.regressed,
        patterns=find_patterns(results, candidate.arm, metric) if metric.regressed else [],
    )


def _has_regression(candidate: CandidateResult) -> bool:
    return candidate.verdict != "incomplete" and any(
        reason.severity == "block" or reason.waived or reason.code in _REGRESSION_CAVEATS
        for reason in candidate.reasons
    )


def _get_named[Item](items: dict[str, Item], name: str, option: str, report: Report) -> Item:
    if name not in items:
        raise UsageError(
            f'{option}: comparison {report.comparison_id} has no "{name}". '
            f"{suggest_closest_name(name, items)}"
        )
    return items[name]
