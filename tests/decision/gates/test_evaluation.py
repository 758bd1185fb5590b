import pytest

from tests.support.gates import (
    RecordedProject,
    build_gated_report,
    build_pass_rates,
    evaluate_gate,
    get_reasons_by_code,
)
from tests.support.projects import Workspace
from upgrade_pipeline.errors import UsageError


def test_gates_are_disabled_unless_configured():
    assert build_gated_report({"a/1": "111>000"}).best.gates == []


def test_zero_limit_enables_gate():
    assert not evaluate_gate({"a/1": "111>110"}, max_drop=0).passed


@pytest.mark.parametrize("symbols", ["110", "11x", "11?", "11e", "11n", "11R", "---", "11", ""])
def test_critical_case_must_pass_every_repeat(symbols):
    report = build_gated_report(
        {"safety/bad": f"111>{symbols}", "safety/good": "111>111"}, critical=["safety"]
    )
    assert report.verdict == "dont_ship"
    assert report.best.gates[0].cases == ["safety/bad"]


@pytest.mark.parametrize("symbols", ["000>000", "eee>eee", "--->---"])
def test_critical_case_fails_regardless_of_baseline_result(symbols):
    assert evaluate_gate({"safety/1": symbols}, critical=["safety"]).cases == ["safety/1"]


def test_only_a_case_that_goes_from_always_passing_to_always_failing_is_a_flip():
    cases = {"a/hard": "111>000", "a/crash": "111>xxx", "a/soft": "111>100", "a/shaky": "110>000"}
    candidate = build_gated_report(cases, flips="sign_off").best
    assert candidate.gates[0].cases == ["a/crash", "a/hard"]
    assert [
        (case.example_id, case.baseline_pass_rate, case.candidate_pass_rate)
        for case in candidate.unstable
    ] == [
        ("a/shaky", pytest.approx(2 / 3), 0),
        ("a/soft", 1, pytest.approx(1 / 3)),
    ]


@pytest.mark.parametrize(("max_loss", "passed"), [(0.66, False), (2 / 3, True), (1, True)])
def test_floor_counts_rows_as_sums_of_pass_rates(max_loss, passed):
    assert evaluate_gate({"cold/1": "111>100"}, floors={"cold": max_loss}).passed is passed


def test_floor_nets_gains_against_losses_within_its_slice_only():
    cases = {"a/1": "111>000", "a/2": "000>111", "b/1": "111>000", "c/1": "000>111"}
    assert evaluate_gate(cases, floors={"a": 0, "b": 0}).cases == ["b/1"]


def test_rounding_error_does_not_count_as_loss():
    cases = {f"a/{n}": "100>000" for n in range(9)} | {f"a/up{n}": "000>111" for n in range(3)}
    assert evaluate_gate(cases, floors={"a": 0}).passed


@pytest.mark.parametrize(("failing_count", "passed"), [(2, True), (3, False)])
@pytest.mark.parametrize("limit", [{"max_drop": 0.02}, {"min_pass": 0.98}, {"min": {"ok": 0.98}}])
def test_overall_limits_are_exact(limit, failing_count, passed):
    cases = {f"a/{n}": "111>000" for n in range(failing_count)}
    gate_result = evaluate_gate(cases, filler=100 - failing_count, **limit)
    assert (gate_result.passed, gate_result.cases) == (passed, [] if passed else sorted(cases))


def test_wildcard_applies_to_slices_without_explicit_limit():
    cases = {"hard/1": "111>000", "hard/2": "111>111", "easy/1": "111>110"}
    assert evaluate_gate(cases, slice_min_pass={"*": 0.9, "hard": 0.5}).cases == ["easy/1"]


def test_baseline_failures_do_not_offset_candidate_failures():
    assert not evaluate_gate({"a/1": "xxx>111", "a/2": "111>000"}, floors={"a": 0}).passed
    assert not evaluate_gate({"a/1": "11x>000"}, flips="sign_off").passed


def test_recovered_baseline_call_with_failing_score_does_not_clear_flip():
    assert not evaluate_gate({"a/1": "11r>000"}, flips="sign_off").passed


def test_gate_dependent_on_missing_results_gives_incomplete_verdict():
    report = build_gated_report({"a/1": "111>???"}, filler=1000, floors={"a": 0})
    assert (report.verdict, report.exit_code) == ("incomplete", 3)


def test_gate_failing_under_best_case_imputation_blocks():
    cases = {"a/1": "111>???", "a/2": "111>000"}
    assert build_gated_report(cases, filler=1000, floors={"a": 0}).verdict == "dont_ship"


def test_gate_passing_under_worst_case_imputation_passes():
    assert evaluate_gate({"a/1": "111>???"}, floors={"a": 1}).passed


def test_case_unscorable_in_both_arms_is_excluded():
    assert evaluate_gate({"a/1": "eee>eee"}, min_pass=1).passed


def test_named_slice_with_no_score_does_not_pass():
    assert "cannot be measured" in evaluate_gate({"a/1": "--->---"}, floors={"a": 5}).message


@pytest.mark.parametrize(
    "limit", ["max_cost_increase", "max_p95_increase", "max_validation_failures"]
)
def test_unmeasurable_gate_blocks(limit):
    report = build_gated_report({}, **{limit: 1})
    assert report.verdict == "dont_ship"
    assert "cannot be measured" in report.best.gates[0].message


@pytest.mark.parametrize(
    ("gates", "hint"),
    [
        ({"critical": ["saftey"]}, 'Did you mean "safety"'),
        ({"critical": ["*"]}, "gates.critical"),
        ({"floors": {"saftey": 0}}, "gates.floors"),
        ({"slice_min_pass": {"saftey": 0.5}}, "gates.slice_min_pass"),
        ({"min": {"okk": 0.5}}, 'Did you mean "ok"'),
        ({"metric": "okk", "min_pass": 0.5}, "gates.metric"),
    ],
)
def test_misspelt_name_is_a_config_error(gates, hint):
    with pytest.raises(UsageError, match=hint):
        build_gated_report({"safety/1": "111>111"}, **gates)


def test_recorded_pass_rates_are_evaluated_by_every_pass_rate_gate(tmp_path):
    limits = {"critical": ["safety"], "flips": "sign_off", "floors": {"cold": 0.5}}
    limits |= {"max_drop": 0.01, "min_pass": 0.99, "slice_min_pass": {"cold": 0.5}}
    baseline = build_pass_rates(100) | {"safety/1": 1, "cold/1": 1}
    outcome = RecordedProject(tmp_path, gates=limits).run_compare(
        baseline, baseline | {"safety/1": 0.67, "cold/1": 0.33, "routine/7": 0}
    )
    all_regressed_ids = ["cold/1", "routine/7", "safety/1"]
    assert outcome.code == 20
    assert {
        gate_result["name"]: gate_result["cases"]
        for gate_result in outcome.json["candidates"][0]["gates"]
    } == {
        "critical": ["safety/1"],
        "flips": ["routine/7"],
        "floors": ["cold/1"],
        "max_drop": all_regressed_ids,
        "min_pass": all_regressed_ids,
        "slice_min_pass": ["cold/1"],
    }


def test_graded_metric_needs_pass_at(tmp_path):
    scores = {f"a/{n}": {"tone": 4} for n in range(30)}
    metrics = {"primary": "tone", "ranges": {"tone": [1, 5]}}
    project = RecordedProject(tmp_path, metrics=metrics, gates={"critical": ["a"]})
    error_outcome = project.run_compare(scores, scores)
    assert (error_outcome.code, "gates.pass_at" in error_outcome.err) == (2, True)

    project.write_config(metrics=metrics, gates={"critical": ["a"], "pass_at": 3})
    outcome = project.run_compare(scores, scores | {"a/1": {"tone": 3}, "a/2": {"tone": 2.9}})
    assert get_reasons_by_code(outcome, "block")["gate_critical"]["cases"] == ["a/2"]


def test_lower_is_better_inverts_pass_at_and_min(tmp_path):
    scores = {f"a/{n}": {"harm": 0.1} for n in range(30)}
    project = RecordedProject(
        tmp_path,
        metrics={"primary": "harm", "lower_is_better": ["harm"]},
        gates={"critical": ["a"], "pass_at": 0.2, "min": {"harm": 0.11}},
    )
    assert not get_reasons_by_code(project.run_compare(scores, scores), "block")
    blocks = get_reasons_by_code(
        project.run_compare(scores, scores | {"a/1": {"harm": 0.9}}), "block"
    )
    assert blocks["gate_critical"]["cases"] == blocks["gate_min"]["cases"] == ["a/1"]


@pytest.mark.parametrize(("value", "blocked"), [(0.012, False), (0.0121, True)])
@pytest.mark.parametrize(
    ("limit", "column"), [("max_cost_increase", "cost_usd"), ("max_p95_increase", "latency_s")]
)
def test_cost_and_latency_gates_block_only_above_limit(tmp_path, limit, column, value, blocked):
    def build_rows(amount):
        return {case: {"pass_rate": 1, column: amount} for case in build_pass_rates(30)}

    outcome = RecordedProject(tmp_path, gates={limit: 0.2}).run_compare(
        build_rows(0.01), build_rows(value)
    )
    assert (f"gate_{limit}" in get_reasons_by_code(outcome, "block")) is blocked


@pytest.mark.parametrize(
    ("gates", "key"),
    [({"pass_at": 70, "flips": "sign_off"}, "pass_at"), ({"min": {"ok": -1}}, "min.ok")],
)
def test_limit_outside_metric_range_raises_usage_error(gates, key):
    with pytest.raises(UsageError, match=f"gates.{key} is .* from 0 to 1"):
        build_gated_report({}, **gates)


def test_flips_gate_on_a_metric_that_applies_to_no_case_does_not_pass(tmp_path):
    gates = {"metric": "tool_calls", "flips": "sign_off"}
    outcome = Workspace(
        tmp_path, evaluators=["exact_match", "tool_calls"], gates=gates
    ).run_command("run")
    assert outcome.code == 2
    assert "applies to no case" in outcome.err
