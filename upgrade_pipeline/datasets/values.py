"""Parses field values from typed formats and from spreadsheet cells."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json

from upgrade_pipeline.domain.case import normalize_slice_name
from upgrade_pipeline.errors import UsageError


def normalize_identifier(value: Any) -> str | None:
    """Return the id, tag or cluster `value` as a string. 1 and "1" are equal; "01" is distinct."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip()) or None
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or value != value:  # pandas represents an empty cell as NaN.
        return None
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else str(value)
    if isinstance(value, int):
        return str(value)
    raise UsageError("an id, tag or cluster must be text or a number, not a list or an object.")


def parse_tags(value: Any) -> list[str]:
    """Return the tags in `value`, a list or a `|`-separated string."""
    if isinstance(value, str):
        parsed = parse_container_cell(value)
        value = parsed if isinstance(parsed, list) else value.split("|")
    items = value if isinstance(value, list) else [value]
    return [name for item in items if (name := normalize_identifier(item))]


def parse_container_cell(value: Any) -> Any:
    """Parse `value` if it is a JSON array or object, or a list of strings as pandas writes it."""
    if isinstance(value, str) and re.fullmatch(r"\s*\['.*'\]\s*", value, re.DOTALL):
        return (
            parsed
            if isinstance(parsed := parse_cell_value(value.replace("'", '"')), list)
            else value
        )
    return parse_json_container(value)


def parse_answer_cell(value: Any) -> Any:
    """Parse `value` if it is a JSON object or a list of strings.

    A list holds alternatives, so `[1, 2]` stays text: it is one answer, and 1 is not correct.
    """
    parsed = parse_json_container(value)
    is_text_list = isinstance(parsed, list) and {type(item) for item in parsed} == {str}
    return parsed if is_text_list or isinstance(parsed, dict) else value


def unify_slice_names(slice_lists: Iterable[Iterable[str]]) -> dict[str, str]:
    """Map each name that differs from another only in case to their most frequent spelling."""
    counts = Counter(name for names in slice_lists for name in names)
    spellings: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name.swapcase())):
        spellings.setdefault(normalize_slice_name(name), name)
    return {
        name: spellings[normalize_slice_name(name)]
        for name in counts
        if name != spellings[normalize_slice_name(name)]
    }


def parse_json_container(value: Any) -> Any:
    """Parse `value` if it is a JSON array or object string. Otherwise return it unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return parse_cell_value(value)
    return value


def parse_cell_value(value: Any) -> Any:
    """Parse `value` as a number, boolean, list or object. Return other text unchanged."""
    if not isinstance(value, str):
        return value
    try:
        return from_json(value.lower() if value.lower() in ("true", "false") else value)
    except ValueError:
        return value


def is_conversation(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(message, dict) and "role" in message for message in value)
    )
