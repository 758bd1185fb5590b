"""An upper bound on a request's billable tokens, computed before it is sent."""

from typing import Any, NamedTuple

import orjson

from upgrade_pipeline.config.schema.pricing import Usage
from upgrade_pipeline.config.schema.section import ProviderName
from upgrade_pipeline.providers.base import ChatRequest, build_body_params
from upgrade_pipeline.providers.token_limits import (
    INITIAL_TOKEN_LIMIT,
    get_configured_token_limit,
    get_default_token_limit,
)

# Tokens that a server adds: its chat template, and instructions for tools or a schema.
_TEMPLATE_TOKENS = 100
_INSTRUCTION_TOKENS = 1000
_MEDIA_TYPES = ("image", "image_url", "document", "file", "input_audio")
_SERVER_TOOL_PARAMS = ("web_search_options", "mcp_servers", "container")


class UsageBound(NamedTuple):
    usage: Usage
    is_guaranteed: bool = False
    """Whether the call cannot exceed `usage`."""


def compute_usage_bound(provider: ProviderName, request: ChatRequest) -> UsageBound:
    params = build_body_params(request)
    media_blocks: list[object] = []
    text_payload = _strip_media(
        [request.system, request.messages, request.schema, params], media_blocks
    )
    # No token is shorter than a byte.
    encoded = orjson.dumps(text_payload, default=str, option=orjson.OPT_NON_STR_KEYS)
    input_tokens = len(encoded) + _TEMPLATE_TOKENS
    if request.schema or not params.keys().isdisjoint(
        ("tools", "output_config", "response_format")
    ):
        input_tokens += _INSTRUCTION_TOKENS
    limit = get_default_token_limit(provider, request) or get_configured_token_limit(params)
    output_tokens = (limit or INITIAL_TOKEN_LIMIT) * (_coerce_count(params.get("n")) or 1)
    return UsageBound(
        Usage(0, 0, output_tokens, input_tokens, input_tokens)
        if b'"ttl":"1h"' in encoded
        else Usage(input_tokens, 0, output_tokens),
        bool(limit) and not media_blocks and not _has_server_tools(params),
    )


def _coerce_count(value: object) -> int:
    return max(int(value), 0) if isinstance(value, int | float) else 0


def _strip_media(value: Any, media_blocks: list[object]) -> Any:
    """Return `value` without its media blocks, appending them to `media_blocks`.

    An image's token count cannot be derived from its byte size or its URL.
    """
    if isinstance(value, list):
        return [_strip_media(item, media_blocks) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") in _MEDIA_TYPES:
        media_blocks.append(value)
        return None
    return {name: _strip_media(item, media_blocks) for name, item in value.items()}


def _has_server_tools(params: dict[str, Any]) -> bool:
    """Return whether `params` enables a server-side tool, such as web search, which adds input."""
    tools = params.get("tools")
    return not params.keys().isdisjoint(_SERVER_TOOL_PARAMS) or any(
        isinstance(tool, dict) and tool.get("type") not in (None, "function", "custom")
        for tool in (tools if isinstance(tools, list) else ())
    )
