"""The ranking of candidates: by verdict, and then by `selection.objective`."""

import math
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import polars as pl

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision import rules
from upgrade_pipeline.decision.cost import compute_cost_per_query
from upgrade_pipeline.domain.findings import CandidateResult, Reason
from upgrade_pipeline.domain.report import Objective
from upgrade_pipeline.domain.results import BASELINE, Results
from upgrade_pipeline.statistics.bootstrap import Floats

# A difference below this fraction of the leader's value is not worth more calls.
_RELATIVE_TOLERANCE = {"cost": 0.02, "latency": 0.05}
# An arm is eliminated when an advantage over the tolerance is this many standard errors away.
_ELIMINATION_Z = 2.0


class Rank(IntEnum):
    """The verdicts from best to worst, with Inconclusive below Ship with caveats."""

    SHIP = 0
    CAVEATS = 1
    INCONCLUSIVE = 2
    INCOMPLETE = 3
    BLOCKED = 4


def rank_reasons(reasons: Sequence[Reason]) -> Rank:
    match rules.derive_verdict(reasons):
        case "ship":
            return Rank.SHIP
        case "ship_with_caveats":
            is_inconclusive = any(reason.precludes_switch for reason in reasons)
            return Rank.INCONCLUSIVE if is_inconclusive else Rank.CAVEATS
        case "incomplete":
            return Rank.INCOMPLETE
        case _:
            return Rank.BLOCKED


class ObjectiveValues:
    """Each candidate's objective per case, oriented so that higher is better.

    Two arms are compared on the cases that both have run, which removes the variation between
    cases.
    """

    def __init__(self, results: Results, policy: Policy) -> None:
        """Fall back on the quality objective if no candidate has a value for the configured one."""
        self._spec = policy.resolve_metric(policy.primary)
        self.objective: Objective = policy.selection.objective
        rows = self._select_rows(results)
        if rows.is_empty():
            self.objective = "quality"
            rows = self._select_rows(results)
        # Sorted, so that floating-point sums do not depend on the order of the results.
        means = rows.group_by("arm", "example_id").agg(pl.col("value").sort().mean())
        table = means.pivot("arm", index="example_id", values="value").sort("example_id")
        self._values = {arm: table[arm].to_numpy() for arm in table.columns[1:]}

    def select_best(self, arms: Sequence[str]) -> str:
        """Return the best of `arms`. A tie goes to the earlier arm, and an unknown value loses."""
        leader, *challengers = sorted(arms, key=lambda arm: arm not in self._values)
        for arm in challengers:
            advantages = self._compute_advantages(arm, leader)
            if len(advantages) and round(float(advantages.mean()), 12) > 0:
                leader = arm
        return leader

    def could_outperform(self, arm: str, leader: str) -> bool:
        """Return whether `arm` could still turn out materially better than `leader`."""
        advantages = self._compute_advantages(arm, leader)
        if len(advantages) < 2:
            return False
        if self.objective == "quality":
            # Allow for one more case than observed on which only `arm` succeeds.
            advantages, tolerance = np.append(advantages, self._spec.span), self._spec.margin or 0
        else:
            tolerance = -_RELATIVE_TOLERANCE[self.objective] * np.nanmean(self._values[leader])
        standard_error = advantages.std(ddof=1) / math.sqrt(len(advantages))
        return bool(advantages.mean() + _ELIMINATION_Z * standard_error > tolerance)

    def _compute_advantages(self, arm: str, leader: str) -> Floats:
        if arm not in self._values or leader not in self._values:
            return np.empty(0)
        differences: Floats = self._values[arm] - self._values[leader]
        return differences[~np.isnan(differences)]

    def _select_rows(self, results: Results) -> pl.DataFrame:
        calls = results.calls.filter(pl.col("arm") != BASELINE)
        match self.objective:
            case "cost":
                costs = calls.select("arm", "status", "cost_usd").partition_by("arm")
                priced = [
                    rows["arm"][0] for rows in costs if compute_cost_per_query(rows) is not None
                ]
                rows = calls.filter(pl.col("arm").is_in(priced)).with_columns(
                    value=-pl.col("cost_usd")
                )
            case "latency":
                rows = calls.filter(status="ok").with_columns(value=-pl.col("latency_s"))
            case "quality":
                rows = _select_primary_scores(results, self._spec.name, self._spec.worst_score)
                rows = rows.with_columns(value=self._spec.sign * pl.col("score"))
        return rows.select("arm", "example_id", "value").drop_nulls().drop_nans()


def _select_primary_scores(results: Results, metric: str, worst_score: float) -> pl.DataFrame:
    columns = ("arm", "example_id", "score")
    scored = results.scores.filter(metric=metric, status="scored")
    if scored.is_empty() and results.preferences is not None:
        scored = results.preferences.rename({"preference": "score"})
    failed = results.calls.filter(status="failed").with_columns(score=pl.lit(float(worst_score)))
    return pl.concat([scored.select(columns), failed.select(columns)]).filter(
        pl.col("arm") != BASELINE
    )


def select_by_objective(
    candidates: Sequence[CandidateResult], values: ObjectiveValues
) -> CandidateResult:
    """Return the best of `candidates` by verdict, and then by the objective in `values`."""
    tested = [candidate for candidate in candidates if candidate.verdict != "not_run"]
    best_rank = min(rank_reasons(candidate.reasons) for candidate in tested)
    best_ranked = {
        candidate.arm: candidate
        for candidate in tested
        if rank_reasons(candidate.reasons) == best_rank
    }
    if best_rank == Rank.BLOCKED:
        return min(best_ranked.values(), key=_get_loss)
    return best_ranked[values.select_best(list(best_ranked))]


def select_by_caveats(candidates: Sequence[CandidateResult]) -> CandidateResult:
    """Return the best of `candidates` by verdict, caveat count, cost, and then delta."""

    def get_ranking_key(candidate: CandidateResult) -> tuple[float, ...]:
        cost = candidate.cost.candidate_per_query
        return (
            rank_reasons(candidate.reasons),
            sum(reason.severity == "caveat" for reason in candidate.reasons),
            math.inf if cost is None else cost,
            _get_loss(candidate),
        )

    return min(candidates, key=get_ranking_key)


def _get_loss(candidate: CandidateResult) -> float:
    primary = candidate.metrics[0]
    return math.inf if primary.delta is None else -primary.spec.sign * primary.delta
