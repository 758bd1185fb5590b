"""Creates a provider for a configured endpoint. Only `create_provider` imports an SDK."""

import os

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.providers.base import Endpoint
from upgrade_pipeline.providers.batches import BatchProvider
from upgrade_pipeline.redaction import register_secrets


def resolve_base_url(endpoint: Endpoint) -> str | None:
    """Return the base URL of `endpoint`, or None for the provider's default."""
    return endpoint.base_url or os.environ.get(f"{endpoint.provider.upper()}_BASE_URL") or None


def resolve_api_key(endpoint: Endpoint) -> str:
    variable = endpoint.api_key_env or f"{endpoint.provider.upper()}_API_KEY"
    if key := os.environ.get(variable, "").strip():
        register_secrets({"api_key": key})
        return key
    if resolve_base_url(endpoint) and not endpoint.api_key_env:
        return "none"  # A local server needs no key, but the SDKs require one.
    raise UsageError(
        f"{variable} is not set, and calls to {endpoint.provider} need it. Export it, name another "
        "variable under api_key_env, or set base_url to a server that needs no key."
    )


def create_provider(endpoint: Endpoint, *, timeout_s: float, concurrency: int) -> BatchProvider:
    options = {
        "api_key": resolve_api_key(endpoint),
        "base_url": resolve_base_url(endpoint),
        "timeout": timeout_s,
        "max_retries": 0,  # SDK retries include spend limit errors, and may sleep for days.
    }
    if endpoint.provider == "anthropic":
        from upgrade_pipeline.providers.anthropic import AnthropicProvider

        return AnthropicProvider(options, concurrency)
    from upgrade_pipeline.providers.openai import OpenAIProvider

    return OpenAIProvider(options, concurrency)
