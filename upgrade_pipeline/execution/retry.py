"""The single timeout and retry layer, shared by targets, evaluators, the judge and batches."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Set
from time import monotonic

from upgrade_pipeline.errors import HaltReason, NoVerdictError, PipelineError
from upgrade_pipeline.execution.outage import OutageMonitor
from upgrade_pipeline.execution.rate_limiter import MAX_PAUSE_S, AdaptiveRateLimiter
from upgrade_pipeline.execution.throughput import CallStart
from upgrade_pipeline.execution.timeout import TimeoutMonitor
from upgrade_pipeline.providers.errors import classify_error
from upgrade_pipeline.redaction import describe_error

_INITIAL_BACKOFF_S = 0.25
_MAX_BACKOFF_S = 20.0
_MAX_THROTTLE_COUNT = 10
_RECENT_SUCCESS_WINDOW_S = 5.0
_EXTRA_RETRIES = 4
_MAX_EXTENDED_RETRY_FRACTION = 0.05

TRANSIENT_ERROR_KINDS = frozenset({"outage", "rate_limit"})
"""The error kinds attributed to the provider rather than the model."""


class CallError(Exception):
    """A failed call. `kind` is a `FailureKind` or "timeout"."""

    def __init__(self, kind: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after

    @classmethod
    def from_exception(cls, error: BaseException) -> CallError:
        if isinstance(error, CallError):
            return error
        classification = classify_error(error)
        return cls(classification.kind, describe_error(error), classification.retry_after)


def compute_backoff_s(failure_count: int, retry_after: float | None, *, has_jitter: bool) -> float:
    """Return the delay after `failure_count` earlier failures, or `retry_after` if it is set."""
    backoff_s = min(_INITIAL_BACKOFF_S * 4.0 ** min(failure_count, 10), _MAX_BACKOFF_S)
    return min(retry_after or backoff_s * (random.random() if has_jitter else 1), MAX_PAUSE_S)


class RetryPolicy:
    """Applies timeouts, retries and rate limiting to calls to one endpoint or to user code."""

    def __init__(
        self,
        rate_limiter: AdaptiveRateLimiter,
        timeout_monitor: TimeoutMonitor | None,
        max_retries: int,
        *,
        retryable_kinds: Set[str] = TRANSIENT_ERROR_KINDS,
        on_notice: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Without `timeout_monitor`, the calls belong to batches.

        Those must start together and be retried together, so they have no rate limit or jitter.
        """
        self._success_count = self._recovered_count = self._extended_retry_count = 0
        self._last_success_at = -math.inf
        self._loop = asyncio.get_running_loop()
        self._rate_limiter = rate_limiter
        self._timeout_monitor = timeout_monitor
        self._is_batch = timeout_monitor is None
        self._max_retries = max_retries
        self._retryable_kinds = retryable_kinds
        self._outage = OutageMonitor(on_notice, rate_limiter)

    async def call_with_retry[T](
        self,
        call: Callable[..., Awaitable[T]],
        *arguments: object,
        before_attempt: Callable[[], Awaitable[None]] | None = None,
    ) -> tuple[T, float]:
        """Return the result of `call(*arguments)` and the last attempt's latency in seconds.

        `before_attempt` is awaited outside the timeout, and is always followed by `call`.
        """
        rate_limiter, outage = self._rate_limiter, self._outage
        failure_count = throttle_count = 0
        had_transient_error = False
        start_times = self._timeout_monitor.start_times if self._timeout_monitor else {}
        task = asyncio.current_task(self._loop)
        while True:
            if not self._is_batch and (rate_limiter.is_rate_limited or rate_limiter.is_saturated):
                is_retry = failure_count + throttle_count > 0
                await outage.wait_unless_open(rate_limiter.acquire_permit(), is_retry=is_retry)
            if outage.is_open:
                raise CallError("outage", outage.cause)
            if before_attempt:
                await before_attempt()
            call_start = rate_limiter.record_call_start()
            start_times[task] = started_at = monotonic()
            try:
                result = await call(*arguments)
            except PipelineError:
                raise
            except Exception as exception:
                error = CallError.from_exception(exception)
            except asyncio.CancelledError as interruption:
                timed_out = task not in start_times
                error = self._translate_interruption(interruption, timed_out=timed_out)
            else:
                self._last_success_at = now = monotonic()
                self._success_count += 1
                self._recovered_count += failure_count > 0
                if outage.cause:
                    outage.record_response()
                return result, now - started_at
            finally:
                start_times.pop(task, None)
                rate_limiter.record_call_end()

            self._record_failure(error, call_start)
            # While other calls succeed, requeue a throttled call without counting a failure.
            if (
                error.kind == "rate_limit"
                and throttle_count < _MAX_THROTTLE_COUNT
                and await self._is_making_progress(error, failure_count)
            ):
                throttle_count += 1
                delay_s = min(error.retry_after or 0, MAX_PAUSE_S)
            elif error.kind in self._retryable_kinds and self._should_retry(failure_count):
                had_transient_error = had_transient_error or error.kind in TRANSIENT_ERROR_KINDS
                backoff_step = min(failure_count, self._max_retries - 1)
                delay_s = compute_backoff_s(
                    backoff_step, error.retry_after, has_jitter=not self._is_batch
                )
                failure_count += 1
            else:
                # A timeout counts against the model only if every attempt timed out.
                if error.kind == "timeout" and had_transient_error:
                    error.kind = "outage"
                raise error
            await outage.wait_unless_open(asyncio.sleep(delay_s), is_retry=True)

    def _record_failure(self, error: CallError, call_start: CallStart) -> None:
        """Update the rate limiter and the outage monitor. Raise if `error` must end the run."""
        if error.kind == "fatal":
            raise NoVerdictError(
                f"The provider refused the account or its key: {error}",
                reason=HaltReason.ACCOUNT_REFUSED,
                cause=str(error),
            )
        if self._is_batch:
            return
        if error.kind == "rate_limit":
            self._rate_limiter.record_throttle(call_start, error.retry_after)
        if error.kind in TRANSIENT_ERROR_KINDS:
            self._outage.record_transient_error(str(error))
        elif error.kind != "timeout":
            self._outage.record_response()

    async def _is_making_progress(self, throttle_error: CallError, failure_count: int) -> bool:
        if self._is_batch or not self._max_retries:
            return False
        # Retries can be exhausted before the first response, so wait for the in-flight calls.
        while (
            failure_count >= self._max_retries
            and not self._success_count
            and self._rate_limiter.in_flight
        ):
            await asyncio.sleep(0.05)
        blocked_s = throttle_error.retry_after or MAX_PAUSE_S
        return monotonic() - self._last_success_at < blocked_s + _RECENT_SUCCESS_WINDOW_S

    def _should_retry(self, failure_count: int) -> bool:
        if failure_count < self._max_retries:
            return True
        # Calls lost to a flaky provider widen the confidence interval, so a few get extra retries.
        self._extended_retry_count += failure_count == self._max_retries
        is_within_retry_budget = (
            self._extended_retry_count <= 2 + _MAX_EXTENDED_RETRY_FRACTION * self._success_count
        )
        return (
            is_within_retry_budget
            and not self._is_batch
            and self._recovered_count > 0
            and failure_count < self._max_retries + _EXTRA_RETRIES
        )

    def _translate_interruption(self, interruption: BaseException, *, timed_out: bool) -> CallError:
        task = asyncio.current_task()
        if task and (task.uncancel() if timed_out else task.cancelling()):
            raise interruption
        if self._timeout_monitor and timed_out:
            message = f"timed out after {self._timeout_monitor.timeout_s:g} s (timeout_s)"
            return CallError("timeout", message)
        return CallError("app", describe_error(interruption))
