"""One span in a form common to all exports, and the trace that a set of them makes."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from upgrade_pipeline.datasets.traces.spans.messages import (
    decode_json_text,
    extract_inputs,
    extract_outputs,
    extract_tool_calls,
)
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.trace import Trace

type SpanKind = Literal["model", "tool", "other"]


class Span(NamedTuple):
    trace_id: str
    id: str
    parent_id: str | None
    kind: SpanKind
    start_s: float
    """Unix time, like `end_s`."""
    end_s: float | None
    name: str | None = None
    input: Any = None
    output: Any = None
    model: str | None = None
    usage: Json | None = None
    """`input_tokens` without the cached ones, `cached_input_tokens` and `output_tokens`."""
    cost_usd: float | None = None
    cluster: str | None = None
    release: str | None = None
    prompt: str | None = None


def build_usage(input_count: Any, cached_count: Any, output_count: Any) -> Json | None:
    """Return `Span.usage` from counts in which `input_count` includes `cached_count`."""
    if input_count is None or output_count is None:
        return None
    cached_tokens = int(cached_count or 0)
    return {
        "input_tokens": max(int(input_count) - cached_tokens, 0),
        "cached_input_tokens": cached_tokens,
        "output_tokens": int(output_count),
    }


def parse_time(value: Any) -> float:
    """Return the Unix time of an ISO 8601 `value`, which is in UTC if it names no zone."""
    time = datetime.fromisoformat(value)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def assemble_trace(spans: Sequence[Span]) -> Trace | None:
    """Return the app's input and final output, or None if `spans` recorded no input.

    The input is that of the first span with one, and the output that of the last span to end.
    """
    spans = _sort_outermost_first(spans)
    app_spans = [span for span in spans if span.kind != "tool"]
    inputs = _find_first(extract_inputs(span.input) for span in app_spans)
    if inputs is None:
        return None
    by_end = sorted(app_spans, key=lambda span: span.end_s or float("inf"), reverse=True)
    model_spans = [span for span in spans if span.kind == "model"]
    outputs = _find_first(extract_outputs(span.output) for span in by_end)
    if outputs is not None:
        outputs = _describe_work(spans, model_spans) | outputs
    end_s = max((span.end_s for span in spans if span.end_s), default=None)
    costs = [span.cost_usd for span in model_spans]
    return Trace(
        decision_id=spans[0].trace_id,
        timestamp=datetime.fromtimestamp(spans[0].start_s, UTC),
        inputs=inputs,
        outputs=outputs,
        model=_find_first(span.model for span in reversed(model_spans or spans)),
        prompt=_find_first(span.prompt for span in spans),
        release=_find_first(span.release for span in spans),
        cluster=_find_first(span.cluster for span in spans),
        latency_s=end_s and round(end_s - spans[0].start_s, 6),
        cost_usd=sum(filter(None, costs)) if costs and None not in costs else None,
    )


def _sort_outermost_first(spans: Sequence[Span]) -> list[Span]:
    """Sort by start time, with a parent before its children even where clocks tie or disagree."""
    if len(spans) == 1:
        return list(spans)
    by_id = {span.id: span for span in spans}  # Overlapping exports repeat spans.

    def list_start_times(span: Span | None) -> list[tuple[float, bool]]:
        times: list[tuple[float, bool]] = []
        while span and len(times) < len(by_id):
            times.append((span.start_s, span.parent_id is not None))
            span = by_id.get(span.parent_id or "")
        return times[::-1]

    return sorted(by_id.values(), key=list_start_times)


def _describe_work(spans: Sequence[Span], model_spans: Sequence[Span]) -> Json:
    """Return the `tool_calls` and `usage` that a target would report for these spans."""
    requested_calls = [call for span in model_spans for call in extract_tool_calls(span.output)]
    tool_calls = requested_calls or [
        {"name": span.name, "arguments": decode_json_text(span.input)}
        for span in spans
        if span.kind == "tool"
    ]
    fields: Json = {"tool_calls": tool_calls} if tool_calls else {}
    usages = [span.usage | {"model": span.model} for span in model_spans if span.usage]
    if usages and len(usages) == len(model_spans):
        fields["usage"] = usages
    return fields


def _find_first[T](values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)
