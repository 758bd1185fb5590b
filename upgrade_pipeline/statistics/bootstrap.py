"""The bootstrap distribution of a mean, computed by convolution instead of resampling.

The sum of n draws from a sample has the n-fold convolution of the sample's distribution, which is
one Fourier transform raised to the power n. Monte Carlo resampling only approximates this, at 100
times the cost and with a seed-dependent error.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The grid width in standard errors. Probability mass outside it wraps around, and is under 1e-6.
_GRID_SPAN = 16
_MIN_GRID_POINTS = 768
# Discretization adds variance: at this step, about 0.5%, or 0.25% of an interval's width.
_STEPS_PER_SD = 6


class Distribution(NamedTuple):
    points: Floats
    """In ascending order."""
    probabilities: Floats

    def compute_quantile(self, level: float) -> float:
        is_at_or_above_level = np.cumsum(self.probabilities) >= level
        return float(self.points[is_at_or_above_level.argmax()])


def bootstrap_mean(values: Floats) -> Distribution:
    """Return the distribution of the mean of `len(values)` draws with replacement."""
    sample_size, sd = len(values), float(values.std())
    if sd < 1e-12:
        return Distribution(values[:1], np.ones(1))
    grid_width = _GRID_SPAN * sd * math.sqrt(sample_size)
    step = _choose_grid_step(values, min(grid_width / _MIN_GRID_POINTS, sd / _STEPS_PER_SD))
    positions, grid_size = values / step, _choose_fft_size(grid_width / step)
    sums = _compute_sum_distribution(_bin_on_circular_grid(positions, grid_size), sample_size)
    # The transform gives each sum modulo `grid_size`. Unwrap it around the observed sum.
    first_index = round(float(positions.sum())) - grid_size // 2
    points = (first_index + np.arange(grid_size, dtype=np.float64)) * (step / sample_size)
    return Distribution(
        points, np.concatenate([sums[first_index % grid_size :], sums[: first_index % grid_size]])
    )


def approximate_bayesian_quantile(values: Floats, level: float) -> float:
    """Return the `level` quantile of the Bayesian bootstrap of the mean of `values`.

    Its Dirichlet weights are continuous, so for a few failures it gives the Clopper-Pearson bound,
    where resampling falls short by up to one failure. The distribution is matched on three moments
    by a gamma, whose quantile is Wilson and Hilferty's.
    """
    count, mean = len(values), float(values.mean())
    residuals = values - mean
    squares = residuals * residuals
    if (variance := float(squares.mean())) < 1e-24:
        return mean
    skewness = 2 * float(squares @ residuals) / count / math.pow(variance, 1.5)
    shape = skewness * math.sqrt(count + 1) / (count + 2) / 6
    z = NormalDist().inv_cdf(level) - shape
    return mean + z * (1 + shape * z + (shape * z) ** 2 / 3) * math.sqrt(variance / (count + 1))


def pool_absolute_values(distributions: Sequence[Distribution]) -> Distribution:
    """Return the distribution of the absolute value of an equal mixture of `distributions`."""
    absolute_values = np.abs(
        np.concatenate([distribution.points for distribution in distributions])
    )
    probabilities = np.concatenate(
        [distribution.probabilities for distribution in distributions]
    ) / len(distributions)
    order = np.argsort(absolute_values, kind="stable")
    return Distribution(absolute_values[order], probabilities[order])


def _choose_grid_step(values: Floats, max_step: float) -> float:
    """Return a step of at most `max_step` that keeps pass/fail differences exact.

    The step divides the smallest nonzero magnitude in `values`, if that exceeds `max_step`.
    """
    min_magnitude = float(np.abs(values[values != 0]).min())
    return (
        min_magnitude / math.ceil(min_magnitude / max_step)
        if min_magnitude > max_step
        else max_step
    )


def _choose_fft_size(min_size: float) -> int:
    """Round `min_size` up to 4 to 8 times a power of two: the FFT needs small factors."""
    unit = 1 << (int(min_size).bit_length() - 3)
    return math.ceil(min_size / unit) * unit


def _compute_sum_distribution(probabilities: Floats, sample_size: int) -> Floats:
    spectrum = np.fft.rfft(probabilities)
    # Exponentiation is the slow step, so skip the frequencies that it takes to zero (nearly all).
    is_significant = spectrum.real**2 + spectrum.imag**2 > 1e-30 ** (1 / sample_size)
    powers = np.power(spectrum, sample_size, where=is_significant, out=np.zeros_like(spectrum))
    return np.fft.irfft(powers, len(probabilities))


def _bin_on_circular_grid(positions: Floats, grid_size: int) -> Floats:
    """Split each position's probability between its two grid neighbours, preserving the mean."""
    floor_positions = np.floor(positions)
    upper_weight = positions - floor_positions
    index = floor_positions.astype(np.int64) % grid_size
    lower = np.bincount(index, 1 - upper_weight, grid_size)
    upper = np.bincount((index + 1) % grid_size, upper_weight, grid_size)
    return np.asarray((lower + upper) / len(positions), dtype=np.float64)
