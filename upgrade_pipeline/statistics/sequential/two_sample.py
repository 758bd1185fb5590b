"""A confidence sequence for the difference between two arms of concurrent, unpaired traffic.

The estimate is a regression on the arm with a fixed effect for each stratum, so a different mix of
strata in one arm is no effect. Its variance is cluster-robust. The bounds come from a mixture of
sequential probability ratio tests, which is valid at every sample size at once (Ville's inequality,
under the normal approximation).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upgrade_pipeline.domain.canary import CanaryDecision

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]

ALPHA = 0.025
"""The chance that one bound ever excludes the true difference."""
MIN_CLUSTER_COUNT = 20
# Each bound mixes tests against these effects, in margins. The bound that shows harm is tightest
# for a loss of 2.5 margins, and the one that shows non-inferiority for an equal arm.
_EFFECTS_IN_MARGINS = np.array([0.25, 0.5, 1, 2.5, 6, 15])
_HARM_WEIGHTS = np.array([0.01, 0.02, 0.07, 0.78, 0.1, 0.02])
_SAFETY_WEIGHTS = np.array([0.02, 0.05, 0.85, 0.05, 0.02, 0.01])
_NEWTON_STEP_COUNT = 30
_GROWTH_FACTORS = np.geomspace(1.05, 1000, 80)


class Observations(NamedTuple):
    values: Floats
    is_candidate: NDArray[np.bool_]
    strata: Indices
    clusters: Indices

    def select_rows(self, rows: NDArray[np.bool_] | slice) -> Observations:
        return Observations(
            self.values[rows], self.is_candidate[rows], self.strata[rows], self.clusters[rows]
        )


class Difference(NamedTuple):
    """Candidate minus baseline, over the strata that hold both arms."""

    delta: float
    sampling_variance: float
    unseen_variance: float
    """The allowance for deviations that have not occurred yet."""
    baseline_mean: float
    """Weighted as the strata are in `delta`."""
    baseline_count: int
    candidate_count: int

    def compute_variance(self, growth_factor: float = 1) -> float:
        """Return the variance of `delta`, once the sample has grown by `growth_factor`."""
        return self.sampling_variance / growth_factor + self.unseen_variance / growth_factor**2


def estimate_difference(observations: Observations, unseen_change: float) -> Difference | None:
    """Return the stratified difference, or None if an arm has too few independent observations.

    `unseen_change` is the size of a deviation that may not have occurred yet, such as 1 for a pass
    rate. It keeps the variance above zero while every request passes.
    """
    sizes = np.bincount(observations.strata)
    candidate_sizes = np.bincount(observations.strata, observations.is_candidate)
    has_both_arms = (candidate_sizes > 0) & (candidate_sizes < sizes)
    is_comparable = has_both_arms[observations.strata]
    values, is_candidate, strata, clusters = observations.select_rows(is_comparable)
    cluster_counts = [
        np.count_nonzero(np.bincount(clusters[rows])) for rows in (~is_candidate, is_candidate)
    ]
    if min(cluster_counts) < MIN_CLUSTER_COUNT:
        return None
    sizes = np.maximum(sizes, 1)
    shares = (candidate_sizes / sizes)[strata]
    contrasts = is_candidate - shares
    centered = values - (np.bincount(strata, values, len(sizes)) / sizes)[strata]
    information = contrasts @ contrasts
    delta = contrasts @ centered / information
    residuals = centered - delta * contrasts
    degrees_of_freedom = len(values) - has_both_arms.sum() - 1
    cluster_scores = np.bincount(clusters, contrasts * residuals)
    robust_variance = cluster_scores @ cluster_scores / information**2
    robust_variance *= (
        len(values) / degrees_of_freedom * min(cluster_counts) / (min(cluster_counts) - 1)
    )
    # The robust variance is too small for a small arm that has had no failure by chance.
    pooled_variance = residuals @ residuals / degrees_of_freedom / information
    unseen_variance = unseen_change**2 * sum(1 / count**2 for count in cluster_counts)
    return Difference(
        delta=float(delta),
        sampling_variance=float(max(robust_variance, pooled_variance)),
        unseen_variance=float(unseen_variance),
        baseline_mean=float(np.average(values[~is_candidate], weights=shares[~is_candidate])),
        baseline_count=int((~is_candidate).sum()),
        candidate_count=int(is_candidate.sum()),
    )


class SequentialTest(NamedTuple):
    gain: float
    """The delta, oriented so that higher is better."""
    margin: float
    """The largest acceptable loss, as a positive size."""
    harm_alpha: float = ALPHA

    def compute_bounds(self, variance: float) -> tuple[float, float]:
        return (
            self.gain - _compute_radius(variance, self.margin, _SAFETY_WEIGHTS, ALPHA),
            self.gain + _compute_radius(variance, self.margin, _HARM_WEIGHTS, self.harm_alpha),
        )

    def decide_at(self, variance: float) -> CanaryDecision:
        low, high = self.compute_bounds(variance)
        if high < 0 and self.gain < -self.margin:
            return "rollback"
        return "promote" if low > -self.margin else "wait"

    def estimate_more_requests(self, difference: Difference) -> int:
        """Return the candidate's further requests to a decision, at this gain or else at none."""
        for test in (self, self._replace(gain=0)):
            for factor in _GROWTH_FACTORS:
                if test.decide_at(difference.compute_variance(factor)) != "wait":
                    return round(difference.candidate_count * float(factor - 1))
        return round(difference.candidate_count * float(_GROWTH_FACTORS[-1]))


def _compute_radius(variance: float, margin: float, weights: Floats, alpha: float) -> float:
    """Return the distance from the estimate where the mixed likelihood ratio is 1/`alpha`."""
    if not variance:
        return 0
    effects = _EFFECTS_IN_MARGINS * margin
    slopes = effects / variance
    intercepts = np.log(weights * alpha) - effects * slopes / 2
    # The log of the mixture is convex, so Newton's method descends from any one test's own radius.
    radius = float((-intercepts / slopes).min())
    for _ in range(_NEWTON_STEP_COUNT):
        ratios = np.exp(intercepts + slopes * radius)
        step = math.log(ratios.sum()) * ratios.sum() / (ratios @ slopes)
        radius -= float(step)
        if step < 1e-9 * radius:
            break
    return radius
