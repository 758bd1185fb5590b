"""Compares live signals with the release's reference window. Performs no I/O."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.domain.drift import Signal
from upgrade_pipeline.monitoring.drift.signals import (
    CONFIDENCE,
    PASS_RATE,
    SLICE_SHARE,
    build_drift_rule,
    build_signal,
)
from upgrade_pipeline.statistics.drift import Z_THRESHOLD
from upgrade_pipeline.statistics.sequential.change_detection import (
    Days,
    SequentialTestResult,
    compute_alarm_thresholds,
    estimate_onset_index,
    run_sequential_test,
)
from upgrade_pipeline.statistics.sequential.sufficient_statistics import (
    SufficientStatistics,
    compute_test_statistic,
)


@dataclass(frozen=True)
class TrafficStatistics:
    slices: list[str]
    days: Days
    """The ordinal of each day that has traffic."""
    reference_days: int
    """The number of `days` in the release's reference window."""
    statistics: dict[str, SufficientStatistics]
    """Keyed by signal, with shape (series, day, hour). Series 0 is overall, followed by each slice.
    """

    def get_date(self, index: int) -> date:
        return date.fromordinal(self.days[index])


def run_signal_tests(traffic: TrafficStatistics, policy: Policy) -> dict[str, SequentialTestResult]:
    """Run a sequential test on each signal in `traffic`, and return the results by metric."""
    # Split the false alarm rate: 1/2 for the overall pass rate, 1/4 for the other signals and 1/4
    # for all slices, so that adding slices or signals never reduces the power of the pass rate
    # test.
    test_count = len(traffic.statistics) + len(
        {SLICE_SHARE, CONFIDENCE} & traffic.statistics.keys()
    )
    slice_count = len(traffic.slices)

    def run_test(metric: str, worse_direction: int) -> SequentialTestResult:
        rule = build_drift_rule(metric, policy)._replace(adverse_sign=worse_direction)
        overall_share = 0.5 if metric == PASS_RATE else 0.25 / test_count
        limits = compute_alarm_thresholds(
            overall_share, 0.25 / test_count / max(slice_count, 1), slice_count
        )
        return run_sequential_test(
            traffic.statistics[metric], traffic.days, traffic.reference_days, rule, limits
        )

    results = {
        metric: run_test(metric, build_drift_rule(metric, policy).adverse_sign)
        for metric in traffic.statistics
    }
    if SLICE_SHARE in results:
        results[SLICE_SHARE] = _merge_test_results(results[SLICE_SHARE], run_test(SLICE_SHARE, 1))
    if CONFIDENCE in results and PASS_RATE in results:
        accuracy_fell = (
            compute_test_statistic(results[PASS_RATE].reference, results[PASS_RATE].current)
            < -Z_THRESHOLD
        )
        increase_result = run_test(CONFIDENCE, 1)
        overconfident = replace(increase_result, drifting=increase_result.drifting & accuracy_fell)
        results[CONFIDENCE] = _merge_test_results(results[CONFIDENCE], overconfident)
    return results


def compute_live_signals(traffic: TrafficStatistics, policy: Policy) -> list[Signal]:
    """Return one signal per metric and series in `traffic`."""
    return [
        _build_live_signal(traffic, metric, result, series_index, policy)
        for metric, result in run_signal_tests(traffic, policy).items()
        for series_index in range(metric == SLICE_SHARE, 1 + len(traffic.slices))
    ]


def _merge_test_results(
    first: SequentialTestResult, second: SequentialTestResult
) -> SequentialTestResult:
    current = first.current.with_sums(
        np.where(second.drifting, second.current.sums, first.current.sums)
    )
    return SequentialTestResult(first.reference, current, first.drifting | second.drifting)


def _build_live_signal(
    traffic: TrafficStatistics,
    metric: str,
    result: SequentialTestResult,
    series_index: int,
    policy: Policy,
) -> Signal:
    samples = result.reference[series_index].to_sample(), result.current[series_index].to_sample()
    slice_name = traffic.slices[series_index - 1] if series_index else None
    signal = build_signal(
        "live", metric, slice_name, samples, bool(result.drifting[series_index]), policy
    )
    if not (signal.drift and signal.delta):
        return signal
    daily_statistics = traffic.statistics[metric][series_index].sum_last_axis()
    onset_index = estimate_onset_index(
        daily_statistics, traffic.reference_days, 1 if signal.delta > 0 else -1
    )
    return signal.model_copy(update={"since": traffic.get_date(onset_index)})
