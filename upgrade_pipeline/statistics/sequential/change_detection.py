"""A sequential drift test for a signal checked daily, with a bounded false alarm rate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from upgrade_pipeline.statistics.drift import (
    FLOAT_TOLERANCE,
    MIN_SAMPLE_SIZE,
    Z_THRESHOLD,
    DriftRule,
)
from upgrade_pipeline.statistics.sequential.sufficient_statistics import (
    Floats,
    SufficientStatistics,
    compute_test_statistic,
)

WINDOW_DAYS = np.array([1, 2, 4, 7, 14, 28])
"""In days with traffic. Short windows detect abrupt drift, and long ones gradual drift."""
WINDOW_ALPHA_FRACTIONS = np.array([0.05, 0.05, 0.2, 0.45, 0.2, 0.05])
"""Each window's share of alpha. Abrupt drift exceeds any threshold, so gradual drift gets most."""
DEFAULT_WINDOW_DAYS = 7
FALSE_ALARM_RATE = 0.05
HORIZON_DAYS = 90
OUTLIER_Z_THRESHOLD = 3.5
NEIGHBOURING_DAYS = 14

Days = NDArray[np.int64]


@dataclass(frozen=True)
class SequentialTestResult:
    """The test result. Each field has one entry per series."""

    reference: SufficientStatistics
    current: SufficientStatistics
    """The window with the strongest drift, or the default window if there is no drift."""
    drifting: NDArray[np.bool_]


def compute_alarm_thresholds(
    overall_fraction: float, slice_fraction: float, slice_count: int
) -> Floats:
    """Return the z thresholds for an alarm, shaped (series, window): overall, then each slice.

    `overall_fraction` and `slice_fraction` are fractions of `FALSE_ALARM_RATE`. Each is divided
    among the windows and days, so the false alarm probabilities of all tests sum to at most that
    rate.
    """
    alpha_fractions = np.outer(
        [overall_fraction] + [slice_fraction] * slice_count, WINDOW_ALPHA_FRACTIONS
    )
    thresholds: Floats = -ndtri(FALSE_ALARM_RATE * alpha_fractions / HORIZON_DAYS)
    return thresholds


def run_sequential_test(
    hourly: SufficientStatistics,
    days: Days,
    reference_days: int,
    rule: DriftRule,
    thresholds: Floats,
) -> SequentialTestResult:
    """Test the latest windows of each series against its first `reference_days`.

    `hourly` is shaped (series, day, hour), and `days` holds each day's ordinal.
    """
    reference = hourly[:, :reference_days].sum_last_axis().sum_last_axis()
    if len(days) <= reference_days:
        return SequentialTestResult(
            reference, reference - reference, np.zeros(len(thresholds), dtype=bool)
        )
    windows = _aggregate_windows(hourly, days, reference_days, rule.adverse_sign)
    adverse_effect = rule.adverse_sign * (windows.mean - reference.mean[:, None])
    z_scores = rule.adverse_sign * compute_test_statistic(reference[:, None], windows)
    has_enough_data = np.minimum(reference.n[:, None], windows.n) >= MIN_SAMPLE_SIZE
    is_significant = has_enough_data & (z_scores > thresholds)
    # In gradual drift, a long window gives the significance, and the next two shorter windows give
    # the current effect size.
    for _ in range(2):
        is_significant[:, :-1] |= is_significant[:, 1:]
    reaches_min_effect = (
        has_enough_data
        & (adverse_effect >= rule.min_effect - FLOAT_TOLERANCE)
        & (z_scores > Z_THRESHOLD)
    )
    alarms = is_significant & reaches_min_effect & ~_detect_recovery(windows, adverse_effect, rule)
    drifting = np.asarray(alarms.any(axis=1))
    is_default_window = (windows.n >= MIN_SAMPLE_SIZE) & (WINDOW_DAYS >= DEFAULT_WINDOW_DAYS)
    is_default_window[:, -1] = True
    window_indices = np.where(
        drifting, np.where(alarms, z_scores, 0).argmax(axis=1), is_default_window.argmax(axis=1)
    )
    return SequentialTestResult(
        reference, windows[np.arange(len(window_indices)), window_indices], drifting
    )


def estimate_onset_index(
    daily: SufficientStatistics, reference_days: int, adverse_sign: int
) -> int:
    """Return the index of the day from which `daily` differs most from its reference period."""
    suffix_sums = daily[reference_days:].compute_suffix_sums()
    z_scores = adverse_sign * compute_test_statistic(
        daily[:reference_days].sum_last_axis()[None], suffix_sums
    )
    return len(daily.n) - 1 - int(z_scores.argmax())


def _aggregate_windows(
    hourly: SufficientStatistics, days: Days, reference_days: int, adverse_sign: int
) -> SufficientStatistics:
    """Return the latest windows, shaped (series, window), each minus its outlier hours, if any."""
    recent = hourly[:, max(reference_days, len(days) - WINDOW_DAYS[-1]) :]
    lengths = np.minimum(WINDOW_DAYS, recent.n.shape[1])
    windows = recent.sum_last_axis().compute_suffix_sums()[:, lengths - 1]
    neighbouring = (
        hourly[:, np.searchsorted(days, days[-1] - NEIGHBOURING_DAYS) :]
        .sum_last_axis()
        .sum_last_axis()[:, None]
    )
    outlier_window = _find_outlier_windows(recent, lengths, neighbouring.mean, adverse_sign)
    is_outlier = (
        adverse_sign * compute_test_statistic(neighbouring - outlier_window, outlier_window)
        > OUTLIER_Z_THRESHOLD
    )
    return windows - outlier_window.with_sums(outlier_window.sums * is_outlier)


def _find_outlier_windows(
    recent: SufficientStatistics, lengths: Days, expected_mean: Floats, adverse_sign: int
) -> SufficientStatistics:
    """Return each window's worst two consecutive hours: an incident can span an hour boundary."""
    hours = recent.with_sums(recent.sums.reshape(*recent.sums.shape[:2], -1))[:, ::-1]
    two_hour_windows = hours[:, :-1] + hours[:, 1:]
    excess = adverse_sign * (two_hour_windows.sums[1] - two_hour_windows.n * expected_mean)
    worst_indices = np.stack(
        [excess[:, : 24 * length - 1].argmax(axis=1) for length in lengths], axis=1
    )
    return two_hour_windows[np.arange(len(worst_indices))[:, None], worst_indices]


def _detect_recovery(
    windows: SufficientStatistics, adverse_effect: Floats, rule: DriftRule
) -> NDArray[np.bool_]:
    """Return whether each window's latest days are normal, and significantly better
    than the rest.
    """
    longer, shorter = windows[:, :, None], windows[:, None, :]
    earlier = longer.with_sums(np.where(longer.n > shorter.n, (longer - shorter).sums, 0))
    improved = -rule.adverse_sign * compute_test_statistic(earlier, shorter) > OUTLIER_Z_THRESHOLD
    return np.asarray((improved & (adverse_effect < rule.min_effect)[:, None, :]).any(axis=2))
