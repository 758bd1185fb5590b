"""OpenAI's Chat Completions and Responses APIs, and compatible servers."""

import re
from datetime import UTC, datetime
from typing import Any, Literal

import orjson
from openai import (
    APITimeoutError,
    AsyncOpenAI,
    BadRequestError,
    DefaultAsyncHttpxClient,
    NotFoundError,
)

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
from upgrade_pipeline.providers.errors import ProviderError
from upgrade_pipeline.providers.model_ids import get_gpt_generation, is_responses_only_model
from upgrade_pipeline.providers.openai_responses import convert_chat_body, parse_response
from upgrade_pipeline.providers.sdk import (
    SdkProvider,
    load_response_json,
    parse_outcome,
)
from upgrade_pipeline.providers.usage import parse_usage

_BATCH_METADATA_KEY = "upgrade_pipeline_ticket"
_TERMINAL_BATCH_STATUSES = ("completed", "failed", "expired", "cancelled")
_FIRST_RESPONSES_TOOLS_GENERATION = (5, 6)
_RESPONSES_HINT_PATTERN = re.compile(r"(?i)v1/responses|responses api")


class OpenAIProvider(SdkProvider[AsyncOpenAI]):
    client_class = AsyncOpenAI
    http_class = DefaultAsyncHttpxClient
    timeout_error = APITimeoutError

    def __init__(self, options: dict[str, Any], concurrency: int) -> None:
        super().__init__(options, concurrency)
        self._responses_routes: set[tuple[str, bool]] = set()
        """Each (model, has tools) that this server refused on Chat Completions."""

    async def complete_chat(self, request: ChatRequest) -> ChatResponse:
        """Send `request` to Chat Completions, or to Responses if the server requires that.

        Compatible servers use OpenAI's model names, and may have only Chat Completions.
        """
        body, headers = _build_chat_body(request), get_extra_headers(request)
        route = request.model, "tools" in body
        if route not in self._responses_routes:
            try:
                return await self.post_request(
                    "/chat/completions", body, headers, _parse_completion
                )
            except (BadRequestError, NotFoundError) as error:
                if not (_needs_responses_api(body) or _RESPONSES_HINT_PATTERN.search(str(error))):
                    raise
        response = await self.post_request(
            "/responses", convert_chat_body(body), headers, parse_response
        )
        self._responses_routes.add(route)
        return response

    async def list_models(self) -> list[ListedModel]:
        return [
            ListedModel(model.id, _parse_date(model.shutdown_date), bool(model.shutdown_date))
            async for model in self.client.models.list()
        ]

    async def submit_batch(
        self, submission: BatchSubmission, requests: dict[str, ChatRequest]
    ) -> str:
        bodies = {call_id: _build_chat_body(request) for call_id, request in requests.items()}
        endpoint: Literal["/v1/chat/completions", "/v1/responses"] = "/v1/chat/completions"
        if any(map(_needs_responses_api, bodies.values())):
            endpoint = "/v1/responses"
            bodies = {call_id: convert_chat_body(body) for call_id, body in bodies.items()}
        lines = b"".join(
            orjson.dumps({"custom_id": call_id, "method": "POST", "url": endpoint, "body": body})
            + b"\n"
            for call_id, body in bodies.items()
        )
        headers = get_extra_headers(next(iter(requests.values())))
        client = self.client.with_options(default_headers=headers)
        upload = await client.files.create(
            file=(f"{submission.name}.jsonl", lines), purpose="batch"
        )
        batch = await client.batches.create(
            input_file_id=upload.id,
            endpoint=endpoint,
            completion_window="24h",
            metadata={_BATCH_METADATA_KEY: submission.name},
        )
        return batch.id

    async def find_batches(self, submission: BatchSubmission, headers: dict[str, str]) -> list[str]:
        client = self.client.with_options(default_headers=headers)
        async for batch in client.batches.list():  # Sorted newest first.
            if (batch.metadata or {}).get(_BATCH_METADATA_KEY) == submission.name:
                return [batch.id]
            if batch.created_at < submission.issued_at - CLOCK_SKEW_S:
                break
        return []

    async def fetch_batch_result(
        self, batch_id: str, headers: dict[str, str]
    ) -> BatchResult | None:
        client = self.client.with_options(default_headers=headers)
        batch = await client.batches.retrieve(batch_id)
        if batch.status not in _TERMINAL_BATCH_STATUSES:
            return None
        items: list[Json] = []
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            download = await client.files.content(file_id)
            items += map(load_response_json, download.content.splitlines())
        errors = (batch.errors and batch.errors.data) or []
        return BatchResult(
            {item["custom_id"]: _parse_batch_outcome(item) for item in items},
            ": ".join([batch.status, *(str(error.message) for error in errors[:1])]),
            is_over_token_limit=any(error.code == "token_limit_exceeded" for error in errors),
        )


def _needs_responses_api(chat_body: Json) -> bool:
    """Return whether OpenAI serves `chat_body` only through the Responses API."""
    return is_responses_only_model(chat_body["model"]) or (
        "tools" in chat_body
        and chat_body.get("reasoning_effort") != "none"
        and get_gpt_generation(chat_body["model"]) >= _FIRST_RESPONSES_TOOLS_GENERATION
    )


def _build_chat_body(request: ChatRequest) -> Json:
    # Add no token limit: its parameter name varies by server, so `params` must specify it.
    system = [{"role": "system", "content": request.system}] if request.system else []
    body = build_body_params(request) | {
        "model": request.model,
        "messages": system + request.messages,
    }
    if request.schema:
        schema = {"name": "reply", "strict": True, "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def _parse_completion(body: Any) -> ChatResponse:
    choice = body["choices"][0]
    message = choice["message"]
    refusal = message.get("refusal")
    return ChatResponse(
        text=_extract_text(message.get("content") or refusal or ""),
        model=body.get("model"),
        stop_reason="refusal" if refusal else choice.get("finish_reason"),
        usage=parse_usage(body.get("usage")),
        tool_calls=[parse_tool_call(call) for call in message.get("tool_calls") or ()],
        system_fingerprint=body.get("system_fingerprint"),
    )


def _parse_batch_outcome(item: Json) -> ChatResponse | ProviderError:
    response = item.get("response") or {"status_code": 503, "body": item.get("error")}
    if response["status_code"] != 200:
        return ProviderError(str(response["body"]), response["status_code"])
    body = response["body"]
    return parse_outcome(parse_response if "output" in (body or ()) else _parse_completion, body)


def _extract_text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def _parse_date(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text).replace(tzinfo=UTC) if text else None
