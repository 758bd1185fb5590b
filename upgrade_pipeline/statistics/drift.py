"""A single two-sample test for drift in a metric. The sample sizes may differ."""

from math import copysign, inf, sqrt
from typing import NamedTuple

from upgrade_pipeline.domain.drift import Sample, Status

Z_THRESHOLD = 2.0
MIN_SAMPLE_SIZE = 20
"""The z-score is unreliable if either sample has fewer observations."""
FLOAT_TOLERANCE = 1e-9


class DriftRule(NamedTuple):
    adverse_sign: int
    """The sign of an adverse change."""
    min_effect: float


def compute_z_score(baseline: Sample, current: Sample) -> float | None:
    """Return the z-score of `current` against `baseline`, with pooled variance for two rates.

    Return infinity if a constant changed, and None if a sample is below `MIN_SAMPLE_SIZE`.
    """
    if (
        baseline.mean is None
        or current.mean is None
        or min(baseline.n, current.n) < MIN_SAMPLE_SIZE
    ):
        return None
    if baseline.std is None and current.std is None:
        pooled_rate = (baseline.mean * baseline.n + current.mean * current.n) / (
            baseline.n + current.n
        )
        variance = pooled_rate * (1 - pooled_rate) * (1 / baseline.n + 1 / current.n)
    else:
        variance = _compute_variance_of_mean(baseline.mean, baseline) + _compute_variance_of_mean(
            current.mean, current
        )
    delta = current.mean - baseline.mean
    if abs(delta) < FLOAT_TOLERANCE:
        return 0.0
    return delta / sqrt(variance) if variance > FLOAT_TOLERANCE**2 else copysign(inf, delta)


def classify_drift(baseline: Sample, current: Sample, rule: DriftRule) -> Status:
    """Return "drift" if `current` is significantly worse by at least `rule.min_effect`."""
    z = compute_z_score(baseline, current)
    if z is None or baseline.mean is None or current.mean is None:
        return "not_enough_data"
    reaches_min_effect = (
        rule.adverse_sign * (current.mean - baseline.mean) >= rule.min_effect - FLOAT_TOLERANCE
    )
    return "drift" if reaches_min_effect and rule.adverse_sign * z > Z_THRESHOLD else "steady"


def _compute_variance_of_mean(mean: float, sample: Sample) -> float:
    return (mean * (1 - mean) if sample.std is None else sample.std**2) / sample.n
