"""Report construction: each candidate's verdict, and the recommended arm."""

from dataclasses import replace

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision import missing_data
from upgrade_pipeline.decision.candidate import CandidateComparison
from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.early_stopping.interim_analysis import InterimAnalysis
from upgrade_pipeline.decision.gates.evaluation import check_gate_metrics, find_deleted_cases
from upgrade_pipeline.decision.gates.thresholds import suggest_gate_thresholds
from upgrade_pipeline.decision.metric_names import check_deciding_metrics
from upgrade_pipeline.decision.scores import complete_scores
from upgrade_pipeline.decision.selection import (
    ObjectiveValues,
    Rank,
    select_by_caveats,
    select_by_objective,
)
from upgrade_pipeline.decision.subset import withhold_verdict
from upgrade_pipeline.domain.findings import CandidateResult, Reason
from upgrade_pipeline.domain.provenance import Arm, Provenance
from upgrade_pipeline.domain.release import ReleaseState
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.formatting import format_count


def build_report(
    results: Results,
    policy: Policy,
    provenance: Provenance,
    release_state: ReleaseState | None = None,
) -> Report:
    """Apply `policy` to `results`, and return the report with a verdict for each candidate."""
    release_state = release_state or ReleaseState()
    results = replace(results, scores=complete_scores(results, policy, marks_absent_calls=False))
    halt = provenance.halt or missing_data.detect_baseline_failure(results.calls)
    provenance = provenance.model_copy(update={"halt": halt})
    if not (halt or provenance.subset):
        check_deciding_metrics(results, policy)
        check_gate_metrics(results, policy)
    context = DecisionContext(policy, provenance, release_state)
    candidates = [_decide_candidate(arm, results, context) for arm in provenance.candidate_arms]
    values = ObjectiveValues(results, policy) if context.has_selection else None
    best = select_by_objective(candidates, values) if values else select_by_caveats(candidates)
    should_calibrate = provenance.kind == "aa" and best.verdict != "incomplete"
    return Report(
        **{field_name: getattr(provenance, field_name) for field_name in Provenance.model_fields},
        verdict=best.verdict,
        mode=context.mode,
        objective=values.objective if values else None,
        recommended=best.arm,
        stopped_early=provenance.early_stop is not None,
        examples=results.cases.height,
        monthly_queries=policy.traffic.monthly_queries,
        caveats_block=policy.decision.caveats_block,
        candidates=candidates,
        deleted_cases=[] if provenance.adaptation else find_deleted_cases(results, release_state),
        calibration=suggest_gate_thresholds(results, policy) if should_calibrate else None,
    )


def _decide_candidate(arm: Arm, results: Results, context: DecisionContext) -> CandidateResult:
    provenance = context.provenance
    is_halted = provenance.get_halt(arm) is not None
    has_skipped_calls = bool(provenance.early_stop or provenance.subset)
    may_be_partial = has_skipped_calls or (is_halted and context.has_selection)
    comparison = CandidateComparison(arm, results, context, may_be_partial=may_be_partial)
    candidate = comparison.build_result()
    if provenance.subset and not is_halted:
        return withhold_verdict(candidate, provenance.subset)
    if not (context.has_selection and comparison.is_partial) or is_halted:
        return candidate
    analysis = InterimAnalysis(comparison)
    if context.is_unchanged(arm) or analysis.supports_verdict(candidate):
        return candidate
    return _mark_not_run(candidate, len(comparison.case_index.ids), analysis.best_rank)


def _mark_not_run(
    candidate: CandidateResult, observed_count: int, best_rank: Rank
) -> CandidateResult:
    """Return `candidate` without a verdict. Its measurements so far are kept."""
    cause = (
        "it could not be shown safe" if best_rank >= Rank.INCONCLUSIVE else "another arm was better"
    )
    message = (
        f"Selection dropped this arm after {format_count(observed_count, 'example')}, since "
        f"{cause}. --full gives every arm a verdict."
    )
    reasons = [Reason.create_info("not_run", message)]
    return candidate.model_copy(
        update={"verdict": "not_run", "reasons": reasons, "advice": None, "flips": []}
    )
