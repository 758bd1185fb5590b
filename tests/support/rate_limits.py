"""Provider rate-limiting algorithms, and a simulation of traffic against them on a virtual clock.

A limit function returns None to admit a call, or the retry delay in seconds.
"""

import asyncio
import math
import random
import selectors
from collections import deque
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest.mock import patch

from upgrade_pipeline.execution.rate_limiter import AdaptiveRateLimiter
from upgrade_pipeline.execution.retry import CallError, RetryPolicy

START_TIME_S = 1000.0
RETRY_AFTER_MODES = ["exact", "integer", "absent"]


def create_token_bucket(rate, burst_s=1.0):
    tokens, last_refill_at = rate * burst_s, None

    def admit_call(now):
        nonlocal tokens, last_refill_at
        tokens, last_refill_at = (
            min(rate * burst_s, tokens + (now - (last_refill_at or now)) * rate),
            now,
        )
        if tokens < 1:
            return (1 - tokens) / rate
        tokens -= 1
        return None

    return admit_call


def create_fixed_window(rate, window_s=1.0):
    window_index = call_count = 0

    def admit_call(now):
        nonlocal window_index, call_count
        if now // window_s != window_index:
            window_index, call_count = now // window_s, 0
        call_count += 1
        return None if call_count <= rate * window_s else window_s - now % window_s

    return admit_call


def create_sliding_window(rate, window_s=1.0):
    admitted_times = deque()

    def admit_call(now):
        while admitted_times and admitted_times[0] <= now - window_s:
            admitted_times.popleft()
        if len(admitted_times) >= rate * window_s:
            return admitted_times[0] + window_s - now
        return admitted_times.append(now)

    return admit_call


def round_up_retry_after(admit_call):
    """Round the delays of `admit_call` up to integer seconds, as the Retry-After header does."""
    return lambda now: (
        None if (retry_after_s := admit_call(now)) is None else math.ceil(retry_after_s)
    )


def create_switching_limit(initial_limit, final_limit, after_s):
    """Switch limits after `after_s`. Both count every call, so `final_limit` has no fresh quota."""

    def admit_call(now):
        retry_after_values = initial_limit(now), final_limit(now)
        return retry_after_values[now >= START_TIME_S + after_s]

    return admit_call


class VirtualClockSelector(selectors.SelectSelector):
    """A virtual clock with timer jitter and a process stall about every two seconds."""

    def __init__(self, rng):
        super().__init__()
        self.now, self._rng = START_TIME_S, rng

    def select(self, timeout=None):
        if timeout:
            is_stalled = self._rng.random() < timeout / 2
            self.now += timeout + self._rng.uniform(0, 0.05 if is_stalled else 0.001)
        self.now += 1e-6
        return []


@dataclass
class TrafficStats:
    sent_times: list = field(default_factory=list)
    admitted_times: list = field(default_factory=list)
    throttled_count: int = 0
    failed_count: int = 0
    notices: list = field(default_factory=list)
    in_flight: int = 0
    max_in_flight: int = 0
    duration_s: float = 0

    @property
    def rate(self):
        return len(self.admitted_times) / (self.admitted_times[-1] - self.admitted_times[0])


def simulate_traffic(
    admit_call,
    call_count,
    concurrency=64,
    *,
    retry_after_mode="exact",
    latency=(0.05, 0.3),
    server_concurrency_limit=math.inf,
    requests_per_minute=None,
    sdk_load_s=0.4,
    seed=0,
):
    """Simulate `call_count` calls. The first blocks the loop for `sdk_load_s`, as an SDK does."""
    traffic, rng = TrafficStats(), random.Random(seed)
    loop = asyncio.SelectorEventLoop(clock := VirtualClockSelector(rng))
    loop.time = lambda: clock.now
    admit_call = round_up_retry_after(admit_call) if retry_after_mode == "integer" else admit_call

    async def send_call():
        clock.now += 0 if traffic.sent_times else sdk_load_s
        traffic.sent_times.append(clock.now)
        await asyncio.sleep(rng.uniform(0.002, 0.01))
        retry_after_s = admit_call(clock.now) if traffic.in_flight < server_concurrency_limit else 1
        if retry_after_s is not None:
            traffic.throttled_count += 1
            await asyncio.sleep(0.005)
            raise CallError(
                "rate_limit", "429", None if retry_after_mode == "absent" else retry_after_s
            )
        traffic.admitted_times.append(clock.now)
        traffic.in_flight += 1
        traffic.max_in_flight = max(traffic.max_in_flight, traffic.in_flight)
        await asyncio.sleep(rng.uniform(*latency))
        traffic.in_flight -= 1

    async def run_worker(retry_policy, call_indices):
        for _ in call_indices:
            try:
                await retry_policy.call_with_retry(send_call)
            except CallError:
                traffic.failed_count += 1

    async def run_workers():
        retry_policy = RetryPolicy(
            AdaptiveRateLimiter(requests_per_minute),
            SimpleNamespace(start_times={}),
            2,
            on_notice=lambda message: traffic.notices.append((clock.now, message)),
        )
        call_indices = iter(range(call_count))
        await asyncio.gather(*(run_worker(retry_policy, call_indices) for _ in range(concurrency)))

    random.seed(seed)
    with patch("upgrade_pipeline.execution.retry.monotonic", loop.time):
        loop.run_until_complete(run_workers())
    loop.close()
    traffic.duration_s = clock.now - traffic.sent_times[0]
    return traffic
