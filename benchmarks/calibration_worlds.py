"""Simulated datasets with a known true effect, evaluated by the product's verdict rules."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import ndtr

from upgrade_pipeline.config.schema.policy import Metrics, Policy
from upgrade_pipeline.decision.score_matrix import ArmScores, CaseIndex, MetricScores
from upgrade_pipeline.decision.sensitivity import analyze_sensitivity

MARGIN = 0.02
NOISE_SD = 0.1
POLICY = Policy(metrics=Metrics(primary="primary", guardrails=["guardrail"]))


@dataclass(frozen=True)
class Simulation:
    draw_true_scores: Callable
    """Maps (rng, n, effect) to each case's true score in both arms."""
    draw_observed_scores: Callable
    """Maps (rng, true scores, repeats) to an arm's observed scores."""
    cluster_sizes: tuple = ()

    def draw_arms(self, rng, n, repeats, effect=0.0):
        return [
            self.draw_observed_scores(rng, true_scores, repeats)
            for true_scores in self.draw_true_scores(rng, n, effect)
        ]

    def assign_clusters(self, n):
        return _assign_clusters(n, self.cluster_sizes or 1)

    def analyze_arms(self, baseline, candidate):
        n = len(baseline)
        clusters = self.assign_clusters(n) if self.cluster_sizes else None
        return analyze_sensitivity(
            [build_metric_scores("primary", baseline, candidate)], build_case_index(n, clusters)
        )


def build_metric_scores(name, baseline, candidate):
    pass_fail = bool(np.all((baseline == 0) | (baseline == 1)))
    return MetricScores(
        POLICY.resolve_metric(name),
        ArmScores.from_values(baseline),
        ArmScores.from_values(candidate),
        pass_fail,
    )


def build_case_index(n, clusters=None, slices=None):
    # Ids appear only in reasons, which a simulation does not read.
    return CaseIndex(pl.Series(np.arange(n)), clusters, slices or {})


def draw_gaussian_scores(rng, true_scores, repeats):
    return np.clip(
        true_scores[:, None] + rng.normal(0, NOISE_SD, (len(true_scores), repeats)), 0, 1
    )


def draw_bernoulli_scores(rng, true_scores, repeats):
    return (rng.random((len(true_scores), repeats)) < true_scores[:, None]).astype(float)


@cache
def _solve_score_shift(effect):
    """Return the offset that changes the mean score by `effect` after clipping to [0, 1]."""
    true_scores = np.linspace(0.4, 0.9, 1001)

    def compute_positive_part_mean(x):
        return x * ndtr(x / NOISE_SD) + NOISE_SD * np.exp(-0.5 * (x / NOISE_SD) ** 2) / np.sqrt(
            2 * np.pi
        )

    def compute_clipped_mean(shift):
        return np.mean(
            compute_positive_part_mean(true_scores + shift)
            - compute_positive_part_mean(true_scores + shift - 1)
        )

    return (
        brentq(lambda shift: compute_clipped_mean(shift) - compute_clipped_mean(0) - effect, -1, 1)
        if effect
        else 0.0
    )


def _draw_graded(rng, n, effect):
    true_scores = rng.uniform(0.4, 0.9, n)
    return true_scores, true_scores + _solve_score_shift(effect)


def _draw_mostly_passing(rng, n, effect):
    true_scores = rng.uniform(0.9, 1, n)
    return true_scores, true_scores + effect


def _draw_rare_failures(rng, n, effect):
    return np.ones(n), (rng.random(n) >= -effect).astype(float)


def _draw_rare_failures_on_hard_set(rng, n, effect):
    """The baseline passes 60% of the cases, and the candidate's only difference is to lose some."""
    difficulty = rng.random(n)
    return 1.0 * (difficulty < 0.6), 1.0 * (difficulty < 0.6 + effect)


def _draw_discordant_tenth(rng, n, effect):
    """Draw two deterministic arms that disagree on 10% of `n` cases."""
    uniform_draws, regression_rate = rng.random(n), 0.05 - effect / 2
    passes_in_both = (uniform_draws >= 0.1) & (uniform_draws < 0.8)
    return 1.0 * (passes_in_both | (uniform_draws < regression_rate)), 1.0 * (
        passes_in_both | ((uniform_draws >= regression_rate) & (uniform_draws < 0.1))
    )


def _assign_clusters(n, sizes):
    return np.repeat(np.arange(n), np.resize(sizes, n))[:n]


_UNEQUAL_CLUSTER_SIZES = (2, 3, 5, 10)


def _draw_cluster_effects(rng, n, effect):
    """Draw one effect per cluster, with true scores far from the range bounds."""
    true_scores = rng.uniform(0.4, 0.6, n)
    return true_scores, true_scores + rng.normal(effect, 0.05, n)[
        _assign_clusters(n, _UNEQUAL_CLUSTER_SIZES)
    ]


def _draw_failing_clusters(rng, n, effect):
    baseline, candidate = _draw_rare_failures(rng, n, effect)
    return baseline, candidate[_assign_clusters(n, _UNEQUAL_CLUSTER_SIZES)]


GRADED = Simulation(_draw_graded, draw_gaussian_scores)
MOSTLY_PASSING = Simulation(_draw_mostly_passing, draw_bernoulli_scores)
TENTH_DIFFERS = Simulation(_draw_discordant_tenth, draw_bernoulli_scores)
SIMULATIONS = {
    "graded": GRADED,
    "pass/fail": MOSTLY_PASSING,
    "a tenth differs": TENTH_DIFFERS,
    "rare failures": Simulation(_draw_rare_failures, draw_bernoulli_scores),
    "rare failures, hard set": Simulation(_draw_rare_failures_on_hard_set, draw_bernoulli_scores),
    "graded clusters": Simulation(
        _draw_cluster_effects, draw_gaussian_scores, _UNEQUAL_CLUSTER_SIZES
    ),
    "failing clusters": Simulation(
        _draw_failing_clusters, draw_bernoulli_scores, _UNEQUAL_CLUSTER_SIZES
    ),
}


def draw_standard_slices(rng, n, slice_count):
    """Return the rows of `slice_count` slices: four quarters, one of 8, the rest 30 at random."""
    slice_rows = [*np.split(np.arange(n), 4), np.arange(8)]
    return slice_rows + [
        rng.choice(n, 30, replace=False) for _ in range(slice_count - len(slice_rows))
    ]


def analyze_standard_simulation(rng, effect=0.0, slice_count=5, failure_rate=0.0):
    """Analyze 300 cases with 3 repeats, a graded primary, a pass/fail guardrail, and slices."""
    n = 300
    metrics = [
        build_metric_scores("primary", *GRADED.draw_arms(rng, n, 3, effect)),
        build_metric_scores("guardrail", *MOSTLY_PASSING.draw_arms(rng, n, 3)),
    ]
    # Only the primary metric fails, so the guardrail cannot cause the block.
    metrics[0].candidate.values[: round(failure_rate * n)] = 0
    slice_rows = draw_standard_slices(rng, n, slice_count)
    return analyze_sensitivity(
        metrics,
        build_case_index(n, slices={str(index): rows for index, rows in enumerate(slice_rows)}),
    )
