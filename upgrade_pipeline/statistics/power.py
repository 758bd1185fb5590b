"""The additional data needed to show that an equivalent candidate is non-inferior.

The existing data is reused, so the analysis starts from the observed delta. It also allows for
uncertainty in the variance estimate, which the standard power formula ignores.
"""

import math
from statistics import NormalDist

import numpy as np

from upgrade_pipeline.domain.metric import EffectEstimate, MetricSpec
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.paired import (
    POWER,
    TAIL_PROBABILITY,
    Z_DETECTABLE,
    Z_INTERVAL,
    PairedSample,
    compute_case_means,
    compute_unseen_change,
)

MAX_REPEATS = 20

# Equiprobable quantiles of the standard normal, over which the power is averaged.
_QUANTILE_LEVELS = (np.arange(31) + 0.5) / 31
_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf(level) for level in _QUANTILE_LEVELS])
_GROWTH_FACTORS = np.geomspace(1.05, 10_000, 400)


class PowerAnalysis:
    def __init__(
        self, sample: PairedSample, spec: MetricSpec, tail: float = TAIL_PROBABILITY
    ) -> None:
        """Analyze `sample` for the non-inferiority margin of `spec`, with `tail` per side."""
        self._tail, self._z = tail, NormalDist().inv_cdf(1 - tail)
        sign, margin = spec.sign, spec.margin or 0
        self._sample, self._margin, self._oriented_delta = sample, margin, sign * sample.delta
        self._max_losses = np.abs(sample.baseline_means - spec.worst_score)
        # The shift of the interval's lower bound due to the extra copy of the worst difference.
        self._lower_bound_shift = (
            self._oriented_delta - float((sign * sample.resampling_units).min())
        ) / len(sample.resampling_units)
        self._variance = sample.standard_error**2
        self._variance_ratios = _estimate_variance_ratios(sample.resampling_units)

    @property
    def supported_margin(self) -> float:
        """The smallest loss that this sample rules out with 80% power, for equivalent arms."""
        detectable_loss = self._sample.mde + self._lower_bound_shift
        zero_event_loss = float(
            compute_unseen_change(self._max_losses, self._sample.effective_sample_size)
        )
        return max(
            detectable_loss,
            zero_event_loss + (Z_DETECTABLE - Z_INTERVAL) * math.sqrt(self._variance),
        )

    def estimate_additional_cases(self) -> int | None:
        """Return the additional case count, or None if no practical size suffices (margin 0)."""
        growth_factors = _GROWTH_FACTORS[:, None]
        variances = (
            self._variance * (1 + (growth_factors - 1) * self._variance_ratios) / growth_factors**2
        )
        probabilities = self._compute_ship_probability(
            variances, 1 / growth_factors, growth_factors
        )
        sufficient_factors = _GROWTH_FACTORS[probabilities >= POWER]
        return (
            math.ceil((sufficient_factors[0] - 1) * self._sample.n)
            if len(sufficient_factors)
            else None
        )

    def estimate_additional_repeats(self, repeats: int) -> int | None:
        """Return the number of repeats to add to `repeats`, or None if no number suffices.

        Repeats reduce within-case noise, but not between-case variance.
        """
        noise_variance = min(estimate_repeat_variance(self._sample), self._variance)
        repeat_totals = np.arange(repeats + 1, MAX_REPEATS + 1)[:, None]
        if not noise_variance or not len(repeat_totals):
            return None
        irreducible_variance = np.maximum(
            self._variance * self._variance_ratios - noise_variance, 0
        )
        variances = irreducible_variance + noise_variance * repeats / repeat_totals
        probabilities = self._compute_ship_probability(
            variances,
            variances / (irreducible_variance + noise_variance),
            np.ones(repeat_totals.shape),
        )
        sufficient_totals = repeat_totals[probabilities >= POWER, 0]
        return int(sufficient_totals[0]) - repeats if len(sufficient_totals) else None

    def _compute_ship_probability(
        self, variances: Floats, observed_weight: Floats, growth_factors: Floats
    ) -> Floats:
        """Return the probability of a plain Ship per plan (row), averaged over `variances` columns.

        `observed_weight` is the weight of the observed delta in the larger run.
        """
        standard_errors = np.sqrt(variances)
        zero_event_loss = compute_unseen_change(
            self._max_losses, self._sample.effective_sample_size * growth_factors, self._tail
        )
        half_width = np.maximum(
            self._z * standard_errors + self._lower_bound_shift / growth_factors, zero_event_loss
        )
        expected_delta, delta_sd = (
            self._oriented_delta * observed_weight,
            standard_errors * np.sqrt(1 - observed_weight),
        )
        z_scores = (expected_delta - half_width + self._margin) / np.maximum(delta_sd, 1e-12)
        noninferiority_probability = np.interp(
            z_scores, _NORMAL_QUANTILES, _QUANTILE_LEVELS, left=0, right=1
        )
        probabilities: Floats = noninferiority_probability.mean(axis=1)
        return probabilities


def estimate_detectable_loss(spec: MetricSpec, estimate: EffectEstimate) -> float:
    """Return the smallest true loss whose observed delta exceeds the margin 80% of the time."""
    z_power, z_interval = map(NormalDist().inv_cdf, (POWER, (1 + estimate.confidence) / 2))
    standard_error = (estimate.high - estimate.low) / (2 * z_interval)
    margin = spec.margin or 0
    # A loss made of outright failures adds the variance loss * span / n. Solve for that loss.
    offset = z_power * math.sqrt(spec.span / estimate.sample_size) / 2
    failure_loss = (offset + math.sqrt(offset**2 + margin)) ** 2
    return min(max(margin + z_power * standard_error, failure_loss), spec.span)


def _estimate_variance_ratios(units: Floats) -> Floats:
    """Return plausible ratios of the true variance of `units` to the estimated one."""
    squares = np.square(units - units.mean())
    if not squares.any():
        return np.ones(1)
    relative_error = float(squares.std() / squares.mean()) / math.sqrt(len(units))
    ratios: Floats = np.exp(relative_error * _NORMAL_QUANTILES - relative_error**2 / 2)
    return ratios


def estimate_repeat_variance(sample: PairedSample) -> float:
    """Return the part of the delta's variance due to variation between repeats."""
    total = 0.0
    for scores in (sample.baseline, sample.candidate):
        counts = (~np.isnan(scores)).sum(axis=1)
        squares = np.nansum(np.square(scores - compute_case_means(scores)[:, None]))
        total += squares / max((counts - 1).sum(), 1) * np.mean(1 / counts)
    return total / sample.n
