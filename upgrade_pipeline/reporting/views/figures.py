"""Baseline and candidate value pairs for the primary score, cost and latency."""

from collections.abc import Iterator
from typing import NamedTuple

from upgrade_pipeline.domain.findings import CandidateResult
from upgrade_pipeline.formatting import UNKNOWN, format_duration, format_relative_change, format_usd
from upgrade_pipeline.reporting.views.messages import format_metric_title
from upgrade_pipeline.reporting.views.tables import format_estimate_cells


class ValueChange(NamedTuple):
    name: str
    baseline_text: str
    candidate_text: str
    annotation: str = ""
    flagged: bool = False

    @property
    def has_value(self) -> bool:
        return {self.baseline_text, self.candidate_text} != {UNKNOWN}

    def __str__(self) -> str:
        if not self.has_value:
            return UNKNOWN
        annotations = ", ".join(filter(None, (self.annotation, "flagged" if self.flagged else "")))
        return f"{self.baseline_text} → {self.candidate_text}" + (
            f" ({annotations})" if annotations else ""
        )


def list_cost_changes(candidate: CandidateResult) -> Iterator[ValueChange]:
    cost = candidate.cost
    annotation = "" if cost.change is None else format_relative_change(cost.change)
    per_query = format_usd(cost.baseline_per_query), format_usd(cost.candidate_per_query)
    yield ValueChange("Cost per query", *per_query, annotation, cost.flagged)
    if (cost.baseline_monthly, cost.candidate_monthly) != (None, None):
        yield ValueChange(
            "Cost per month", format_usd(cost.baseline_monthly), format_usd(cost.candidate_monthly)
        )


def list_latency_changes(candidate: CandidateResult) -> Iterator[ValueChange]:
    latency = candidate.latency
    if (latency.baseline_p50, latency.candidate_p50) != (None, None):
        annotation = "" if latency.comparable else "not timed side by side"
        yield ValueChange(
            "Latency p50",
            format_duration(latency.baseline_p50),
            format_duration(latency.candidate_p50),
            annotation,
        )
        yield ValueChange(
            "Latency p95",
            format_duration(latency.baseline_p95),
            format_duration(latency.candidate_p95),
            annotation,
        )


def list_cost_and_latency_changes(candidate: CandidateResult) -> list[ValueChange]:
    return [*list_cost_changes(candidate), *list_latency_changes(candidate)]


def list_headline_changes(candidate: CandidateResult) -> list[ValueChange]:
    """Return the values displayed beside the verdict: primary score, cost and p95 latency."""
    primary = candidate.metrics[0]
    baseline_text, candidate_text, delta_text, interval_text = map(
        str, format_estimate_cells(primary, primary.unit_range)
    )
    quality = ValueChange(
        format_metric_title(primary),
        baseline_text,
        candidate_text,
        f"{delta_text} ({interval_text})" if primary.ci else "",
    )
    selected = (
        value_change
        for value_change in (quality, *list_cost_and_latency_changes(candidate))
        if value_change.name != "Latency p50"
    )
    return [value_change for value_change in selected if value_change.has_value]
