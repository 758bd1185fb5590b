import numpy as np
import pytest
from scipy.special import betaincinv

from upgrade_pipeline.statistics.agreement import measure_agreement


def build_singleton_clusters(count):
    return [str(n) for n in range(count)]


def test_kappa_matches_hand_computed_table():
    annotator_labels = ["yes"] * 25 + ["no"] * 25
    judge_labels = ["yes"] * 20 + ["no"] * 5 + ["yes"] * 10 + ["no"] * 15
    result = measure_agreement(annotator_labels, judge_labels, build_singleton_clusters(50))
    assert (result.agreement, result.kappa) == pytest.approx((0.7, 0.4))
    assert result.agreement_ci == pytest.approx(betaincinv(35.5, 15.5, [0.025, 0.975]), abs=0.005)


def test_perfect_agreement_on_small_sample_has_nonzero_interval_width():
    labels = ["pass", "fail"] * 10
    result = measure_agreement(labels, labels, build_singleton_clusters(20))
    assert result.agreement_ci == pytest.approx((betaincinv(20.5, 0.5, 0.025), 1), abs=0.01)
    assert result.kappa_ci[0] < 0.85


def test_kappa_is_undefined_with_one_label():
    assert measure_agreement(["pass"] * 5, ["pass"] * 5, build_singleton_clusters(5)).kappa is None


def test_duplicates_within_cluster_do_not_narrow_interval():
    annotator_labels, judge_labels = ["a", "b"] * 15, ["a", "b", "b"] * 10
    original = measure_agreement(annotator_labels, judge_labels, build_singleton_clusters(30))
    duplicated = measure_agreement(
        annotator_labels * 10, judge_labels * 10, build_singleton_clusters(30) * 10
    )
    assert duplicated.kappa_ci == pytest.approx(original.kappa_ci)


def test_kappa_interval_has_nominal_coverage():
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(200):
        annotator_labels = rng.random(80) < 0.5
        judge_labels = annotator_labels ^ (rng.random(80) < 0.15)
        low, high = measure_agreement(
            annotator_labels.astype(str), judge_labels.astype(str), build_singleton_clusters(80)
        ).kappa_ci
        covered_count += low <= 0.7 <= high
    assert covered_count >= 183  # 95%, less two standard errors of this simulation.
