"""Drift signal names and directions, and the comparison of two samples."""

from collections.abc import Mapping
from math import isfinite

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision import release_regression
from upgrade_pipeline.domain.drift import EMPTY_SAMPLE, Sample, Signal, Source, Status
from upgrade_pipeline.domain.trace import FLAG_RATES
from upgrade_pipeline.statistics.drift import DriftRule, classify_drift, compute_z_score

PASS_RATE = "shadow_pass_rate"
CONFIDENCE = "confidence"
SLICE_SHARE = "slice_share"


def build_drift_rule(metric: str, policy: Policy) -> DriftRule:
    """Return the adverse direction and minimum effect of `metric` under `policy`."""
    if metric in FLAG_RATES:
        return DriftRule(1, policy.drift.get_min_effect(metric))
    return release_regression.build_drift_rule(metric, policy)


def build_signal(
    source: Source,
    metric: str,
    slice_name: str | None,
    samples: tuple[Sample, Sample],
    is_drifting: bool,
    policy: Policy,
) -> Signal:
    """Build the signal of `metric` from `samples`, a (baseline, current) pair."""
    baseline, current = samples
    z = compute_z_score(baseline, current)
    status: Status = "not_enough_data" if z is None else "drift" if is_drifting else "steady"
    delta = None if baseline.mean is None or current.mean is None else current.mean - baseline.mean
    return Signal(
        metric=metric,
        slice=slice_name,
        source=source,
        status=status,
        baseline=baseline.mean,
        current=current.mean,
        delta=delta,
        z=z if z is not None and isfinite(z) else None,
        baseline_n=baseline.n,
        current_n=current.n,
        has_own_range=not policy.resolve_metric(metric).unit_range,
    )


def compare_samples(
    baseline: Mapping[str, Sample],
    current: Mapping[str, Sample],
    policy: Policy,
    source: Source,
    slice_name: str | None = None,
) -> list[Signal]:
    """Return one fixed-sample test result for each metric in `baseline` or `current`."""
    samples = {
        metric: (baseline.get(metric, EMPTY_SAMPLE), current.get(metric, EMPTY_SAMPLE))
        for metric in sorted({*baseline, *current})
    }
    rules = {metric: build_drift_rule(metric, policy) for metric in samples}

    def has_shifted(metric: str, rule: DriftRule) -> bool:
        return classify_drift(*samples[metric], rule) == "drift"

    accuracy_fell = any(
        has_shifted(metric, DriftRule(-1, 0))
        for metric, rule in rules.items()
        if rule.adverse_sign < 0 and CONFIDENCE not in metric
    )

    def has_drifted(metric: str) -> bool:
        should_test_increase = accuracy_fell and CONFIDENCE in metric
        rule = rules[metric]
        return has_shifted(metric, rule) or (
            should_test_increase and has_shifted(metric, rule._replace(adverse_sign=1))
        )

    return [
        build_signal(source, metric, slice_name, samples[metric], has_drifted(metric), policy)
        for metric in samples
    ]
