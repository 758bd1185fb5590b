"""Early stopping: selects the next calls, and stops when the rest cannot change the verdict."""

from collections.abc import Sequence

import polars as pl

from upgrade_pipeline.decision.candidate import CandidateComparison
from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.early_stopping.interim_analysis import InterimAnalysis
from upgrade_pipeline.decision.early_stopping.rounds import CallSequence
from upgrade_pipeline.domain.call import CallKey
from upgrade_pipeline.domain.results import Results


class EarlyStoppingScheduler:
    """Runs all arms in lockstep, with an interim analysis after each round."""

    def __init__(self, cases: pl.DataFrame, context: DecisionContext) -> None:
        self._context = context
        self._sequence = CallSequence(cases, context)
        self._arms = [arm.arm for arm in context.provenance.arms]
        # Gates are exact checks, so they require every call.
        has_gates = bool(context.policy.gates.enabled_gates)
        self.is_applicable = self._sequence.allows_early_stop and not has_gates

    def select_calls(self, results: Results) -> Sequence[CallKey]:
        sequence = self._sequence
        position = sequence.get_position(self._arms[0])
        if position == sequence.length:
            return []
        end = sequence.find_round_end(position)
        if position:
            analyses = [
                InterimAnalysis(
                    CandidateComparison(arm, results, self._context, may_be_partial=True)
                )
                for arm in self._context.provenance.candidate_arms
            ]
            if all(analysis.is_conclusive for analysis in analyses):
                return []
            if end < sequence.first_pass_end and not all(
                analysis.may_be_blocked() for analysis in analyses
            ):
                # Only a block can stop the run during the first pass, so skip its analyses.
                end = sequence.first_pass_end
        return sequence.advance_arms(self._arms, end)
