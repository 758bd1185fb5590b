"""Per-query and monthly cost of each arm."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.gates.pass_rates import FLOAT_TOLERANCE
from upgrade_pipeline.domain.findings import Cost, Reason
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.formatting import format_relative_change, format_usd

_MIN_PRICED_FRACTION = 0.9


def compare_cost(calls: pl.DataFrame, arm: str, policy: Policy) -> Cost:
    costs = calls.select("arm", "status", "cost_usd")
    baseline_usd, candidate_usd = (
        compute_cost_per_query(costs.filter(arm=arm_name)) for arm_name in (BASELINE, arm)
    )
    monthly_queries = policy.traffic.monthly_queries
    return Cost(
        baseline_per_query=baseline_usd,
        candidate_per_query=candidate_usd,
        baseline_monthly=None
        if baseline_usd is None or monthly_queries is None
        else baseline_usd * monthly_queries,
        candidate_monthly=None
        if candidate_usd is None or monthly_queries is None
        else candidate_usd * monthly_queries,
        change=candidate_usd / baseline_usd - 1
        if baseline_usd and candidate_usd is not None
        else None,
        flagged=is_cost_increase_flagged(
            baseline_usd, candidate_usd, policy.behavior_flags.cost_change
        ),
    )


def is_cost_increase_flagged(
    baseline_usd: float | None, candidate_usd: float | None, limit: float
) -> bool:
    return (
        baseline_usd is not None
        and candidate_usd is not None
        and candidate_usd > baseline_usd * (1 + limit + FLOAT_TOLERANCE)
    )


def generate_cost_reasons(cost: Cost) -> Iterator[Reason]:
    if not cost.flagged:
        return
    message = f"A query costs {format_usd(cost.candidate_per_query)}, up from "
    message += format_usd(cost.baseline_per_query)
    if cost.change is not None:
        message += f" ({format_relative_change(cost.change)})"
    if cost.candidate_monthly is not None:
        message += (
            f": {format_usd(cost.candidate_monthly)} a month, from "
            f"{format_usd(cost.baseline_monthly)}"
        )
    yield Reason.create_caveat("cost_up", f"{message}.")


def compute_cost_per_query(calls: pl.DataFrame) -> float | None:
    """Return the mean cost of `calls`, or None if under `_MIN_PRICED_FRACTION` are priced.

    The costs are sorted before summation, so the result is independent of row order.
    """
    costs = calls["cost_usd"].drop_nulls()
    success_count = int((calls["status"] == "ok").sum())
    if costs.is_empty() or len(costs) < _MIN_PRICED_FRACTION * success_count:
        return None
    return float(np.sort(costs.to_numpy()).mean())
