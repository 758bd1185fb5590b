"""Sensitivity analysis of one candidate's scores under every imputation scenario."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from upgrade_pipeline.decision import rules
from upgrade_pipeline.decision.criteria import DEFAULT_CRITERIA, Criteria
from upgrade_pipeline.decision.imputation import OBSERVED, ImputationScenario
from upgrade_pipeline.decision.label_correction import LabelCorrection
from upgrade_pipeline.decision.label_sampling import LabelledPairs
from upgrade_pipeline.decision.metrics import measure_metric
from upgrade_pipeline.decision.score_matrix import CaseIndex, MetricScores
from upgrade_pipeline.decision.slices import measure_slices
from upgrade_pipeline.domain.findings import UNDECIDED, MetricResult, Reason, SliceResult, Verdict
from upgrade_pipeline.domain.metric import EffectEstimate, MetricSpec
from upgrade_pipeline.formatting import format_count
from upgrade_pipeline.statistics.exact import is_loss_significant
from upgrade_pipeline.statistics.paired import PairedSample

GUARDRAIL_EXACT_TEST_LEVEL = 0.01


@dataclass(frozen=True)
class CandidateAnalysis:
    metrics: list[MetricResult]
    slices: list[SliceResult]
    reasons: list[Reason]
    primary_sample: PairedSample
    primary_estimate: EffectEstimate | None
    cleared_margin: float
    """The size of the smallest margin that the primary's interval clears, in every scenario."""
    correction: LabelCorrection | None = None

    @property
    def verdict(self) -> Verdict:
        return rules.derive_verdict(self.reasons)


def analyze_sensitivity(
    scores: Sequence[MetricScores],
    case_index: CaseIndex,
    criteria: Criteria = DEFAULT_CRITERIA,
    base_scenario: ImputationScenario = OBSERVED,
    labels: LabelledPairs | None = None,
) -> CandidateAnalysis:
    """Return the statistics of `base_scenario` with the reasons of the least favourable scenario.

    The first element of `scores` must be the primary metric, which `labels` correct.
    """
    observed = _analyze_scenario(base_scenario, scores, case_index, criteria, labels)
    deciding_scores = [metric for metric in scores if metric.spec.role != "tracked"]
    has_baseline_failures = any(metric.baseline.failed.any() for metric in deciding_scores)
    analyses = {base_scenario: observed}

    def analyze_baseline_failures(scenario: ImputationScenario) -> CandidateAnalysis:
        """Return the worse analysis of `scenario`, with or without baseline failures."""
        variants = scenario, replace(scenario, excludes_baseline_failures=has_baseline_failures)
        for variant in variants:
            if variant not in analyses:
                analyses[variant] = _analyze_scenario(
                    variant, deciding_scores, case_index, criteria, labels
                )
        return max((analyses[variant] for variant in variants), key=_get_severity)

    if any(metric.missing.any() for metric in deciding_scores):
        best_case = analyze_baseline_failures(replace(base_scenario, imputation="best"))
        worst_case = analyze_baseline_failures(replace(base_scenario, imputation="worst"))
        is_block_uncertain = (best_case.verdict == "dont_ship") != (
            worst_case.verdict == "dont_ship"
        )
        if is_block_uncertain or not observed.primary_sample.n:
            return replace(observed, reasons=[_build_undecided_reason(deciding_scores, case_index)])
        # A tie selects `best_case`: a block under best-case imputation is certain.
        decisive = max(best_case, worst_case, key=_get_severity)
    else:
        decisive = analyze_baseline_failures(base_scenario)
    return replace(
        observed,
        reasons=_merge_reasons(observed, decisive),
        cleared_margin=max(analysis.cleared_margin for analysis in analyses.values()),
    )


def _analyze_scenario(
    scenario: ImputationScenario,
    scores: Sequence[MetricScores],
    case_index: CaseIndex,
    criteria: Criteria,
    labels: LabelledPairs | None,
) -> CandidateAnalysis:
    specs, primary = [metric.spec for metric in scores], scores[0].spec
    samples = [scenario.build_sample(metric, case_index) for metric in scores]
    estimates = [
        sample.estimate_effect(criteria.get_tail(spec)) if sample.n else None
        for spec, sample in zip(specs, samples, strict=True)
    ]
    samples_by_slice = {
        name: scenario.build_sample(scores[0], case_index, rows)
        for name, rows in case_index.slices.items()
    }
    slices = measure_slices(samples_by_slice, primary, criteria.tail)
    reasons = [
        *(
            _evaluate_metric(*metric, criteria)
            for metric in zip(specs, samples, estimates, strict=True)
        ),
        *rules.generate_slice_reasons(slices, primary, 1 - 2 * criteria.tail),
    ]
    metrics = list(map(measure_metric, scores, samples, estimates, strict=True))
    correction = None
    if labels and estimates[0] and labels.build_sample(scenario).scores.size:
        correction = LabelCorrection(labels, estimates[0], criteria, scenario)
        estimates[0], reasons[0] = correction.estimate, correction.reason
        metrics[0] = correction.correct_result(measure_metric(scores[0], samples[0], estimates[0]))
    return CandidateAnalysis(
        metrics=metrics,
        slices=slices,
        reasons=[
            reason.model_copy(update={"message": scenario.qualify_message(reason.message)})
            for reason in filter(None, reasons)
        ],
        primary_sample=samples[0],
        primary_estimate=estimates[0],
        cleared_margin=-primary.orient_estimate(estimates[0]).low if estimates[0] else primary.span,
        correction=correction,
    )


def _evaluate_metric(
    spec: MetricSpec, sample: PairedSample, estimate: EffectEstimate | None, criteria: Criteria
) -> Reason | None:
    if spec.role == "tracked":
        return None
    if estimate is None:
        return rules.build_unmeasured_reason(spec)
    if spec.role == "primary":
        return rules.evaluate_primary(spec, estimate, criteria.mode)
    gains = spec.sign * sample.cluster_sums
    fails_exact_test = is_loss_significant(gains, GUARDRAIL_EXACT_TEST_LEVEL)
    return rules.evaluate_guardrail(spec, estimate, fails_exact_test=fails_exact_test)


def _get_severity(analysis: CandidateAnalysis) -> tuple[int, bool]:
    is_inconclusive = analysis.verdict == "ship_with_caveats" and any(
        reason.precludes_switch for reason in analysis.reasons
    )
    return rules.VERDICTS.index(analysis.verdict), is_inconclusive


def _merge_reasons(observed: CandidateAnalysis, decisive: CandidateAnalysis) -> list[Reason]:
    """Return the reasons of `decisive`. If the verdicts agree, list those of `observed` first.

    The reasons of `observed` match the numbers in the report table.
    """
    if _get_severity(observed) != _get_severity(decisive):
        return decisive.reasons
    observed_codes = {reason.code for reason in observed.reasons}
    additional_reasons = [
        reason
        for reason in decisive.reasons
        if reason.severity != "info" and reason.code not in observed_codes
    ]
    return observed.reasons + additional_reasons


def _build_undecided_reason(scores: Sequence[MetricScores], case_index: CaseIndex) -> Reason:
    cases = sorted({case for metric in scores for case in case_index.select_ids(metric.missing)})
    return Reason.create_caveat(
        UNDECIDED,
        f"Scores are missing for {format_count(len(cases), 'example')}, and they could decide the "
        "comparison either way. Run again, which pays only for what is missing, or supply the "
        "missing rows.",
        cases,
    )
