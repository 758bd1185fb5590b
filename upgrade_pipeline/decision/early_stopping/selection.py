"""A scheduler for many candidates, which makes only the calls that can change the choice.

It is a best-first search. The leader is the arm with the best objective among those that could
still get the best verdict. The search ends when the leader's verdict is conclusive and no other
such arm could still outperform it.
"""

from collections.abc import Collection, Sequence

import polars as pl

from upgrade_pipeline.decision.candidate import CandidateComparison
from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.early_stopping.interim_analysis import InterimAnalysis
from upgrade_pipeline.decision.early_stopping.rounds import CallSequence
from upgrade_pipeline.decision.selection import ObjectiveValues, Rank
from upgrade_pipeline.domain.call import CallKey
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.results import Results

COST_PROBE_CALLS = 8
"""Calls per arm that measure its cost, since a low price per token can hide many tokens."""


class SelectionScheduler:
    def __init__(
        self, cases: pl.DataFrame, context: DecisionContext, halted_arms: Collection[str] = ()
    ) -> None:
        """`halted_arms` is read before each round. The runner adds an arm that cannot go on."""
        self._context, self._halted_arms = context, halted_arms
        self._sequence = CallSequence(cases, context)
        self._baseline = context.provenance.baseline_arm.arm
        self._analyses: dict[str, InterimAnalysis] = {}

    def select_calls(self, results: Results) -> Sequence[CallKey]:
        sequence, candidates = self._sequence, self._context.provenance.candidate_arms
        arms = [arm for arm in candidates if arm.arm not in self._halted_arms]
        if not arms:
            return []
        if not sequence.get_position(self._baseline):
            names = [arm.arm for arm in arms]
            if self._context.policy.selection.objective == "cost":
                return self._advance_arms(names, min(COST_PROBE_CALLS, sequence.length))
            return self._advance_last_arms(names)
        ranks = {arm.arm: self._analyze_arm(arm, results).best_rank for arm in arms}
        best_rank = min(ranks.values())
        contenders = [name for name, rank in ranks.items() if rank == best_rank]
        if best_rank == Rank.BLOCKED:
            # The order among blocked arms is worth no call, but each must be reported as blocked.
            return self._advance_last_arms(self._select_inconclusive(contenders))
        return self._advance_last_arms(self._select_next_arms(contenders, results))

    def _select_next_arms(self, contenders: list[str], results: Results) -> list[str]:
        values = ObjectiveValues(results, self._context.policy)
        leader = values.select_best(contenders)
        undecided_best = self._select_inconclusive([leader])
        if undecided_best and values.objective == "cost":
            # If the best arm is blocked later, the exact costs of the others will not matter.
            return undecided_best
        competing_arms = [
            name for name in contenders if name != leader and values.could_outperform(name, leader)
        ]
        incomplete_arms = [
            name for name in (leader, *competing_arms) if not self._sequence.is_complete(name)
        ]
        return incomplete_arms if competing_arms else undecided_best

    def _select_inconclusive(self, arms: list[str]) -> list[str]:
        return [name for name in arms if not self._analyses[name].is_conclusive]

    def _analyze_arm(self, arm: Arm, results: Results) -> InterimAnalysis:
        if arm.arm not in self._analyses:
            comparison = CandidateComparison(arm, results, self._context, may_be_partial=True)
            self._analyses[arm.arm] = InterimAnalysis(comparison)
        return self._analyses[arm.arm]

    def _advance_last_arms(self, arms: list[str]) -> list[CallKey]:
        """Return one more round for those of `arms` that have made the fewest calls."""
        positions = {name: self._sequence.get_position(name) for name in arms}
        position = min(positions.values(), default=self._sequence.length)
        if position == self._sequence.length:
            return []
        last_arms = [name for name in arms if positions[name] == position]
        return self._advance_arms(last_arms, self._sequence.find_round_end(position))

    def _advance_arms(self, arms: list[str], end: int) -> list[CallKey]:
        for name in arms:
            self._analyses.pop(name, None)
        return self._sequence.advance_arms([self._baseline, *arms], end)
