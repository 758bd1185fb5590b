"""One rate limiter for all calls to an endpoint, adapted to its HTTP 429 responses."""

import asyncio
import math

from upgrade_pipeline.execution.throughput import CallStart, RateLimit, ThroughputEstimator

MAX_PAUSE_S = 60.0
_MIN_ESTIMATED_PAUSE_S = 0.005
_MAX_ESTIMATED_PAUSE_S = 4.0
_POLL_INTERVAL_S = 0.02
_SLOW_START_LIMIT = RateLimit(max_concurrency=8, doubling_time_s=0.125)
"""Allows 64 concurrent calls after about 0.33 s, and 512 after 1 s."""


class AdaptiveRateLimiter:
    """On HTTP 429, reduces the call rate to the measured throughput, then ramps it up until the
    next 429. The rate therefore stays close to the provider's limit and tracks changes to it.
    """

    def __init__(self, requests_per_minute: float | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.max_rate = requests_per_minute / 60 if requests_per_minute else math.inf
        self.is_rate_limited = requests_per_minute is not None
        self.in_flight = 0
        self._limit = _SLOW_START_LIMIT
        self._estimator = ThroughputEstimator()
        self._permit_lock = asyncio.Lock()
        self._wakeup_event = asyncio.Event()
        self._next_call_at = self._paused_until = 0.0
        self._throttle_count = self._throttles_to_ignore = 0

    @property
    def is_saturated(self) -> bool:
        return self.in_flight + 1 > self._limit.max_concurrency * self._limit.compute_ramp_factor(
            self._loop.time()
        )

    async def acquire_permit(self) -> None:
        """Wait until the rate and concurrency limits allow another call to start."""
        async with self._permit_lock:
            if self._limit is _SLOW_START_LIMIT and self.is_saturated:
                # Start the ramp now: the first call may block the event loop while its SDK loads.
                self._limit = _SLOW_START_LIMIT._replace(ramp_started_at=self._loop.time())
            while (wait_s := self._compute_wait_s()) > 0:
                self._wakeup_event.clear()
                timer = self._loop.call_later(wait_s, self._wakeup_event.set)
                await self._wakeup_event.wait()
                timer.cancel()
            now = self._loop.time()
            interval_s = 1 / self._compute_rate(now)
            # Add `interval_s` to the scheduled time, so that late timers do not lower the rate.
            self._next_call_at = max(self._next_call_at + interval_s, now + interval_s - 0.005)

    def record_call_start(self) -> CallStart:
        self.in_flight += 1
        self._estimator.record_call(call := CallStart(self._loop.time(), self.in_flight))
        return call

    def record_call_end(self) -> None:
        self.in_flight -= 1
        self._wakeup_event.set()

    def record_throttle(self, call: CallStart, retry_after: float | None) -> None:
        """Record that `call` received HTTP 429, then pause all calls and update the limit."""
        now = self._loop.time()
        self.is_rate_limited = True
        self._throttle_count += 1
        self._estimator.remove_call(call)
        if self._throttles_to_ignore and (retry_after or 0) <= 1:
            self._throttles_to_ignore -= 1
            return
        blocked_s = now - self._estimator.last_admitted_at
        self._paused_until = max(self._paused_until, now + _compute_pause_s(retry_after, blocked_s))
        if blocked_s > MAX_PAUSE_S:
            # There is no throughput to measure. Remove the limit so that calls fail concurrently.
            self._limit = RateLimit()
            return
        self._limit = self._estimator.estimate_limit(
            call, self._compute_rate(now), self._paused_until
        )
        if self._estimator.is_throughput_declining():
            # Lowering the rate has no effect, so the throttles are unrelated to it. If that is
            # wrong, ignoring another `_throttle_count` of them at most doubles their number.
            self._limit, self._throttles_to_ignore = _SLOW_START_LIMIT, self._throttle_count
            self._estimator.discard_old_samples()

    def _compute_rate(self, now: float) -> float:
        return min(self.max_rate, self._limit.rate * self._limit.compute_ramp_factor(now))

    def _compute_wait_s(self) -> float:
        wait_s = max(self._next_call_at, self._paused_until) - self._loop.time()
        return _POLL_INTERVAL_S if wait_s <= 0 and self.is_saturated else wait_s


def _compute_pause_s(retry_after: float | None, blocked_s: float) -> float:
    """Return the pause for all calls. The throttled call itself still waits `retry_after`."""
    # Rounded to integer seconds, a short `retry_after` is 0 or 1, so a global 1 s pause is too
    # long.
    if retry_after and retry_after != 1:
        return min(retry_after, MAX_PAUSE_S)
    return min(max(blocked_s, _MIN_ESTIMATED_PAUSE_S), retry_after or _MAX_ESTIMATED_PAUSE_S)
