"""The calibration benchmark with few runs. Only a rate significantly off its target fails."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration_checks import ADVICE_CHECKS, FALSE_SHIP_CHECKS, HEADLINE_CHECKS
from benchmarks.calibration_real import REAL_DATA_CHECKS
from benchmarks.calibration_worlds import MARGIN, SIMULATIONS


def assert_rate_meets_target(check, runs):
    event_count = round(check.measure_rate(runs) * runs)
    low, high = stats.binomtest(event_count, runs).proportion_ci(0.99)
    assert check.min_rate <= high and low <= check.max_rate, (
        f"{check.name}: {event_count} of {runs}"
    )


@pytest.mark.parametrize("check", HEADLINE_CHECKS + ADVICE_CHECKS, ids=lambda check: check.name)
def test_simulated_error_rate_meets_target(check):
    assert_rate_meets_target(
        check, 25 if "slices" in check.name else 50 if "hip" in check.name else 120
    )


@pytest.mark.parametrize("kind", SIMULATIONS)
@pytest.mark.parametrize(("repeats", "n"), [(1, 20), (3, 50), (1, 250)])
def test_false_ship_rate_meets_target_when_drop_equals_margin(kind, repeats, n):
    assert_rate_meets_target(FALSE_SHIP_CHECKS[kind, repeats, n], 60)


@pytest.mark.parametrize("check", REAL_DATA_CHECKS, ids=lambda check: check.name)
def test_error_rate_meets_target_on_real_results(check, shared_data):
    assert_rate_meets_target(check, 100)


def test_rare_failures_ship_under_three_percent_of_the_time_at_every_size():
    """Compute the exact rate from the failure count. This is the worst case for a bootstrap."""

    def is_shipped(n, failures):
        candidate = (np.arange(n) >= failures).astype(float)[:, None]
        return (
            SIMULATIONS["rare failures"].analyze_arms(np.ones((n, 1)), candidate).verdict == "ship"
        )

    max_failures, probabilities = -1, []
    for n in range(20, 1001):
        while is_shipped(n, max_failures + 1):
            max_failures += 1
        probabilities.append(stats.binom.cdf(max_failures, n, MARGIN))
    assert max_failures > 0
    assert max(probabilities) <= 0.03
