"""Reads chat messages in the shapes that SDKs and frameworks record them."""

from typing import Any, NamedTuple

import orjson

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.tool_calls import normalize_tool_calls

_ROLES = {
    **dict.fromkeys(("user", "human", "humanmessage"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "aimessage", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("system", "developer", "systemmessage"), "system"),
    **dict.fromkeys(("tool", "function", "toolmessage"), "tool"),
}
_MESSAGE_LIST_KEYS = (
    "messages",
    "choices",
    "candidates",
    "generations",
    "contents",
    "output",
    "input",
)
_TOOL_CALL_TYPES = ("tool_call", "tool_use", "function_call")
_TEXT_TYPES = (None, "text", "input_text", "output_text")


class _Message(NamedTuple):
    role: str
    text: str
    tool_calls: list[Any]


def decode_json_text(value: Any) -> Any:
    """Return `value`, decoded for as long as it is JSON text. Some exports encode it twice."""
    while isinstance(value, str) and value.startswith(("{", "[", '"')):
        try:
            value = orjson.loads(value)
        except orjson.JSONDecodeError:
            break
    return value


def extract_inputs(value: Any) -> Json | None:
    """Return a case's `inputs`: the conversation without the app's own prompt, or else `value`."""
    value = _unwrap_arguments(decode_json_text(value))
    if not value:
        return None
    if isinstance(value, dict) and isinstance(value.get("contents"), str):  # Gemini's shorthand.
        value = [{"role": "user", "content": value["contents"]}]
    if not (messages := _parse_messages(value)):
        return value if isinstance(value, dict) else {"input": value}
    turns = [
        {"role": message.role, "content": message.text}
        for message in messages
        if message.role in ("user", "assistant") and message.text
    ]
    if not turns:
        return None
    # An app's own fields stay beside the conversation. A provider's request options do not.
    has_own_fields = isinstance(value, dict) and "messages" in value and "model" not in value
    return (value if has_own_fields else {}) | {"messages": turns}


def extract_outputs(value: Any) -> Json | None:
    """Return a target's outputs: the assistant's last text, or else `value`."""
    decoded = decode_json_text(value)
    if decoded is None or decoded in ("", {}, []):
        return None
    if messages := _parse_messages(decoded):
        replies = [message for message in messages if message.role == "assistant"]
        return {"answer": replies[-1].text} if replies else None
    if isinstance(decoded, dict) and decoded.keys() == {"output"}:
        return extract_outputs(decoded["output"])
    return decoded if isinstance(decoded, dict) else {"answer": decoded}


def extract_tool_calls(value: Any) -> list[Json]:
    """Return the tool calls that a model's output `value` requests."""
    messages = _parse_messages(decode_json_text(value))
    return normalize_tool_calls([call for message in messages for call in message.tool_calls])


def _unwrap_arguments(value: Any) -> Any:
    """Return the arguments in `value`, where a decorator recorded `args` and `kwargs`."""
    if not (isinstance(value, dict) and value.keys() == {"args", "kwargs"}):
        return value
    if len(value["args"]) == 1 and not value["kwargs"]:
        return value["args"][0]
    return value if value["args"] else value["kwargs"]


def _parse_messages(value: Any) -> list[_Message]:
    """Return the messages in `value`, or none if it is not a message or a container of them."""
    if isinstance(value, list):
        return [message for item in value for message in _parse_messages(item)]
    if not isinstance(value, dict):
        return []
    if message := _parse_message(value):
        return [message]
    for key in (*_MESSAGE_LIST_KEYS, "message", "content"):
        if key in value and (messages := _parse_messages(value[key])):
            return messages
    return []


def _parse_message(fields: Json) -> _Message | None:
    label = fields.get("role") or fields.get("type")
    if label == "function_call":  # An item of OpenAI's Responses API.
        return _Message("assistant", "", [fields])
    if label == "constructor":  # LangChain's serialization, whose id ends in the class name.
        label, fields = fields["id"][-1], fields.get("kwargs", {})
    role = _ROLES.get(label.lower()) if isinstance(label, str) else None
    extra = fields.get("additional_kwargs") or {}
    tool_calls = list(fields.get("tool_calls") or extra.get("tool_calls") or [])
    if role is None or not (tool_calls or "content" in fields or "parts" in fields):
        return None
    content = fields.get("parts") or fields.get("content") or ""
    if (
        fields.get("finish_reason") == "tool_calls"
        and isinstance(content, str)
        and content.startswith("[{")
    ):
        return _Message(role, "", normalize_tool_calls(content))
    if isinstance(content, str):
        return _Message(role, content, tool_calls)
    parts = content if isinstance(content, list) else [content]
    calls = [call for part in parts if (call := _get_part_tool_call(part))]
    return _Message(role, "".join(map(_get_part_text, parts)), tool_calls or calls)


def _get_part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    if part.get("type") not in _TEXT_TYPES or part.get("thought"):
        return ""
    text = part.get("text") or part.get("content")
    return text if isinstance(text, str) else ""


def _get_part_tool_call(part: Any) -> Any:
    if not isinstance(part, dict):
        return None
    if part.get("type") in _TOOL_CALL_TYPES:
        return part
    return part.get("function_call") or part.get("functionCall")
