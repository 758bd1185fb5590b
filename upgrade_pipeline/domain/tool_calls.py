"""Normalization and comparison of tool calls across provider and framework formats."""

from contextlib import suppress
from itertools import zip_longest
from typing import Any

import orjson

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import (
    convert_to_list,
    format_json_excerpt,
    is_json_equal,
    parse_json,
)

_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = (
    *("arguments", "input", "args", "parameters", "params"),
    *("tool_input", "input_parameters"),
)
TOOL_CALL_KEYS = (*_NAME_KEYS, *_ARGUMENT_KEYS, "id", "call_id", "type", "index")


def get_tool_call_fields(call: Json) -> Json:
    """Return the fields of `call`, merged with those that OpenAI nests under `function`."""
    return call | call["function"] if isinstance(call.get("function"), dict) else call


def parse_tool_call(call: Any) -> Json:
    """Return the `name` and `arguments` of `call`.

    `arguments` is None if `call` is only a name, and remains a string if it is not valid JSON.
    """
    if hasattr(call, "model_dump"):
        call = call.model_dump()
    if not isinstance(call, dict):
        return {"name": str(call), "arguments": None}
    fields = get_tool_call_fields(call)
    name = next((fields[key] for key in _NAME_KEYS if isinstance(fields.get(key), str)), "")
    arguments = next((fields[key] for key in _ARGUMENT_KEYS if fields.get(key) is not None), None)
    if isinstance(arguments, str):
        with suppress(orjson.JSONDecodeError):
            arguments = orjson.loads(arguments or "{}")
    return {"name": name, "arguments": arguments}


def list_tool_calls(value: object) -> list[Any]:
    """Return the unparsed calls in `value`: one call, a list of calls, or either as JSON."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        value = parsed if (parsed := parse_json(value)) is not None else value
    return convert_to_list(value or None)


def normalize_tool_calls(value: object) -> list[Json]:
    """Return each call's `name` and `arguments`. `value` is provider objects, names or JSON."""
    return [parse_tool_call(call) for call in list_tool_calls(value)]


def describe_first_difference(baseline: object, candidate: object) -> str | None:
    steps = zip_longest(normalize_tool_calls(baseline), normalize_tool_calls(candidate))
    for step, (baseline_call, candidate_call) in enumerate(steps, 1):
        if not is_json_equal(baseline_call, candidate_call):
            return (
                f"step {step}: baseline {format_tool_call(baseline_call)}, candidate "
                f"{format_tool_call(candidate_call)}"
            )
    return None


def format_tool_call(call: Json | None) -> str:
    if call is None:
        return "no call"
    arguments = "" if call["arguments"] is None else f"({format_json_excerpt(call['arguments'])})"
    return f"{call['name']}{arguments}"


def strip_tool_arguments(tool_calls: list[Json]) -> str:
    """Return normalized `tool_calls` as JSON without their arguments, which may quote an input."""
    return orjson.dumps([{"name": call["name"], "arguments": None} for call in tool_calls]).decode()
