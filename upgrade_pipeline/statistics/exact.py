"""An exact paired test, valid at any sample size."""

import math

import numpy as np

from upgrade_pipeline.statistics.bootstrap import Floats

# Magnitudes become integers up to this value, which keeps the pass rates of 1 to 6 repeats exact.
_WEIGHT_RESOLUTION = 60
# No sample whose standardized sum is above this value has a p-value under 0.05.
_MAX_SIGNIFICANT_Z = -1.25


def is_loss_significant(gains: Floats, level: float) -> bool:
    """Return whether a one-sided sign-flip test finds the sum of `gains` negative at `level`.

    If the arms are exchangeable, each independent gain is as likely to have either sign. For
    single passes and failures this is McNemar's exact test. `level` must be under 0.05.
    """
    if not gains.any():
        return False
    weights = np.rint(gains * (_WEIGHT_RESOLUTION / np.abs(gains).max()))
    z = float(weights.sum()) / math.sqrt(float(np.square(weights).sum()))
    if z > _MAX_SIGNIFICANT_Z:
        return False
    # Hoeffding's inequality bounds the p-value, and saves the convolution for a clear loss.
    return math.exp(-(z**2) / 2) <= level or _compute_p_value(weights) <= level


def _compute_p_value(weights: Floats) -> float:
    """Return the probability that random signs give at most the sum of the integer `weights`."""
    magnitudes, counts = np.unique(np.abs(weights), return_counts=True)
    size = 1 << int(np.abs(weights).sum()).bit_length()
    angles = -2j * np.pi * np.fft.rfftfreq(size)
    spectrum = np.ones(len(angles), np.complex128)
    for magnitude, count in zip(magnitudes, counts, strict=True):
        spectrum *= ((1 + np.exp(angles * magnitude)) / 2) ** count
    positive_sum = int(weights[weights > 0].sum())
    return float(np.fft.irfft(spectrum, size)[: positive_sum + 1].sum())
