"""The summary of a selection among many candidates: the choice, a table and a text plot."""

import math
from collections.abc import Iterator

from upgrade_pipeline.decision.selection import rank_reasons
from upgrade_pipeline.domain.findings import CandidateResult
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.formatting import (
    format_confidence,
    format_count,
    format_delta,
    format_duration,
    format_interval,
    format_relative_change,
    format_usd,
)
from upgrade_pipeline.reporting.views.headings import get_heading
from upgrade_pipeline.reporting.views.messages import format_model_and_prompt, truncate_end
from upgrade_pipeline.reporting.views.tables import Row, Table
from upgrade_pipeline.statistics.multiplicity import adjust_tail

MIN_ESTIMATE_CASES = 50
"""An arm that was not run shows no quality estimate below this many cases."""
_MAX_DETAILED_CANDIDATES = 3
_SUPERLATIVES = {"cost": "cheapest", "quality": "highest-scoring", "latency": "fastest"}
_PLOT_WIDTH, _PLOT_NAME_WIDTH = 33, 28


def describe_choice(report: Report) -> str | None:
    """Return the sentence that leads a selection, or None if `report` is not a finished one."""
    if report.objective is None or report.halt:
        return None
    best, count = report.best, format_count(len(report.candidates), "candidate")
    name = format_model_and_prompt(best)
    if not best.is_safe:
        return f"None of the {count} is shown to be safe. The closest is {name}."
    standard = "safe" if best.verdict == "ship" else "non-inferior, with caveats,"
    choice = f"Choose {name}: the {_SUPERLATIVES[report.objective]} {standard} arm of {count}."
    return f"{choice} {_describe_saving(best)}"


def _describe_saving(candidate: CandidateResult) -> str:
    cost, period = candidate.cost, "month"
    baseline_usd, candidate_usd = cost.baseline_monthly, cost.candidate_monthly
    if baseline_usd is None or candidate_usd is None:
        baseline_usd, candidate_usd = cost.baseline_per_query, cost.candidate_per_query
        period = "query"
    if baseline_usd is None or candidate_usd is None:
        return "The saving is unknown, since a cost is missing."
    amount = format_usd(abs(baseline_usd - candidate_usd))
    effect = f"saves {amount}" if candidate_usd <= baseline_usd else f"costs {amount} more"
    change = "" if cost.change is None else f" ({format_relative_change(cost.change)})"
    return f"It {effect} a {period}{change}."


def sort_candidates(report: Report) -> list[CandidateResult]:
    """Return the recommended arm, and then the others by verdict and cost."""
    return sorted(
        report.candidates,
        key=lambda candidate: (
            candidate.arm != report.recommended,
            math.inf if candidate.verdict == "not_run" else rank_reasons(candidate.reasons),
            _get_cost(candidate),
        ),
    )


def list_detailed_candidates(report: Report) -> list[CandidateResult]:
    """Return the arms that get a section of their own. Of many, that is the recommended one."""
    candidates = sort_candidates(report)
    if len(candidates) > _MAX_DETAILED_CANDIDATES:
        return candidates[:1]
    return [candidate for candidate in candidates if candidate.verdict != "not_run"]


def list_summarized_candidates(report: Report) -> list[CandidateResult]:
    """Return the arms that have a verdict, but no section of their own."""
    others = sort_candidates(report)[len(list_detailed_candidates(report)) :]
    return [candidate for candidate in others if candidate.verdict != "not_run"]


def has_estimate(candidate: CandidateResult) -> bool:
    primary = candidate.metrics[0]
    return primary.delta is not None and (
        candidate.verdict != "not_run" or primary.n >= MIN_ESTIMATE_CASES
    )


def find_pareto_front(report: Report) -> set[str]:
    """Return the candidates for which no other has both a lower cost and a better delta."""
    points = sorted(
        (cost, -candidate.metrics[0].spec.sign * (candidate.metrics[0].delta or 0), candidate.arm)
        for candidate in filter(has_estimate, report.candidates)
        if (cost := candidate.cost.candidate_per_query) is not None
    )
    front, lowest_loss = set(), math.inf
    for _, loss, arm in points:
        if loss < lowest_loss:
            front.add(arm)
            lowest_loss = loss
    return front


def build_candidates_table(report: Report) -> Table:
    unit_range = report.best.metrics[0].unit_range
    rows: list[Row] = []
    for candidate in sort_candidates(report):
        primary, is_estimated = candidate.metrics[0], has_estimate(candidate)
        rows.append(
            (
                candidate.arm,
                format_model_and_prompt(candidate),
                f"{primary.n:,}",
                format_delta(primary.delta, unit_range=unit_range) if is_estimated else "",
                format_interval(primary.ci, unit_range=unit_range) if is_estimated else "",
                format_usd(candidate.cost.candidate_per_query),
                format_duration(candidate.latency.candidate_p50),
                get_heading(report, candidate),
            )
        )
    headers = ("Arm", "Model and prompt", "Examples", "Delta", "Interval", "Cost per query")
    table = Table((*headers, "Latency p50", "Verdict"), rows, range(2, 7))
    is_named_by_model = all(row[0] == row[1] for row in rows)
    is_untimed = all(candidate.latency.candidate_p50 is None for candidate in report.candidates)
    return table.drop_columns(
        *["Model and prompt"] * is_named_by_model, *["Latency p50"] * is_untimed
    )


def describe_candidates_table(report: Report) -> str:
    best = report.best
    confidence = format_confidence(1 - 2 * adjust_tail(len(report.candidates)))
    baseline = format_model_and_prompt(report.baseline_arm)
    return (
        f"Deltas are in {best.metrics[0].name}, against {baseline} "
        f"at {format_usd(best.cost.baseline_per_query)} a query. Intervals are at {confidence} to "
        "allow for the number of candidates, and wider for an arm that stopped early."
    )


def draw_interval_plot(report: Report) -> str | None:
    """Draw each priced arm's delta and interval as text, cheapest first. None for under two."""
    candidates = [
        candidate
        for candidate in sorted(filter(has_estimate, report.candidates), key=_get_cost)
        if candidate.cost.candidate_per_query is not None
    ]
    return "\n".join(_draw_plot_lines(report, candidates)) if len(candidates) > 1 else None


def _draw_plot_lines(report: Report, candidates: list[CandidateResult]) -> Iterator[str]:
    primary, front = report.best.metrics[0], find_pareto_front(report)
    margin = primary.margin or 0
    values = [margin, *(primary.ci or ()), *(arm.metrics[0].delta or 0 for arm in candidates)]
    padding = (max(values) - min(values)) / 8 or 1
    low, high = min(values) - padding, max(values) + padding

    def get_column(value: float) -> int:
        return round((min(max(value, low), high) - low) / (high - low) * (_PLOT_WIDTH - 1))

    names = [truncate_end(candidate.arm, _PLOT_NAME_WIDTH - 1) for candidate in candidates]
    name_width = max(map(len, names))
    for name, candidate in zip(names, candidates, strict=True):
        metric, cells = candidate.metrics[0], [" "] * _PLOT_WIDTH
        start, end = map(get_column, metric.ci or (0, 0))
        cells[start : end + 1] = "-" * (end + 1 - start)
        cells[get_column(margin)] = "|"
        cells[get_column(metric.delta or 0)] = "*" if candidate.arm in front else "o"
        cost = format_usd(candidate.cost.candidate_per_query)
        yield f"{name:<{name_width}} {cost:>10}  {''.join(cells)}".rstrip()
    left, right = (format_delta(bound, unit_range=primary.unit_range) for bound in (low, high))
    yield f"{'':<{name_width + 13}}{left}{right:>{_PLOT_WIDTH - len(left)}}"
    yield "o delta   * on the Pareto front   - interval   | margin"


def _get_cost(candidate: CandidateResult) -> float:
    cost = candidate.cost.candidate_per_query
    return math.inf if cost is None else cost
