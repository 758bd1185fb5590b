"""Parsing, comparison and formatting of JSON values."""

import re
from typing import Any
from unicodedata import normalize

import orjson

# Escaped backslashes and surrogate pairs match first, which leaves group 1 for a lone surrogate.
_SURROGATE_ESCAPE = re.compile(
    rb"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})"
)


def replace_surrogate_escapes(document: bytes) -> bytes:
    """Replace each unpaired surrogate escape in the JSON `document` with U+FFFD.

    Text that is truncated inside an emoji ends with one, and strict parsers reject it.
    """
    return _SURROGATE_ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], document)


def convert_to_text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value, default=str).decode()


def convert_to_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def parse_json(text: str) -> Any:
    """Parse `text`, returning None if it is not valid JSON."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def is_json_equal(left: Any, right: Any) -> bool:
    """Return whether `left` and `right` are equal as JSON: 1 equals 1.0, but not true.

    Strings are equal if they are canonically equivalent, as composed and decomposed accents are.
    """
    if isinstance(left, str) and isinstance(right, str):
        return left == right or normalize("NFC", left) == normalize("NFC", right)
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            is_json_equal(left[key], right[key]) for key in left
        )
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(is_json_equal, left, right, strict=True))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def is_json_subset(subset: Any, value: Any) -> bool:
    """Return whether `value` equals `subset`, apart from additional object keys at any depth."""
    if isinstance(subset, dict) and isinstance(value, dict):
        return all(key in value and is_json_subset(subset[key], value[key]) for key in subset)
    if isinstance(subset, list) and isinstance(value, list):
        return len(subset) == len(value) and all(map(is_json_subset, subset, value, strict=True))
    return is_json_equal(subset, value)


def is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def format_json_excerpt(value: Any, max_length: int = 200) -> str:
    text = orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()
    return text if len(text) <= max_length else text[:max_length] + "…"


def join_text_values(value: Any) -> str:
    """Return the strings in `value`, at any depth, without keys or the roles of messages."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "role"]
    if isinstance(value, list):
        return " ".join(map(join_text_values, value))
    return value if isinstance(value, str) else ""
