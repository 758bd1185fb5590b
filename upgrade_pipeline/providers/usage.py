"""Normalization of token usage across provider formats."""

from typing import Any

from upgrade_pipeline.config.schema.pricing import Usage

_MAX_TOKEN_COUNT = 2**53

# Names in the formats of both SDKs, LangChain, pydantic-ai, Bedrock Converse and Gemini.
_INPUT_NAMES = ("prompt_tokens", "input_tokens", "inputTokens", "prompt_token_count")
_OUTPUT_NAMES = ("completion_tokens", "output_tokens", "outputTokens", "candidates_token_count")
_TOTAL_NAMES = ("total_tokens", "totalTokens", "total_token_count")
_DETAILS_NAMES = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_CACHE_READ_NAMES = (
    *("cached_input_tokens", "cache_read_input_tokens", "cacheReadInputTokens", "cached_tokens"),
    *("cache_read", "cache_read_tokens", "prompt_cache_hit_tokens", "cached_content_token_count"),
)
_CACHE_WRITE_NAMES = ("cache_write_tokens", "cache_creation_input_tokens", "cacheWriteInputTokens")
_INCLUSIVE_FORMAT_NAMES = frozenset(
    {"prompt_tokens", "prompt_token_count", "cache_read_tokens", *_DETAILS_NAMES}
)
"""A usage with one of these fields counts cached tokens in its input tokens."""


def parse_usage(value: object) -> Usage | None:
    """Parse `value`, a dict or SDK usage object. Return None, not zero, if absent or malformed."""
    fields = _get_fields(value)
    try:
        usage = _build_usage(fields)
    except TypeError, ValueError, OverflowError:
        return None
    return usage if min(usage) >= 0 and sum(usage) < _MAX_TOKEN_COUNT else None


def _build_usage(fields: dict[str, Any]) -> Usage:
    if len(fields) == 2 and "input_tokens" in fields and "output_tokens" in fields:
        return Usage(int(fields["input_tokens"]), 0, int(fields["output_tokens"]))
    input_tokens = int(_find_field(fields, _INPUT_NAMES))
    output_tokens = int(_find_field(fields, _OUTPUT_NAMES))
    cache_fields = fields | _get_fields(_find_field(fields, _DETAILS_NAMES))
    read_tokens = int(_find_field(cache_fields, _CACHE_READ_NAMES) or 0)
    write_tokens, hour_tokens = _count_cache_writes(cache_fields)
    if not _INCLUSIVE_FORMAT_NAMES.isdisjoint(fields):
        input_tokens -= read_tokens + write_tokens
    # Some servers count reasoning tokens only in the total.
    total_tokens = int(_find_field(fields, _TOTAL_NAMES) or 0)
    output_tokens = max(output_tokens, total_tokens - input_tokens - read_tokens - write_tokens)
    tool_fields = fields | _get_fields(fields.get("server_tool_use"))
    search_count = int(_find_field(tool_fields, ("web_searches", "web_search_requests")) or 0)
    return Usage(input_tokens, read_tokens, output_tokens, write_tokens, hour_tokens, search_count)


def _count_cache_writes(fields: dict[str, Any]) -> tuple[int, int]:
    """Return the count of all cache write tokens in `fields`, and of those cached for an hour."""
    creation = fields.get("cache_creation")  # A count in LangChain, and an object in Anthropic's.
    fields = fields | _get_fields(creation)
    hour_names = ("cache_write_1h_tokens", "ephemeral_1h_input_tokens")
    hour_tokens = int(_find_field(fields, hour_names) or 0)
    write_tokens = max(
        int(_find_field(fields, _CACHE_WRITE_NAMES) or 0),
        creation if isinstance(creation, int) else 0,
        hour_tokens + int(fields.get("ephemeral_5m_input_tokens") or 0),
    )
    return write_tokens, hour_tokens


def _find_field(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    """Return the first nonzero value among `names` in `fields`, else zero if present, else None."""
    zero = None
    for name in names:
        if value := fields.get(name):
            return value
        if value == 0:
            zero = 0
    return zero


def _get_fields(value: Any) -> dict[str, Any]:
    if value is None or isinstance(value, dict):
        return value or {}
    fields: dict[str, Any] = getattr(value, "__dict__", {})
    return fields | (getattr(value, "model_extra", None) or {})
