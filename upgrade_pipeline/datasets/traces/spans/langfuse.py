"""Langfuse traces and observations, as its pages, its API and its bulk exports give them."""

from collections.abc import Iterator
from typing import Any

from upgrade_pipeline.datasets.traces.spans.span import Span, SpanKind, build_usage, parse_time
from upgrade_pipeline.domain.case import Json

_KINDS: dict[str, SpanKind] = {"GENERATION": "model", "TOOL": "tool"}
_AUXILIARY_TYPES = ("EMBEDDING", "RETRIEVER", "EVALUATOR", "GUARDRAIL", "EVENT")


def is_langfuse_record(record: Json) -> bool:
    is_trace = record.keys() >= {"id", "timestamp"} and (
        "input" in record or "observations" in record
    )
    return is_trace or isinstance(record.get("trace"), dict) or _is_observation(record)


def parse_langfuse_spans(record: Json) -> Iterator[Span]:
    if _is_observation(record):
        yield _parse_observation(record, _get_field(record, "traceId", "trace_id"))
        return
    trace = record.get("trace", record)
    start_s = parse_time(trace["timestamp"])
    yield Span(
        trace_id=trace["id"],
        id=_format_root_id(trace["id"]),
        parent_id=None,
        kind="other",
        start_s=start_s,
        end_s=None,
        input=trace.get("input"),
        output=trace.get("output"),
        cluster=_get_field(trace, "sessionId", "session_id", "userId", "user_id"),
        release=trace.get("release"),
    )
    for observation in record.get("observations") or trace.get("observations") or []:
        if isinstance(observation, dict):  # A list of traces holds only their ids.
            yield _parse_observation(observation, trace["id"])


def _is_observation(record: Json) -> bool:
    return "type" in record and ("traceId" in record or "trace_id" in record)


def _parse_observation(observation: Json, trace_id: str) -> Span:
    has_content = observation.get("type") not in _AUXILIARY_TYPES
    usage = _get_field(observation, "usageDetails", "usage_details", "usage") or {}
    end_time = _get_field(observation, "endTime", "end_time")
    cost = _get_field(observation, "totalCost", "total_cost", "calculatedTotalCost")
    return Span(
        trace_id=trace_id,
        id=observation["id"],
        parent_id=_get_field(observation, "parentObservationId", "parent_observation_id")
        or _format_root_id(trace_id),
        kind=_KINDS.get(observation.get("type", ""), "other"),
        start_s=parse_time(_get_field(observation, "startTime", "start_time")),
        end_s=parse_time(end_time) if end_time else None,
        name=observation.get("name"),
        input=observation.get("input") if has_content else None,
        output=observation.get("output") if has_content else None,
        model=_get_field(observation, "model", "providedModelName", "provided_model_name"),
        usage=_parse_usage(usage),
        cost_usd=float(cost) if cost else None,  # Langfuse gives 0 for a model with no price.
        cluster=_get_field(observation, "sessionId", "session_id"),
        prompt=_format_prompt(observation),
    )


def _parse_usage(usage: Json) -> Json | None:
    """Langfuse's counts do not overlap: `input` excludes `input_cached_tokens`, for example."""
    if "input" not in usage or "output" not in usage:
        return None
    input_counts = {name: count or 0 for name, count in usage.items() if "input" in name}
    cached_count = sum(
        count for name, count in input_counts.items() if "cached" in name or "cache_read" in name
    )
    output_count = sum(count or 0 for name, count in usage.items() if "output" in name)
    return build_usage(sum(input_counts.values()), cached_count, output_count)


def _format_prompt(observation: Json) -> str | None:
    name = _get_field(observation, "promptName", "prompt_name")
    return name and f"{name}@v{_get_field(observation, 'promptVersion', 'prompt_version')}"


def _format_root_id(trace_id: str) -> str:
    return f"trace {trace_id}"


def _get_field(record: Json, *names: str) -> Any:
    return next((record[name] for name in names if record.get(name) not in (None, "")), None)
