"""Resources shared by a run's calls: journal, connections, rate limiters and budget."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.loader import load_prices
from upgrade_pipeline.config.schema.pricing import Usage
from upgrade_pipeline.config.schema.root import ExecutionConfig
from upgrade_pipeline.errors import PipelineError
from upgrade_pipeline.execution.batch.provider import BatchingProvider, UnconfirmedSubmissionError
from upgrade_pipeline.execution.budget import Budget, Charge, ModelSpend
from upgrade_pipeline.execution.rate_limiter import AdaptiveRateLimiter
from upgrade_pipeline.execution.retry import TRANSIENT_ERROR_KINDS, CallError, RetryPolicy
from upgrade_pipeline.execution.timeout import TimeoutMonitor
from upgrade_pipeline.providers.base import ChatRequest, ChatResponse, Endpoint, Provider
from upgrade_pipeline.providers.bounds import UsageBound, compute_usage_bound
from upgrade_pipeline.providers.errors import may_be_billed
from upgrade_pipeline.providers.model_ids import remove_version_suffix
from upgrade_pipeline.providers.registry import create_provider
from upgrade_pipeline.providers.token_limits import (
    EXTENDED_TOKEN_LIMIT,
    get_default_token_limit,
    has_reached_token_limit,
)
from upgrade_pipeline.redaction import escape_log_text
from upgrade_pipeline.storage.journal import Journal
from upgrade_pipeline.storage.layout import Store

__all__ = ["CallError", "Executor", "open_executor"]

type BillableCall[T, C] = Callable[..., Awaitable[tuple[T, C]]]

BATCH_MAX_CONCURRENCY = 100_000
_POLL_INTERVAL_S = 0.05


class Executor:
    """Runs billable calls with their timeout, retries, rate limit and budget."""

    def __init__(
        self, config: ExecutionConfig, journal: Journal, budget: Budget, *, batch: bool
    ) -> None:
        self.journal = journal
        self.budget = budget
        self.is_batch = batch
        self.max_concurrency = BATCH_MAX_CONCURRENCY if batch else config.concurrency
        """The limit on in-flight provider calls, applied separately to targets and the judge."""
        self.judge_spend: ModelSpend | None = None
        self._halt_error: PipelineError | None = None
        self.pending_call_count = 0
        """Target and evaluator calls in progress, which may add requests to the judge's batch."""
        self.config = config
        self.exit_stack = AsyncExitStack()
        """Closes the resources that targets and evaluators open during this session."""
        self._judge_batch_lock = asyncio.Lock()
        self._timeout_monitor = TimeoutMonitor(config.timeout_s)
        self._judge_semaphore = asyncio.Semaphore(self.max_concurrency)
        self._evaluator_semaphore = asyncio.Semaphore(config.concurrency)
        self._token_limits: dict[tuple[Endpoint, str], asyncio.Task[int]] = {}
        self._providers: dict[Endpoint, Provider] = {}
        self._retry_policies: dict[Endpoint | str, RetryPolicy] = {}

    @property
    def is_halted(self) -> bool:
        return self._halt_error is not None

    def request_halt(self, reason: PipelineError) -> None:
        """Start no new call. In-flight calls complete and are cached. Keep the first `reason`."""
        self._halt_error = self._halt_error or reason

    def raise_if_halted(self) -> None:
        if self._halt_error:
            raise self._halt_error

    async def map_concurrently[T](
        self, function: Callable[[T], Awaitable[None]], items: Collection[T], concurrency: int
    ) -> None:
        """Await `function` on each of `items`, with at most `concurrency` in progress.

        A `PipelineError` halts the executor, and is raised once the calls in flight have finished.
        """
        iterator = iter(items)

        async def run_worker() -> None:
            for item in iterator:
                if self._halt_error:
                    return
                try:
                    await function(item)
                except PipelineError as error:
                    self.request_halt(error)

        await asyncio.gather(*(run_worker() for _ in range(min(concurrency, len(items)))))
        self.raise_if_halted()

    def get_provider(self, endpoint: Endpoint) -> Provider:
        if endpoint not in self._providers:
            config = self.config
            # Targets and the judge may share an endpoint, each with `concurrency` calls. The SDK's
            # timeout is only a fallback for the executor's.
            self._providers[endpoint] = provider = create_provider(
                endpoint, timeout_s=config.timeout_s * 2, concurrency=2 * config.concurrency
            )
            if self.is_batch:
                self._providers[endpoint] = BatchingProvider(
                    provider, endpoint, self.journal, _log_notice
                )
        return self._providers[endpoint]

    def get_retry_policy(self, destination: Endpoint | str) -> RetryPolicy:
        """Return the retry policy for `destination`: an endpoint, "target" or "evaluators"."""
        if destination not in self._retry_policies:
            is_provider = isinstance(destination, Endpoint)
            is_batched = is_provider and self.is_batch
            is_rate_limited = not is_batched and destination != "evaluators"
            self._retry_policies[destination] = RetryPolicy(
                AdaptiveRateLimiter(self.config.requests_per_minute if is_rate_limited else None),
                None if is_batched else self._timeout_monitor,
                self.config.retries,
                # Cancelling a provider's call aborts its request. An app keeps running after a
                # timeout, so a retry would be billed twice.
                retryable_kinds=TRANSIENT_ERROR_KINDS | ({"timeout"} if is_provider else set()),
                on_notice=_log_notice,
            )
        return self._retry_policies[destination]

    async def call_evaluator[T](self, call: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Run an evaluator's `call` with its timeout and retries. Raise CallError if it fails."""
        async with self._evaluator_semaphore:
            return (await self.get_retry_policy("evaluators").call_with_retry(call, *arguments))[0]

    async def call_judge(self, endpoint: Endpoint, request: ChatRequest) -> ChatResponse:
        """Send `request` to the judge. Raise CallError if it fails after all retries."""
        if self.judge_spend is None:
            self.judge_spend = self.budget.register_model(request.model, batch=self.is_batch)
        async with self._judge_semaphore:
            self.raise_if_halted()
            return (await self.complete_chat(self.judge_spend, endpoint, request))[0]

    async def complete_chat(
        self, model_spend: ModelSpend, endpoint: Endpoint, request: ChatRequest
    ) -> tuple[ChatResponse, float | None]:
        """Send `request` to `endpoint`. Return the response and its latency (None in a batch).

        If the default token limit truncates the response, send it again with the model's maximum.
        """
        limit = get_default_token_limit(endpoint.provider, request)
        if limit is None:
            return await self._send_chat_request(model_spend, endpoint, request)
        model_key = endpoint, request.model
        response = None
        if self.is_batch or model_key not in self._token_limits:
            response, latency_s = await self._send_chat_request(model_spend, endpoint, request)
            if not has_reached_token_limit(response.stop_reason, response.usage, limit):
                return response, latency_s
            if model_key not in self._token_limits:
                self._token_limits[model_key] = asyncio.create_task(
                    self._fetch_token_limit(*model_key)
                )
        max_limit = await self._token_limits[model_key]
        if response is None or max_limit > limit:
            limit = max(limit, max_limit)
            request = replace(request, params=request.params | {"max_tokens": limit})
            response, latency_s = await self._send_chat_request(model_spend, endpoint, request)
        if has_reached_token_limit(response.stop_reason, response.usage, limit):
            response = replace(response, token_limit=limit)
        return response, latency_s

    async def _fetch_token_limit(self, endpoint: Endpoint, model: str) -> int:
        with suppress(Exception):  # Many usable servers and API keys cannot list models.
            for listed_model in await self.get_provider(endpoint).list_models():
                if model in (listed_model.id, remove_version_suffix(listed_model.id)):
                    return listed_model.max_output_tokens or EXTENDED_TOKEN_LIMIT
        return EXTENDED_TOKEN_LIMIT

    async def _send_chat_request(
        self, model_spend: ModelSpend, endpoint: Endpoint, request: ChatRequest
    ) -> tuple[ChatResponse, float | None]:
        provider, bound = self.get_provider(endpoint), None
        if self.is_batch or self.budget.max_spend is not None:
            bound = compute_usage_bound(endpoint.provider, request)
        if bound and isinstance(provider, BatchingProvider):
            if response := await self._resume_batch_request(model_spend, provider, request, bound):
                return response, None
            if model_spend is self.judge_spend:
                async with self._judge_batch_lock:
                    while self.pending_call_count:
                        await asyncio.sleep(_POLL_INTERVAL_S)
                self.raise_if_halted()

        async def call_provider() -> tuple[ChatResponse, Usage | None]:
            response = await provider.complete_chat(request)
            return response, response.usage

        (response, _), latency_s = await self.execute_call(
            model_spend, self.get_retry_policy(endpoint), bound, call_provider
        )
        return response, None if model_spend.is_batch else latency_s

    async def execute_call[T, C: Charge | None](
        self,
        model_spend: ModelSpend,
        retry_policy: RetryPolicy,
        bound: UsageBound | None,
        call: BillableCall[T, C],
        *arguments: object,
    ) -> tuple[tuple[T, C], float]:
        """Run `call` with `retry_policy` within the caps. Only a spend cap requires `bound`."""
        if self.budget.max_spend is None and not self.budget.max_calls:
            model_spend.call_count += 1
            timed_result = await retry_policy.call_with_retry(call, *arguments)
        else:
            timed_result = await self._execute_capped_call(
                model_spend,
                retry_policy,
                None if self.budget.max_spend is None else bound,
                lambda: call(*arguments),
            )
        model_spend.record_usage(timed_result[0][1])
        return timed_result

    async def _execute_capped_call[T, C: Charge | None](
        self,
        model_spend: ModelSpend,
        retry_policy: RetryPolicy,
        bound: UsageBound | None,
        call: BillableCall[T, C],
    ) -> tuple[tuple[T, C], float]:
        """Run `call`, counting each attempt against `max_calls` and, with `bound`, `max_spend`."""
        budget, reserved_usd, is_first_attempt = self.budget, 0.0, True

        def release_reservation(*, is_billed: bool, usage: Charge | None = None) -> None:
            if bound:
                cost_usd = budget.record_actual_cost(model_spend, bound, usage) if is_billed else 0
                budget.release_reservation(model_spend, reserved_usd, cost_usd)

        async def reserve_attempt() -> None:
            nonlocal reserved_usd, is_first_attempt
            if bound:
                reserved_usd = await budget.reserve_cost(model_spend, bound)
            try:
                self.raise_if_halted()
                budget.count_request()
            except PipelineError:
                release_reservation(is_billed=False)
                raise
            model_spend.call_count += is_first_attempt
            is_first_attempt = False

        async def run_attempt() -> tuple[T, C]:
            try:
                result = await call()
            except BaseException as error:
                release_reservation(is_billed=_is_billed_failure(model_spend, error))
                raise
            release_reservation(is_billed=True, usage=result[1])
            return result

        return await retry_policy.call_with_retry(run_attempt, before_attempt=reserve_attempt)

    async def _resume_batch_request(
        self,
        model_spend: ModelSpend,
        batching_provider: BatchingProvider,
        request: ChatRequest,
        bound: UsageBound,
    ) -> ChatResponse | None:
        """Resume `request` from an earlier batch. It is already billed, so caps do not block it."""
        if not batching_provider.has_submitted_request(request):
            return None
        reserved_usd, cost_usd = self.budget.force_reservation(model_spend, bound), 0.0
        try:
            if response := await batching_provider.resume_batch_request(request):
                cost_usd = self.budget.record_actual_cost(model_spend, bound, response.usage)
                model_spend.call_count += 1
                model_spend.record_usage(response.usage)
        finally:
            self.budget.release_reservation(model_spend, reserved_usd, cost_usd)
        return response

    async def close(self) -> None:
        await self.exit_stack.aclose()
        self._timeout_monitor.close()
        for provider in self._providers.values():
            await provider.close()


def _log_notice(message: str) -> None:
    """Log why calls are waiting. Unless logging is configured, this goes to standard error."""
    logging.getLogger(__name__).warning(escape_log_text(message))


def _is_billed_failure(model_spend: ModelSpend, error: BaseException) -> bool:
    if model_spend.is_function_target:
        # The function may have made other calls first. Before any usage is known, a rate limit must
        # not end the run.
        is_throttled = CallError.from_exception(error).kind == "rate_limit"
        return model_spend.max_observed_usage is not None or not is_throttled
    return isinstance(error, UnconfirmedSubmissionError) or may_be_billed(error)


@asynccontextmanager
async def open_executor(
    config_file: ConfigFile[ExecutionConfig],
    store: Store,
    *,
    max_spend: float | None = None,
    max_calls: int | None = None,
    batch: bool = False,
) -> AsyncIterator[Executor]:
    budget = Budget(load_prices(config_file), max_spend, max_calls or config_file.config.max_calls)
    with Journal(store) as journal:
        executor = Executor(config_file.config, journal, budget, batch=batch)
        try:
            yield executor
        finally:
            await executor.close()
