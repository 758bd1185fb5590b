import numpy as np
import pytest

from upgrade_pipeline.statistics.extrapolation import (
    ProjectedSample,
    ProjectionScenario,
    project_quantile,
)
from upgrade_pipeline.statistics.paired import PairedSample


def draw_pass_fail_arms(rng, case_count):
    """Draw two arms of `case_count` cases whose pass probability is 0, 0.5 or 1."""
    probabilities = rng.choice([0, 0.5, 1], (2, case_count, 1), p=[0.3, 0.3, 0.4])
    return (rng.random((2, case_count, 3)) < probabilities).astype(float)


def build_partial_sample(arms, observed_count, repeated_count=40):
    partial_scores = arms[:, :observed_count].copy()
    partial_scores[:, repeated_count:, 1:] = np.nan
    return PairedSample.from_scores(*partial_scores)


@pytest.mark.parametrize("observed_count", [150, 600])
def test_projection_error_matches_projected_standard_deviation(observed_count):
    rng, errors = np.random.default_rng(0), []
    for _ in range(400):
        arms = draw_pass_fail_arms(rng, 600)
        projection = ProjectedSample.from_observed(
            build_partial_sample(arms, observed_count),
            ProjectionScenario(observed_count / 600, 3, z_offset=0),
        )
        errors.append(
            (PairedSample.from_scores(*arms).delta - projection.delta) / projection.projection_sd
        )
    assert np.mean(errors) == pytest.approx(0, abs=0.15)
    assert np.std(errors) == pytest.approx(1, abs=0.12)


def test_projection_matches_full_run_interval_noise_floor_and_mde():
    arms = draw_pass_fail_arms(np.random.default_rng(1), 4000)
    full_sample = PairedSample.from_scores(*arms)
    projection = ProjectedSample.from_observed(
        build_partial_sample(arms, 2000, repeated_count=500), ProjectionScenario(0.5, 3, z_offset=0)
    )
    assert np.ptp(projection.compute_interval()) == pytest.approx(
        np.ptp(full_sample.compute_interval()), rel=0.06
    )
    assert projection.estimate_effect().noise_floor == pytest.approx(
        full_sample.estimate_effect().noise_floor, rel=0.1
    )
    assert projection.mde == pytest.approx(full_sample.mde, rel=0.06)


def test_positive_z_offset_favours_candidate_in_either_metric_direction():
    observed = build_partial_sample(draw_pass_fail_arms(np.random.default_rng(2), 300), 300)
    optimistic = ProjectionScenario(1, 3, z_offset=2)
    assert ProjectedSample.from_observed(observed, optimistic).delta > observed.delta
    assert ProjectedSample.from_observed(observed, optimistic, sign=-1).delta < observed.delta


def test_rare_failure_outside_repeated_sample_counts_as_potential_noise():
    arms = np.ones((2, 400, 3))
    arms[1, 100:108, 0] = 0
    projection = ProjectedSample.from_observed(
        build_partial_sample(arms, 400), ProjectionScenario(1, 3, z_offset=0)
    )
    pure_noise_sd = np.sqrt(0.02 * (2 / 3) / 400)
    assert projection.projection_sd > 0.7 * pure_noise_sd


def test_identical_results_have_uncertainty_only_with_unobserved_cases():
    arms = np.ones((2, 400, 3))
    assert (
        ProjectedSample.from_observed(
            build_partial_sample(arms, 100), ProjectionScenario(0.25, 3, z_offset=0)
        ).projection_sd
        > 0.005
    )
    assert (
        ProjectedSample.from_observed(
            build_partial_sample(arms, 400), ProjectionScenario(1, 3, z_offset=0)
        ).projection_sd
        == 0
    )


def test_projected_quantile_range_is_narrower_for_identical_repeats():
    rng, scenario = np.random.default_rng(3), ProjectionScenario(1, 3, z_offset=2)
    noisy = build_partial_sample(rng.uniform(0, 1000, (2, 400, 3)), 400).baseline
    deterministic = np.where(np.isnan(noisy), np.nan, noisy[:, :1])
    low, point_estimate, high = project_quantile(noisy, 0.5, scenario)
    assert low < point_estimate - 20 < point_estimate + 20 < high
    assert np.ptp(project_quantile(deterministic, 0.5, scenario)) < (high - low) / 3


def test_projection_has_lower_error_than_observed_delta_mid_pass():
    rng, errors = np.random.default_rng(4), []
    for _ in range(400):
        arms = (rng.random((2, 400, 3)) < 0.5).astype(float)
        observed = build_partial_sample(arms, 400, repeated_count=200)
        projection, full_delta = (
            ProjectedSample.from_observed(observed, ProjectionScenario(1, 3, z_offset=0)),
            PairedSample.from_scores(*arms).delta,
        )
        errors.append(
            (full_delta - projection.delta, full_delta - observed.delta, projection.projection_sd)
        )
    projection_rmse, observed_rmse, expected = np.sqrt(np.mean(np.square(errors), axis=0))
    assert projection_rmse < 0.8 * observed_rmse
    assert projection_rmse == pytest.approx(expected, rel=0.12)


def test_only_optimistic_noise_floor_includes_unobserved_noise():
    arms = draw_pass_fail_arms(np.random.default_rng(5), 400)
    arms[0] = arms[0, :, :1]
    optimistic, pessimistic = (
        ProjectedSample.from_observed(build_partial_sample(arms, 400), scenario)
        for scenario in ProjectionScenario(1, 3, z_offset=2).symmetric_pair
    )
    assert optimistic.estimate_effect().noise_floor > pessimistic.estimate_effect().noise_floor == 0
