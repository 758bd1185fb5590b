import numpy as np
import pytest

from benchmarks.drift_simulation import SCENARIOS, compute_alert_rates
from upgrade_pipeline.statistics.drift import DriftRule
from upgrade_pipeline.statistics.sequential.change_detection import (
    compute_alarm_thresholds,
    estimate_onset_index,
    run_sequential_test,
)
from upgrade_pipeline.statistics.sequential.sufficient_statistics import SufficientStatistics

STATIONARY, ONE_HOUR_INCIDENT, GRADUAL_DRIFT, ABRUPT_DRIFT, _ = SCENARIOS
DECREASE_RULE = DriftRule(-1, 0.02)


def build_hourly_statistics(daily_rates, per_hour=50):
    """Build one series in which every hour has exactly its day's rate from `daily_rates`."""
    passes = np.outer(daily_rates, np.full(24, float(per_hour)))[None]
    return SufficientStatistics(
        np.stack([np.full_like(passes, per_hour), passes, passes]), is_rate=True
    )


def has_drift(statistics, rule=DECREASE_RULE):
    days = np.arange(statistics.n.shape[1])
    return run_sequential_test(
        statistics, days, 14, rule, compute_alarm_thresholds(0.5, 0, 0)
    ).drifting[0]


def test_drift_requires_adverse_direction_and_minimum_effect():
    assert has_drift(build_hourly_statistics([0.9] * 14 + [0.87] * 7))
    assert not has_drift(build_hourly_statistics([0.9] * 14 + [0.93] * 7))
    assert has_drift(build_hourly_statistics([0.9] * 14 + [0.93] * 7), DriftRule(1, 0.02))
    small_effect = build_hourly_statistics([0.9] * 14 + [0.89] * 7, per_hour=5000)
    assert not has_drift(small_effect)
    assert has_drift(small_effect, DriftRule(-1, 0.01))


@pytest.mark.parametrize("hours", [[(14, 0)], [(15, 23)], [(14, 23), (15, 0)]])
def test_a_burst_of_failures_in_one_hour_is_not_drift(hours):
    statistics = build_hourly_statistics([0.9] * 16)
    for day, hour in hours:
        statistics.sums[:, 0, day, hour] = 1000, 0, 0
    assert not has_drift(statistics)


def test_daily_recurring_failure_hour_is_drift():
    statistics = build_hourly_statistics([0.9] * 21)
    statistics.sums[1:, 0, 14:, 9] = 0
    assert has_drift(statistics)


def test_drift_clears_when_latest_days_recover():
    incident = [0.9] * 14 + [0.7] * 5
    assert has_drift(build_hourly_statistics(incident))
    assert not has_drift(build_hourly_statistics([*incident, 0.9]))
    assert has_drift(build_hourly_statistics([*incident, 0.8]))


def test_onset_is_the_day_of_the_step():
    assert (
        estimate_onset_index(
            build_hourly_statistics([0.9] * 20 + [0.85] * 6)[0].sum_last_axis(), 14, -1
        )
        == 20
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "runs"),
    [(STATIONARY, 100), (ONE_HOUR_INCIDENT, 100), (GRADUAL_DRIFT, 200), (ABRUPT_DRIFT, 100)],
)
def test_simulated_traffic_meets_the_required_rates(scenario, runs):
    alert_rate, _ = compute_alert_rates(scenario, 0.92, runs)
    low, high = scenario.required_alert_rate
    assert low <= alert_rate <= high
