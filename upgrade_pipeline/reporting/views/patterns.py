"""The text of patterns, shared by every format."""

from upgrade_pipeline.domain.findings import CandidateResult
from upgrade_pipeline.domain.patterns import Pattern
from upgrade_pipeline.formatting import (
    format_count,
    format_interval,
    format_list,
    format_signed_points,
)

MAX_LINKED_CASES = 2_000
TITLE = "What the regressions have in common"
CAVEAT = "Patterns are corrected for the search. They can overlap, and show association, not cause."


def format_share(pattern: Pattern) -> str:
    return f"{pattern.regressed_count:,} ({pattern.regressed_share:.0%}) of the regressions"


def format_figures(pattern: Pattern, candidate: CandidateResult) -> str:
    """Describe the share of the regressions, the size and the delta of `pattern`."""
    unit_range = next(
        metric.unit_range for metric in candidate.metrics if metric.name == pattern.metric
    )
    delta = format_signed_points(pattern.delta, unit_range=unit_range)
    text = (
        f"{format_share(pattern)}. On its {format_count(pattern.size, 'case')}, {pattern.metric} "
        f"moved {delta} (95% interval {format_interval(pattern.ci, unit_range=unit_range)})"
    )
    if pattern.other_delta is None:
        return f"{text}."
    other_delta = format_signed_points(pattern.other_delta, unit_range=unit_range)
    return f"{text}, against {other_delta} on the others."


def format_example_ids(pattern: Pattern) -> str:
    return format_list([example.example_id for example in pattern.examples])
