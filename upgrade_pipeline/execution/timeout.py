"""Timeouts for in-flight calls, enforced by one periodic check instead of a timer per call."""

import asyncio
from time import monotonic
from typing import Any


class TimeoutMonitor:
    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.start_times: dict[asyncio.Task[Any] | None, float] = {}
        """The start time of each task's call. A task is removed when it is cancelled on timeout."""
        self._loop = asyncio.get_running_loop()
        self._check_interval_s = min(timeout_s / 10, 0.5)
        self._next_check = self._loop.call_later(
            self._check_interval_s, self._cancel_expired_tasks, monotonic() + self._check_interval_s
        )

    def close(self) -> None:
        self._next_check.cancel()

    def _cancel_expired_tasks(self, scheduled_at: float) -> None:
        now = monotonic()
        # Exclude `stall_s`, the time the event loop was blocked, from each call's elapsed time.
        stall_s = now - scheduled_at if now - scheduled_at > self._check_interval_s else 0
        for task, started_at in list(self.start_times.items()):
            self.start_times[task] = started_at = min(started_at + stall_s, now)
            if task and now - started_at > self.timeout_s:
                del self.start_times[task]
                task.cancel()
        self._next_check = self._loop.call_later(
            self._check_interval_s, self._cancel_expired_tasks, now + self._check_interval_s
        )
