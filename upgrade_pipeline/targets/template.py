"""Prompt templates of the built-in target: `{name}`, `{{ name }}` and `{{ customer.tier }}`."""

import re
from difflib import get_close_matches
from functools import cache
from typing import Any

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import convert_to_text
from upgrade_pipeline.errors import suggest_closest_name

_PLACEHOLDER_PATTERN = re.compile(
    r"""(?x)
      \\ (?P<literal> \{[{%] )
    | \{\{ \s* (?P<expression> [\w#/] [^{}\n]*? ) \s* \}\}
    | (?P<statement> \{%-? \s* \w+ [^\n]*? %\} )
    | \{ (?P<field> [\w .\[\]-]+ ) \}
    """
)
_PATH_SEGMENT_PATTERN = re.compile(r"""\[(?:["']?)([^]"']+)["']?\]|([^.\[]+)""")
_MISSING: Any = object()


def render_template(prompt: str, inputs: Json) -> str:
    """Substitute `inputs` into `prompt` in one pass, preserving other braces."""

    def replace_placeholder(match: re.Match[str]) -> str:
        value = _resolve_path(match["expression"] or match["field"], inputs)
        return match[0] if value is _MISSING else convert_to_text(value)

    return _PLACEHOLDER_PATTERN.sub(
        lambda match: match["literal"] or replace_placeholder(match), prompt
    )


@cache
def unescape_braces(prompt: str) -> str:
    """Return `prompt` with its escaped braces resolved and no placeholder filled."""
    return render_template(prompt, {})


def find_template_error(prompt: str, inputs: Json) -> str | None:
    """Return an error message if `prompt` has a placeholder that `inputs` would leave unfilled."""
    for match in _PLACEHOLDER_PATTERN.finditer(prompt):
        path = match["expression"] or match["field"]
        if match["literal"] or _resolve_path(path, inputs) is not _MISSING:
            continue
        # Single braces are also ordinary text, so only a near miss is an error.
        if match["field"] and not get_close_matches(path.lower().partition(".")[0], inputs, 1, 0.8):
            continue
        hint = suggest_closest_name(path or "", inputs)
        escape_hint = "" if match["field"] else f" To send it as text, write \\{match[0]}."
        return f"{match[0]} names no input. {hint}{escape_hint}"
    return None


def list_placeholders(prompt: str) -> list[str]:
    """Return each placeholder and template statement in `prompt`, without whitespace."""
    matches = _PLACEHOLDER_PATTERN.finditer(prompt)
    return ["".join(match[0].split()) for match in matches if not match["literal"]]


def has_nested_placeholder(prompt: str) -> bool:
    """Return whether `prompt` refers to a field inside an input."""
    paths = (
        match["expression"] or match["field"] for match in _PLACEHOLDER_PATTERN.finditer(prompt)
    )
    return any(re.match(r"[\w-]+(?:\.\w|\[)", path or "") for path in paths)


def _resolve_path(path: str | None, inputs: Json) -> Any:
    if path is None or path in inputs:
        return inputs.get(path or "", _MISSING)
    value: Any = {"inputs": inputs} | inputs if path.startswith("inputs.") and inputs else inputs
    for index, name in _PATH_SEGMENT_PATTERN.findall(path) or [("", path)]:
        key = index or name
        if isinstance(value, dict):
            value = value.get(key, _MISSING)
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return _MISSING
    return value
