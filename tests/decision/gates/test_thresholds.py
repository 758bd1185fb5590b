import numpy as np
import pytest
import yaml

from tests.support.gates import build_gated_report, build_results
from tests.support.projects import Workspace
from upgrade_pipeline.config.schema.gates import Gates
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.gates.thresholds import suggest_gate_thresholds


def suggest_gates(cases, **gates):
    report = build_gated_report(cases, filler=0, kind="aa", **gates)
    return yaml.safe_load(report.calibration.gates_yaml)["gates"]


def simulate_two_arms(rng, probabilities, candidate_probabilities=None):
    def draw_symbols(probability):
        return "".join(str(int(draw < probability)) for draw in rng.random(3))

    pairs = zip(
        probabilities,
        probabilities if candidate_probabilities is None else candidate_probabilities,
        strict=True,
    )
    return {
        f"s{n % 4}/{n}": f"{draw_symbols(baseline)}>{draw_symbols(candidate)}"
        for n, (baseline, candidate) in enumerate(pairs)
    }


def draw_pass_probabilities(rng):
    return np.where(rng.random(200) < 0.2, rng.uniform(0.3, 0.95, 200), 1)


def test_system_with_no_noise_gets_the_strictest_gates():
    cases = {f"a/{n}": "111>111" for n in range(30)} | {"b/1": "000>000"}
    assert suggest_gates(cases) == {"max_drop": 0, "floors": {"a": 0, "b": 0}, "flips": "sign_off"}


def test_suggestion_preserves_noise_independent_gates():
    assert suggest_gates({"a/1": "111>111"}, critical=["a"])["critical"] == ["a"]


def test_slice_names_remain_strings_in_suggested_yaml():
    assert set(suggest_gates({"no/1": "111>111", "a: b/1": "111>111"})["floors"]) == {"no", "a: b"}


def test_suggested_gates_pass_source_run_and_fail_real_drop():
    rng = np.random.default_rng(0)
    probabilities = draw_pass_probabilities(rng)
    cases = simulate_two_arms(rng, probabilities)
    gates = suggest_gates(cases)
    assert "flips" not in gates
    assert all(
        gate_result.passed
        for gate_result in build_gated_report(cases, filler=0, **gates).best.gates
    )
    regressed_report = build_gated_report(
        simulate_two_arms(rng, probabilities, probabilities - 0.06), filler=0, **gates
    )
    assert not next(
        gate_result for gate_result in regressed_report.best.gates if gate_result.name == "max_drop"
    ).passed


def test_supported_margin_matches_zero_event_bound():
    cases = {f"a/{n}": "111>111" for n in range(30)}
    results = build_results(cases, filler=0)
    margin = suggest_gate_thresholds(results, Policy(metrics={"primary": "ok"})).supported_margin
    assert margin == pytest.approx(-(1 - 0.025 ** (1 / 30)), abs=0.01)


def test_graded_metric_gets_a_minimum_mean(tmp_path):
    project = Workspace(tmp_path, evaluators=["checks:half"], metrics={"primary": "half"})
    project.write_file("checks.py", "def half(outputs):\n    return 0.5\n")
    suggested_config = yaml.safe_load(
        project.run_command("aa", "--json").json["calibration"]["gates_yaml"]
    )
    assert Gates(**suggested_config["gates"]) == Gates(min={"half": 0.5})


@pytest.mark.slow
def test_suggested_gates_have_false_alarm_rate_of_at_most_five_percent():
    rng, alarm_count, trial_count = np.random.default_rng(1), 0, 400
    for _ in range(trial_count):
        probabilities = draw_pass_probabilities(rng)
        gates = suggest_gates(simulate_two_arms(rng, probabilities))
        rerun_report = build_gated_report(simulate_two_arms(rng, probabilities), filler=0, **gates)
        alarm_count += not all(gate_result.passed for gate_result in rerun_report.best.gates)
    print(f"{alarm_count} false alarms in {trial_count} trials")
    assert alarm_count / trial_count <= 0.05
