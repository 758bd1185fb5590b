"""Interim analysis: whether the remaining calls could change a candidate's verdict.

The verdict rules are applied to an optimistic and a pessimistic projection of the full run. Every
rule is monotonic in the candidate's scores, so a result that holds in both holds between.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from upgrade_pipeline.decision.candidate import CandidateComparison
from upgrade_pipeline.decision.early_stopping.flags import project_behavior_flags
from upgrade_pipeline.decision.imputation import ImputationScenario
from upgrade_pipeline.decision.missing_data import MAX_BASELINE_FAILURE_RATE
from upgrade_pipeline.decision.score_matrix import CaseIndex, MetricScores
from upgrade_pipeline.decision.selection import Rank, rank_reasons
from upgrade_pipeline.decision.sensitivity import analyze_sensitivity
from upgrade_pipeline.decision.slices import DIRECTIONAL_BELOW
from upgrade_pipeline.domain.findings import CandidateResult, Reason
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.statistics.extrapolation import ProjectedSample, ProjectionScenario
from upgrade_pipeline.statistics.paired import Indices, PairedSample

REJECTION_Z = 3.6
"""An arm is rejected only if it would not be safe with this many standard deviations in its
favour. Over all analyses, that stops under 0.1% of the arms that a full run would pass."""
MIN_ANALYSIS_CASES = 50
MIN_SAFE_SAMPLE_CASES = 200


def compute_stopping_z(observed_count: int, case_count: int, completed_passes: float) -> float:
    """Return the two-sided z threshold for stopping after `observed_count` of `case_count` cases.

    It is higher when few cases estimate the variance, and early in a large dataset, where each of
    many interim analyses can raise a false alarm. It rises again once `completed_passes` exceeds 1,
    as fewer calls remain to be saved. benchmarks/early_stopping.py validates the constants.
    """
    small_sample_z = 1.13 + 13 / math.sqrt(observed_count)
    multiple_testing_z = 1.35 + 0.25 / math.sqrt(observed_count / case_count)
    return max(small_sample_z, multiple_testing_z) + 0.45 * max(completed_passes - 1, 0)


class InterimAnalysis:
    """What the calls of one arm so far imply about the `Rank` of its full run."""

    def __init__(self, comparison: CandidateComparison) -> None:
        self._comparison, self._context = comparison, comparison.context
        self._projections: dict[tuple[float, bool], list[Reason]] = {}

    @cached_property
    def best_rank(self) -> Rank:
        """The best rank that the full run could plausibly give."""
        if not self._comparison.is_partial:
            return self._current_rank
        if not self._has_valid_data():
            return Rank.SHIP
        rank = rank_reasons(self._project_reasons(self._stopping_z))
        if rank >= Rank.INCONCLUSIVE:
            extreme_rank = rank_reasons(self._project_reasons(max(REJECTION_Z, self._stopping_z)))
            if extreme_rank >= Rank.INCONCLUSIVE:
                return rank
        elif rank == Rank.CAVEATS:
            return rank
        return Rank.CAVEATS if self._has_certain_caveat else Rank.SHIP

    @cached_property
    def is_conclusive(self) -> bool:
        """Whether the full run would all but certainly give the verdict of the calls so far."""
        if not self._comparison.is_partial:
            return True
        if not self._has_valid_data():
            return False
        is_stable = self.best_rank == Rank.BLOCKED or self._has_stable_findings()
        return is_stable and self.best_rank == self._current_rank != Rank.INCOMPLETE

    def supports_verdict(self, candidate: CandidateResult) -> bool:
        """Return whether the verdict of `candidate`, from the calls so far, may be reported."""
        is_rejected = Rank.INCONCLUSIVE <= self.best_rank <= rank_reasons(candidate.reasons)
        return is_rejected or self.is_conclusive

    def may_be_blocked(self) -> bool:
        """Return whether the arm is blocked with 1 standard deviation against it."""
        return rank_reasons(self._project_reasons(-1)) == Rank.BLOCKED

    @cached_property
    def _current_rank(self) -> Rank:
        return rank_reasons(self._comparison.build_result(include_flips=False).reasons)

    @cached_property
    def _stopping_z(self) -> float:
        comparison = self._comparison
        completed_passes = comparison.call_count / comparison.case_count
        observed_count = len(comparison.case_index.ids)
        return compute_stopping_z(observed_count, comparison.case_count, completed_passes)

    @cached_property
    def _deciding_scores(self) -> list[MetricScores]:
        return [scores for scores in self._comparison.scores if scores.spec.role != "tracked"]

    @cached_property
    def _flag_outcomes(self) -> list[set[bool]]:
        comparison = self._comparison
        return project_behavior_flags(
            comparison.results,
            comparison.case_index,
            comparison.arm.arm,
            self._context.policy,
            self._build_scenario(self._stopping_z),
        )

    @property
    def _has_certain_caveat(self) -> bool:
        # The checks are costly, and matter only once the arm could stop with a safe verdict.
        if not self._has_sufficient_coverage():
            return False
        reasons = self._project_reasons(self._stopping_z, include_slices=True)
        has_flagged_slice = any(reason.code == "slice_regressed" for reason in reasons)
        return has_flagged_slice or {True} in self._flag_outcomes

    def _has_valid_data(self) -> bool:
        """Return False if the data is too sparse to project, or the baseline may fail too often."""
        results = self._comparison.results
        if len(self._comparison.case_index.ids) < MIN_ANALYSIS_CASES:
            return False
        scored_metrics = results.scores.filter(status="scored")["metric"].unique()
        baseline = results.calls.lazy().filter(pl.col("status") != "missing", arm=BASELINE)
        failure_rate = baseline.select((pl.col("status") == "failed").mean()).collect().item() or 0
        return (
            set(self._context.policy.metrics.decision_metrics) <= set(scored_metrics)
            and failure_rate <= MAX_BASELINE_FAILURE_RATE / 2
        )

    def _has_sufficient_coverage(self) -> bool:
        """Return whether enough cases have run for a verdict other than a block.

        A case that has not run could contain any failure, so a single comparison runs them all.
        A selection accepts a sample that covers every deciding metric and every slice.
        """
        comparison = self._comparison
        if comparison.observed_fraction == 1:
            return True
        if not self._context.has_selection:
            return False
        observed_slices = comparison.case_index.slices
        slice_sizes = comparison.results.cases["slices"].explode().drop_nulls().value_counts()
        return all(
            np.isfinite(scores.candidate.values).any(axis=1).sum() >= MIN_SAFE_SAMPLE_CASES
            for scores in self._deciding_scores
        ) and all(
            len(observed_slices.get(name, ())) >= min(size, DIRECTIONAL_BELOW)
            for name, size in slice_sizes.iter_rows()
        )

    def _has_stable_findings(self) -> bool:
        """Return whether both projections give the same findings. Cheaper checks run first."""
        if self._context.policy.gates.enabled_gates or not self._has_sufficient_coverage():
            return False
        z = self._stopping_z
        return all(
            _summarize_reasons(self._project_reasons(z, include_slices))
            == _summarize_reasons(self._project_reasons(-z, include_slices))
            for include_slices in (False, True)
        ) and all(len(outcomes) == 1 for outcomes in self._flag_outcomes)

    def _build_scenario(self, z_offset: float) -> ProjectionScenario:
        repeats = self._context.provenance.repeats
        return ProjectionScenario(self._comparison.observed_fraction, repeats, z_offset)

    def _project_reasons(self, z_offset: float, include_slices: bool = False) -> list[Reason]:
        case_index = self._comparison.case_index
        key = z_offset, include_slices and bool(case_index.slices)
        if key not in self._projections:
            self._projections[key] = analyze_sensitivity(
                self._deciding_scores,
                case_index if include_slices else replace(case_index, slices={}),
                self._context.criteria,
                _ProjectedImputationScenario(projection=self._build_scenario(z_offset)),
            ).reasons
        return self._projections[key]


@dataclass(frozen=True, kw_only=True)
class _ProjectedImputationScenario(ImputationScenario):
    projection: ProjectionScenario

    def build_sample(
        self, scores: MetricScores, case_index: CaseIndex, rows: Indices | None = None
    ) -> PairedSample:
        observed = super().build_sample(scores, case_index, rows)
        return ProjectedSample.from_observed(observed, self.projection, scores.spec.sign)


def _summarize_reasons(reasons: list[Reason]) -> tuple[Rank, int]:
    """Return the rank of `reasons`, and the count of the adverse ones.

    A lower `z_offset` only adds adverse reasons, so equal counts imply equal reasons.
    """
    return rank_reasons(reasons), sum(reason.severity != "info" for reason in reasons)
