"""Translation to and from OpenAI's Responses API. Users write Chat Completions params."""

from typing import Any

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.tool_calls import parse_tool_call
from upgrade_pipeline.providers.base import ChatResponse
from upgrade_pipeline.providers.usage import parse_usage


def convert_chat_body(chat_body: Json) -> Json:
    """Return the Responses request that is equivalent to the Chat Completions `chat_body`."""
    body: Json = {"store": False, **chat_body}  # This API stores responses by default.
    body["input"] = [item for message in body.pop("messages") for item in _convert_message(message)]
    for name in ("max_tokens", "max_completion_tokens"):
        if name in body:
            body["max_output_tokens"] = body.pop(name)
    if "reasoning_effort" in body:
        body["reasoning"] = body.get("reasoning", {}) | {"effort": body.pop("reasoning_effort")}
    if "verbosity" in body:
        body["text"] = body.get("text", {}) | {"verbosity": body.pop("verbosity")}
    if "response_format" in body:
        body["text"] = body.get("text", {}) | {
            "format": _flatten_variant(body.pop("response_format"))
        }
    if "tools" in body:
        # Function tools are strict by default here, but not in Chat Completions.
        body["tools"] = [
            {"strict": False} | _flatten_variant(tool)
            if "function" in tool
            else _flatten_variant(tool)
            for tool in body["tools"]
        ]
    if isinstance(body.get("tool_choice"), dict):
        body["tool_choice"] = _flatten_variant(body["tool_choice"])
    return body


def parse_response(body: Any) -> ChatResponse:
    items = body["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    calls = [parse_tool_call(item) for item in items if item["type"] == "function_call"]
    usage = parse_usage(body.get("usage"))
    search_count = sum(item["type"] == "web_search_call" for item in items)
    if any(part["type"] == "refusal" for part in parts):
        stop_reason = "refusal"
    elif body.get("status", "completed") == "completed":
        stop_reason = "tool_calls" if calls else "stop"
    else:
        stop_reason = (body.get("incomplete_details") or {}).get("reason") or body["status"]
    return ChatResponse(
        text="".join(part.get("text") or part.get("refusal") or "" for part in parts),
        model=body.get("model"),
        stop_reason=stop_reason,
        usage=usage and usage._replace(web_searches=search_count),
        tool_calls=calls,
    )


def _flatten_variant(value: Json) -> Json:
    """Convert `{"type": T, T: fields}` to `{"type": T, **fields}`."""
    fields = dict(value)
    nested_fields: Json = fields.pop(fields.get("type", ""), {})
    return fields | nested_fields


def _convert_message(message: Json) -> list[Json]:
    role, content = message["role"], message.get("content")
    if isinstance(content, list):
        content = [_convert_content_part(part, role) for part in content]
    if role == "tool":
        call_id = message.get("tool_call_id")
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    calls = [
        {"type": "function_call", "call_id": call.get("id"), **call["function"]}
        for call in message.get("tool_calls") or ()
    ]
    return [{"role": role, "content": content}, *calls] if content or not calls else calls


def _convert_content_part(part: Json, role: str) -> Json:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "output_text" if role == "assistant" else "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
        case {"type": "file"}:
            return _flatten_variant(part) | {"type": "input_file"}
    return part
