"""Estimate the call count and cost of a run without making a call."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from upgrade_pipeline.comparison.cost_estimation.arms import (
    estimate_arm_cost,
    estimate_reuse,
    read_cache_statuses,
)
from upgrade_pipeline.comparison.cost_estimation.judge import estimate_judge_cost
from upgrade_pipeline.comparison.cost_estimation.pricing import EstimateLine
from upgrade_pipeline.comparison.planning import Plan, build_plan
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.comparison.scheduling import build_scheduler
from upgrade_pipeline.decision.early_stopping.interim_analysis import MIN_SAFE_SAMPLE_CASES
from upgrade_pipeline.decision.early_stopping.selection import COST_PROBE_CALLS, SelectionScheduler
from upgrade_pipeline.decision.extra_repeats import ExtraRepeatScheduler
from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.provenance import ArmReuse, CallCounts
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.journal import Journal
from upgrade_pipeline.storage.layout import Store


class CostEstimate(Record):
    """The estimate for a full run. Early stopping makes fewer calls."""

    dataset_version: str
    examples: int
    repeats: int
    calls: CallCounts
    cost_usd: float | None
    cost_range_usd: tuple[float, float] | None
    batch_cap_usd: float | None
    selection_cost_range_usd: tuple[float, float] | None
    """From a selection whose cheapest arm is safe at once, to one that needs the entire grid."""
    max_extra_repeats: int
    """How many repeats `regression` mode may add. Their calls are not in `calls`."""
    lines: list[EstimateLine]
    reuse: list[ArmReuse]
    """Its fresh calls are made only before a Ship, and are not in `calls`."""


def estimate_cost(project: Project, request: RunRequest) -> CostEstimate:
    """Return the estimated calls and cost of running `request` in `project`."""
    plan = build_plan(project, request)
    for arm in plan.arms:
        arm.target.check_setup()
    with _open_journal(project.store) as journal:
        arms = read_cache_statuses(plan, journal)
        reuse = [estimate_reuse(plan, arm, journal) for arm in arms]
        lines = [estimate_arm_cost(plan, arm) for arm in arms]
        if plan.judge:
            lines.append(estimate_judge_cost(plan, arms, journal.read_entries))
    target_lines, judge_lines = lines[: len(plan.arms)], lines[len(plan.arms) :]
    cost_ranges = [line.cost_range_usd for line in lines if line.cost_range_usd]
    is_priced = len(cost_ranges) == len(lines)
    # The judge batch starts after the target batches, when their actual cost has replaced their
    # reservation.
    target_cost_usd = sum(line.cost_usd or 0 for line in target_lines)
    batch_cap_usd = max(
        sum(line.batch_cap_usd or 0 for line in target_lines),
        target_cost_usd + sum(line.batch_cap_usd or 0 for line in judge_lines),
    )
    low_usd, high_usd = (
        sum(cost_range[bound_index] for cost_range in cost_ranges) for bound_index in (0, 1)
    )
    scheduler = build_scheduler(plan, plan.build_provenance(), ())
    return CostEstimate(
        dataset_version=plan.dataset_version,
        examples=len(plan.selected_case_ids),
        repeats=plan.project.config.repeats,
        calls=CallCounts(
            planned=plan.planned_call_count,
            target=sum(line.calls for line in target_lines),
            judge=sum(line.calls for line in judge_lines),
            cached=sum(line.cached for line in target_lines),
        ),
        cost_usd=sum(line.cost_usd or 0 for line in lines) if is_priced else None,
        cost_range_usd=(low_usd, high_usd) if is_priced else None,
        batch_cap_usd=batch_cap_usd if request.batch else None,
        selection_cost_range_usd=(low_usd * _estimate_min_share(plan, target_lines), high_usd)
        if is_priced and isinstance(scheduler, SelectionScheduler)
        else None,
        max_extra_repeats=plan.project.config.decision.extra_repeats
        if isinstance(scheduler, ExtraRepeatScheduler)
        else 0,
        lines=lines,
        reuse=reuse,
    )


def _estimate_min_share(plan: Plan, lines: list[EstimateLine]) -> float:
    """Return the fraction of the cost of the arms' `lines` that a selection needs at least."""
    costs = {line.name: line.cost_usd or 0 for line in lines}
    total_usd, baseline_usd = sum(costs.values()), costs.pop(BASELINE)
    arm_call_count = len(plan.cases) * plan.project.config.repeats
    is_sampled = len(plan.cases) >= MIN_SAFE_SAMPLE_CASES
    winner_share = MIN_SAFE_SAMPLE_CASES / arm_call_count if is_sampled else 1
    pair_share = (baseline_usd + min(costs.values())) / total_usd if total_usd else 1
    return pair_share * winner_share + (1 - pair_share) * min(COST_PROBE_CALLS / arm_call_count, 1)


@contextmanager
def _open_journal(store: Store) -> Iterator[Journal]:
    """Open the journal of `store`, or an empty one elsewhere: an estimate creates no store."""
    has_journal = store.journal_path.exists()
    with (
        TemporaryDirectory() as path,
        Journal(store if has_journal else Store(Path(path))) as journal,
    ):
        yield journal
