"""What a model id shows about its model: its version, its aliases and the API that serves it."""

import re
from collections.abc import Iterable

_CLAUDE_PATTERN = re.compile(r"claude-[a-z]+-(\d{1,2})(?:-(\d{1,2}))?(?:-\d{8})?")
_CLOUD_CLAUDE_PATTERN = re.compile(r"(?:.*[./])?anthropic\.(claude-.+?)(?:-v\d+(?::\d+)?)?")
_VERSION_SUFFIX_PATTERN = re.compile(r"-(?:\d{4}-\d\d-\d\d|\d{8}|\d{4}|00\d)$")
_GPT_PATTERN = re.compile(r"gpt-(\d+)(?:\.(\d+))?")
_RESPONSES_ONLY_PATTERN = re.compile(
    r"computer-use|(?:gpt|o\d)-(?:[\w.]+-)*"
    r"(?:pro|codex|deep-research|cyber|law|healthcare|rosalind|daybreak)\b"
)


def canonicalize_model_id(model: str) -> str:
    """Return the vendor's id for `model`, which may be written as on Bedrock, Vertex or Gemini."""
    if cloud_id := _CLOUD_CLAUDE_PATTERN.fullmatch(model):
        return cloud_id[1]
    return re.sub(r"(?:-v\d)?@(?=\d{8}$)", "-", model.removeprefix("models/"))


def remove_version_suffix(model: str) -> str:
    """Return `model` without a suffix such as -2025-04-14, -20251001, -0613 or -001."""
    return _VERSION_SUFFIX_PATTERN.sub("", model)


def has_version_suffix(model: str) -> bool:
    return remove_version_suffix(model) != model


def find_model_versions(alias: str, model_ids: Iterable[str]) -> list[str]:
    """Return the dated versions of `alias` among `model_ids`, oldest first."""
    return sorted(
        model for model in model_ids if model != alias and remove_version_suffix(model) == alias
    )


def get_claude_generation(model: str) -> tuple[int, int]:
    """Return the (major, minor) version of a Claude `model` from generation 4 on, else (0, 0)."""
    match = _CLAUDE_PATTERN.fullmatch(canonicalize_model_id(model))
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def get_gpt_generation(model: str) -> tuple[int, int]:
    match = _GPT_PATTERN.match(model)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def is_responses_only_model(model: str) -> bool:
    """Return whether OpenAI serves `model` only through its Responses API."""
    return _RESPONSES_ONLY_PATTERN.match(model) is not None
