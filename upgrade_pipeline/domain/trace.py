"""One production request, and the read position in a log of them."""

from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any

from pydantic import ConfigDict, ValidationError, ValidatorFunctionWrapHandler, field_validator

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.case import Json

BUCKET_COUNT = 10_000


def hash_trace_id(trace_id: str) -> int:
    return int.from_bytes(blake2b(trace_id.encode(), digest_size=8).digest())


def compute_bucket_limit(sample_rate: float) -> float:
    """Return the limit under which `hash_trace_id(...) % BUCKET_COUNT` is in the sample."""
    return round(sample_rate * BUCKET_COUNT, 6)


class Trace(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=True)

    decision_id: str
    timestamp: datetime
    inputs: Any
    outputs: Any
    slice: str | None = None
    model: str | None = None
    prompt: str | None = None
    release: str | None = None
    cluster: str | None = None
    """The user or conversation, whose requests are not independent."""
    latency_s: float | None = None
    cost_usd: float | None = None
    confidence: float | None = None
    human_override: bool | None = None
    abstained: bool | None = None
    judge_disagreed: bool | None = None

    @property
    def input_fields(self) -> Json:
        return self.inputs if isinstance(self.inputs, dict) else {"input": self.inputs}

    @property
    def output_fields(self) -> Json:
        return self.outputs if isinstance(self.outputs, dict) else {"answer": self.outputs}

    @property
    def is_flag_update(self) -> bool:
        """Whether the line only sets flags on an earlier trace, such as a later override."""
        return self.inputs is None and self.outputs is None

    @field_validator("latency_s", "cost_usd", "cluster", mode="wrap")
    @classmethod
    def _drop_invalid_value(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        """An unreadable optional measurement must not cost the trace its score."""
        try:
            return handler(value)
        except ValidationError:
            return None

    @field_validator("timestamp")
    @classmethod
    def _convert_to_utc(cls, timestamp: datetime) -> datetime:
        if not 2000 <= timestamp.year < 3000:
            raise ValueError("it is not a date in this millennium")
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


class Cursor(Record):
    """The read position in one log, with counts and a fingerprint of the content before it."""

    rate: float
    offset: int = 0
    lines: int = 0
    seen: int = 0
    sampled: int = 0
    fingerprint: str = ""
    modified_ns: int = 0


FLAG_RATES = {
    "human_override_rate": "human_override",
    "judge_disagreement_ratio": "judge_disagreed",
    "abstention_rate": "abstained",
}
"""Maps each rate to the logged flag that it counts. Higher is worse."""
