"""The result of a target call, and its encoding in the journal."""

from typing import NamedTuple

import orjson

from upgrade_pipeline.config.schema.pricing import Usage
from upgrade_pipeline.execution.retry import CallError
from upgrade_pipeline.files.limits import MAX_OUTPUT_BYTES, MB
from upgrade_pipeline.providers.stop_reasons import is_provider_failure
from upgrade_pipeline.redaction import map_strings, mask_json_secrets, replace_lone_surrogates
from upgrade_pipeline.targets.cost import sum_usages


class TargetResponse(NamedTuple):
    output: str
    """The target's complete return value, as JSON."""
    usage: Usage | None
    latency_s: float | None
    """None for a batch call."""
    after_failure: bool = False


class CallFailure(NamedTuple):
    kind: str
    message: str


def serialize_output(return_value: object) -> tuple[str, Usage | None]:
    """Return `return_value` as JSON with its usage, so later mutation cannot affect a result."""
    if not isinstance(return_value, dict):
        raise CallError(
            "app",
            f'the target returned {type(return_value).__name__}, not a dict like {{"answer": …}}',
        )
    try:
        encoded = _encode_output(return_value)
    except (orjson.JSONEncodeError, RecursionError) as error:
        raise CallError("app", f"the target's result cannot be stored as JSON: {error}") from None
    if len(encoded) > MAX_OUTPUT_BYTES:
        raise CallError(
            "app",
            f"the target returned {len(encoded) // MB} MB, and the limit is "
            f"{MAX_OUTPUT_BYTES // MB} MB. Return less.",
        )
    if is_provider_failure(stop_reason := return_value.get("stop_reason")):
        raise CallError("outage", f'the provider ended the answer with "{stop_reason}"')
    return mask_json_secrets(encoded.decode()), sum_usages(return_value.get("usage"))


def _encode_output(output: object) -> bytes:
    try:
        return orjson.dumps(output)
    except orjson.JSONEncodeError:  # An answer that is truncated inside an emoji is still scored.
        return orjson.dumps(map_strings(replace_lone_surrogates, output))


def encode_call_result(result: TargetResponse | CallFailure) -> bytes:
    """Encode `result` as one line of JSON, followed by the JSON output if it is a response."""
    if isinstance(result, CallFailure):
        return orjson.dumps(tuple(result))
    header = orjson.dumps((result.usage and tuple(result.usage), *result[2:]))
    return b"%b\n%b" % (header, result.output.encode())


def is_response_entry(entry: bytes) -> bool:
    return entry.endswith(b"}")


def decode_response(entry: bytes) -> TargetResponse:
    header, _, output = entry.partition(b"\n")
    usage, latency_s, after_failure = orjson.loads(header)
    return TargetResponse(output.decode(), usage and Usage(*usage), latency_s, after_failure)


def decode_failure(entry: bytes) -> CallFailure:
    return CallFailure(*orjson.loads(entry))
