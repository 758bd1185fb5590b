"""Computation of `MetricResult`, one metric's row in the report."""

from upgrade_pipeline.decision.score_matrix import MetricScores
from upgrade_pipeline.domain.findings import MetricResult, MetricStatus
from upgrade_pipeline.domain.metric import EffectEstimate, MetricSpec
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.paired import Mask, PairedSample, compute_mcnemar_p_value


def measure_metric(
    scores: MetricScores, sample: PairedSample, estimate: EffectEstimate | None
) -> MetricResult:
    """Return the report row of `scores`. `estimate` is None if `sample` is empty."""
    spec = scores.spec
    empty_result = MetricResult(
        name=spec.name,
        role=spec.role,
        n=sample.n,
        margin=None if spec.margin is None else 0.0 - spec.sign * spec.margin,
        pass_fail=scores.pass_fail,
        lower_is_better=spec.lower_is_better,
        range=spec.bounds,
        missing=int(scores.missing.sum()) + len(scores.excluded),
        not_applicable=scores.not_applicable,
    )
    if estimate is None:
        return empty_result
    changes = classify_case_changes(spec, sample, pass_fail=scores.pass_fail)
    improved, regressed = (int(mask.sum()) for mask in changes)
    measurements = {
        "baseline": float(sample.baseline_means.mean()),
        "candidate": float(sample.candidate_means.mean()),
        "delta": estimate.delta,
        "ci": estimate.interval,
        "noise_floor": estimate.noise_floor,
        "noise_measured": estimate.is_noise_measured,
        "confidence": estimate.confidence,
        "mde": sample.mde,
        "improved": improved,
        "regressed": regressed,
        "p_value": compute_mcnemar_p_value(improved, regressed) if scores.pass_fail else None,
        "status": _classify_effect(spec.orient_estimate(estimate)),
    }
    return empty_result.model_copy(update=measurements)


def classify_majority_changes(baseline_rates: Floats, candidate_rates: Floats) -> tuple[Mask, Mask]:
    """Return masks of the cases whose majority result improved and regressed. A tie is no pass."""
    improved = (baseline_rates <= 0.5) & (candidate_rates > 0.5)
    return improved, (baseline_rates > 0.5) & (candidate_rates <= 0.5)


def classify_case_changes(
    spec: MetricSpec, sample: PairedSample, *, pass_fail: bool
) -> tuple[Mask, Mask]:
    """Return masks of the cases of `sample` that improved and regressed."""
    if pass_fail:
        means = sample.baseline_means, sample.candidate_means
        return classify_majority_changes(*map(spec.normalize_scores, means))
    gains = spec.sign * sample.differences
    return gains > 0, gains < 0


def _classify_effect(effect: EffectEstimate) -> MetricStatus:
    if effect.low > 0:
        return "better"
    if effect.high < 0:
        return "worse"
    return "within_noise" if abs(effect.delta) <= effect.noise_floor else "unclear"
