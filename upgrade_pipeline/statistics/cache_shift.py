"""Tests whether fresh scores come from the same system as cached ones.

A fresh score's residual is its distance from the mean of its case's cached scores. Cached scores
give the null distribution, as residuals from their case's other repeats. The test is a permutation
test of the residuals' sum, which for a pass/fail metric is Fisher's exact test with a mid-p value.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

type CachedScores = Mapping[str, Sequence[float]]
"""By case: the score of each cached repeat, scaled so that 0 is the worst and 1 the best."""

SIGNIFICANCE_LEVEL = 0.013
"""For each arm, over all deciding metrics and both directions."""
_PAIRED_SIGNIFICANCE_LEVEL = 0.04
"""A sign test on so few differences rejects far less often than its level."""
_PRIMARY_SHARE = 0.95
_DECREASE_SHARE = 0.85
_FAILING_CASE_SHARE = 0.15
_PERMUTATION_COUNT = 20_000
_RESIDUAL_STEPS = 60
_MIN_SAMPLE_SIZE = 30
_SAMPLE_SHARE = 0.05


@dataclass(frozen=True)
class MetricSample:
    cached: CachedScores
    fresh: Sequence[tuple[str, float]]
    """The case and the score of each fresh call."""


def compute_sample_size(planned_call_count: int, cached_call_count: int) -> int:
    """Return how many fresh calls check one arm's cache."""
    return min(max(_MIN_SAMPLE_SIZE, int(_SAMPLE_SHARE * planned_call_count)), cached_call_count)


def select_sample_cases(cached: CachedScores, sample_size: int, seed: int) -> list[str]:
    """Return `sample_size` cases to call again, repeating a case only when there are too few.

    A decrease shows in the cases that passed, and an increase in those that failed.
    """
    generator = np.random.default_rng(seed)
    cases = generator.permutation(sorted(cached)).tolist()
    threshold = _find_passing_threshold(cached)
    passing = [case for case in cases if fmean(cached[case]) >= threshold]
    failing = [case for case in cases if not any(cached[case])]
    if not passing:
        return _cycle_cases(cases, sample_size)
    failing_share = max(_FAILING_CASE_SHARE, min(len(failing) / len(cases), 0.5))
    failing_count = min(int(failing_share * sample_size), len(failing))
    return _cycle_cases(passing, sample_size - failing_count) + failing[:failing_count]


def has_shifted(samples: Sequence[MetricSample]) -> bool:
    """Return whether any of `samples` differs beyond chance. The first is the primary metric's."""
    other_count = len(samples) - 1
    shares = (
        [_PRIMARY_SHARE, *[(1 - _PRIMARY_SHARE) / other_count] * other_count]
        if other_count
        else [1]
    )
    return any(
        _compute_p_value(sample) < SIGNIFICANCE_LEVEL * share
        for sample, share in zip(samples, shares, strict=False)
    )


def _cycle_cases(cases: list[str], count: int) -> list[str]:
    return [cases[index % len(cases)] for index in range(count)]


def _find_passing_threshold(cached: CachedScores) -> float:
    """Return the lowest mean of a passing case: all passes, or any graded score above the worst."""
    is_pass_fail = all(score in (0, 1) for scores in cached.values() for score in scores)
    return 1.0 if is_pass_fail else 1e-9


def _compute_p_value(sample: MetricSample) -> float:
    """Return a p-value that combines both directions by a weighted Bonferroni correction."""
    threshold = _find_passing_threshold(sample.cached)
    fresh = [
        (fmean(sample.cached[case]), score) for case, score in sample.fresh if case in sample.cached
    ]
    fresh_passing = [(mean, score) for mean, score in fresh if mean >= threshold]
    fresh_failing = [score for mean, score in fresh if mean == 0]
    if reference := _list_reference_pairs(sample.cached):
        decrease, increase = _compute_tail_probabilities(
            [score - mean for mean, score in reference if mean >= threshold],
            [score - mean for mean, score in fresh_passing],
        )
        failing_null = [score for mean, score in reference if mean == 0]
    else:
        failing_null = [scores[0] for scores in sample.cached.values()]
        decrease, increase = _compute_tail_probabilities(
            _remove_persistent_failures(failing_null, fresh_failing),
            [score for _, score in fresh_passing],
        )
    recovery = _compute_tail_probabilities(failing_null, fresh_failing)[1]
    return min(decrease / _DECREASE_SHARE, 2 * min(increase, recovery) / (1 - _DECREASE_SHARE))


def _remove_persistent_failures(scores: list[float], fresh_failing: list[float]) -> list[float]:
    """Return the null distribution of a passing case's next score, when there are no repeats.

    Without a shift, as many passes turn into failures as failures into passes. So only the share
    of the failures in `scores` that recover in `fresh_failing` counts, with one added recovery.
    """
    recovered_share = (sum(map(bool, fresh_failing)) + 1) / (len(fresh_failing) + 1)
    nonzero = [score for score in scores if score]
    return nonzero + [0.0] * math.ceil(recovered_share * (len(scores) - len(nonzero)))


def _list_reference_pairs(cached: CachedScores) -> list[tuple[float, float]]:
    """Return each cached score beside the mean of its case's other repeats."""
    return [
        ((sum(scores) - score) / (len(scores) - 1), score)
        for scores in cached.values()
        if len(scores) > 1
        for score in scores
    ]


def _compute_tail_probabilities(null: list[float], fresh: list[float]) -> tuple[float, float]:
    """Return the mid-p values of the sum of `fresh` being as low, and as high, by chance."""
    if not null or not fresh:
        return 1.0, 1.0
    steps = np.rint(np.array(fresh + null) * _RESIDUAL_STEPS).astype(np.int64)
    values, counts = np.unique(steps, return_counts=True)
    generator = np.random.default_rng(0)
    sums = generator.multivariate_hypergeometric(counts, len(fresh), _PERMUTATION_COUNT) @ values
    observed = steps[: len(fresh)].sum()
    lower = float((sums < observed).mean() + (sums == observed).mean() / 2)
    return lower, 1 - lower


def has_paired_shift(pairs: Sequence[tuple[Mapping[str, float], Mapping[str, float]]]) -> bool:
    """Return whether a sign test rejects that each pair's cached and fresh scores are exchangeable.

    A score that is absent from the fresh side counts as a decrease.
    """
    metrics = {metric for cached, _ in pairs for metric in cached}
    for metric in metrics:
        differences = [
            fresh.get(metric, -math.inf) - cached[metric]
            for cached, fresh in pairs
            if metric in cached
        ]
        count = sum(map(bool, differences))
        minority = min(sum(d > 0 for d in differences), sum(d < 0 for d in differences))
        p_value = 2 * sum(math.comb(count, k) for k in range(minority + 1)) / 2**count
        if p_value < _PAIRED_SIGNIFICANCE_LEVEL / len(metrics):
            return True
    return False
