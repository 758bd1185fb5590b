"""The interface of a provider's batch API."""

from typing import NamedTuple, Protocol

from upgrade_pipeline.providers.base import ChatRequest, ChatResponse, Provider
from upgrade_pipeline.providers.errors import ProviderError

BatchOutcomes = dict[str, ChatResponse | ProviderError]
"""Keyed by call id."""

CLOCK_SKEW_S = 600


class BatchSubmission(NamedTuple):
    """Identifies a batch before it is submitted, when it has no provider id yet."""

    name: str
    call_count: int
    issued_at: float


class BatchResult(NamedTuple):
    outcomes: BatchOutcomes
    final_status: str
    """The provider's terminal status, reported for calls that have no outcome."""
    is_over_token_limit: bool = False
    """Whether the batch was refused for exceeding the account's enqueued-token limit."""


class BatchProvider(Provider, Protocol):
    async def submit_batch(
        self, submission: BatchSubmission, requests: dict[str, ChatRequest]
    ) -> str:
        """Submit `requests`, which share one model and one set of headers. Return the batch id."""

    async def find_batches(self, submission: BatchSubmission, headers: dict[str, str]) -> list[str]:
        """Return the ids of the batches that may correspond to `submission`."""

    async def fetch_batch_result(
        self, batch_id: str, headers: dict[str, str]
    ) -> BatchResult | None:
        """Return the result of `batch_id`, or None while it is in progress."""
