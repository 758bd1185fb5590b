"""Patterns: groups of cases in which the regressions concentrate."""

from typing import Literal

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.metric import Interval

Side = Literal["input", "output"]


class PatternExample(Record):
    """A regressed case, with the baseline's best repeat and the candidate's worst."""

    example_id: str
    inputs: str | None = None
    baseline_answer: str | None = None
    candidate_answer: str | None = None


class Pattern(Record):
    kind: str
    side: Side
    description: str
    """May quote words and values from the cases."""
    generic_description: str
    """Quotes nothing from the cases."""
    metric: str
    size: int
    regressed_count: int
    regressed_share: float
    """The proportion of all regressed cases that the pattern covers."""
    delta: float
    """Candidate minus baseline, on the cases of the pattern."""
    ci: Interval
    other_delta: float | None
    """The delta on all other cases. None if there are none."""
    examples: list[PatternExample]
    example_ids: list[str]
    """Every case that the pattern covers, starting with the regressed ones."""


class Explanation(Record):
    comparison_id: str
    arm: str
    metric: str
    case_count: int
    regressed_count: int
    patterns: list[Pattern]
