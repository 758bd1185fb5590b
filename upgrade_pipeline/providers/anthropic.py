"""Anthropic's Messages API."""

import re
from typing import Any

from anthropic import APITimeoutError, AsyncAnthropic, DefaultAsyncHttpxClient

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.tool_calls import parse_tool_call
from upgrade_pipeline.providers.base import (
    ChatRequest,
    ChatResponse,
    ListedModel,
    build_body_params,
    get_extra_headers,
)
from upgrade_pipeline.providers.batches import CLOCK_SKEW_S, BatchResult, BatchSubmission
from upgrade_pipeline.providers.errors import ProviderError, find_status_code
from upgrade_pipeline.providers.sdk import SdkProvider, parse_outcome
from upgrade_pipeline.providers.token_limits import get_default_token_limit
from upgrade_pipeline.providers.usage import parse_usage

_VERTEX_PATH_PATTERN = re.compile(r"/projects/[^/]+/locations/[^/]+/?$")
_VERTEX_API_VERSION = "vertex-2023-10-16"


class AnthropicProvider(SdkProvider[AsyncAnthropic]):
    client_class = AsyncAnthropic
    http_class = DefaultAsyncHttpxClient
    timeout_error = APITimeoutError

    async def complete_chat(self, request: ChatRequest) -> ChatResponse:
        path, body, headers = "/v1/messages", _build_body(request), get_extra_headers(request)
        if _VERTEX_PATH_PATTERN.search(self._clients[0].base_url.path):
            path = f"/publishers/anthropic/models/{body.pop('model')}:rawPredict"
            body["anthropic_version"] = _VERTEX_API_VERSION
            headers = {"Authorization": f"Bearer {self._clients[0].api_key}"} | headers
        return await self.post_request(path, body, headers, _parse_message)

    async def list_models(self) -> list[ListedModel]:
        return [
            ListedModel(
                model.id, model.retires_at, model.lifecycle == "deprecated", model.max_tokens
            )
            async for model in self.client.models.list(limit=1000)
        ]

    async def submit_batch(
        self, submission: BatchSubmission, requests: dict[str, ChatRequest]
    ) -> str:
        items: Any = [
            {"custom_id": call_id, "params": _build_body(request)}
            for call_id, request in requests.items()
        ]
        headers = get_extra_headers(next(iter(requests.values())))
        return (await self.client.messages.batches.create(requests=items, extra_headers=headers)).id

    async def find_batches(self, submission: BatchSubmission, headers: dict[str, str]) -> list[str]:
        """Return the batches that match `submission` in size and age, as they have no metadata."""
        batch_ids = []
        batches = self.client.with_options(default_headers=headers).messages.batches
        async for batch in batches.list():  # Sorted newest first.
            if batch.created_at.timestamp() < submission.issued_at - CLOCK_SKEW_S:
                break
            if sum(count or 0 for _, count in batch.request_counts) == submission.call_count:
                batch_ids.append(batch.id)
        return batch_ids

    async def fetch_batch_result(
        self, batch_id: str, headers: dict[str, str]
    ) -> BatchResult | None:
        batches = self.client.with_options(default_headers=headers).messages.batches
        if (await batches.retrieve(batch_id)).processing_status != "ended":
            return None
        outcomes = {
            item.custom_id: _parse_batch_outcome(item.result.to_dict(warnings=False))
            async for item in await batches.results(batch_id)
        }
        return BatchResult(outcomes, "ended")


def _build_body(request: ChatRequest) -> Json:
    body = {
        "max_tokens": get_default_token_limit("anthropic", request),
        **build_body_params(request),
        "model": request.model,
    }
    body["messages"] = [message for message in request.messages if message["role"] != "system"]
    if system := _build_system_prompt(request):
        body["system"] = system
    if request.schema:
        output_format = {"format": {"type": "json_schema", "schema": request.schema}}
        body["output_config"] = body.get("output_config", {}) | output_format
    return body


def _parse_message(body: Any) -> ChatResponse:
    blocks = body["content"]
    return ChatResponse(
        text="".join(block["text"] for block in blocks if block["type"] == "text"),
        model=body.get("model"),
        stop_reason=body.get("stop_reason"),
        usage=parse_usage(body.get("usage")),
        tool_calls=[parse_tool_call(block) for block in blocks if block["type"] == "tool_use"],
    )


def _parse_batch_outcome(result: Json) -> ChatResponse | ProviderError:
    if result["type"] == "succeeded":
        return parse_outcome(_parse_message, result["message"])
    error = result.get("error", {}).get("error", {})
    message = error.get("message", f"The batch's request was {result['type']}.")
    return ProviderError(message, find_status_code([error.get("type")]))


def _build_system_prompt(request: ChatRequest) -> str | list[Json]:
    """Return `request.system` followed by its system messages, which the API takes separately."""
    system_messages = [
        message["content"] for message in request.messages if message["role"] == "system"
    ]
    parts = [part for part in (request.system, *system_messages) if part]
    if not request.cache_system and all(isinstance(part, str) for part in parts):
        return "\n\n".join(parts)
    blocks: list[Json] = []
    for part in parts:
        blocks += [{"type": "text", "text": part}] if isinstance(part, str) else part
    if request.cache_system:
        blocks[-1] = blocks[-1] | {"cache_control": {"type": "ephemeral"}}
    return blocks
