"""Fills `{{ inputs.question }}` placeholders in a URL, a header or a JSON body."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import orjson

from upgrade_pipeline.errors import suggest_closest_name

_PLACEHOLDER = re.compile(r"\{\{\s*(.*?)\s*\}\}")
_PATH = re.compile(r"[^.\[\]]+(?:\.[^.\[\]]+|\[-?\d+\])*")
_PATH_STEP = re.compile(r"\[(-?\d+)\]|([^.\[\]]+)")


class TemplateError(ValueError):
    pass


def map_string_values(value: Any, convert: Callable[[str], Any]) -> Any:
    """Return a copy of the JSON `value` with `convert` applied to each string but the keys."""
    if isinstance(value, dict):
        return {key: map_string_values(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [map_string_values(item, convert) for item in value]
    return convert(value) if isinstance(value, str) else value


def fill_template(
    text: str, request: Mapping[str, Any], escape: Callable[[str], str] | None = None
) -> Any:
    """Return `text` with its placeholders filled from `request`, in one pass.

    A `text` that is one placeholder yields the JSON value itself, so a list stays a list.
    """
    if (full_match := _PLACEHOLDER.match(text)) and full_match.end() == len(text) and not escape:
        return _look_up_path(full_match[1], request)

    def format_value(match: re.Match[str]) -> str:
        value = _look_up_path(match[1], request)
        formatted = value if isinstance(value, str) else orjson.dumps(value).decode()
        return escape(formatted) if escape else formatted

    return _PLACEHOLDER.sub(format_value, text)


def _look_up_path(path: str, request: Mapping[str, Any]) -> Any:
    if not _PATH.fullmatch(path):
        raise TemplateError(f"{{{{ {path} }}}} is not a path. Write one like inputs.question.")
    value: Any = request
    for index, key in _PATH_STEP.findall(path):
        try:
            value = value[int(index or key)] if isinstance(value, list) else value[key]
        except LookupError, TypeError, ValueError:
            names = value if isinstance(value, dict) else ()
            hint = suggest_closest_name(key, names) if names and key else "Correct the path."
            raise TemplateError(f'{{{{ {path} }}}} has no "{key or index}". {hint}') from None
    return value
