import numpy as np
import pytest

from upgrade_pipeline.statistics.cache_shift import (
    MetricSample,
    compute_sample_size,
    has_paired_shift,
    has_shifted,
    select_sample_cases,
)


def measure_discard_rate(draw_chances, broken_share, trial_count=200):
    generator = np.random.default_rng(0)
    discard_count = 0
    for seed in range(trial_count):
        chances = draw_chances(generator)
        passes = generator.random((100, 3)) < chances[:, None]
        cached = {str(case): list(map(float, row)) for case, row in enumerate(passes)}
        chances = chances * (generator.permutation(100) >= 100 * broken_share)
        cases = select_sample_cases(cached, 30, seed)
        fresh = [(case, float(generator.random() < chances[int(case)])) for case in cases]
        discard_count += has_shifted([MetricSample(cached, fresh)])
    return discard_count / trial_count


@pytest.mark.parametrize(
    "draw_chances",
    [lambda generator: 1.0 * (generator.random(100) < 0.92), lambda g: g.beta(1.8, 0.2, 100)],
    ids=["deterministic", "some cases are flaky"],
)
def test_broken_third_is_caught_and_a_good_cache_is_kept(draw_chances):
    assert measure_discard_rate(draw_chances, 1 / 3) >= 0.95
    assert measure_discard_rate(draw_chances, 0) < 0.02


def test_cases_that_now_pass_are_a_shift():
    cached = {str(case): [float(case % 2)] * 3 for case in range(100)}
    fresh = [(case, 1.0) for case in select_sample_cases(cached, 30, 0)]
    assert has_shifted([MetricSample(cached, fresh)])


def test_shift_in_a_guardrail_alone_is_caught():
    cached = {str(case): [1.0] * 3 for case in range(100)}
    samples = [MetricSample(cached, [(str(n), score) for n in range(30)]) for score in (1.0, 0.8)]
    assert has_shifted(samples)
    assert not has_shifted(samples[:1])


def test_sample_is_five_percent_or_thirty_calls_and_no_larger_than_the_cache():
    sizes = [compute_sample_size(*counts) for counts in [(300, 300), (6000, 6000), (6000, 7)]]
    assert sizes == [30, 300, 7]


def test_paired_scores_shift_only_when_they_move_one_way():
    down, up = ({"m": 1}, {"m": 0}), ({"m": 0}, {"m": 1})
    assert has_paired_shift([down] * 8)
    assert not has_paired_shift([down] * 5 + [up] * 3)
