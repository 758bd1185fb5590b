"""Measures the false alert rate and detection time of the live drift check against a daily z-test.

Synthetic traffic with known ground truth: 1,200 scored traces a day in 10 slices, with 5 signals
and the slice distribution, checked daily against the first 14 days.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.measuring import check_target, print_header, print_row, run_parts
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.monitoring.drift.detection import TrafficStatistics, run_signal_tests
from upgrade_pipeline.monitoring.drift.signals import (
    CONFIDENCE,
    PASS_RATE,
    SLICE_SHARE,
    build_drift_rule,
)
from upgrade_pipeline.statistics.drift import classify_drift
from upgrade_pipeline.statistics.sequential.sufficient_statistics import SufficientStatistics

POLICY = Policy()
REFERENCE_DAYS = POLICY.drift.window_days
TRACES_PER_HOUR = 50
SLICE_SHARES = np.array([20, 15, 15, 10, 10, 10, 5, 5, 5, 5]) / 100
FLAG_PROBABILITIES = {
    "human_override_rate": 0.08,
    "judge_disagreement_ratio": 0.05,
    "abstention_rate": 0.03,
}


class Scenario(NamedTuple):
    name: str
    days: int
    compute_drop: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    """The decrease in pass rate, by hour since the end of the reference window."""
    required_alert_rate: tuple[float, float]


def simulate_one_hour_outage(hours, rng):
    """Return the drop for each of `hours` in a 60-minute outage at a random time in the
    first week.
    """
    start = rng.uniform(0, 7 * 24 - 1)
    return np.clip(1 - abs(hours - start), 0, 1)


SCENARIOS = [
    Scenario("Steady for 90 days: any alert", 90, lambda hours, _: 0 * hours, (0, 0.05)),
    Scenario("One bad hour: an alert that it caused", 8, simulate_one_hour_outage, (0, 0)),
    Scenario(
        "3-point slide: caught in 14 days", 14, lambda hours, _: 0.03 * hours / (14 * 24), (0.9, 1)
    ),
    Scenario("10-point cliff: caught in 2 days", 2, lambda hours, _: 0.1 + 0 * hours, (1, 1)),
    Scenario("1-point step: an alert in 14 days", 14, lambda hours, _: 0.01 + 0 * hours, (0, 1)),
]


def build_statistics(counts, total, squares=None):
    """Return sufficient statistics by (slice, day, hour), with the overall series first."""
    sums = np.stack([counts, total, total if squares is None else squares]).astype(float)
    return SufficientStatistics(
        np.concatenate([sums.sum(axis=1, keepdims=True), sums], axis=1), squares is None
    )


def simulate_traffic(scenario, pass_rate, seed):
    """Return the traffic under `scenario`, and a control with the same draws and no drop."""
    rng = np.random.default_rng(seed)
    days = REFERENCE_DAYS + scenario.days
    shape = (days, 24, TRACES_PER_HOUR)
    slice_mask = (
        rng.choice(len(SLICE_SHARES), shape, p=SLICE_SHARES)
        == np.arange(len(SLICE_SHARES))[:, None, None, None]
    )
    counts = slice_mask.sum(axis=-1)

    def sum_by_slice(values):
        return (slice_mask * values).sum(axis=-1)

    drop = np.zeros((days, 24, 1))
    drop[REFERENCE_DAYS:] = scenario.compute_drop(np.arange(scenario.days * 24), rng).reshape(
        -1, 24, 1
    )
    uniform_draws, confidence = rng.random(shape), rng.beta(8, 2, shape)
    passed = uniform_draws < pass_rate
    statistics = {
        name: build_statistics(counts, rng.binomial(counts, rate))
        for name, rate in FLAG_PROBABILITIES.items()
    }
    statistics[CONFIDENCE] = build_statistics(
        counts, sum_by_slice(confidence), sum_by_slice(confidence**2)
    )
    slice_distribution = build_statistics(counts, counts)
    slice_distribution.sums[0] = TRACES_PER_HOUR
    statistics[SLICE_SHARE] = slice_distribution
    return [
        TrafficStatistics(
            [f"slice-{index}" for index in range(len(SLICE_SHARES))],
            np.arange(days) + 1,
            REFERENCE_DAYS,
            statistics | {PASS_RATE: build_statistics(counts, sum_by_slice(passes))},
        )
        for passes in (uniform_draws < pass_rate - drop, passed)
    ]


def iter_daily_snapshots(traffic) -> Iterator[TrafficStatistics]:
    for end in range(REFERENCE_DAYS + 1, len(traffic.days) + 1):
        statistics = {
            name: metric_statistics[:, :end]
            for name, metric_statistics in traffic.statistics.items()
        }
        yield replace(traffic, days=traffic.days[:end], statistics=statistics)


def has_sequential_alert(traffic, metrics):
    results = run_signal_tests(traffic, POLICY)
    return any(results[metric].drifting.any() for metric in metrics)


def has_z_test_alert(traffic, metrics):
    """Return whether the last day is worse than the reference by |z| > 2 and the minimum effect."""
    for metric in set(metrics) - {SLICE_SHARE}:
        daily = traffic.statistics[metric].sum_last_axis()
        for series in range(1 + len(traffic.slices)):
            samples = (
                daily[series, :REFERENCE_DAYS].sum_last_axis().to_sample(),
                daily[series, -1].to_sample(),
            )
            if classify_drift(*samples, build_drift_rule(metric, POLICY)) == "drift":
                return True
    return False


def has_scenario_alert(has_alert, scenario, traffic, control_traffic):
    if scenario is SCENARIOS[0]:
        return any(
            has_alert(snapshot, traffic.statistics) for snapshot in iter_daily_snapshots(traffic)
        )
    days = zip(iter_daily_snapshots(traffic), iter_daily_snapshots(control_traffic), strict=True)
    # An alert that also occurs in the control is not a detection.
    return any(
        has_alert(snapshot, [PASS_RATE]) and not has_alert(control, [PASS_RATE])
        for snapshot, control in days
    )


def compute_alert_rates(scenario, pass_rate, run_count):
    """Return the fraction of runs with an alert, for the sequential test and the daily z-test."""
    simulations = (simulate_traffic(scenario, pass_rate, seed) for seed in range(run_count))
    outcomes = [
        [
            has_scenario_alert(has_alert, scenario, *simulation)
            for has_alert in (has_sequential_alert, has_z_test_alert)
        ]
        for simulation in simulations
    ]
    return np.mean(outcomes, axis=0)


def benchmark_scenarios(options):
    print_header("Scenario", "`drift`", "Plain daily z-test", "Required")
    for scenario in SCENARIOS:
        sequential_rate, z_test_rate = compute_alert_rates(
            scenario, options.pass_rate, options.runs
        )
        low, high = scenario.required_alert_rate
        required_text = f"{low:.0%}" if low == high else f"{low:.0%} to {high:.0%}"
        rate_text = check_target(f"{sequential_rate:.1%}", low <= sequential_rate <= high)
        print_row(
            scenario.name, rate_text, f"{z_test_rate:.1%}", required_text if high - low < 1 else ""
        )


if __name__ == "__main__":
    run_parts({"scenarios": benchmark_scenarios}, __doc__, runs=300, pass_rate=0.92)
