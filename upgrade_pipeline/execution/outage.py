"""Tracks how long an endpoint has refused every call, to report the wait and to bound it."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from upgrade_pipeline.execution.rate_limiter import AdaptiveRateLimiter

MAX_OUTAGE_S = 65.0
"""Longer than a per-minute rate limit window."""
_FAIL_FAST_S = 60.0
_FIRST_NOTICE_S = 4.0
_NOTICE_INTERVAL_S = 15.0


class OutageMonitor:
    """A circuit breaker that opens after `MAX_OUTAGE_S` with refusals and no other response."""

    def __init__(self, on_notice: Callable[[str], None], rate_limiter: AdaptiveRateLimiter) -> None:
        self.cause = ""
        """The latest refusal."""
        self._on_notice = on_notice
        self._rate_limiter = rate_limiter
        self._max_outage_s = MAX_OUTAGE_S + 1 / rate_limiter.max_rate
        self._loop = asyncio.get_running_loop()
        self._started_at = self._next_notice_at = 0.0
        self._open_until = -math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._is_refusing = False
        self._waits: dict[asyncio.Timeout, bool] = {}
        """For each waiting call, whether it was already refused."""

    @property
    def is_open(self) -> bool:
        """Whether calls should fail without being sent."""
        return bool(self.cause) and self._loop.time() < self._open_until

    def record_transient_error(self, cause: str) -> None:
        self.cause, self._is_refusing = cause, True
        if self._timer is None:
            self._restart_clock()
            self._timer = self._loop.call_later(1, self._check_outage)

    def record_response(self) -> None:
        self._is_refusing, self._open_until = False, -math.inf
        self._restart_clock()

    async def wait_unless_open(self, wait: Awaitable[None], *, is_retry: bool) -> None:
        """Await `wait`, a backoff or a rate limit, but return early if the breaker opens."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self.is_open else None) as timeout:
                self._waits[timeout] = is_retry
                try:
                    await wait
                finally:
                    del self._waits[timeout]

    def _restart_clock(self) -> None:
        self._started_at = self._loop.time()
        self._next_notice_at = self._started_at + _FIRST_NOTICE_S

    def _check_outage(self) -> None:
        now, self._timer = self._loop.time(), None
        is_idle = not self._rate_limiter.in_flight  # A slow call may still succeed.
        has_pending_calls = bool(self._waits) or not is_idle
        if not (has_pending_calls if self._is_refusing else any(self._waits.values())):
            return
        elapsed_s = now - self._started_at
        if elapsed_s >= self._max_outage_s and is_idle:
            self._open_until = now + _FAIL_FAST_S
            for timeout in self._waits:
                if not timeout.expired():
                    timeout.reschedule(now)
            return
        if now >= self._next_notice_at and self._waits:
            self._next_notice_at = now + _NOTICE_INTERVAL_S
            self._on_notice(
                f"Waiting to retry: no call has succeeded for {elapsed_s:.0f} s (limit "
                f"{self._max_outage_s:.0f} s). Last error: {self.cause[:300]}"
            )
        self._timer = self._loop.call_later(1, self._check_outage)
