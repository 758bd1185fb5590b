"""Projection of the full run's statistics from the calls completed so far."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.paired import (
    Z_INTERVAL,
    Mask,
    PairedSample,
    compute_case_means,
)

# The noise floor bootstraps two repeats around their observed difference instead of zero, which
# inflates it by this factor on average, with this relative uncertainty.
_NOISE_FLOOR_INFLATION, _INFLATION_UNCERTAINTY = 1.3, 0.2
# The arms often have similar noise, so the candidate's repeats get this weight in the estimate of
# the baseline's noise.
_CANDIDATE_NOISE_WEIGHT = 0.2
# In units of `_squared_outlier_size`: the sum of squares that a few repeats may have missed, and
# the one whose noise floor equals the floor's uncertainty. Both are fitted, and validated by
# benchmarks/early_stopping.py.
_UNOBSERVED_OUTLIERS, _OUTLIER_COUNT_UNCERTAINTY = 0.75, 1 / 12


class ProjectionScenario(NamedTuple):
    """A run's progress, and an assumed deviation of its remaining results."""

    observed_fraction: float
    """The fraction of cases that have run at least once."""
    repeats: int
    """The number of repeats per case in the full run."""
    z_offset: float
    """In standard deviations of the projection. A positive value favours the candidate."""

    @property
    def symmetric_pair(self) -> tuple[ProjectionScenario, ProjectionScenario]:
        return self, self._replace(z_offset=-self.z_offset)


@dataclass(frozen=True)
class ProjectedSample(PairedSample):
    """A substitute for the full run's `PairedSample`, to which the verdict rules apply.

    It has two sources of uncertainty: unobserved cases and pending repeats.
    """

    observed: PairedSample
    scenario: ProjectionScenario
    sign: int
    """The metric's `MetricSpec.sign`."""

    @classmethod
    def from_observed(
        cls, observed: PairedSample, scenario: ProjectionScenario, sign: int = 1
    ) -> Self:
        sample_fields = {
            field.name: getattr(observed, field.name) for field in fields(PairedSample)
        }
        return cls(**sample_fields, observed=observed, scenario=scenario, sign=sign)

    @cached_property
    def delta(self) -> float:
        shift = self.scenario.z_offset * self.projection_sd
        # Inverse-variance weights: a repeated case is more informative than a case run once.
        point_estimate = float(np.average(self.differences, weights=1 / self._case_variances))
        return round(point_estimate, 10) + self.sign * shift

    @cached_property
    def projection_sd(self) -> float:
        """The standard deviation of the full run's delta around the projected one."""
        # The observed cases may contain no instance of a rare large difference, so allow for one.
        outlier_effect = (self.bounds[1] - self.bounds[0]) / self.observed.effective_sample_size
        unobserved_variance = (
            self._project_variance_after_repeats(self._noise_variance) + outlier_effect**2
        ) * (1 - self.scenario.observed_fraction)
        weighting_reduction = (
            self._case_variances.mean() - 1 / np.mean(1 / self._case_variances)
        ) / self.n
        return math.sqrt(
            unobserved_variance
            + max(self._compute_reducible_variance(self._noise_variance) - weighting_reduction, 0)
        )

    @cached_property
    def resampling_units(self) -> Floats:
        """The observed units, rescaled to the full run's count, mean and standard deviation."""
        unit_count = round(len(self.observed.resampling_units) / self.scenario.observed_fraction)
        template = np.resize(self.observed.resampling_units, unit_count)
        target_sd = self._project_standard_error(self._noise_variance) * math.sqrt(unit_count)
        scale = target_sd / template.std(ddof=1) if target_sd else 0.0
        units: Floats = self.delta + (template - template.mean()) * scale
        return units

    @cached_property
    def effective_sample_size(self) -> float:
        return self.observed.effective_sample_size / self.scenario.observed_fraction

    @cached_property
    def measured_noise(self) -> float | None:
        if self.scenario.repeats == 1:
            return None
        baseline_sum_of_squares = _compute_within_case_sum_of_squares(self.measured_baseline)
        if self.scenario.z_offset <= 0:
            return self._project_noise_floor(baseline_sum_of_squares)
        # A higher noise floor favours the candidate, and a few repeats may underestimate the noise.
        blended_sum_of_squares = baseline_sum_of_squares + _CANDIDATE_NOISE_WEIGHT * (
            _compute_within_case_sum_of_squares(self.candidate) - baseline_sum_of_squares
        )
        noise_floor = self._project_noise_floor(
            blended_sum_of_squares + _UNOBSERVED_OUTLIERS * self._squared_outlier_size
        )
        # `z_offset` is split with the delta in quadrature: both are rarely extreme in one run.
        uncertainties = (
            _INFLATION_UNCERTAINTY * noise_floor,
            self._project_noise_floor(_OUTLIER_COUNT_UNCERTAINTY * self._squared_outlier_size),
        )
        return noise_floor + self.scenario.z_offset * (
            math.hypot(self.projection_sd, *uncertainties) - self.projection_sd
        )

    def _project_noise_floor(self, sum_of_squares: float) -> float:
        """Return the full run's noise floor, given the baseline's `sum_of_squares`."""
        noise_variance = sum_of_squares / max(self._degrees_of_freedom, 1)
        standard_error = math.sqrt(
            2 * noise_variance / self.scenario.repeats * self.scenario.observed_fraction / self.n
        )
        return _NOISE_FLOOR_INFLATION * Z_INTERVAL * standard_error

    @cached_property
    def _case_variances(self) -> Floats:
        """The variance of each case's difference: between-case variance plus residual noise."""
        between_case_variance = max(
            float(self.differences.var()) - self._noise_variance * self._residual_noise_fraction,
            1e-12,
        )
        return between_case_variance + self._noise_variance / self._completed_repeats

    @cached_property
    def _noise_variance(self) -> float:
        """The variance of one repeat's difference on one case."""
        # A few repeated cases can all miss a rare failure, so add one outlier to those observed.
        return self._estimate_noise_variance(self._sum_of_squares + self._squared_outlier_size)

    def _estimate_noise_variance(self, sum_of_squares: float) -> float:
        """Convert `sum_of_squares` to a noise variance, capped by the variance of the differences.

        Without repeats, return the cap.
        """
        max_noise_variance = float(self.differences.var()) / self._residual_noise_fraction
        if not self._degrees_of_freedom:
            return max_noise_variance
        return min(sum_of_squares / self._degrees_of_freedom, max_noise_variance)

    @cached_property
    def _sum_of_squares(self) -> float:
        return _compute_within_case_sum_of_squares(
            self.baseline
        ) + _compute_within_case_sum_of_squares(self.candidate)

    @cached_property
    def _squared_outlier_size(self) -> float:
        """The squared size of a difference, weighted by each case's contribution to the
        variance.
        """
        squares = np.square(self.differences - self.observed.delta)
        total = float(squares.sum())
        return float(np.square(squares).sum()) / total if total else 0.0

    @cached_property
    def _completed_repeats(self) -> Floats:
        repeat_counts: Floats = np.minimum(
            *((~np.isnan(arm)).sum(axis=1) for arm in self._arm_scores)
        )
        return repeat_counts

    @property
    def _arm_scores(self) -> tuple[Floats, Floats]:
        return self.baseline, self.candidate

    @cached_property
    def _degrees_of_freedom(self) -> int:
        return int(self._completed_repeats.sum()) - self.n

    @cached_property
    def _residual_noise_fraction(self) -> float:
        """The fraction of a single repeat's noise variance that remains in the case means."""
        return float(np.mean(1 / self._completed_repeats))

    def _compute_reducible_variance(self, noise_variance: float) -> float:
        """Return the part of the delta's variance that the pending repeats would remove."""
        return (
            noise_variance
            * max(self._residual_noise_fraction - 1 / self.scenario.repeats, 0)
            / self.n
        )

    def _project_variance_after_repeats(self, noise_variance: float) -> float:
        current_variance = self.observed.standard_error**2
        min_variance = current_variance / self._residual_noise_fraction / self.scenario.repeats
        return max(
            current_variance - self._compute_reducible_variance(noise_variance), min_variance
        )

    def _project_standard_error(self, noise_variance: float) -> float:
        return math.sqrt(
            self._project_variance_after_repeats(noise_variance) * self.scenario.observed_fraction
        )


def project_quantile(values: Floats, level: float, scenario: ProjectionScenario) -> list[float]:
    """Return the low, central and high projections of one arm's `level` quantile."""
    is_observed = ~np.isnan(values)
    # Each case has a total weight of 1, regardless of its number of completed repeats.
    weights = (is_observed / is_observed.sum(axis=1, keepdims=True))[is_observed]

    def compute_quantiles(levels: Floats) -> list[float]:
        quantiles = np.quantile(values[is_observed], levels, weights=weights, method="inverted_cdf")
        return [float(quantile) for quantile in quantiles]

    def compute_proportion_sd(is_beyond_quantile: Mask) -> float:
        indicator_sample = PairedSample.from_scores(
            np.where(is_observed, 0, np.nan), np.where(is_observed, is_beyond_quantile, np.nan)
        )
        return ProjectedSample.from_observed(indicator_sample, scenario).projection_sd

    (point_estimate,) = compute_quantiles(np.array([level]))
    shift = scenario.z_offset * max(
        compute_proportion_sd(values > point_estimate),
        compute_proportion_sd(values < point_estimate),
    )
    return compute_quantiles(np.clip([level - shift, level, level + shift], 0, 1))


def _compute_within_case_sum_of_squares(scores: Floats) -> float:
    """Return the sum of squared deviations of each repeat in `scores` from its case's mean."""
    return float(np.nansum(np.square(scores - compute_case_means(scores)[:, None])))
