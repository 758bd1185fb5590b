"""The request and response types shared by all providers."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from upgrade_pipeline.config.schema.pricing import Usage
from upgrade_pipeline.config.schema.section import ProviderName
from upgrade_pipeline.errors import UsageError

_SDK_PARAMS = ("extra_body", "extra_headers")


@dataclass(frozen=True)
class Endpoint:
    provider: ProviderName
    base_url: str | None = None
    api_key_env: str | None = None


@dataclass(frozen=True)
class ChatRequest:
    model: str
    messages: list[dict[str, Any]]
    system: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    schema: dict[str, Any] | None = None
    """A JSON schema that the response must follow."""
    cache_system: bool = False
    key: str = ""
    """Identifies this call across restarts, so that it is never submitted in a batch twice."""


def build_body_params(request: ChatRequest) -> dict[str, Any]:
    params = {name: value for name, value in request.params.items() if name not in _SDK_PARAMS}
    if not isinstance(extra_body := request.params.get("extra_body") or {}, dict):
        raise UsageError(
            f"params.extra_body of {request.model} in the config must be a mapping, "
            "such as {top_k: 20}."
        )
    return params | extra_body


@dataclass(frozen=True)
class ChatResponse:
    text: str
    model: str | None
    stop_reason: str | None
    usage: Usage | None
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    system_fingerprint: str | None = None
    token_limit: int | None = None
    """The limit that truncated the response, if `params` did not set it."""


@dataclass(frozen=True)
class ListedModel:
    id: str
    retires_at: datetime | None = None
    deprecated: bool = False
    max_output_tokens: int | None = None


class Provider(Protocol):
    """Sends each request once, and propagates the SDK's exceptions to `classify_error`."""

    async def complete_chat(self, request: ChatRequest) -> ChatResponse: ...

    async def list_models(self) -> list[ListedModel]: ...

    async def close(self) -> None: ...


def get_extra_headers(request: ChatRequest) -> dict[str, str]:
    return {name: str(value) for name, value in request.params.get("extra_headers", {}).items()}
