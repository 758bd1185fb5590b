"""Records stored in baseline/: the promoted release and subsequent sign-offs."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Final

import polars as pl
from pydantic import ConfigDict, Field

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.provenance import Arm, JudgeInfo
from upgrade_pipeline.domain.results import CALLS, SCORES

BASELINE_VERSION: Final = 1

# One row per case, repeat and metric.
RELEASE_SCORES: Final = pl.Schema(
    {"case_hash": pl.String, "metadata_hash": pl.String}
    | {name: dtype for name, dtype in SCORES.items() if name not in ("arm", "comment")}
)

# One row per case and repeat: call metadata without the output text.
RELEASE_CALLS: Final = pl.Schema(
    {
        name: CALLS[name]
        for name in (
            *("example_id", "repeat", "status", "length", "cut_off", "refused", "valid"),
            *("citations", "tool_calls", "input_tokens", "cached_input_tokens", "output_tokens"),
            "cost_usd",
        )
    }
)


class SignOff(Record):
    """Accepts one case's flip, or waives one block, for one candidate."""

    schema_version: int = BASELINE_VERSION
    case_id: str | None = None
    waive: str | None = None
    by: str = Field(min_length=1)
    reason: str = Field(min_length=1)
    at: datetime
    model: str
    candidate: str
    """The candidate's identity: a hash of everything that determines its outputs."""
    content: str | None = None
    """The case's content hash, or the dataset version for a waiver."""
    comparison_id: str


class MetricSummary(Record):
    mean: float
    n: int
    std: float | None = None
    """None for a pass rate."""


class Release(Record):
    """A promoted release. Its JSON is also a valid summary file for `drift --baseline`."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    schema_version: int = BASELINE_VERSION
    name: str = Field(validation_alias="release", serialization_alias="release")
    number: int
    """The 1-based position in the promotion history."""
    promoted_at: datetime
    promoted_by: str
    reason: str
    restores: int | None = None
    """The `number` of the earlier promotion that this release rolls back to."""
    comparison_id: str
    dataset_version: str
    repeats: int
    arm: Arm
    evaluators: dict[str, str] = {}
    evaluator_dependencies: list[tuple[str, str, str]] | None = None
    judge: JudgeInfo | None = None
    metrics: dict[str, MetricSummary]
    """Only metrics that have a score."""
    pass_fail: dict[str, bool]
    """For every metric in the per-case files, whether it is pass/fail."""
    cost_per_query: float | None = None
    sign_offs: list[SignOff] = []
    """The sign-offs that allowed the promotion."""
    warnings: list[str] = []
    """The warnings that `promote` printed."""
    checksums: dict[str, str] = {}
    """Checksums of the per-case files, to detect a mix of files from different releases."""


@dataclass(frozen=True)
class ReleaseState:
    """The promoted release, if any, with its per-case results, and the open sign-offs."""

    release: Release | None = None
    scores: pl.DataFrame = field(default_factory=RELEASE_SCORES.to_frame)
    calls: pl.DataFrame = field(default_factory=RELEASE_CALLS.to_frame)
    sign_offs: list[SignOff] = field(default_factory=list)
