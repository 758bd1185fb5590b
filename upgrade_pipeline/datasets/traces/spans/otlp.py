"""OTLP JSON, with the OpenTelemetry GenAI attributes, old and new, or those of OpenInference."""

from collections.abc import Iterator
from typing import Any

from upgrade_pipeline.datasets.traces.spans.messages import decode_json_text
from upgrade_pipeline.datasets.traces.spans.span import Span, SpanKind, build_usage
from upgrade_pipeline.domain.case import Json

_KINDS: dict[object, SpanKind] = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "completion", "LLM"), "model"),
    # These record a step's own input, which is never the app's.
    **dict.fromkeys(("execute_tool", "tool", "TOOL"), "tool"),
}
_AUXILIARY_KINDS = (
    "embeddings",
    "embedding",
    "retrieval",
    "EMBEDDING",
    "RETRIEVER",
    "RERANKER",
    "GUARDRAIL",
    "EVALUATOR",
)
_ATTRIBUTE_NAMES = {
    "kind": (
        "openinference.span.kind",
        "gen_ai.operation.name",
        "llm.request.type",
        "traceloop.span.kind",
    ),
    "name": ("gen_ai.tool.name", "tool.name"),
    "input": (
        "gen_ai.input.messages",
        "gen_ai.prompt",
        "gen_ai.tool.call.arguments",
        "input.value",
        "traceloop.entity.input",
    ),
    "output": (
        "gen_ai.output.messages",
        "gen_ai.completion",
        "output.value",
        "traceloop.entity.output",
    ),
    "model": ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model"),
    "input_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
    ),
    "cached_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
    "cost": ("gen_ai.usage.cost", "llm.cost.total"),
    "cluster": ("gen_ai.conversation.id", "session.id", "user.id"),
    "prompt": ("gen_ai.prompt.name", "llm.prompt_template.version"),
}
# Reversed, so that a field's preferred name is applied last.
_FIELDS_BY_ATTRIBUTE = {
    name: field for field, names in _ATTRIBUTE_NAMES.items() for name in reversed(names)
}
_NUMBERED_PREFIXES = {
    "input": ("gen_ai.prompt.", "llm.input_messages."),
    "output": ("gen_ai.completion.", "llm.output_messages."),
}
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def is_otlp_record(record: Json) -> bool:
    return "scopeSpans" in record or "scope_spans" in record


def parse_otlp_spans(record: Json) -> Iterator[Span]:
    """Yield the spans of one `resourceSpans` item."""
    release = _parse_attributes(record.get("resource") or {}).get("service.version")
    for scope in record.get("scopeSpans") or record.get("scope_spans") or []:
        for span in scope.get("spans") or []:
            yield _parse_span(span, release)


def _parse_span(span: Json, release: str | None) -> Span:
    attributes = _parse_attributes(span)
    for event in span.get("events") or []:
        _merge_event(attributes, event)
    fields = {
        field: attributes[name]
        for name, field in _FIELDS_BY_ATTRIBUTE.items()
        if name in attributes
    }
    if fields.get("kind") in _AUXILIARY_KINDS:
        fields = {"kind": fields["kind"], "cluster": fields.get("cluster")}
    else:
        for field, prefixes in _NUMBERED_PREFIXES.items():
            if messages := _collect_numbered_messages(attributes, prefixes):
                fields[field] = messages
    has_model_only = "model" in fields and "kind" not in fields
    end_ns = span.get("endTimeUnixNano") or span.get("end_time_unix_nano")
    return Span(
        trace_id=span.get("traceId") or span["trace_id"],
        id=span.get("spanId") or span["span_id"],
        parent_id=span.get("parentSpanId") or span.get("parent_span_id") or None,
        kind="model" if has_model_only else _KINDS.get(fields.get("kind"), "other"),
        start_s=int(span.get("startTimeUnixNano") or span["start_time_unix_nano"]) / 1e9,
        end_s=int(end_ns) / 1e9 if end_ns else None,
        name=fields.get("name") or span.get("name"),
        input=fields.get("input"),
        output=fields.get("output"),
        model=fields.get("model"),
        usage=build_usage(
            fields.get("input_tokens"), fields.get("cached_tokens"), fields.get("output_tokens")
        ),
        cost_usd=float(fields["cost"]) if "cost" in fields else None,
        cluster=fields.get("cluster"),
        release=release,
        prompt=fields.get("prompt"),
    )


def _parse_attributes(owner: Json, key: str = "attributes") -> Json:
    return {
        attribute["key"]: _parse_value(attribute.get("value")) for attribute in owner.get(key) or []
    }


def _parse_value(value: Json | None) -> Any:
    """Return the content of an `AnyValue`, which is an object with one key that names its type."""
    for type_name, content in (value or {}).items():
        if type_name in ("arrayValue", "array_value"):
            return [_parse_value(item) for item in content.get("values", [])]
        if type_name in ("kvlistValue", "kvlist_value"):
            return _parse_attributes(content, "values")
        return int(content) if type_name in ("intValue", "int_value") else content
    return None


def _merge_event(attributes: Json, event: Json) -> None:
    """Add the content of `event`: either more attributes, or one message."""
    name, fields = event.get("name", ""), _parse_attributes(event)
    if name in _EVENT_ROLES:
        attributes.setdefault("gen_ai.prompt", []).append({"role": _EVENT_ROLES[name]} | fields)
    elif name == "gen_ai.choice":
        message = decode_json_text(fields.get("message"))
        message = message if isinstance(message, dict) else {"content": message}
        attributes["gen_ai.completion"] = [{"role": "assistant"} | message]
    elif name.startswith("gen_ai."):
        attributes |= fields


def _collect_numbered_messages(attributes: Json, prefixes: tuple[str, ...]) -> list[Any]:
    """Rebuild the messages that were flattened to keys such as `gen_ai.prompt.0.content`."""
    tree: Json = {}
    for name, value in attributes.items():
        if name.startswith(prefixes):
            *parents, leaf = name.split(".")[2:]
            if parents and parents[0].isdigit():
                node = tree
                for key in parents:
                    node = node.setdefault(key, {})
                node[leaf] = value
    default_role = "user" if prefixes == _NUMBERED_PREFIXES["input"] else "assistant"
    return [{"role": default_role} | message for message in _restore_lists(tree)] if tree else []


def _restore_lists(node: Any) -> Any:
    """Turn objects with numeric keys into lists, and drop OpenInference's wrapper keys."""
    if not isinstance(node, dict):
        return node
    if all(map(str.isdigit, node)):
        return [_restore_lists(node[key]) for key in sorted(node, key=int)]
    for wrapper in ("message", "message_content", "tool_call"):
        if wrapper in node:
            return _restore_lists(node[wrapper])
    return {
        "parts" if key == "contents" else key: _restore_lists(child) for key, child in node.items()
    }
