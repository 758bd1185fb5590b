"""Reads the output that a target returns."""

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import convert_to_text

_CALL_METADATA_KEYS = {"usage", "cost_usd", "stop_reason", "model", "valid", "trace_url"}


def get_answer_text(output: Json) -> str:
    """Return `output["answer"]` as text. Without that key, use the content of `output` itself."""
    if "answer" in output:
        return "" if output["answer"] is None else convert_to_text(output["answer"])
    content = {name: value for name, value in output.items() if name not in _CALL_METADATA_KEYS}
    if len(content) == 1 and isinstance(text := next(iter(content.values())), str):
        return text
    return convert_to_text(content) if content else ""
