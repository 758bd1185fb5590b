"""Handling of failed calls and missing scores."""

import math
from dataclasses import replace

import polars as pl
import pytest

from tests.support.scored import (
    ABSENT,
    FAILED,
    MISSING,
    UNSCORED,
    build_policy,
    build_results,
    build_test_report,
    evaluate_candidate,
    find_reason,
    format_case_id,
    get_reason_codes,
    repeat_three_times,
)
from upgrade_pipeline.decision.scores import complete_scores
from upgrade_pipeline.errors import UsageError


def test_candidate_with_failed_calls_on_low_scoring_cases_is_blocked():
    result = evaluate_candidate(
        repeat_three_times([0.4] * 30 + [0.8] * 270),
        repeat_three_times([FAILED] * 30 + [0.8] * 270),
    )
    assert result.verdict == "dont_ship"
    assert result.behavior.error_rate.candidate == pytest.approx(0.1)
    errors = find_reason(result, "candidate_errors")
    assert "the call is failed" in errors.message
    assert errors.cases == [format_case_id(case_index) for case_index in range(30)]


def test_failed_call_gets_max_score_when_lower_is_better():
    metrics = {"lower_is_better": ["quality"], "ranges": {"quality": (1, 5)}}
    assert (
        evaluate_candidate([2] * 4, [2, 2, 2, FAILED], metrics=metrics).metrics[0].candidate == 2.75
    )


def test_baseline_failures_do_not_mask_candidate_regression():
    result = evaluate_candidate(
        repeat_three_times([FAILED] * 30 + [0.8] * 270), repeat_three_times([0.76] * 300)
    )
    assert result.metrics[0].delta == pytest.approx(0.04)
    assert result.verdict == "dont_ship"
    assert result.reasons[0].message.startswith("Without the baseline's failed calls")


def test_high_baseline_failure_rate_gives_incomplete_verdict_with_error():
    report = build_test_report(build_results([FAILED] * 21 + [1] * 79, [1] * 100))
    assert (report.verdict, report.exit_code) == ("incomplete", 3)
    assert "21.0% of the baseline's calls failed" in report.halted
    assert "the call is failed" in report.halted


@pytest.mark.parametrize("missing_cell", [MISSING, UNSCORED, ABSENT, None, math.nan])
def test_decisive_missing_scores_give_incomplete_verdict(missing_cell):
    report = build_test_report(build_results([1] * 300, [missing_cell] * 150 + [1] * 150))
    assert (report.verdict, report.exit_code) == ("incomplete", 3)
    assert len(report.best.reasons[0].cases) == report.best.metrics[0].missing == 150
    assert "NaN" not in report.model_dump_json()


def test_decisive_missing_baseline_scores_give_incomplete_verdict():
    assert evaluate_candidate([MISSING] * 100 + [0.5] * 200, [0.5] * 300).verdict == "incomplete"


def test_non_decisive_missing_scores_are_reported():
    result = evaluate_candidate([1] * 1000, [MISSING] + [1] * 999)
    assert (result.verdict, result.metrics[0].n) == ("ship", 999)
    assert find_reason(result, "missing_scores").cases == ["e00000"]


def test_missing_scores_give_the_worse_of_two_verdicts():
    result = evaluate_candidate([1] * 200, [MISSING] * 2 + [1] * 198)
    assert result.verdict == "ship_with_caveats"
    assert result.reasons[0].message.startswith("With the missing scores at their worst")


def test_block_under_best_case_imputation_gives_dont_ship():
    assert (
        evaluate_candidate([1] * 300, [MISSING] * 30 + [0] * 60 + [1] * 210).verdict == "dont_ship"
    )


def test_arms_without_paired_cases_give_incomplete_verdict():
    assert evaluate_candidate([0] * 300, [MISSING] * 300).verdict == "incomplete"


def test_outage_in_both_arms_gives_incomplete_verdict():
    assert evaluate_candidate([MISSING] * 30, [MISSING] * 30).verdict == "incomplete"


@pytest.mark.parametrize("unscorable", [UNSCORED, math.nan])
def test_unscorable_cases_within_limit_are_excluded_and_listed(unscorable):
    arm = repeat_three_times([unscorable] * 6 + [1] * 294)
    result = evaluate_candidate(arm, arm)
    assert (result.verdict, result.metrics[0].n, result.metrics[0].missing) == ("ship", 294, 6)
    assert len(find_reason(result, "left_out").cases) == 6


def test_more_than_two_percent_unscorable_count_as_missing():
    arm = repeat_three_times([UNSCORED] * 7 + [1] * 293)
    assert evaluate_candidate(arm, arm).verdict == "incomplete"


def test_critical_case_is_never_excluded():
    arm = [UNSCORED] + [1] * 299
    results = build_results(arm, arm, slices=lambda case_index: ["vital"] if case_index < 5 else [])
    result = build_test_report(results, gates={"critical": ["vital"]}).best
    assert result.verdict == "dont_ship"
    assert "left_out" not in get_reason_codes(result, "info")


def test_absent_critical_case_blocks_and_is_listed():
    results = build_results([1] * 300, [ABSENT] + [1] * 299, slices=lambda n: ["vital"] * (n < 5))
    result = build_test_report(results, gates={"critical": ["vital"]}).best
    assert (result.verdict, result.reasons[0].cases) == ("dont_ship", ["e00000"])


def test_not_applicable_cases_are_counted_and_exempt_from_failure_score():
    result = evaluate_candidate([None] * 50 + [1] * 250, [FAILED] + [None] * 49 + [1] * 250)
    primary = result.metrics[0]
    assert (primary.n, primary.not_applicable, primary.missing, primary.delta) == (250, 50, 0, 0)


def test_metrics_of_raising_evaluator_count_as_missing():
    arm = [{"checks": UNSCORED}] * 100 + [1] * 200
    assert evaluate_candidate(arm, arm).verdict == "incomplete"


def test_cases_absent_from_both_arms_are_missing_unless_stopped_early():
    arm = [ABSENT] * 200 + [1] * 400
    assert evaluate_candidate(arm, arm).verdict == "incomplete"
    early_stop = {"examples_seen": 400, "examples": 600, "calls_used": 800, "calls_left": 400}
    report = build_test_report(build_results(arm, arm), {"early_stop": early_stop})
    assert (report.verdict, report.stopped_early, report.best.metrics[0].missing) == (
        "ship",
        True,
        0,
    )


@pytest.mark.parametrize("candidate", [[0] * 50, [ABSENT] * 50])
@pytest.mark.parametrize("baseline", [[1] * 50, [ABSENT] * 50])
def test_halted_run_is_incomplete_regardless_of_results(baseline, candidate):
    report = build_test_report(
        build_results(baseline, candidate), {"halted": "The cap was reached."}
    )
    assert (report.verdict, report.best.reasons[0].message) == ("incomplete", report.halted)


@pytest.mark.parametrize(
    ("arm", "metrics", "message"),
    [
        ([], {}, "no examples"),
        ([{"qualty": 1}], {}, r'metrics\.primary names "quality".*Did you mean "qualty"'),
        ([1], {"guardrails": ["safe"]}, r'metrics\.guardrails names "safe"'),
        ([None] * 5, {}, "applies to none"),
        ([UNSCORED] * 5, {}, "the evaluator broke"),
    ],
)
def test_unscored_deciding_metric_raises_usage_error(arm, metrics, message):
    with pytest.raises(UsageError, match=message):
        evaluate_candidate(arm, arm, metrics=metrics)


def test_complete_scores_matches_report_mean_and_is_idempotent():
    results = build_results([1, 1, None, 1, 1], [FAILED, 0.5, FAILED, 1, 1])
    scores = complete_scores(results, build_policy())
    mean = scores.filter(arm="candidate").select(pl.col("score").mean()).item()
    assert mean == build_test_report(results).best.metrics[0].candidate == 0.625
    assert complete_scores(replace(results, scores=scores), build_policy()).equals(scores)


def test_recovered_calls_are_counted():
    results = build_results(
        [1] * 9, [1] * 9, calls=lambda arm, case_index, _: {"recovered": case_index == 4}
    )
    assert find_reason(build_test_report(results).best, "recovered_calls").message.startswith(
        "2 calls"
    )
