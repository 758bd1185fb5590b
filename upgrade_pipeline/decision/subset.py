"""The result of a run on a subset of the cases, which supports no verdict."""

from upgrade_pipeline.domain.findings import UNDECIDED, CandidateResult, Reason
from upgrade_pipeline.domain.provenance import CaseSubset
from upgrade_pipeline.formatting import format_count


def withhold_verdict(candidate: CandidateResult, subset: CaseSubset) -> CandidateResult:
    """Return `candidate` with its measurements, and a count of its regressions as the one reason.

    A subset cannot block either: cases that were chosen for having regressed are a biased sample.
    """
    metrics = {metric.name: metric for metric in candidate.metrics}
    metric = metrics.get(subset.metric or "", candidate.metrics[0])
    cases = format_count(len(subset.example_ids), "case")
    if subset.source_comparison_id:
        message = (
            f"Of the {cases} that regressed in comparison {subset.source_comparison_id}, "
            f"{metric.n - metric.regressed:,} recovered on {metric.name} and "
            f"{metric.regressed:,} did not."
        )
    else:
        message = (
            f'Of the {cases} in the slice "{subset.selector}", {metric.regressed:,} regressed on '
            f"{metric.name} and {metric.improved:,} improved."
        )
    if unscored_count := len(subset.example_ids) - metric.n:
        message += f" No paired score for {format_count(unscored_count, 'case')}."
    updates = {
        "verdict": "incomplete",
        "reasons": [Reason.create_caveat(UNDECIDED, message)],
        "advice": None,
        "gates": [],
        "stopped_early": False,
    }
    return candidate.model_copy(update=updates)
