"""Human labels: the stored record, and the frame that the verdict reads."""

from datetime import UTC, datetime
from typing import Final, Literal

import polars as pl
from pydantic import AwareDatetime, Field

from upgrade_pipeline.domain.base import Record

LABEL_FORMAT_VERSION = 1

LabelStatus = Literal["labelled", "skipped", "drawn", "undone"]
"""`drawn`: exported, and awaiting a label. `undone`: an earlier label or skip was withdrawn."""


class HumanLabel(Record):
    """A person's score for one answer, or preference between two. It holds no text."""

    schema_version: int = LABEL_FORMAT_VERSION
    label_id: str
    """A hash of the metric, the case and the answers."""
    metric: str
    example_id: str
    status: LabelStatus = "labelled"
    label: float | None = None
    """For a preference: 1 if the answer shown first is better, 0 if the second, 0.5 for a tie."""
    created_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    comparison_id: str
    arm: str
    population: str | None = None
    """For a sample that the user drew: a hash of all the arm's answers, which it represents."""


# One row per candidate arm and case: the first repeat's answer of that arm and of the baseline.
LABELLED_PAIRS: Final = pl.Schema(
    {
        "arm": pl.String,
        "example_id": pl.String,
        "draw": pl.String,  # the case's permanent random number, which orders the sample
        "is_equal": pl.Boolean,
        "is_drawn": pl.Boolean,  # every answer was shown or exported, here or in another comparison
        "is_skipped": pl.Boolean,
        "is_user_sampled": pl.Boolean,  # from a labels file, which is taken to be a random sample
        "baseline_label": pl.Float64,
        "candidate_label": pl.Float64,
    }
)
