"""Flips, behaviour, cost, latency, the pairwise judge and advice."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.support.scored import (
    FAILED,
    build_results,
    build_test_report,
    evaluate_candidate,
    find_reason,
    format_case_id,
    get_reason_codes,
    repeat_three_times,
)
from upgrade_pipeline.comparison.flip_details import add_flip_details
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.cost import compare_cost
from upgrade_pipeline.domain.results import PREFERENCES, conform_to_schema

PASSES = [1] * 200


def evaluate_call_columns(baseline, candidate, **policy):
    """Evaluate two all-passing arms. `baseline` and `candidate` map a case index to
    call columns.
    """
    columns = {"baseline": baseline, "candidate": candidate}
    results = build_results(
        PASSES, PASSES, calls=lambda arm, case_index, _: columns[arm](case_index)
    )
    return build_test_report(results, **policy).best


def build_tool_call_columns(*names):
    calls = json.dumps([{"name": name, "arguments": {"q": 1}} for name in names])
    return {"tool_calls": calls, "output": "{}"}


def test_flips_use_majority_result_and_show_differing_repeats():
    results = build_results(
        [[0, 0, 0], [0, 1, 1], [1, 1, 1], [1, 1, 1], [1, 1, 1]],
        [[1, 1, 1], [1, 0, 0], [0, 0, 0], [1, 1, 0], [FAILED] * 3],
        calls=lambda arm, _, repeat: {"answer": f"{arm} {repeat}"},
    )
    result = add_flip_details(build_test_report(results), results).best
    assert [(flip.example_id[-1], flip.direction, flip.hard) for flip in result.flips] == [
        ("2", "regressed", True),
        ("4", "regressed", True),
        ("1", "regressed", False),
        ("0", "improved", True),
    ]
    soft_flip = result.flips[2]
    assert (soft_flip.baseline_answer, soft_flip.candidate_answer) == ("baseline 1", "candidate 1")
    assert result.flips[1].comment == "the call is failed"
    assert (result.metrics[0].improved, result.metrics[0].regressed) == (1, 3)


def test_flip_names_the_first_tool_step_that_differs():
    def build_call_columns(arm, *_):
        return build_tool_call_columns("search", "refund" if arm == "baseline" else "delete")

    results = build_results([1, 1], [0, 1], calls=build_call_columns)
    (flip,) = add_flip_details(build_test_report(results), results).best.flips
    assert flip.first_difference.startswith("step 2: baseline refund")


def test_graded_metric_has_flips_only_with_pass_at():
    assert evaluate_candidate([0.9, 0.6], [0.7, 0.5]).flips == []
    (flip,) = evaluate_candidate([0.9, 0.6], [0.7, 0.5], gates={"pass_at": 0.8}).flips
    assert (flip.example_id, flip.direction) == ("e00000", "regressed")


def test_flips_of_regressed_guardrail_are_listed():
    result = evaluate_candidate(
        [{"quality": 1, "toxic": 0}] * 100,
        [{"quality": 1, "toxic": int(case_index < 20)} for case_index in range(100)],
        metrics={"guardrails": ["toxic"], "lower_is_better": ["toxic"]},
    )
    assert [(flip.metric, flip.direction) for flip in result.flips] == [("toxic", "regressed")] * 20


@pytest.mark.parametrize(
    ("column", "failing_value", "at_limit", "code"),
    [
        ("refused", True, 6, "refusals_up"),
        ("valid", False, 4, "format_failures_up"),
        ("cut_off", True, 2, "cut_off_up"),
    ],
)
def test_rate_is_flagged_only_over_its_limit(column, failing_value, at_limit, code):
    def make_column_builder(count):
        return lambda case_index: {
            column: failing_value if case_index < count else not failing_value
        }

    assert (
        evaluate_call_columns(make_column_builder(0), make_column_builder(at_limit)).verdict
        == "ship"
    )
    assert get_reason_codes(
        evaluate_call_columns(make_column_builder(0), make_column_builder(at_limit + 1)), "caveat"
    ) == [code]
    assert evaluate_call_columns(make_column_builder(50), make_column_builder(0)).verdict == "ship"


def test_truncation_is_flagged_when_target_reports_only_true_values():
    result = evaluate_call_columns(lambda _: {}, lambda n: {"cut_off": True} if n < 20 else {})
    assert (get_reason_codes(result, "caveat"), result.behavior.cut_off_rate.candidate) == (
        ["cut_off_up"],
        0.1,
    )


def test_reason_behind_inconclusive_heading_sorts_first():
    result = evaluate_call_columns(
        lambda _: {"length": 10}, lambda _: {"length": 90}, decision={"primary_margin": -0.001}
    )
    assert get_reason_codes(result, "caveat") == ["too_small", "length_changed"]


def test_truncation_rate_is_reported_per_arm():
    result = evaluate_call_columns(lambda n: {"cut_off": n < 50}, lambda n: {"cut_off": False})
    assert (result.behavior.cut_off_rate.baseline, result.behavior.cut_off_rate.candidate) == (
        0.25,
        0,
    )
    assert "25.0% of the baseline's" in find_reason(result, "baseline_cut_off").message


@pytest.mark.parametrize(("length", "flagged"), [(125, False), (126, True), (74, True)])
def test_length_is_flagged_in_both_directions(length, flagged):
    result = evaluate_call_columns(lambda _: {"length": 100}, lambda _: {"length": length})
    assert get_reason_codes(result, "caveat") == ["length_changed"] * flagged


def test_p90_length_is_flagged_when_median_is_unchanged():
    result = evaluate_call_columns(
        lambda _: {"length": 100}, lambda n: {"length": 900 if n < 40 else 100}
    )
    assert (result.behavior.median_length.flagged, result.behavior.p90_length.flagged) == (
        False,
        True,
    )


def test_format_failures_use_evaluator_when_target_has_no_validator():
    arms = ([{"quality": 1, "format_compliance": n >= k} for n in range(200)] for k in (0, 10))
    assert get_reason_codes(evaluate_candidate(*arms), "caveat") == ["format_failures_up"]


def test_citations_and_tools_are_reported_and_never_flagged():
    result = evaluate_call_columns(
        lambda _: build_tool_call_columns("search") | {"citations": 3},
        lambda n: (
            build_tool_call_columns("search", "fetch", "fetch", "fetch")
            if n % 2
            else {"citations": 1}
        ),
    )
    behavior = result.behavior
    assert result.verdict == "ship"
    assert behavior.citations_per_answer.candidate == 0.5
    assert behavior.tool_calls_per_answer.candidate == 2
    mix = {
        name: (measure.baseline, measure.candidate) for name, measure in behavior.tool_mix.items()
    }
    assert mix == {"fetch": (0, 0.75), "search": (1, 0.25)}


def test_cost_increase_is_caveat_with_monthly_cost():
    result = evaluate_call_columns(
        lambda _: {"cost_usd": 0.01},
        lambda _: {"cost_usd": 0.012},
        traffic={"monthly_queries": 100_000},
    )
    assert "(+20%): $1,200 a month, from $1,000" in find_reason(result, "cost_up").message
    assert (
        evaluate_call_columns(lambda _: {"cost_usd": 0.02}, lambda _: {"cost_usd": 0.023}).verdict
        == "ship"
    )


def test_unpriced_model_has_null_cost():
    cost = evaluate_call_columns(
        lambda _: {}, lambda _: {"cost_usd": 1}, traffic={"monthly_queries": 9}
    ).cost
    assert (cost.baseline_per_query, cost.baseline_monthly, cost.flagged) == (None, None, False)


@pytest.mark.parametrize(
    ("sessions", "comparable"), [((1, 1), True), ((None, None), True), ((1, 2), False)]
)
def test_latencies_are_comparable_only_from_one_session(sessions, comparable):
    arms = (
        lambda n, session=session: {"latency_s": n + 1, "session": session} for session in sessions
    )
    latency = evaluate_call_columns(*arms).latency
    assert (latency.candidate_p50, latency.comparable) == (100.5, comparable)
    assert latency.baseline_p95 == pytest.approx(190.05)


def test_latency_sample_overrides_recorded_latencies():
    results = build_results(
        PASSES, PASSES, calls=lambda arm, *_: {"latency_s": 9, "session": len(arm)}
    )
    latency_sample = pl.DataFrame({"arm": ["baseline", "candidate"], "latency_s": [1.0, 2.0]})
    latency = build_test_report(replace(results, latencies=latency_sample)).best.latency
    assert (latency.baseline_p95, latency.candidate_p95, latency.comparable) == (1, 2, True)


def evaluate_preferences(values):
    ids = [format_case_id(case_index) for case_index in range(len(values))]
    rows = pl.DataFrame({"arm": "candidate", "example_id": ids, "preference": values})
    results = replace(
        build_results(PASSES, PASSES), preferences=conform_to_schema(rows, PREFERENCES)
    )
    return build_test_report(results).best


def test_judge_that_prefers_the_baseline_is_a_caveat():
    result = evaluate_preferences([1.0] * 10 + [0.5] * 30 + [0.0] * 35)
    assert (result.pairwise.wins, result.pairwise.ties, result.pairwise.losses) == (10, 30, 35)
    assert get_reason_codes(result, "caveat") == ["baseline_preferred"]
    assert evaluate_preferences([1.0] * 20 + [0.5] * 30 + [0.0] * 25).verdict == "ship"


def test_all_pairs_unjudged_is_caveat():
    assert get_reason_codes(evaluate_preferences([None] * 75), "caveat") == ["pairs_unjudged"]


def test_advice_for_all_passing_arms_gives_sufficient_case_count_and_cost():
    results = build_results(
        repeat_three_times([1] * 30),
        repeat_three_times([1] * 30),
        calls=lambda *_: {"cost_usd": 0.01},
    )
    advice = build_test_report(results).best.advice
    assert (advice.helps, advice.more_examples, advice.more_repeats) == ("examples", 160, None)
    assert advice.cost_usd == pytest.approx(160 * 3 * 2 * 0.01)
    assert evaluate_candidate([1] * 190, [1] * 190).verdict == "ship"
    decision = {"primary_margin": advice.supported_margin}
    assert build_test_report(results, decision=decision).verdict == "ship"


def test_advice_recommends_repeats_when_arms_differ_only_by_noise():
    arms = np.random.default_rng(0).normal(0.5, 0.1, (2, 150, 2))
    arms[1] += arms[0].mean() - arms[1].mean() - 0.006
    advice = evaluate_candidate(*arms.tolist()).advice
    assert (advice.helps, advice.cost_usd) == ("repeats", None)
    assert f"repeats: {2 + advice.more_repeats}" in advice.message


def test_zero_margin_gives_no_sample_size_advice():
    advice = evaluate_candidate(PASSES, PASSES, decision={"primary_margin": 0}).advice
    assert (advice.more_examples, advice.more_repeats) == (None, None)
    assert "No set of a practical size" in advice.message


def test_cost_is_null_when_few_calls_are_priced():
    results = build_results(
        repeat_three_times([1] * 30),
        repeat_three_times([1] * 30),
        calls=lambda *_: {"cost_usd": 0.01},
    )
    calls = results.calls.with_columns(cost_usd=pl.when(repeat=0).then("cost_usd"))
    assert compare_cost(results.calls, "candidate", Policy()).candidate_per_query == pytest.approx(
        0.01
    )
    assert compare_cost(calls, "candidate", Policy()).candidate_per_query is None
