"""Output token limits. Anthropic requires one, and the default must not truncate an answer."""

from typing import Any

from upgrade_pipeline.config.schema.pricing import Usage
from upgrade_pipeline.config.schema.section import ProviderName
from upgrade_pipeline.providers.base import ChatRequest, build_body_params
from upgrade_pipeline.providers.model_ids import get_claude_generation

INITIAL_TOKEN_LIMIT = 4096
"""Every model accepts this limit, and a spend cap reserves little for it."""
EXTENDED_TOKEN_LIMIT = 32_000
"""Every Claude model that can think accepts this limit."""


def get_configured_token_limit(params: dict[str, Any]) -> int | None:
    limits = (
        params.get(name) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens")
    )
    return max(
        (int(limit) for limit in limits if isinstance(limit, int | float) and limit >= 1),
        default=None,
    )


def get_default_token_limit(provider: ProviderName, request: ChatRequest) -> int | None:
    """Return the limit to add to `request`, or None if it has its own or needs none."""
    params = build_body_params(request)
    if provider != "anthropic" or "max_tokens" in params:
        return None
    can_think = get_claude_generation(request.model) >= (5, 0) or "thinking" in params
    return EXTENDED_TOKEN_LIMIT if can_think else INITIAL_TOKEN_LIMIT


def has_reached_token_limit(stop_reason: object, usage: Usage | None, limit: int) -> bool:
    return stop_reason == "max_tokens" and usage is not None and usage.output_tokens >= limit
