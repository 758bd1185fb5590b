import pytest

from tests.support.gates import RecordedProject, build_pass_rates, get_reasons_by_code
from upgrade_pipeline.project import load_project
from upgrade_pipeline.releases.promotion import promote_arm

GRADUAL_REGRESSION_CONFIG = {
    "gates": {"min_pass": 0.98},
    "drift": {"min_effect": {"pass_rate": 0.01}},
}


def promote_release(project, name):
    loaded_project = load_project(project.root / "config.yaml")
    return promote_arm(loaded_project, by="release-owner", reason="Passes its gates", release=name)


def build_gradual_regression(size):
    return [
        build_pass_rates(size, failing=size * failures_per_thousand // 1000)
        for failures_per_thousand in (5, 10, 15)
    ]


@pytest.mark.parametrize(("size", "flagged"), [(2000, True), (200, False)])
def test_gradual_regression_from_release_is_flagged_given_sufficient_sample_size(
    tmp_path, size, flagged
):
    project, (first, second, third) = (
        RecordedProject(tmp_path, **GRADUAL_REGRESSION_CONFIG),
        build_gradual_regression(size),
    )
    project.run_compare(first, first)
    promote_release(project, "v1")
    assert "below_known_good" not in get_reasons_by_code(
        project.run_compare(first, second), "caveat"
    )

    outcome = project.run_compare(second, third)
    assert outcome.json["candidates"][0]["gates"][0]["passed"]
    assert ("below_known_good" in get_reasons_by_code(outcome, "caveat")) is flagged
    if flagged:
        assert outcome.code == 10
        assert (
            "98.5% against 99.5%"
            in get_reasons_by_code(outcome, "caveat")["below_known_good"]["message"]
        )


def test_gradual_regression_across_promotions_warns_at_promotion(tmp_path):
    project, steps = (
        RecordedProject(tmp_path, **GRADUAL_REGRESSION_CONFIG),
        build_gradual_regression(2000),
    )
    warnings = []
    for number, (baseline, candidate) in enumerate(zip([steps[0], *steps], steps, strict=False), 1):
        project.run_compare(baseline, candidate)
        warnings.append(promote_release(project, f"v{number}").warnings)
    assert warnings[:2] == [[], []]
    assert ['worse than in release "v1"' in warning for warning in warnings[2]] == [True]


def test_paired_test_detects_drop_that_unpaired_test_misses(tmp_path):
    project = RecordedProject(tmp_path)
    project.run_compare(build_pass_rates(400, 200), build_pass_rates(400, 200))
    promote_release(project, "v1")
    regressed_rates = build_pass_rates(400, 212)
    assert "below_known_good" in get_reasons_by_code(
        project.run_compare(regressed_rates, regressed_rates), "caveat"
    )

    for failing, flagged in ((212, False), (240, True)):
        disjoint_cases = {
            f"other-{case}": rate for case, rate in build_pass_rates(400, failing).items()
        }
        assert (
            "below_known_good"
            in get_reasons_by_code(project.run_compare(disjoint_cases, disjoint_cases), "caveat")
        ) is flagged


def test_regression_in_single_cluster_is_not_significant(tmp_path):
    def build_clustered_rows(failing):
        rates = enumerate(build_pass_rates(400, failing).items())
        return {case: {"pass_rate": rate, "cluster": f"doc-{n // 20}"} for n, (case, rate) in rates}

    project = RecordedProject(tmp_path)
    project.run_compare(build_clustered_rows(0), build_clustered_rows(0))
    promote_release(project, "v1")
    assert "below_known_good" not in get_reasons_by_code(
        project.run_compare(*[build_clustered_rows(20)] * 2), "caveat"
    )


def test_increase_is_regression_when_lower_is_better(tmp_path):
    project = RecordedProject(
        tmp_path, metrics={"primary": "pass_rate", "lower_is_better": ["pass_rate"]}
    )
    project.run_compare(build_pass_rates(100, 50), build_pass_rates(100, 50))
    promote_release(project, "v1")
    for failing, flagged in ((70, False), (30, True)):
        outcome = project.run_compare(*[build_pass_rates(100, failing)] * 2)
        assert ("below_known_good" in get_reasons_by_code(outcome, "caveat")) is flagged


def test_report_lists_repeatedly_unstable_and_deleted_cases(tmp_path):
    project = RecordedProject(tmp_path)
    first = build_pass_rates(300) | {"a/twice": 0.5, "a/once": 1, "a/gone": 1}
    project.run_compare(first, first)
    promote_release(project, "v1")
    second = build_pass_rates(300) | {"a/twice": 0.5, "a/once": 0.5}
    report = project.run_compare(second, second).json
    unstable = report["candidates"][0]["unstable"]
    assert {case["example_id"]: case["unstable_last_release"] for case in unstable} == {
        "a/once": False,
        "a/twice": True,
    }
    assert report["deleted_cases"] == ["a/gone"]
