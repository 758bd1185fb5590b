"""Converts the app's return values and exceptions to JSON."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

_MAX_MESSAGE_LENGTH = 20_000
_MAX_CAUSES = 16
_ERROR_ATTRIBUTES = ("status_code", "status", "code", "error_code", "type", "body", "headers")


def _convert_value(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    for method in ("model_dump", "tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=str)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, getattr(sys.modules.get("uuid"), "UUID", ())):
        return str(value)
    if hasattr(value, "item"):
        return value.item()
    return float(value) if hasattr(value, "__float__") else getattr(value, "__dict__", str(value))


_encode = json.JSONEncoder(
    separators=(",", ":"), check_circular=False, default=_convert_value
).encode


def encode_json(value: Any) -> str:
    try:
        return _encode(value)
    except TypeError:
        return _encode(_convert_keys(value))


def _convert_keys(value: Any) -> Any:
    """Return `value` with text keys, since `json` rejects keys such as dates and enums."""
    if isinstance(value, dict):
        return {
            key if isinstance(key, (str, int)) else str(_convert_value(key)): _convert_keys(item)
            for key, item in value.items()
        }
    return [_convert_keys(item) for item in value] if isinstance(value, (list, tuple)) else value


def describe_exception(error: BaseException) -> list[dict[str, Any]]:
    """Return `error` and its causes, with the attributes that classify a provider's failure."""
    return [_describe_link(link) for link in _iterate_causes(error, set())]


def _iterate_causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    while error is not None and id(error) not in seen and len(seen) < _MAX_CAUSES:
        seen.add(id(error))
        yield error
        if type(error).__name__.endswith("ExceptionGroup"):
            for member in getattr(error, "exceptions", ()):
                yield from _iterate_causes(member, seen)
        error = error.__cause__ if error.__suppress_context__ else error.__context__


def _describe_link(error: BaseException) -> dict[str, Any]:
    link = {
        "classes": [base.__name__ for base in type(error).__mro__],
        "message": "",
        "attributes": _read_attributes(error),
    }
    with suppress(Exception):  # An app's exception may have a broken __str__ or property.
        link["message"] = str(error)[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
    with suppress(Exception):
        response = error.response  # type: ignore[attr-defined]
        if isinstance(response, dict):
            link["attributes"] = {**_read_attributes(error), "response": _copy_as_json(response)}
        elif response is not None:
            link["response"] = _read_attributes(response)
    return link


def _read_attributes(owner: object) -> dict[str, Any]:
    attributes = {}
    for name in _ERROR_ATTRIBUTES:
        with suppress(Exception):
            value = getattr(owner, name)
            if isinstance(value, (str, int)):
                attributes[name] = value
            elif hasattr(value, "items"):
                attributes[name] = _copy_as_json(dict(value.items()))
    return attributes


def _copy_as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))
