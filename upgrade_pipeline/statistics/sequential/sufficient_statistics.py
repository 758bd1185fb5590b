"""Additive sufficient statistics, so that any window is aggregated by summation."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from upgrade_pipeline.domain.drift import EMPTY_SAMPLE, Sample
from upgrade_pipeline.statistics.drift import FLOAT_TOLERANCE

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class SufficientStatistics:
    """Counts, sums and sums of squares, stacked on the first axis of `sums`."""

    sums: Floats
    is_rate: bool

    def __getitem__(self, index: Any) -> Self:
        return self.with_sums(self.sums[(slice(None), *np.index_exp[index])])

    def __add__(self, other: Self) -> Self:
        return self.with_sums(self.sums + other.sums)

    def __sub__(self, other: Self) -> Self:
        return self.with_sums(self.sums - other.sums)

    def with_sums(self, sums: Floats) -> Self:
        return type(self)(sums, self.is_rate)

    def sum_last_axis(self) -> Self:
        """Return the statistics summed over the last axis."""
        return self.with_sums(self.sums.sum(axis=-1))

    def compute_suffix_sums(self) -> Self:
        """Return the sums of the last 1, 2, ... entries along the last axis."""
        return self.with_sums(self.sums[..., ::-1].cumsum(axis=-1))

    @property
    def n(self) -> Floats:
        return np.asarray(self.sums[0])

    @property
    def mean(self) -> Floats:
        return np.asarray(self.sums[1] / np.maximum(self.n, 1))

    @property
    def variance(self) -> Floats:
        sum_of_squares = np.maximum(self.sums[2] - self.n * self.mean**2, 0)
        return np.asarray(sum_of_squares / np.maximum(self.n - 1, 1))

    def to_sample(self) -> Sample:
        """Convert scalar statistics to a `Sample`."""
        if not self.n:
            return EMPTY_SAMPLE
        std = None if self.is_rate else float(np.sqrt(self.variance))
        return Sample(mean=float(self.mean), n=int(self.n), std=std)


def compute_test_statistic(
    reference: SufficientStatistics, current: SufficientStatistics
) -> Floats:
    """Return a z statistic for the change from `reference` to `current`, valid in the far tail.

    The pooled z-score is not: in a small slice, a few rare events give it a value of 5.
    """
    delta = current.mean - reference.mean
    if reference.is_rate:
        pooled_rate = (reference + current).mean
        deviance = 2 * (
            _compute_kl_divergence(reference, pooled_rate)
            + _compute_kl_divergence(current, pooled_rate)
        )
        return np.sign(delta) * np.sqrt(np.maximum(deviance, 0))
    effective_size = reference.n * current.n / np.maximum(reference.n + current.n, 1)
    variance = np.maximum(np.maximum(reference.variance, current.variance), FLOAT_TOLERANCE)
    return delta * np.sqrt(effective_size / variance)


def _compute_kl_divergence(statistics: SufficientStatistics, rate: Floats) -> Floats:
    divergence: Floats = statistics.n * np.where(
        statistics.n > 0,
        rel_entr(statistics.mean, rate) + rel_entr(1 - statistics.mean, 1 - rate),
        0,
    )
    return divergence
