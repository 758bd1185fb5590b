import re
from dataclasses import replace

import polars as pl
import pytest
from scipy.stats import binom

from tests.support.scored import (
    build_results,
    build_test_report,
    evaluate_candidate,
    find_reason,
    get_reason_codes,
    repeat_three_times,
)
from upgrade_pipeline.errors import UsageError

GUARDRAIL_METRICS = {"guardrails": ["safe"]}


def build_pass_scores(case_count, failing_count=0, start=0):
    return [
        int(not start <= case_index < start + failing_count) for case_index in range(case_count)
    ]


def build_guardrail_arm(guardrail_scores, name="safe"):
    return repeat_three_times({"quality": 1, name: value} for value in guardrail_scores)


def test_thirty_passing_cases_give_too_small_caveat():
    result = evaluate_candidate(
        repeat_three_times(build_pass_scores(30)), repeat_three_times(build_pass_scores(30))
    )
    assert result.verdict == "ship_with_caveats"
    assert result.metrics[0].ci == pytest.approx((-0.1157, 0), abs=1e-4)
    assert "too small" in find_reason(result, "too_small").message


def test_equal_arms_with_sufficient_sample_ship_with_reason():
    result = evaluate_candidate(build_pass_scores(200), build_pass_scores(200))
    assert (result.verdict, result.advice) == ("ship", None)
    assert "clears the margin of −2.0 points" in result.reasons[0].message


def test_significant_drop_is_blocked_as_significantly_worse():
    result = evaluate_candidate(
        repeat_three_times(build_pass_scores(200)), repeat_three_times(build_pass_scores(200, 20))
    )
    assert (result.verdict, result.advice) == ("dont_ship", None)
    assert result.reasons[0].message.startswith("Significantly worse: quality fell by 10.0 points")


def test_non_significant_drop_beyond_noise_floor_is_not_shown_safe():
    result = evaluate_candidate(
        repeat_three_times(build_pass_scores(200, 8)),
        repeat_three_times(build_pass_scores(200, 13, start=8)),
    )
    assert get_reason_codes(result, "block") == ["primary_not_shown_safe"]
    assert f"About {result.advice.more_examples:,} more examples" in result.reasons[0].message


def test_same_drop_with_one_repeat_is_within_noise():
    result = evaluate_candidate(build_pass_scores(200, 8), build_pass_scores(200, 12, start=8))
    assert (result.verdict, result.metrics[0].status) == ("ship_with_caveats", "within_noise")
    assert not result.metrics[0].noise_measured


def test_significant_drop_within_margin_ships():
    result = evaluate_candidate(
        repeat_three_times(build_pass_scores(3000)), repeat_three_times(build_pass_scores(3000, 15))
    )
    assert (result.verdict, result.metrics[0].status) == ("ship", "worse")


def test_interval_that_clears_the_margin_ships_despite_low_power():
    result = evaluate_candidate(build_pass_scores(300, 9), build_pass_scores(300, 4, start=9))
    assert -0.02 < result.metrics[0].ci[0] < 0
    assert result.metrics[0].mde > 0.02
    assert (result.verdict, result.advice) == ("ship", None)


def test_non_significant_drop_within_the_margin_does_not_block():
    result = evaluate_candidate(
        repeat_three_times(build_pass_scores(200, 8)),
        repeat_three_times(build_pass_scores(200, 11, start=8)),
    )
    assert (result.metrics[0].delta, result.metrics[0].noise_floor) == (-0.015, 0)
    assert get_reason_codes(result, "caveat") == ["too_small"]
    assert not result.is_safe


def test_one_failure_in_250_does_not_clear_the_margin():
    """The Clopper-Pearson bound is 2.2 points, and resampling alone gives 1.99."""
    result = evaluate_candidate(build_pass_scores(250), build_pass_scores(250, 1))
    assert result.metrics[0].ci[0] == pytest.approx(-0.0221, abs=3e-4)


def test_cases_that_the_baseline_fails_are_no_evidence_against_new_failures():
    """Losing 2 points goes unseen 13% of the time on 100 cases, whatever the pass rate."""
    scores = build_pass_scores(100, 50)
    result = evaluate_candidate(scores, scores)
    assert result.metrics[0].ci[0] == pytest.approx(-0.5 * (1 - 0.025 ** (1 / 50)))
    assert result.verdict == "ship_with_caveats"


def test_copies_of_a_case_give_the_interval_of_the_distinct_cases():
    baseline, candidate = [1, 1, 1, 0, 0], [1, 1, 1, 1, 0]
    results = build_results(baseline * 60, candidate * 60)
    cases = results.cases.with_columns(input_hash=pl.Series(list("abcde") * 60))
    copied = build_test_report(replace(results, cases=cases)).best
    assert copied.metrics[0].ci == evaluate_candidate(baseline, candidate).metrics[0].ci
    assert copied.verdict == "ship_with_caveats"


def test_collapse_of_a_small_slice_is_a_caveat_that_names_it():
    results = build_results(
        build_pass_scores(2000),
        build_pass_scores(2000, 15),
        slices=lambda index: ["refunds"] if index < 15 else [f"topic-{index % 40}"],
    )
    result = build_test_report(results).best
    assert get_reason_codes(result, "caveat") == ["slice_regressed"]
    assert '"refunds"' in result.reasons[0].message


@pytest.mark.parametrize(("case_count", "failing_count"), [(10, 7), (8, 7)])
def test_collapse_of_a_sparse_guardrail_is_at_least_a_caveat(case_count, failing_count):
    padding = [None] * (400 - case_count)
    arms = (
        [{"quality": 1, "safe": score} for score in build_pass_scores(case_count, count) + padding]
        for count in (0, failing_count)
    )
    result = evaluate_candidate(*arms, metrics=GUARDRAIL_METRICS)
    assert result.verdict != "ship"
    assert result.reasons[0].metric == "safe"


@pytest.mark.parametrize(
    ("failing_count", "upgrade_code", "regression_code"),
    [
        (4, "too_small", "no_regression"),
        (5, "too_small", "no_regression"),
        (7, "too_small", "too_small"),
        (30, "primary_worse", "primary_worse"),
    ],
)
def test_regression_mode_passes_a_delta_within_the_margin(
    failing_count, upgrade_code, regression_code
):
    arms = build_pass_scores(60, 4), build_pass_scores(60, failing_count, start=4)
    codes = [
        evaluate_candidate(*arms, decision={"mode": mode}).reasons[0].code
        for mode in ("upgrade", "regression")
    ]
    assert codes == [upgrade_code, regression_code]


def test_regression_mode_catches_the_loss_that_it_names_four_times_in_five():
    options = {"decision": {"mode": "regression"}}
    message = evaluate_candidate([1] * 60, [1] * 60, **options).reasons[0].message
    loss = float(re.search(r"catch a loss of ([\d.]+) points", message)[1]) / 100
    caught = [
        evaluate_candidate([1] * 60, build_pass_scores(60, count), **options).verdict != "ship"
        for count in range(4)
    ]
    assert caught == [False, False, True, True]
    assert 0.72 < binom.sf(1, 60, loss) < 0.88


def test_wider_margin_changes_block_to_ship():
    arms = (
        repeat_three_times(build_pass_scores(400)),
        repeat_three_times(build_pass_scores(400, 12)),
    )
    assert evaluate_candidate(*arms).verdict == "dont_ship"
    assert evaluate_candidate(*arms, decision={"primary_margin": -0.1}).verdict == "ship"


@pytest.mark.parametrize(
    ("tolerance", "verdict"),
    [(None, "dont_ship"), (0.02, "dont_ship"), (0.045, "ship_with_caveats"), (0.08, "ship")],
)
def test_five_point_guardrail_loss_verdict_depends_on_tolerance(tolerance, verdict):
    decision = {"guardrail_tolerance": {"safe": tolerance} if tolerance else {}}
    arms = (
        build_guardrail_arm(build_pass_scores(400)),
        build_guardrail_arm(build_pass_scores(400, 20)),
    )
    assert (
        evaluate_candidate(*arms, metrics=GUARDRAIL_METRICS, decision=decision).verdict == verdict
    )


def test_guardrail_loss_that_may_be_within_noise_is_a_caveat():
    result = evaluate_candidate(
        [{"quality": 1, "safe": score} for score in build_pass_scores(400)],
        [{"quality": 1, "safe": score} for score in build_pass_scores(400, 6)],
        metrics=GUARDRAIL_METRICS,
    )
    assert get_reason_codes(result, "caveat") == ["guardrail_slipped"]


def test_never_applicable_guardrail_gives_not_measured_caveat():
    result = evaluate_candidate(
        build_guardrail_arm([None] * 200),
        build_guardrail_arm([None] * 200),
        metrics=GUARDRAIL_METRICS,
    )
    assert get_reason_codes(result, "caveat") == ["not_measured"]


def test_metric_without_role_is_tracked_and_does_not_affect_verdict():
    result = evaluate_candidate(
        build_guardrail_arm(build_pass_scores(200), "tone"),
        build_guardrail_arm(build_pass_scores(200, 150), "tone"),
    )
    assert result.verdict == "ship"
    assert (result.metrics[1].role, result.metrics[1].status) == ("tracked", "worse")


def test_increase_is_regression_when_lower_is_better():
    metrics = {"lower_is_better": ["quality"], "ranges": {"quality": (0, 10)}}
    low, high = repeat_three_times([2, 3] * 100), repeat_three_times([4, 3] * 100)
    regressed_result = evaluate_candidate(low, high, metrics=metrics)
    primary = regressed_result.metrics[0]
    assert (regressed_result.verdict, primary.delta, primary.margin) == ("dont_ship", 1, 0.02)
    assert (primary.improved, primary.regressed) == (0, 100)
    assert "rose by 1.00" in regressed_result.reasons[0].message
    assert evaluate_candidate(high, low, metrics=metrics).verdict == "ship"


def test_score_outside_its_range_names_the_key():
    with pytest.raises(UsageError, match=r'4 for example "e00001".*metrics\.ranges'):
        evaluate_candidate([1, 4], [1, 1])


def test_caveats_block_changes_the_exit_code_only():
    report = build_test_report(
        build_results(build_pass_scores(30), build_pass_scores(30)),
        decision={"caveats_block": True},
    )
    assert (report.verdict, report.exit_code) == ("ship_with_caveats", 20)


def test_regressed_slice_with_improved_overall_mean_is_caveat():
    def assign_slices(case_index):
        return ["refunds"] if case_index < 40 else ["tiny"] if case_index < 48 else ["other"]

    arms = (
        repeat_three_times(build_pass_scores(600, 150, start=100)),
        repeat_three_times(build_pass_scores(600, 20, start=28)),
    )
    result = build_test_report(build_results(*arms, slices=assign_slices)).best
    assert get_reason_codes(result, "caveat") == ["slice_regressed"]
    rows = [
        (slice_result.name, slice_result.n, slice_result.flagged, slice_result.directional)
        for slice_result in result.slices
    ]
    assert rows == [
        ("refunds", 40, True, False),
        ("other", 552, False, False),
        ("tiny", 8, False, True),
    ]


@pytest.mark.parametrize(
    ("slice_count", "failing_count", "flagged"), [(1, 4, True), (40, 4, False), (40, 10, True)]
)
def test_slice_flags_apply_bonferroni_correction(slice_count, failing_count, flagged):
    # Both arms are deterministic, so every slice has a noise floor of 0.
    arms = (
        repeat_three_times(build_pass_scores(30 * slice_count)),
        repeat_three_times(build_pass_scores(30 * slice_count, failing_count)),
    )
    result = build_test_report(
        build_results(*arms, slices=lambda case_index: [f"s{case_index // 30}"])
    ).best
    assert result.slices[0].ci[1] < 0
    assert result.slices[0].flagged == flagged


@pytest.mark.parametrize(
    ("candidate", "adapted", "costs", "recommended"),
    [
        (build_pass_scores(400, 80), build_pass_scores(400, 40), (1, 1.1), "adapted_candidate"),
        (build_pass_scores(400, 40), build_pass_scores(400, 5), (1, 1.1), "candidate"),
        (build_pass_scores(400, 40), build_pass_scores(400, 5), (1, 1), "adapted_candidate"),
        (build_pass_scores(400, 40), build_pass_scores(400, 40), (None, 1), "adapted_candidate"),
    ],
    ids=["verdict", "cost", "delta", "known cost"],
)
def test_recommended_arm_is_ranked_by_verdict_cost_and_delta(
    candidate, adapted, costs, recommended
):
    cost = {"baseline": 1, "candidate": costs[0], "adapted_candidate": costs[1]}
    results = build_results(
        build_pass_scores(400, 40),
        candidate,
        adapted_candidate=adapted,
        calls=lambda arm, *_: {"cost_usd": cost[arm]},
    )
    report = build_test_report(results)
    assert (report.recommended, report.verdict) == (recommended, "ship")


def test_caveat_count_outranks_cost():
    def build_call_columns(arm, *_):
        return (
            {"cost_usd": 0.5, "length": 500} if arm == "candidate" else {"cost_usd": 1, "length": 9}
        )

    results = build_results(
        build_pass_scores(30),
        build_pass_scores(30),
        adapted_candidate=build_pass_scores(30),
        calls=build_call_columns,
    )
    assert build_test_report(results).recommended == "adapted_candidate"
