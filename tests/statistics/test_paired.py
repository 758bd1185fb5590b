import tracemalloc
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from upgrade_pipeline.statistics.bootstrap import bootstrap_mean
from upgrade_pipeline.statistics.paired import PairedSample, compute_mcnemar_p_value

SAMPLES = {
    "normal": lambda rng: rng.normal(0.02, 0.1, 300),
    "skewed": lambda rng: rng.exponential(0.1, 40),
    "pass rates": lambda rng: rng.choice([-1, -1 / 3, 0, 0, 0, 2 / 3, 1], 500),
    "mostly zero": lambda rng: np.where(rng.random(400) < 0.05, -rng.random(400), 0),
    "far from zero": lambda rng: rng.normal(0.5, 1e-6, 100),
    "tiny set": lambda rng: rng.random(8),
}


def compute_scipy_interval(values, resamples=20_000):
    options = {"n_resamples": resamples, "method": "percentile", "batch": 2000, "rng": 0}
    return stats.bootstrap((values,), np.mean, **options).confidence_interval


@pytest.mark.parametrize("kind", SAMPLES)
def test_bootstrap_agrees_with_scipy_resampling(kind):
    values = SAMPLES[kind](np.random.default_rng(1))
    actual = [bootstrap_mean(values).compute_quantile(level) for level in (0.025, 0.975)]
    # SciPy's interval bounds vary by about 0.02 standard errors between seeds.
    assert actual == pytest.approx(
        list(compute_scipy_interval(values)), abs=0.07 * stats.sem(values)
    )


@pytest.mark.parametrize(("n", "failures"), [(20, 1), (50, 3), (300, 6), (2000, 40), (2000, 1)])
def test_bootstrap_of_passes_and_fails_is_exactly_binomial(n, failures):
    distribution = bootstrap_mean(np.r_[np.ones(failures), np.zeros(n - failures)])
    for level in (0.0005, 0.025, 0.975):
        expected = stats.binom.ppf(level, n, failures / n) / n
        assert distribution.compute_quantile(level) == pytest.approx(expected, abs=1e-12)


def test_interval_matches_scipy_when_many_cases_differ():
    rng = np.random.default_rng(2)
    baseline, candidate = rng.random((2, 1500))
    expected = compute_scipy_interval(candidate - baseline, 10_000)
    assert PairedSample.from_scores(baseline, candidate).compute_interval() == pytest.approx(
        expected, abs=0.0015
    )


def test_unequal_clusters_match_cluster_bootstrap():
    rng = np.random.default_rng(3)
    clusters = np.repeat(np.arange(400), rng.integers(1, 12, 400))
    differences = rng.normal(0, 0.1, 400)[clusters] + rng.normal(0, 0.03, len(clusters))
    expected = stats.bootstrap(
        (np.bincount(clusters, differences), np.bincount(clusters)),
        lambda sums, sizes, axis: sums.sum(axis) / sizes.sum(axis),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    baseline = np.full(len(differences), 0.5)
    clustered = PairedSample.from_scores(baseline, baseline + differences, clusters=clusters)
    assert clustered.compute_interval() == pytest.approx(expected, abs=0.002)
    assert clustered.mde > 2 * PairedSample.from_scores(baseline, baseline + differences).mde


@pytest.mark.parametrize("n", [20, 50, 300])
def test_identical_passes_get_the_exact_binomial_bound(n):
    bound = stats.binomtest(0, n).proportion_ci().high
    assert PairedSample.from_scores(np.ones(n), np.ones(n)).compute_interval() == pytest.approx(
        (-bound, 0)
    )


def test_duplicates_within_cluster_do_not_narrow_interval():
    duplicated = PairedSample.from_scores(np.ones(300), np.ones(300), clusters=np.arange(300) // 10)
    assert (
        duplicated.compute_interval()
        == PairedSample.from_scores(np.ones(30), np.ones(30)).compute_interval()
    )


def test_single_case_interval_spans_almost_full_range():
    sample = PairedSample.from_scores(np.array([1.0]), np.array([1.0]))
    assert (sample.compute_interval(), sample.mde) == ((-0.975, 0.975), 0)


def test_detectable_effect_follows_the_power_formula():
    baseline, candidate = np.random.default_rng(4).random((2, 200))
    expected = stats.norm.ppf([0.975, 0.8]).sum() * stats.sem(candidate - baseline)
    assert PairedSample.from_scores(baseline, candidate).mde == pytest.approx(expected)


def test_noise_floor_agrees_with_resampling_each_pair_of_repeats():
    rng = np.random.default_rng(5)
    baseline = rng.normal(0.6, 0.1, (300, 3))
    repeat_differences = [baseline[:, a] - baseline[:, b] for a, b in ((0, 1), (0, 2), (1, 2))]
    means = [rng.choice(gap, (10_000, 300)).mean(axis=1) for gap in repeat_differences]
    expected = np.quantile(np.abs(means), 0.95) / np.sqrt(3)
    assert PairedSample.from_scores(
        baseline, baseline
    ).estimate_effect().noise_floor == pytest.approx(expected, rel=0.02)


def test_noise_floor_with_one_repeat_is_interval_half_width():
    sample = PairedSample.from_scores(*np.random.default_rng(6).random((2, 100)))
    low, high = sample.compute_interval()
    assert sample.measured_noise is None
    assert sample.estimate_effect().noise_floor == pytest.approx((high - low) / 2)


def test_noise_from_repeated_subset_is_scaled_to_full_sample():
    baseline = np.random.default_rng(7).normal(0.5, 0.1, (2000, 3))
    baseline[60:, 1:] = np.nan
    delta_sd = 0.1 * np.sqrt(2 / 2000)
    assert (
        1.5
        < PairedSample.from_scores(baseline, baseline).estimate_effect().noise_floor / delta_sd
        < 4
    )


@pytest.mark.parametrize("flips", [(0, 1), (3, 3), (2, 9), (0, 24), (12, 12)])
def test_mcnemar_is_the_exact_binomial_test_on_few_flips(flips):
    assert compute_mcnemar_p_value(*flips) == pytest.approx(
        stats.binomtest(flips[0], sum(flips)).pvalue
    )


@pytest.mark.parametrize("flips", [(8, 17), (119, 139), (147, 476)])
def test_mcnemar_is_the_corrected_chi_square_on_many_flips(flips):
    statistic = (abs(flips[0] - flips[1]) - 1) ** 2 / sum(flips)
    assert compute_mcnemar_p_value(*flips) == pytest.approx(
        stats.chi2.sf(statistic, 1), rel=1e-9, abs=0
    )


def test_mcnemar_p_value_is_one_for_balanced_flips():
    assert compute_mcnemar_p_value(0, 0) == compute_mcnemar_p_value(40, 40) == 1


def test_bootstrap_peak_memory_is_under_ten_times_input_size():
    values = np.random.default_rng(8).random(200_000)
    tracemalloc.start()
    bootstrap_mean(values)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10 * values.nbytes


def test_interval_has_nonzero_width_when_every_case_flips():
    regression_interval, improvement_interval = (
        PairedSample.from_scores(*arms).compute_interval()
        for arms in permutations((np.ones(20), np.zeros(20)))
    )
    exact_bound = 0.025 ** (1 / 20)
    assert (*regression_interval, *improvement_interval) == pytest.approx(
        (-1, -exact_bound, exact_bound, 1)
    )


@pytest.mark.parametrize("count", [1, 2, 5])
def test_improvement_on_five_or_fewer_cases_is_not_significant(count):
    assert PairedSample.from_scores(np.zeros(count), np.ones(count)).compute_interval()[0] < -0.02
