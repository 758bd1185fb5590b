"""Paired scores of two arms: delta, confidence interval, noise floor and statistical power."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from upgrade_pipeline.domain.metric import EffectEstimate, Interval
from upgrade_pipeline.statistics.bootstrap import (
    Distribution,
    Floats,
    approximate_bayesian_quantile,
    bootstrap_mean,
    pool_absolute_values,
)

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

TAIL_PROBABILITY = 0.025
POWER = 0.8
Z_INTERVAL = NormalDist().inv_cdf(1 - TAIL_PROBABILITY)
Z_DETECTABLE = Z_INTERVAL + NormalDist().inv_cdf(POWER)
EXACT_MCNEMAR_BELOW = 25

# The number of repeat pairs grows quadratically, and 10 repeats estimate the noise well.
_MAX_NOISE_REPEATS = 10
_MIN_REPEATED_CASES = 10
_MIN_UNITS_FOR_MEANS = 10


@dataclass(frozen=True)
class PairedSample:
    """Score arrays shaped (case, repeat), with NaN where there is no score.

    Construct with `PairedSample.from_scores`. The statistics require `n` >= 1.
    """

    baseline: Floats
    candidate: Floats
    bounds: Interval
    clusters: Indices | None
    measured_baseline: Floats
    """The baseline before imputation, because an imputed score is not noise."""

    @classmethod
    def from_scores(
        cls,
        baseline: Floats,
        candidate: Floats,
        bounds: Interval = (0.0, 1.0),
        clusters: Indices | None = None,
        measured_baseline: Floats | None = None,
    ) -> Self:
        """Pair the cases scored in both `baseline` and `candidate`. A 1-D array is one repeat."""
        baseline, candidate = (np.c_[arm].astype(np.float64) for arm in (baseline, candidate))
        is_paired = (_count_repeats(baseline) > 0) & (_count_repeats(candidate) > 0)
        measured = baseline if measured_baseline is None else measured_baseline
        paired_clusters = None if clusters is None else clusters[is_paired]
        return cls(
            baseline[is_paired], candidate[is_paired], bounds, paired_clusters, measured[is_paired]
        )

    @property
    def n(self) -> int:
        return len(self.baseline)

    @cached_property
    def baseline_means(self) -> Floats:
        return compute_case_means(self.baseline)

    @cached_property
    def candidate_means(self) -> Floats:
        return compute_case_means(self.candidate)

    @cached_property
    def differences(self) -> Floats:
        return np.round(self.candidate_means - self.baseline_means, 12)

    @cached_property
    def delta(self) -> float:
        return _round_float_error(self.differences.mean())

    @cached_property
    def resampling_units(self) -> Floats:
        """The values to resample: the differences, or one value per cluster."""
        return _compute_resampling_units(self.differences, self.clusters)

    @cached_property
    def cluster_sums(self) -> Floats:
        """The summed differences of each cluster, which are independent of one another."""
        if self.clusters is None:
            return self.differences
        sums = np.bincount(self.clusters, self.differences)[np.bincount(self.clusters) > 0]
        return np.asarray(np.round(sums, 12), np.float64)

    @cached_property
    def effective_sample_size(self) -> float:
        """The equivalent number of independent cases. Unequal cluster sizes reduce it."""
        if self.clusters is None:
            return self.n
        return self.n**2 / float(np.square(np.bincount(self.clusters)).sum())

    @property
    def standard_error(self) -> float:
        count = len(self.resampling_units)
        return float(self.resampling_units.std(ddof=1)) / math.sqrt(count) if count > 1 else 0.0

    @property
    def mde(self) -> float:
        """The minimum detectable effect: the smallest true difference detected with 80% power."""
        return _round_float_error(Z_DETECTABLE * self.standard_error)

    def estimate_effect(self, tail: float = TAIL_PROBABILITY) -> EffectEstimate:
        """Return the delta, its noise floor, and its interval with probability `tail` per side.

        If the noise cannot be measured, any disagreement may be noise, so the floor is the
        half-width of the 95% interval. A smaller `tail` does not make the arms any noisier.
        """
        low, high = self.compute_interval(tail)
        if (noise_floor := self.measured_noise) is None:
            bounds = (low, high) if tail == TAIL_PROBABILITY else self.compute_interval()
            noise_floor = _round_float_error((bounds[1] - bounds[0]) / 2)
        return EffectEstimate(
            delta=self.delta,
            low=low,
            high=high,
            noise_floor=noise_floor,
            sample_size=self.n,
            method="paired_bootstrap",
            is_noise_measured=self.measured_noise is not None,
            confidence=round(1 - 2 * tail, 10),
        )

    def compute_interval(self, tail: float = TAIL_PROBABILITY) -> Interval:
        """Return the percentile bootstrap confidence interval, with probability `tail` per side.

        It is widened to keep its coverage when few cases differ.
        """
        lower_bootstrap, upper_bootstrap = self._bootstraps
        min_score, max_score = self.bounds
        unseen_decrease, unseen_increase = self._bound_unseen_changes(tail)
        lowest_unit, highest_unit = self._extreme_units
        low = min(
            lower_bootstrap.compute_quantile(tail),
            approximate_bayesian_quantile(np.append(self.resampling_units, lowest_unit), tail),
            self.delta - unseen_decrease,
        )
        high = max(
            upper_bootstrap.compute_quantile(1 - tail),
            approximate_bayesian_quantile(np.append(self.resampling_units, highest_unit), 1 - tail),
            self.delta + unseen_increase,
        )
        return _round_float_error(max(low, min_score - max_score)), _round_float_error(
            min(high, max_score - min_score)
        )

    def _bound_unseen_changes(self, tail: float) -> tuple[float, float]:
        """Return how far failures, and successes, too rare to be observed could move the delta."""
        (min_score, max_score), size = self.bounds, self.effective_sample_size
        if len(self.resampling_units) < _MIN_UNITS_FOR_MEANS:
            # With so few units the means are unreliable, and an unobserved case can have any score.
            span, fraction = max_score - min_score, compute_zero_event_bound(size, tail)
            return fraction * (span + self.delta), fraction * (span - self.delta)
        # Using only the baseline would give zero width when every pass became a failure.
        lower, higher = sorted((self.baseline_means, self.candidate_means), key=np.mean)
        decrease = compute_unseen_change(higher - min_score, size, tail)
        return float(decrease), float(compute_unseen_change(max_score - lower, size, tail))

    @cached_property
    def _extreme_units(self) -> tuple[float, float]:
        """The lowest and highest unit that one more case or cluster could plausibly add.

        The observed failures may all be in small clusters, so the extreme cluster means are also
        applied to a cluster of the size that the average case is in.
        """
        units = self.resampling_units
        if self.clusters is not None:
            sizes = np.bincount(self.clusters)
            residuals = self.cluster_sums / sizes[sizes > 0] - self.differences.mean()
            relative_size = len(units) / self.effective_sample_size
            units = np.append(units, self.delta + residuals * relative_size)
        return float(units.min()), float(units.max())

    @cached_property
    def _bootstraps(self) -> tuple[Distribution, Distribution]:
        units = self.resampling_units
        return (
            bootstrap_mean(np.append(units, units.min())),
            bootstrap_mean(np.append(units, units.max())),
        )

    @cached_property
    def measured_noise(self) -> float | None:
        """The 95% bound on the absolute delta under no change.

        None without baseline repeats, or if under half of the cases have repeats and those all
        agree: a few cases cannot show that the baseline is deterministic.
        """
        columns = self.measured_baseline.T[:_MAX_NOISE_REPEATS]
        repeat_differences = [
            np.round(second - first, 12) for first, second in combinations(columns, 2)
        ]
        distributions = [
            distribution
            for pair_differences in repeat_differences
            if (distribution := self._bootstrap_repeat_pair(pair_differences)) is not None
        ]
        if not distributions:
            return None
        # Generalizes 1 / repeats to repeat counts that differ between arms or cases.
        variance_scale = (
            float(np.mean(1 / _count_repeats(self.baseline) + 1 / _count_repeats(self.candidate)))
            / 2
        )
        quantile = pool_absolute_values(distributions).compute_quantile(1 - 2 * TAIL_PROBABILITY)
        noise = _round_float_error(quantile * math.sqrt(variance_scale))
        is_mostly_repeated = 2 * (_count_repeats(self.measured_baseline) > 1).sum() >= self.n
        return noise if noise or is_mostly_repeated else None

    def _bootstrap_repeat_pair(self, repeat_differences: Floats) -> Distribution | None:
        """Bootstrap the `repeat_differences` of one repeat pair, scaled to the full sample size."""
        is_repeated = ~np.isnan(repeat_differences)
        count = int(is_repeated.sum())
        if count < min(self.n, _MIN_REPEATED_CASES):
            return None
        clusters = None if self.clusters is None else self.clusters[is_repeated]
        points, probabilities = bootstrap_mean(
            _compute_resampling_units(repeat_differences[is_repeated], clusters)
        )
        return Distribution(points * math.sqrt(count / self.n), probabilities)


def compute_case_means(scores: Floats) -> Floats:
    """Return the mean of each row of `scores`, ignoring NaN. An all-NaN row gives NaN."""
    counts = _count_repeats(scores)
    means: Floats = np.nansum(scores, axis=1) / np.where(counts > 0, counts, np.nan)
    return means


def compute_zero_event_bound(sample_size: float, tail: float = TAIL_PROBABILITY) -> float:
    """Return the upper confidence bound on a failure rate after 0 failures in `sample_size`."""
    return 1 - math.pow(tail, 1 / sample_size)


def compute_unseen_change(
    max_changes: Floats, sample_size: float | Floats, tail: float = TAIL_PROBABILITY
) -> Floats:
    """Return the upper bound on the mean change from an event that no sampled case showed.

    The event moves a case by its entry in `max_changes`. Only a case that can move is a trial: 60
    passes and 40 failures bound the rate of new failures no better than 60 passes do.
    """
    mean, mean_square = float(max_changes.mean()), float(np.square(max_changes).mean())
    trial_fraction = mean**2 / mean_square if mean > 1e-12 else 1.0
    return np.asarray(mean * (1 - tail ** (1 / (sample_size * trial_fraction))))


def compute_mcnemar_p_value(improved: int, regressed: int) -> float:
    """Return the two-sided McNemar p-value for the `improved` and `regressed` case counts."""
    discordant_count = improved + regressed
    if discordant_count < EXACT_MCNEMAR_BELOW:
        tail_count = sum(
            math.comb(discordant_count, k) for k in range(min(improved, regressed) + 1)
        )
        return min(1.0, 2 * tail_count / (1 << discordant_count))
    return math.erfc(max(abs(improved - regressed) - 1, 0) / math.sqrt(2 * discordant_count))


def _count_repeats(scores: Floats) -> Indices:
    counts: Indices = (~np.isnan(scores)).sum(axis=1)
    return counts


def _compute_resampling_units(differences: Floats, clusters: Indices | None) -> Floats:
    """Return each cluster's influence on the mean: the cluster mean, if sizes are equal."""
    if clusters is None:
        return differences
    mean = differences.mean()
    cluster_residuals = np.bincount(clusters, differences - mean)[np.bincount(clusters) > 0]
    units: Floats = np.round(
        mean + cluster_residuals * len(cluster_residuals) / len(differences), 12
    )
    return units


def _round_float_error(value: float | np.floating) -> float:
    """Round `value` to 10 decimals without negative zero, so threshold ties compare equal."""
    return round(float(value), 10) + 0.0
