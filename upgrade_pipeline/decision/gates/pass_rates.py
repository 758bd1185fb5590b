"""Per-case pass rates of both arms, on which the gates are evaluated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.score_matrix import ArmScores, CaseIndex, MetricScores, ScoreMatrix
from upgrade_pipeline.domain.metric import MetricSpec
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.paired import Mask, compute_case_means

FLOAT_TOLERANCE = 1e-9

PassIndicator = Callable[[Floats], Floats]
"""Maps scores to the range from 0 (worst) to 1 (best), preserving NaN."""


def get_gate_metric(policy: Policy) -> str:
    return policy.gates.metric or policy.primary


def build_pass_indicator(spec: MetricSpec, *, pass_fail: bool) -> PassIndicator | None:
    """Return the `PassIndicator` of `spec`, or None if it is graded and has no pass threshold."""
    if pass_fail:
        return spec.normalize_scores
    if (threshold := spec.pass_threshold) is None:
        return None
    return lambda scores: np.heaviside(spec.sign * (scores - threshold) + FLOAT_TOLERANCE, 1)


def merge_prior_failures(
    score_matrix: ScoreMatrix, calls: pl.DataFrame, arm: str, metric: str
) -> MetricScores:
    """Return the `metric` scores of `arm`, marking `calls` that raised on a prior run as failed."""
    scores = score_matrix.get_metric_scores(arm, metric)
    if not calls["raised_before"].any():
        return scores
    baseline = _mark_prior_failures(
        scores.baseline, calls.filter(arm=BASELINE), score_matrix.case_index
    )
    candidate = _mark_prior_failures(
        scores.candidate, calls.filter(arm=arm), score_matrix.case_index
    )
    return replace(scores, baseline=baseline, candidate=candidate)


def _mark_prior_failures(
    scores: ArmScores, calls: pl.DataFrame, case_index: CaseIndex
) -> ArmScores:
    column = pl.col("repeat").rank("ordinal").over("example_id") - 1
    prior_failures = calls.select("example_id", "raised_before", column=column).filter(
        "raised_before"
    )
    failed = scores.failed.copy()
    rows = case_index.ids.search_sorted(prior_failures["example_id"])
    failed[rows.to_numpy(), prior_failures["column"].to_numpy()] = True
    return ArmScores(scores.values, failed, scores.missing & ~failed)


@dataclass(frozen=True)
class CaseRates:
    """Lower and upper bounds on each arm's pass rate per case.

    The bounds differ only where a result is missing. They are NaN where the metric does not apply
    or is unscorable in both arms, and the baseline's also where all of its calls failed.
    """

    case_index: CaseIndex
    candidate_low: Floats
    candidate_high: Floats
    baseline_low: Floats
    baseline_high: Floats
    lacks_repeats: Mask
    """True where the candidate has fewer results than both its own maximum and the baseline."""

    @classmethod
    def from_scores(
        cls, scores: MetricScores, case_index: CaseIndex, pass_indicator: PassIndicator
    ) -> Self:
        baseline, candidate = scores.baseline, scores.candidate
        candidate_passes = np.where(candidate.failed, 0, pass_indicator(candidate.values))
        # Exclude the baseline's failed calls, so that they never offset a candidate's failures.
        baseline_passes = np.where(baseline.failed, np.nan, pass_indicator(baseline.values))
        candidate_repeats, baseline_repeats = (
            (~np.isnan(passes)).sum(axis=1) for passes in (candidate_passes, baseline_passes)
        )
        return cls(
            case_index,
            *_compute_rate_bounds(candidate_passes, candidate.missing),
            *_compute_rate_bounds(baseline_passes, baseline.missing),
            lacks_repeats=candidate_repeats
            < np.minimum(candidate_repeats.max(initial=0), baseline_repeats),
        )

    @property
    def min_loss(self) -> Floats:
        return self.baseline_low - self.candidate_high

    @property
    def max_loss(self) -> Floats:
        return self.baseline_high - self.candidate_low


def _compute_rate_bounds(passes: Floats, missing: Mask) -> tuple[Floats, Floats]:
    low = compute_case_means(np.where(missing, 0, passes))
    return low, compute_case_means(np.where(missing, 1, passes)) if missing.any() else low
