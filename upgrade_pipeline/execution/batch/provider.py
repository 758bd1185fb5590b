"""Sends calls through a provider's batch API, at half the price and up to 24 hours of latency."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

import orjson

from upgrade_pipeline.errors import HaltReason, NoVerdictError, UsageError
from upgrade_pipeline.execution.batch.ledger import BatchLedger
from upgrade_pipeline.execution.rate_limiter import AdaptiveRateLimiter
from upgrade_pipeline.execution.retry import TRANSIENT_ERROR_KINDS, CallError, RetryPolicy
from upgrade_pipeline.formatting import format_count
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.providers.base import (
    ChatRequest,
    ChatResponse,
    Endpoint,
    ListedModel,
    get_extra_headers,
)
from upgrade_pipeline.providers.batches import (
    BatchOutcomes,
    BatchProvider,
    BatchResult,
    BatchSubmission,
)
from upgrade_pipeline.providers.errors import ProviderError, classify_error, get_status_code
from upgrade_pipeline.providers.registry import resolve_base_url
from upgrade_pipeline.redaction import describe_error
from upgrade_pipeline.storage.journal import Journal

MAX_CALLS = 50_000  # The lower of the two providers' limits.
MAX_BYTES = 150_000_000  # The limit is 200 MB, including the request envelope.
DEBOUNCE_S = 0.3
"""A batch is submitted once no call has been added to it for this many seconds."""
POLL_INTERVAL_RANGE_S = (0.25, 60.0)
"""The initial and the maximum interval between two polls of a batch."""
_MAX_POLLING_RETRIES = 9


class UnconfirmedSubmissionError(CallError):
    """A submission failed, and it is unknown whether the provider accepted the batch."""


@dataclass
class PendingBatch:
    """The requests of a batch that has not been submitted yet."""

    requests: dict[str, ChatRequest] = field(default_factory=dict)
    size_bytes: int = 0
    result_task: asyncio.Task[BatchResult] = field(init=False)


@dataclass
class BatchQueue:
    """The batches of one model and one set of headers."""

    headers: dict[str, str]
    max_calls: int
    pending_batch: PendingBatch | None = None
    lock: AbstractAsyncContextManager[object] = field(default_factory=nullcontext)

    def split_batches(self, refused_call_count: int) -> None:
        """Halve later batches and run them in sequence, since they share one token limit."""
        if self.max_calls == MAX_CALLS:
            self.lock = asyncio.Lock()
        self.max_calls = min(self.max_calls, math.ceil(refused_call_count / 2))


class BatchingProvider:
    """A provider whose `complete_chat` groups concurrent calls into a batch and awaits it."""

    def __init__(
        self,
        provider: BatchProvider,
        endpoint: Endpoint,
        journal: Journal,
        on_notice: Callable[[str], None],
    ) -> None:
        self._provider = provider
        self._on_notice = on_notice
        scope = f"batches {compute_content_hash(endpoint.provider, resolve_base_url(endpoint))}"
        self._ledger = BatchLedger(journal, scope)
        self._queues: dict[str, BatchQueue] = {}
        self._collection_tasks: dict[BatchSubmission, asyncio.Task[BatchResult]] = {}
        # Polling is free, and a polling failure must never cause a second submission.
        self._polling_policy = RetryPolicy(
            AdaptiveRateLimiter(None),
            None,
            _MAX_POLLING_RETRIES,
            retryable_kinds=TRANSIENT_ERROR_KINDS | {"app"},
        )

    def has_submitted_request(self, request: ChatRequest) -> bool:
        return compute_content_hash(request) in self._ledger.submissions

    async def resume_batch_request(self, request: ChatRequest) -> ChatResponse | None:
        """Return the response to `request` from a previously submitted batch, or None."""
        call_id = compute_content_hash(request)
        if submission := self._ledger.submissions.get(call_id):
            batch_result = await self._get_collection_task(submission, get_extra_headers(request))
            if isinstance(outcome := batch_result.outcomes.get(call_id), ChatResponse):
                self._ledger.mark_consumed(call_id)
                return outcome
        return None

    async def complete_chat(self, request: ChatRequest) -> ChatResponse:
        return await self.resume_batch_request(request) or await self._complete_in_new_batch(
            request
        )

    async def list_models(self) -> list[ListedModel]:
        return await self._provider.list_models()

    async def close(self) -> None:
        await self._ledger.close()
        await self._provider.close()

    async def _complete_in_new_batch(self, request: ChatRequest) -> ChatResponse:
        call_id, headers = compute_content_hash(request), get_extra_headers(request)
        queue = self._queues.setdefault(
            compute_content_hash(request.model, headers), BatchQueue(headers, MAX_CALLS)
        )
        while True:
            batch = self._enqueue_request(queue, call_id, request)
            batch_result = await batch.result_task
            if not batch_result.is_over_token_limit or len(batch.requests) == 1:
                break
        outcome = batch_result.outcomes.get(call_id)
        if not isinstance(outcome, ChatResponse):
            raise outcome or ProviderError(
                f"The batch gave no result ({batch_result.final_status})."
            )
        self._ledger.mark_consumed(call_id)
        return outcome

    def _enqueue_request(
        self, queue: BatchQueue, call_id: str, request: ChatRequest
    ) -> PendingBatch:
        size_bytes = len(orjson.dumps(request, default=str, option=orjson.OPT_NON_STR_KEYS))
        batch = queue.pending_batch
        if (
            batch is None
            or len(batch.requests) >= queue.max_calls
            or batch.size_bytes + size_bytes > MAX_BYTES
        ):
            batch = queue.pending_batch = PendingBatch()
            batch.result_task = asyncio.create_task(self._run_batch(queue, batch))
        batch.requests[call_id] = request
        batch.size_bytes += size_bytes
        return batch

    async def _run_batch(self, queue: BatchQueue, batch: PendingBatch) -> BatchResult:
        try:
            previous_size_bytes = 0
            while previous_size_bytes != batch.size_bytes:
                previous_size_bytes = batch.size_bytes
                await asyncio.sleep(DEBOUNCE_S)
        finally:
            if queue.pending_batch is batch:
                queue.pending_batch = None
        async with queue.lock:
            if len(batch.requests) > queue.max_calls:  # A batch of this size was since refused.
                return BatchResult({}, "not submitted", is_over_token_limit=True)
            submission = await self._ledger.record_submission(batch.requests)
            try:
                batch_id = await self._provider.submit_batch(submission, batch.requests)
            except Exception as error:
                raise _translate_submission_error(error) from None
            await self._ledger.confirm_submission(submission, batch_id)
            result = await self._get_collection_task(submission, queue.headers)
            if result.is_over_token_limit:
                queue.split_batches(len(batch.requests))
            return result

    def _get_collection_task(
        self, submission: BatchSubmission, headers: dict[str, str]
    ) -> Awaitable[BatchResult]:
        if submission not in self._collection_tasks:
            self._collection_tasks[submission] = asyncio.create_task(
                self._collect_results(submission, headers)
            )
        return self._collection_tasks[submission]

    async def _collect_results(
        self, submission: BatchSubmission, headers: dict[str, str]
    ) -> BatchResult:
        if batch_id := self._ledger.batch_ids.get(submission.name):
            return await self._wait_for_batch(batch_id, submission, headers)
        # The submission is unconfirmed. Call ids distinguish its results from other batches'.
        matching_ids: list[str] = await self._poll_with_retry(
            partial(self._provider.find_batches, submission, headers), default_on_404=[]
        )
        outcomes: BatchOutcomes = {}
        for batch_id in set(matching_ids) - set(self._ledger.batch_ids.values()):
            outcomes |= (await self._wait_for_batch(batch_id, submission, headers)).outcomes
        return BatchResult(outcomes, "not found")

    async def _wait_for_batch(
        self, batch_id: str, submission: BatchSubmission, headers: dict[str, str]
    ) -> BatchResult:
        self._on_notice(
            f"Waiting for batch {batch_id} ({format_count(submission.call_count, 'call')}). "
            "If you stop, rerun the same command to resume it."
        )
        missing_result: BatchResult | None = BatchResult({}, "no longer at the provider")
        fetch_batch = partial(self._provider.fetch_batch_result, batch_id, headers)
        interval_s, max_interval_s = POLL_INTERVAL_RANGE_S
        while not (
            result := await self._poll_with_retry(fetch_batch, default_on_404=missing_result)
        ):
            await asyncio.sleep(interval_s)
            interval_s = min(interval_s * 1.5, max_interval_s)
        return result

    async def _poll_with_retry[T](
        self, fetch_batch: Callable[[], Awaitable[T]], *, default_on_404: T
    ) -> T:
        async def fetch_or_default() -> T:
            try:
                return await fetch_batch()
            except Exception as error:
                if get_status_code(error) == 404:
                    return default_on_404
                raise

        try:
            return (await self._polling_policy.call_with_retry(fetch_or_default))[0]
        except CallError as error:
            raise NoVerdictError(
                f"Cannot reach a submitted batch: {error}. Rerun the same command to resume it.",
                reason=HaltReason.OUTAGE,
                cause=str(error),
            ) from None


def _translate_submission_error(error: Exception) -> Exception:
    kind = classify_error(error).kind
    if kind == "rejected":
        return UsageError(
            f"The provider rejected the batch: {describe_error(error)}. "
            "If it has no batch API, run without --batch."
        )
    if kind in ("fatal", "rate_limit"):
        return error
    # A submission timeout is unrelated to the model, so classify it as an outage.
    return UnconfirmedSubmissionError("outage", describe_error(error))
