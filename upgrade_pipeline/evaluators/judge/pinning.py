"""Validates that the judge's model id is an immutable version, so that scores stay comparable."""

import re
from collections.abc import Iterable
from typing import get_args

from upgrade_pipeline.config.schema.models import JudgeConfig
from upgrade_pipeline.providers.model_ids import (
    canonicalize_model_id,
    find_model_versions,
    get_claude_generation,
    has_version_suffix,
)

_FIRST_DATELESS_GENERATION = (4, 6)
_AZURE_URL_PATTERN = re.compile(
    r"\.azure\.(?:com|us|cn)\b|/openai/deployments/|(?<!groq\.com)/openai/v1"
)


def find_alias_error(judge: JudgeConfig) -> str | None:
    """Return an error message if the judge's model id has the form of an alias. Send no request."""
    model = judge.reported_model or judge.model
    if re.search(r"[-:@]latest$", model, re.IGNORECASE):
        return _format_alias_error(model, [])
    if judge.provider == "openai" or _is_pinned_claude_model(model):
        return None
    if "claude-" not in model:
        return f"{_format_alias_error(model, [])} For another vendor's model, set provider: openai."
    from anthropic.types import Model

    sdk_model_ids = [name for member in get_args(Model) for name in get_args(member)]
    return _format_alias_error(model, find_model_versions(model, sdk_model_ids))


def find_listed_alias_error(model: str, listed_model_ids: Iterable[str]) -> str | None:
    """Return an error message if `listed_model_ids` shows that `model` is an alias.

    OpenAI's newer ids have no date, so only a dated version identifies an id as an alias. Ollama
    resolves an untagged name to `:latest`.
    """
    model_ids = set(map(canonicalize_model_id, listed_model_ids))
    versions = find_model_versions(model, model_ids)
    is_untagged = f"{model}:latest" in model_ids and model not in model_ids
    return _format_alias_error(model, versions) if versions or is_untagged else None


def is_azure_url(base_url: str | None) -> bool:
    return _AZURE_URL_PATTERN.search(base_url or "") is not None


def is_deployment_name(model: str, reported_model: str, base_url: str | None) -> bool:
    """Return whether `model` names a deployment of `reported_model`, instead of another model."""
    if has_version_suffix(model) or _is_pinned_claude_model(model) or not reported_model:
        return False
    return is_azure_url(base_url) or (
        has_version_suffix(reported_model) and not reported_model.startswith(model)
    )


def _is_pinned_claude_model(model: str) -> bool:
    is_dated = re.search(r"-\d{8}$", canonicalize_model_id(model)) is not None
    return is_dated or get_claude_generation(model) >= _FIRST_DATELESS_GENERATION


def _format_alias_error(model: str, versions: list[str]) -> str:
    hint = f", such as {versions[-1]}" if versions else ""
    return (
        f'"{model}" is an alias, so the judge could change between two runs. '
        f"Name an exact version{hint}."
    )
