"""The adaptive rate limiter against simulated rate limits, on a virtual clock."""

import random
from functools import partial
from itertools import pairwise

import pytest

from tests.support.rate_limits import (
    RETRY_AFTER_MODES,
    START_TIME_S,
    create_fixed_window,
    create_sliding_window,
    create_switching_limit,
    create_token_bucket,
    simulate_traffic,
)
from upgrade_pipeline.execution.rate_limiter import MAX_PAUSE_S


def assert_sustains_rate(rate, traffic):
    assert traffic.rate >= 0.9 * rate
    assert traffic.throttled_count / len(traffic.sent_times) < 0.05
    assert traffic.failed_count == 0


def admit_all_calls(now):
    return None


def create_random_throttle(throttle_probability, retry_after_s):
    rng = random.Random(1)
    return lambda now: retry_after_s if rng.random() < throttle_probability else None


@pytest.mark.parametrize("rate", [8, 50])
@pytest.mark.parametrize("retry_after_mode", RETRY_AFTER_MODES)
@pytest.mark.parametrize(
    "create_limit",
    [
        create_token_bucket,
        partial(create_token_bucket, burst_s=0.15),
        create_fixed_window,
        create_sliding_window,
    ],
    ids=["bucket", "small bucket", "fixed window", "sliding window"],
)
def test_unknown_rate_limit_is_sustained_with_few_throttles(create_limit, retry_after_mode, rate):
    traffic = simulate_traffic(create_limit(rate), 3000, retry_after_mode=retry_after_mode)
    assert_sustains_rate(rate, traffic)
    assert 3000 / traffic.duration_s >= 0.9 * rate


@pytest.mark.parametrize("retry_after_mode", RETRY_AFTER_MODES)
@pytest.mark.parametrize(
    "create_limit", [create_token_bucket, create_fixed_window, create_sliding_window]
)
def test_per_minute_rate_limit_is_sustained(create_limit, retry_after_mode):
    assert_sustains_rate(
        10, simulate_traffic(create_limit(10, 60), 2400, retry_after_mode=retry_after_mode)
    )


@pytest.mark.parametrize("retry_after_mode", RETRY_AFTER_MODES)
def test_slow_start_limits_throttles_in_short_high_concurrency_run(retry_after_mode):
    assert_sustains_rate(
        50,
        simulate_traffic(
            create_token_bucket(50, burst_s=0.1),
            1000,
            concurrency=512,
            retry_after_mode=retry_after_mode,
        ),
    )


@pytest.mark.parametrize("final_rate", [25, 100])
def test_rate_tracks_limit_that_halves_or_doubles(final_rate):
    admit_call = create_switching_limit(
        create_token_bucket(50), create_token_bucket(final_rate), after_s=30
    )
    assert_sustains_rate(
        (50 + final_rate) / 2,
        simulate_traffic(admit_call, 30 * (50 + final_rate), retry_after_mode="integer"),
    )


@pytest.mark.parametrize("concurrency_limit", [4, 20])
def test_server_concurrency_limit_is_saturated(concurrency_limit):
    traffic = simulate_traffic(
        admit_all_calls,
        2000,
        retry_after_mode="absent",
        latency=(0.2, 0.8),
        server_concurrency_limit=concurrency_limit,
    )
    assert_sustains_rate(concurrency_limit / 0.5, traffic)


def test_unlimited_provider_is_not_throttled():
    assert simulate_traffic(admit_all_calls, 6000, latency=(0.194, 0.194)).duration_s < 1.05 * 18.75
    assert (
        simulate_traffic(admit_all_calls, 512, concurrency=512, latency=(2, 2)).max_in_flight == 512
    )


@pytest.mark.parametrize("seed", range(5))
def test_throttles_before_first_response_fail_no_calls(seed):
    options = {"latency": (20, 20), "retry_after_mode": "absent", "seed": seed}
    assert (
        simulate_traffic(create_sliding_window(0.7, 10), 24, concurrency=8, **options).failed_count
        == 0
    )


def test_global_pause_is_capped_at_max_pause():
    traffic = simulate_traffic(
        lambda now: 86_400 if now < START_TIME_S + 1 else None, call_count=100, concurrency=8
    )
    assert traffic.throttled_count == 8
    assert traffic.sent_times[8] - traffic.sent_times[0] == pytest.approx(MAX_PAUSE_S, abs=0.1)


@pytest.mark.parametrize("retry_after_s", [0.5, 2])
def test_single_throttle_pauses_all_calls_for_retry_after(retry_after_s):
    retry_after_values = iter([None] * 100 + [retry_after_s])
    sent_times = simulate_traffic(
        lambda now: next(retry_after_values, None), call_count=200, concurrency=8
    ).sent_times
    assert max(later - earlier for earlier, later in pairwise(sent_times)) >= retry_after_s


def test_one_second_retry_after_delays_only_throttled_call():
    retry_after_values = iter([None] * 100 + [1])
    sent_times = simulate_traffic(
        lambda now: next(retry_after_values, None), call_count=110, concurrency=8
    ).sent_times
    assert sent_times[-2] < sent_times[100] + 1 <= sent_times[-1]


@pytest.mark.parametrize("retry_after_mode", RETRY_AFTER_MODES)
def test_constant_throttling_uses_only_configured_retries(retry_after_mode):
    traffic = simulate_traffic(
        lambda now: 1, call_count=16, concurrency=8, retry_after_mode=retry_after_mode
    )
    assert (len(traffic.sent_times), traffic.failed_count) == (16 * 3, 16)


@pytest.mark.parametrize("retry_after_mode", RETRY_AFTER_MODES)
def test_permanent_throttling_fails_calls_in_bounded_time(retry_after_mode):
    traffic = simulate_traffic(
        lambda now: 1 if now > START_TIME_S + 1 else None,
        call_count=300,
        retry_after_mode=retry_after_mode,
    )
    assert traffic.failed_count > 0
    assert traffic.duration_s < 2 * MAX_PAUSE_S


@pytest.mark.parametrize("rate", [8, 50])
@pytest.mark.parametrize("duration_s", [60, 200])
def test_small_burst_with_integer_retry_after_sustains_rate(rate, duration_s):
    admit_call = create_token_bucket(rate, burst_s=0.15)
    assert_sustains_rate(
        rate, simulate_traffic(admit_call, duration_s * rate, retry_after_mode="integer")
    )


@pytest.mark.parametrize("throttle_probability", [0.05, 0.2])
@pytest.mark.parametrize("retry_after_s", [0.1, 1])
def test_random_throttles_with_retry_after_cause_bounded_slowdown(
    throttle_probability, retry_after_s
):
    throttled_traffic = simulate_traffic(
        create_random_throttle(throttle_probability, retry_after_s), 2000, concurrency=8
    )
    unthrottled_traffic = simulate_traffic(admit_all_calls, 2000, concurrency=8)
    assert throttled_traffic.duration_s < 2 * (
        unthrottled_traffic.duration_s + throttled_traffic.throttled_count * retry_after_s / 8
    )


def test_rate_independent_throttles_do_not_stall_run():
    throttled_traffic = simulate_traffic(create_random_throttle(0.05, 0), 3000, concurrency=8)
    assert (
        throttled_traffic.duration_s
        < 2.5 * simulate_traffic(admit_all_calls, 3000, concurrency=8).duration_s
    )


def test_configured_requests_per_minute_is_enforced():
    traffic = simulate_traffic(
        admit_all_calls, call_count=100, requests_per_minute=600, sdk_load_s=0
    )
    assert traffic.sent_times[-1] - traffic.sent_times[0] == pytest.approx(9.9, abs=0.1)


@pytest.mark.parametrize("retry_after_s", [1, 20, 60, 3600])
@pytest.mark.parametrize("retry_after_mode", ["exact", "absent"])
def test_outage_after_one_success_is_reported_and_bounded(retry_after_mode, retry_after_s):
    responses = iter([None])
    traffic = simulate_traffic(
        lambda now: next(responses, retry_after_s), 180, 8, retry_after_mode=retry_after_mode
    )
    assert (traffic.failed_count, traffic.duration_s < 80) == (179, True)
    notice_time, notice = traffic.notices[0]
    assert (notice_time - traffic.sent_times[0] < 10, notice.endswith("429")) == (True, True)
