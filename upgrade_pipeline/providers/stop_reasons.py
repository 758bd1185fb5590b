"""Classification of stop reasons. A reason that is not known to be complete is incomplete."""

_COMPLETE_REASONS = {
    *("end_turn", "stop_sequence", "tool_use", "stop", "tool_calls", "tool_call", "function_call"),
    *("complete", "completed", "done", "finished", "end", "eos", "eos_token", "success"),
}
_REFUSAL_REASONS = {
    *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "safety"),
    *("prohibited_content", "blocklist", "spii", "recitation"),
}
_FAILURE_REASONS = {
    *("error", "failed", "server_error", "network_error", "engine_overloaded", "abort", "aborted"),
    *("cancelled", "insufficient_system_resource"),
}


def is_truncated(stop_reason: object) -> bool:
    """Return whether `stop_reason` ended an answer early, as `max_tokens` and `pause_turn` do."""
    reason = _normalize_reason(stop_reason)
    return bool(reason) and reason not in _COMPLETE_REASONS and reason not in _REFUSAL_REASONS


def is_refusal(stop_reason: object) -> bool:
    return stop_reason is not None and _normalize_reason(stop_reason) in _REFUSAL_REASONS


def is_provider_failure(stop_reason: object) -> bool:
    """Return whether `stop_reason` reports a server failure inside a successful HTTP response."""
    return stop_reason is not None and _normalize_reason(stop_reason) in _FAILURE_REASONS


def _normalize_reason(stop_reason: object) -> str:
    # An enum may be serialized with its class name, as in "FinishReason.STOP".
    return str(stop_reason or "").rpartition(".")[2].lower().replace("-", "_")
