"""Estimation of a provider's rate limit from the throughput between throttled calls."""

import math
from collections import deque
from contextlib import suppress
from itertools import islice, pairwise
from typing import NamedTuple

_MIN_SAMPLE_CALLS = 12
_MIN_SAMPLE_S = 1.0
_RAMP_BASE_S = 4.0
_RAMP_CALL_COUNT = 160


class RateLimit(NamedTuple):
    """Limits on calls per second and concurrency. Both ramp up quadratically over time."""

    rate: float = math.inf
    max_concurrency: float = math.inf
    ramp_started_at: float = math.inf
    doubling_time_s: float = 1.0

    def compute_ramp_factor(self, now: float) -> float:
        """Return the multiplier for `rate` and `max_concurrency` at time `now`."""
        return 1 + (max(now - self.ramp_started_at, 0) / self.doubling_time_s) ** 2


class CallStart(NamedTuple):
    timestamp: float
    in_flight: int
    """The number of in-flight calls, including this one."""


class _ThroughputSample(NamedTuple):
    timestamp: float
    admitted_count: int


def _compute_throughput(start: _ThroughputSample, end: _ThroughputSample) -> float:
    return (end.admitted_count - start.admitted_count) / max(end.timestamp - start.timestamp, 0.001)


class ThroughputEstimator:
    """Estimates a rate limit from throttle events.

    The quota is exhausted at each throttle, so the calls admitted between two throttles equal the
    quota for that interval, whether the provider uses a token bucket or a window.
    """

    def __init__(self) -> None:
        self._started_at = 0.0
        self._admitted_count = 0
        self._recent_calls: deque[CallStart] = deque(maxlen=1024)
        self._samples: deque[_ThroughputSample] = deque(maxlen=64)

    def record_call(self, call: CallStart) -> None:
        """Count `call` as admitted until `remove_call` reports it as throttled."""
        if not self._admitted_count:
            self._started_at = call.timestamp
        self._admitted_count += 1
        self._recent_calls.append(call)

    def remove_call(self, call: CallStart) -> None:
        self._admitted_count -= 1
        with suppress(ValueError):
            self._recent_calls.remove(call)

    @property
    def last_admitted_at(self) -> float:
        return self._recent_calls[-1].timestamp if self._recent_calls else -math.inf

    def estimate_limit(
        self, throttled_call: CallStart, attempted_rate: float, resume_at: float
    ) -> RateLimit:
        """Return the limit from `resume_at` on, after a throttle at `attempted_rate`."""
        measured_rate = self._measure_throughput(resume_at)
        is_concurrency_limited = self._is_concurrency_outlier(throttled_call)
        if attempted_rate == math.inf:
            rate = measured_rate
        elif is_concurrency_limited:
            rate = attempted_rate
        else:
            # `measured_rate` averages over the ramp, so it lags a limit that has increased.
            rate = max(measured_rate, (3 * measured_rate + attempted_rate) / 4)
        max_concurrency = throttled_call.in_flight - 1 if is_concurrency_limited else math.inf
        return RateLimit(
            rate, max_concurrency, resume_at, self._compute_doubling_time_s(measured_rate)
        )

    def is_throughput_declining(self) -> bool:
        """Return whether throughput fell across four consecutive intervals of three throttles.

        A reduced rate limit affects at most two of the intervals, after which the rate is stable.
        """
        boundary_samples = list(self._samples)[::-3][:5]
        rates_newest_first = [
            _compute_throughput(start, end) for end, start in pairwise(boundary_samples)
        ]
        return sum(later < 0.95 * earlier for later, earlier in pairwise(rates_newest_first)) == 3

    def discard_old_samples(self) -> None:
        while len(self._samples) > 1:
            self._samples.popleft()

    def _measure_throughput(self, now: float) -> float:
        # Merge throttles that have no admitted call between them.
        while self._samples and self._samples[-1].admitted_count >= self._admitted_count:
            self._samples.pop()
        end = _ThroughputSample(now, self._admitted_count)
        # Only the first sample includes startup, which may have consumed accumulated burst quota.
        for start in reversed(self._samples or [_ThroughputSample(self._started_at, 0)]):
            call_count, elapsed_s = (
                end.admitted_count - start.admitted_count,
                end.timestamp - start.timestamp,
            )
            if call_count >= _MIN_SAMPLE_CALLS and elapsed_s >= _MIN_SAMPLE_S:
                break
        self._samples.append(end)
        return _compute_throughput(start, end)

    def _compute_doubling_time_s(self, measured_rate: float) -> float:
        """Return the ramp's doubling time for `measured_rate`.

        It keeps throttles rare per second and per call, but is capped at the elapsed time so that
        an early estimate is corrected quickly.
        """
        initial_sample, latest_sample = _ThroughputSample(self._started_at, 0), self._samples[-1]
        # A long window may temporarily admit very few calls, which must not slow the ramp.
        typical_rate = max(measured_rate, _compute_throughput(initial_sample, latest_sample))
        return min(
            _RAMP_BASE_S + _RAMP_CALL_COUNT / typical_rate,
            latest_sample.timestamp - initial_sample.timestamp,
        )

    def _is_concurrency_outlier(self, throttled_call: CallStart) -> bool:
        latest_calls = islice(reversed(self._recent_calls), _MIN_SAMPLE_CALLS)
        # Tolerate one call, admitted to the slot of another whose response was still in transit.
        comparable_call_count = sum(
            call.in_flight >= throttled_call.in_flight for call in latest_calls
        )
        return throttled_call.in_flight > 1 and comparable_call_count <= 1
