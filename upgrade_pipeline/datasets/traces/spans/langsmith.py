"""LangSmith runs, flat or with their `child_runs`."""

from collections.abc import Iterator

from upgrade_pipeline.datasets.traces.spans.span import Span, SpanKind, build_usage, parse_time
from upgrade_pipeline.domain.case import Json

_KINDS: dict[str, SpanKind] = {"llm": "model", "tool": "tool"}
_AUXILIARY_TYPES = ("retriever", "embedding", "prompt")
_THREAD_KEYS = ("thread_id", "session_id", "conversation_id")


def is_langsmith_record(record: Json) -> bool:
    return "run_type" in record


def parse_langsmith_spans(run: Json, parent: Span | None = None) -> Iterator[Span]:
    # The run's own `session_id` is its LangSmith project, and not a conversation.
    metadata = (run.get("extra") or {}).get("metadata") or run.get("metadata") or {}
    run_type = run["run_type"].lower()
    has_content = run_type not in _AUXILIARY_TYPES
    cached_count = (run.get("prompt_token_details") or {}).get("cache_read")
    span = Span(
        trace_id=parent.trace_id if parent else run.get("trace_id") or run["id"],
        id=run["id"],
        parent_id=parent.id if parent else run.get("parent_run_id"),
        kind=_KINDS.get(run_type, "other"),
        start_s=parse_time(run["start_time"]),
        end_s=parse_time(run["end_time"]) if run.get("end_time") else None,
        name=run.get("name"),
        input=run.get("inputs") if has_content else None,
        output=run.get("outputs") if has_content else None,
        model=metadata.get("ls_model_name"),
        usage=build_usage(
            run.get("prompt_tokens") or None, cached_count, run.get("completion_tokens")
        ),
        cost_usd=float(run["total_cost"]) if run.get("total_cost") else None,
        cluster=next(filter(None, map(metadata.get, _THREAD_KEYS)), None),
        release=metadata.get("revision_id"),
    )
    yield span
    for child in run.get("child_runs") or []:
        yield from parse_langsmith_spans(child, span)
