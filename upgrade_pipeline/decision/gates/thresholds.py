"""Gate thresholds derived from A/A noise, with a bounded false alarm rate."""

from dataclasses import dataclass
from math import ceil, sqrt
from statistics import NormalDist
from typing import Any, Self

import numpy as np
import yaml

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.advice import convert_to_margin_setting
from upgrade_pipeline.decision.gates.pass_rates import (
    FLOAT_TOLERANCE,
    build_pass_indicator,
    get_gate_metric,
)
from upgrade_pipeline.decision.imputation import OBSERVED
from upgrade_pipeline.decision.score_matrix import CaseIndex, ScoreMatrix
from upgrade_pipeline.domain.gates import Calibration
from upgrade_pipeline.domain.metric import MetricSpec
from upgrade_pipeline.domain.results import CANDIDATE, Results
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.paired import Indices, compute_case_means
from upgrade_pipeline.statistics.power import PowerAnalysis

FALSE_ALARM_RATE = 0.05
"""The family-wise probability that an unchanged system fails the suggested gates."""


@dataclass(frozen=True)
class _CaseNoise:
    """One value per case, NaN where either arm lacks a score."""

    mean: Floats
    difference: Floats
    variance: Floats
    """The variance of `difference`, estimated from the pooled repeats of the two identical arms."""
    repeats: int

    @classmethod
    def from_scores(cls, baseline: Floats, candidate: Floats) -> Self:
        difference, pooled_scores = (
            compute_case_means(candidate) - compute_case_means(baseline),
            np.hstack([baseline, candidate]),
        )
        mean, call_counts = (
            compute_case_means(pooled_scores),
            np.maximum((~np.isnan(pooled_scores)).sum(axis=1), 2),
        )
        call_variance = (
            compute_case_means((pooled_scores - mean[:, None]) ** 2)
            * call_counts
            / (call_counts - 1)
        )
        return cls(
            mean,
            difference,
            np.where(np.isnan(difference), np.nan, call_variance * 4 / call_counts),
            len(candidate.T),
        )

    def compute_sum_bound(self, rows: Indices, z: float) -> float:
        """Return the `z` bound on the summed difference of `rows`, at least the observed one."""
        return max(z * sqrt(np.nansum(self.variance[rows])), abs(np.nansum(self.difference[rows])))

    def compute_rate_bound(self, rows: Indices, z: float) -> float:
        return round(
            self.compute_sum_bound(rows, z) / max(int((~np.isnan(self.difference[rows])).sum()), 1),
            9,
        )

    @property
    def expected_flip_count(self) -> float:
        """The expected number of cases that go from always passing to always failing by chance."""
        return float(np.nansum((self.mean * (1 - self.mean)) ** self.repeats))


def suggest_gate_thresholds(results: Results, policy: Policy) -> Calibration:
    """Return gate thresholds for the noise in the A/A `results`."""
    score_matrix = ScoreMatrix(
        CaseIndex.from_cases(results.cases), results.scores, policy, results.preferences
    )
    scores, slices = (
        score_matrix.get_metric_scores(CANDIDATE, get_gate_metric(policy)),
        score_matrix.case_index.slices,
    )
    pass_indicator = build_pass_indicator(scores.spec, pass_fail=scores.pass_fail)
    arms = scores.baseline.values, scores.candidate.values
    noise = _CaseNoise.from_scores(*(map(pass_indicator, arms) if pass_indicator else arms))
    # Bonferroni correction across the slice floors, `max_drop` and `flips`.
    alpha_per_gate = FALSE_ALARM_RATE / (len(slices) + 2)
    z = NormalDist().inv_cdf(1 - alpha_per_gate)
    overall_noise = noise.compute_rate_bound(np.arange(len(noise.mean)), z)
    gates: dict[str, Any] = policy.gates.model_dump(exclude_defaults=True)
    if pass_indicator is None:
        gates["min"] = policy.gates.min | {
            scores.name: _compute_mean_threshold(noise, overall_noise, scores.spec)
        }
    else:
        gates["max_drop"] = min(_round_up(overall_noise, 3), 1.0)
        if slices:
            gates["floors"] = {
                name: int(_round_up(noise.compute_sum_bound(rows, z), 0))
                for name, rows in slices.items()
            }
        if noise.expected_flip_count <= alpha_per_gate:
            gates["flips"] = "sign_off"
    return Calibration(
        overall_noise=overall_noise,
        slice_noise={name: noise.compute_rate_bound(rows, z) for name, rows in slices.items()},
        unit_range=pass_indicator is not None or scores.spec.unit_range,
        supported_margin=_compute_supported_margin(score_matrix, policy),
        gates_yaml=yaml.safe_dump({"gates": gates}, sort_keys=False, allow_unicode=True),
    )


def _compute_mean_threshold(noise: _CaseNoise, noise_bound: float, spec: MetricSpec) -> float:
    """Return the limit on the mean of a graded metric, which has no pass rate to gate."""
    mean = float(np.nansum(noise.mean)) / max(int((~np.isnan(noise.mean)).sum()), 1)
    return 0.0 - spec.sign * _round_up(noise_bound - spec.sign * mean, 3)


def _compute_supported_margin(score_matrix: ScoreMatrix, policy: Policy) -> float | None:
    scores = score_matrix.get_metric_scores(CANDIDATE, policy.primary)
    sample = OBSERVED.build_sample(scores, score_matrix.case_index)
    return convert_to_margin_setting(
        PowerAnalysis(sample, scores.spec).supported_margin, scores.spec
    )


def _round_up(value: float, digits: int) -> float:
    scale: int = 10**digits
    return ceil((value - FLOAT_TOLERANCE) * scale) / scale
