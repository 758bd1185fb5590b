"""Stratified prediction-powered inference: an automatic metric corrected by human labels.

The automatic scores assign each case to a stratum, and within a stratum every case is equally
likely to be labelled. An unlabelled case's human difference is predicted as a slope times its
automatic difference, plus its stratum's mean residual. A poor metric costs width, not coverage.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from upgrade_pipeline.domain.metric import EffectEstimate, Interval
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.paired import (
    TAIL_PROBABILITY,
    Indices,
    Mask,
    PairedSample,
    compute_zero_event_bound,
)

_WORSE, _BETTER, _BOTH_LOW, _BOTH_HIGH = range(4)
STRATUM_WEIGHTS = np.array([1.0, 1.0, 1.0, 0.5])
"""Relative inclusion probabilities. Two answers that both score high seldom differ in quality."""
_MIN_SCORE_GAP = 0.25
_MIN_HIGH_SCORE = 0.75
# A stratum with fewer labels borrows one degree of freedom from the pooled variance.
_MIN_LABELS_FOR_VARIANCE = 5


def assign_strata(normalized_scores: Floats) -> Indices:
    """Return the stratum of each (baseline, candidate) row of scores, where 1 is the best."""
    baseline, candidate = normalized_scores.T
    conditions = [
        baseline - candidate >= _MIN_SCORE_GAP,
        candidate - baseline >= _MIN_SCORE_GAP,
        baseline + candidate >= 2 * _MIN_HIGH_SCORE,
    ]
    return np.select(conditions, [_WORSE, _BETTER, _BOTH_HIGH], _BOTH_LOW).astype(np.intp)


@dataclass(frozen=True)
class LabelledSample:
    """Automatic `scores` and human `labels`, both shaped (case, 2): baseline, then candidate."""

    scores: Floats
    labels: Floats
    """NaN where the human score is unknown."""
    strata: Indices
    is_sampled: Mask
    """The labelled cases that were drawn at random within their stratum."""
    is_equal: Mask
    """The cases with equal answers, whose difference is 0 with or without a label."""
    bounds: Interval = (0.0, 1.0)
    clusters: Indices | None = None

    @property
    def label_count(self) -> int:
        return int(self.is_sampled.sum())

    @property
    def unlabelled_count(self) -> int:
        return int(self._is_unknown.sum())

    @cached_property
    def delta(self) -> float:
        return round(float(self._completed_differences.mean()), 10) + 0.0

    @property
    def standard_error(self) -> float:
        return math.sqrt(self._dataset_variance + self._label_variance)

    def estimate_effect(self, tail: float = TAIL_PROBABILITY) -> EffectEstimate:
        """Return the delta in the human score, with probability `tail` per side of its interval.

        Each answer has one label, so the noise floor is the half-width of that interval.
        """
        if self.unlabelled_count:
            span = self.bounds[1] - self.bounds[0]
            low = max(self.delta - self.compute_margin_of_error(-1, tail), -span)
            high = min(self.delta + self.compute_margin_of_error(1, tail), span)
        else:
            low, high = self.completed_sample.compute_interval(tail)
        return EffectEstimate(
            delta=self.delta,
            low=round(low, 10),
            high=round(high, 10),
            noise_floor=round((high - low) / 2, 10),
            sample_size=len(self.scores),
            method="prediction_powered",
            is_noise_measured=False,
            confidence=round(1 - 2 * tail, 10),
        )

    def compute_margin_of_error(self, direction: int, tail: float, extra_count: int = 0) -> float:
        """Return the distance from the delta to its lower (`direction` -1) or upper (1) bound.

        This is a score interval, as Wilson's is: the variance is taken at the bound, by way of the
        skewness. It is at least the error that the labels so far could all have missed.
        `extra_count` projects it to that many more labelled cases.
        """
        from scipy.special import stdtrit

        label_count = max(self.label_count, 1)
        unlabelled_share = 1 - extra_count / max(self.unlabelled_count, 1)
        scale = unlabelled_share * label_count / (label_count + extra_count)
        variance = self._dataset_variance + scale * self._label_variance
        freedom = max(self.label_count + extra_count - int((self._counts > 0).sum()), 2)
        quantile = float(stdtrit(freedom, 1 - tail))
        skewness = direction * scale**2 * self._third_cumulant / variance if variance else 0.0
        # Only a bound on the long-tailed side moves, since the skewness is itself noisy.
        shift = quantile**2 * max(skewness, 0) / 2
        return max(
            shift + math.sqrt(quantile**2 * variance + shift**2),
            self._bound_unseen_errors(direction, tail, extra_count) * unlabelled_share,
            compute_zero_event_bound(self.completed_sample.effective_sample_size, tail)
            * float(self._compute_headroom(np.array(self.arm_means), direction)),
        )

    @cached_property
    def arm_means(self) -> tuple[float, float]:
        """The estimated mean human score of each arm. Equal answers keep the metric's score."""
        low, high = self.bounds
        middle = np.clip(
            self._completed_labels.mean(), low + abs(self.delta) / 2, high - abs(self.delta) / 2
        )
        return float(middle - self.delta / 2), float(middle + self.delta / 2)

    @property
    def absolute_errors(self) -> tuple[float, float] | None:
        """The metric's mean absolute error in each arm, on answers that differ."""
        if not self.label_count:
            return None
        sampled = self.is_sampled
        weights = 1 / self.inclusion_probabilities[self.strata[sampled]]
        errors = np.average(np.abs(self.scores - self.labels)[sampled], axis=0, weights=weights)
        return float(errors[0]), float(errors[1])

    @property
    def inclusion_probabilities(self) -> Floats:
        """The labelled share of each stratum."""
        return np.asarray(self._counts / np.maximum(self._counts + self._unknown_counts, 1))

    @cached_property
    def _differences(self) -> Floats:
        return np.where(self.is_equal, 0.0, self.labels[:, 1] - self.labels[:, 0])

    @cached_property
    def _is_unknown(self) -> Mask:
        return np.isnan(self._differences)

    @cached_property
    def _counts(self) -> Floats:
        return self._sum_by_stratum(np.ones(len(self.strata)), self.is_sampled)

    @cached_property
    def _unknown_counts(self) -> Floats:
        return self._sum_by_stratum(np.ones(len(self.strata)), self._is_unknown)

    def _sum_by_stratum(self, values: Floats, mask: Mask) -> Floats:
        return np.asarray(np.bincount(self.strata[mask], values[mask], len(STRATUM_WEIGHTS)), float)

    def _compute_stratum_means(self, values: Floats) -> Floats:
        """Return the mean of `values` over each stratum's labelled cases, or 0 without any."""
        return self._sum_by_stratum(values, self.is_sampled) / np.maximum(self._counts, 1)

    def _center_values(self, values: Floats) -> Floats:
        """Return `values` minus their stratum's mean for labelled cases, and 0 for the others."""
        means = self._compute_stratum_means(values)
        return np.where(self.is_sampled, values - means[self.strata], 0.0)

    @cached_property
    def _predictions(self) -> Floats:
        """The automatic differences, scaled by their slope within strata (PPI++ power tuning)."""
        automatic = self.scores[:, 1] - self.scores[:, 0]
        centered = np.round(self._center_values(automatic), 12)
        if np.count_nonzero(centered) < _MIN_LABELS_FOR_VARIANCE:
            return automatic
        slope = centered @ self._center_values(self._differences) / (centered @ centered)
        return float(np.clip(slope, 0, 1)) * automatic

    @cached_property
    def _residuals(self) -> Floats:
        return self._center_values(self._differences - self._predictions)

    @cached_property
    def _completed_differences(self) -> Floats:
        corrections = self._compute_stratum_means(self._differences - self._predictions)
        predicted = self._predictions + corrections[self.strata]
        return np.where(self._is_unknown, predicted, self._differences)

    @cached_property
    def _completed_labels(self) -> Floats:
        errors = np.c_[tuple(map(self._compute_stratum_means, (self.labels - self.scores).T))]
        # Equal answers are never sampled, so the errors on differing ones say nothing about them.
        predicted = self.scores + np.where(self.is_equal[:, None], 0, errors[self.strata])
        return np.where(np.isnan(self.labels), predicted, self.labels)

    @cached_property
    def completed_sample(self) -> PairedSample:
        """The human scores, with a prediction for each one that is unknown."""
        middle, half = self._completed_labels.mean(axis=1), self._completed_differences / 2
        middle = np.clip(middle, self.bounds[0] + np.abs(half), self.bounds[1] - np.abs(half))
        return PairedSample.from_scores(middle - half, middle + half, self.bounds, self.clusters)

    @cached_property
    def _stratum_variances(self) -> Floats:
        squares = self._sum_by_stratum(self._residuals**2, self.is_sampled)
        freedom = np.maximum(self._counts - 1, 0)
        max_variance = (self.bounds[1] - self.bounds[0]) ** 2 / 4
        pooled = squares.sum() / freedom.sum() if freedom.any() else max_variance
        is_small = self._counts < _MIN_LABELS_FOR_VARIANCE
        variances = (squares + is_small * pooled) / (freedom + is_small)
        return np.asarray(np.where(self._counts > 0, variances, max_variance))

    @cached_property
    def _label_weights(self) -> Floats:
        """The effect on the delta of one label's residual in each stratum."""
        sizes = self._counts + self._unknown_counts
        weights = np.sqrt(sizes * self._unknown_counts) / np.maximum(self._counts, 1)
        return np.asarray(weights / len(self.strata))

    @cached_property
    def _label_variance(self) -> float:
        """The variance from labelling only a sample of the cases."""
        counts = np.maximum(self._counts, 1)
        variance = float(self._label_weights**2 @ (counts * self._stratum_variances))
        # Half an extra copy of the largest residual, since a few labels underestimate the variance.
        mean_weight = self._label_weights @ self._counts / max(self.label_count, 1)
        variance += float(mean_weight * np.abs(self._residuals).max()) ** 2 / 2
        influences = self._label_weights[self.strata] * self._residuals
        if self.clusters is None or not influences.any():
            return variance
        # Labels that cover whole clusters have correlated residuals.
        cluster_sums = np.bincount(self.clusters, influences)
        return variance * max(float(cluster_sums @ cluster_sums / (influences @ influences)), 1)

    @cached_property
    def _dataset_variance(self) -> float:
        """The variance that would remain with every case labelled."""
        sample = self.completed_sample
        unexplained = float(self._unknown_counts @ self._stratum_variances) / sample.n
        return sample.standard_error**2 + unexplained / sample.effective_sample_size

    @cached_property
    def _third_cumulant(self) -> float:
        return float(np.sum((self._label_weights[self.strata] * self._residuals) ** 3))

    def _bound_unseen_errors(self, direction: int, tail: float, extra_count: int) -> float:
        """Return the largest shift of the delta from errors that one stratum's labels all miss."""
        sizes = np.maximum(self._counts + self._unknown_counts, 1)
        allocation = self._unknown_counts * STRATUM_WEIGHTS
        counts = self._counts + extra_count * allocation / max(allocation.sum(), 1)
        is_pooled = self.is_sampled | self._is_unknown
        sums = [self._sum_by_stratum(labels, is_pooled) for labels in self._completed_labels.T]
        headroom = self._compute_headroom(np.array(sums) / sizes, direction)
        squared_z = NormalDist().inv_cdf(tail) ** 2
        rates = squared_z / (counts + squared_z)
        return float(np.max(rates * headroom * self._unknown_counts) / len(self.strata))

    def _compute_headroom(self, means: Floats, direction: int) -> Floats:
        """Return how far either of the (baseline, candidate) `means` can move their difference."""
        falling, rising = means if direction > 0 else means[::-1]
        return np.asarray(np.maximum(falling - self.bounds[0], self.bounds[1] - rising))
