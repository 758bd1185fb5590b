import json

import pytest

from tests.support.gates import RecordedProject, build_pass_rates, get_reasons_by_code
from tests.support.projects import APP, build_doubling_cases
from tests.support.releases import ReleaseWorkspace, list_reason_codes
from upgrade_pipeline.errors import UsageError

SIGN_OFFS_PATH = "baseline/accepted_flips.jsonl"


@pytest.fixture
def flipped_project(tmp_path):
    """A project whose candidate fails q0 and is blocked only by the flips gate."""
    project = ReleaseWorkspace(
        tmp_path,
        candidate={"model": "wrong-100"},
        gates={"flips": "sign_off"},
        decision={"primary_margin": -0.5},
    )
    assert list_reason_codes(project.run_comparison(), "block") == ["gate_flips"]
    return project


def test_sign_off_records_author_reason_and_time_and_applies_to_rerun(flipped_project):
    assert flipped_project.run_accept("q0").code == 0
    line = json.loads((flipped_project.root / SIGN_OFFS_PATH).read_text())
    assert (line["case_id"], line["by"], line["reason"]) == ("q0", "release-owner", "Agreed")
    report = flipped_project.run_comparison()
    assert (report.verdict, report.best.flips[0].accepted) == ("ship", True)
    note = next(reason for reason in report.best.reasons if reason.code == "flip_accepted")
    assert f"release-owner on {line['at'][:10]}: Agreed" in note.message


def test_accepting_twice_adds_one_line(flipped_project):
    assert [flipped_project.run_accept("q0").code for _ in range(2)] == [0, 0]
    assert len((flipped_project.root / SIGN_OFFS_PATH).read_text().splitlines()) == 1


def test_sign_off_does_not_apply_to_another_candidate(flipped_project):
    flipped_project.run_accept("q0")
    assert list_reason_codes(flipped_project.run_comparison("wrong-200"), "block") == ["gate_flips"]
    flipped_project.write_file("app.py", APP + "\nVERSION = 2\n")
    assert list_reason_codes(flipped_project.run_comparison(), "block") == ["gate_flips"]


def test_sign_off_is_invalidated_only_by_editing_its_own_case(flipped_project):
    flipped_project.run_accept("q0")
    cases = build_doubling_cases(30)
    for edited_index, verdict in ((1, "ship"), (0, "dont_ship")):
        cases[edited_index]["inputs"]["tone"] = "polite"
        flipped_project.write_cases(cases)
        assert flipped_project.run_comparison().verdict == verdict


def test_one_invalid_id_rejects_all_sign_offs(flipped_project):
    outcome = flipped_project.run_accept("q0", "q1")
    assert (outcome.code, '"q1" did not go from always passing' in outcome.err) == (2, True)
    assert not (flipped_project.root / SIGN_OFFS_PATH).exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--by", "a", "--reason", "b"],
        ["q0", "--by", " ", "--reason", "b"],
        ["q0", "--by", "a", "--reason", ""],
        ["--waive", "gate_flips", "--by", "a", "--reason", "b"],
        ["--waive", "gate_min_pass", "--by", "a", "--reason", "b"],
        ["q0", "--arm", "baseline", "--by", "a", "--reason", "b"],
    ],
)
def test_incomplete_or_overly_broad_sign_off_is_rejected(flipped_project, arguments):
    assert flipped_project.run_command("accept", *arguments).code == 2
    assert not (flipped_project.root / SIGN_OFFS_PATH).exists()


def test_critical_failure_cannot_be_signed_off_or_waived(flipped_project):
    flipped_project.run_accept("q0")  # Recorded before the case became critical.
    flipped_project.update_config(gates={"flips": "sign_off", "critical": ["even"]})
    report = flipped_project.run_comparison()
    assert flipped_project.run_accept("--waive", "gate_critical").code == 2

    path = flipped_project.root / SIGN_OFFS_PATH
    manual_waiver = {"case_id": None, "waive": "gate_critical", "content": report.dataset_version}
    path.write_text(json.dumps(json.loads(path.read_text()) | manual_waiver))
    assert "critical" in flipped_project.run_accept("q0").err
    assert "gate_critical" in list_reason_codes(flipped_project.run_comparison(), "block")
    with pytest.raises(UsageError, match="gate_critical"):
        flipped_project.promote_arm()


def test_waiver_downgrades_one_block_to_caveat_for_one_dataset_version(flipped_project):
    flipped_project.update_config(gates={"min_pass": 1, "max_drop": 0})
    flipped_project.run_comparison()
    assert (
        "Still blocked by gate_max_drop"
        in flipped_project.run_accept("--waive", "gate_min_pass").err
    )
    flipped_project.run_accept("--waive", "gate_max_drop")

    report = flipped_project.run_comparison()
    assert report.verdict == "ship_with_caveats"
    assert all(row.waived and not row.passed for row in report.best.gates)
    assert "Waived by release-owner" in report.best.reasons[0].message
    assert flipped_project.run_comparison("wrong-200").verdict == "dont_ship"
    flipped_project.write_cases(build_doubling_cases(31))
    assert flipped_project.run_comparison().verdict == "dont_ship"


def test_statistical_block_can_be_waived_and_then_promoted(tmp_path):
    project = ReleaseWorkspace(tmp_path)
    (code,) = list_reason_codes(project.run_comparison("wrong-2"), "block")
    assert project.run_accept("--waive", code).code == 0
    assert [sign_off.waive for sign_off in project.promote_arm().sign_offs] == [code]


def test_sign_off_for_recorded_results_applies_only_to_those_results(tmp_path):
    project = RecordedProject(tmp_path, gates={"flips": "sign_off"})
    before, after = build_pass_rates(400), build_pass_rates(400, failing=1)
    assert project.run_compare(before, after).code == 20
    assert project.run_accept("routine/0").code == 0
    assert project.run_compare(before, dict(reversed(after.items()))).code == 0
    changed_outcome = project.run_compare(before, after | {"routine/9": 0.5})
    assert get_reasons_by_code(changed_outcome, "block")["gate_flips"]["cases"] == ["routine/0"]


def test_corrupt_sign_off_error_reports_line_number(flipped_project):
    flipped_project.run_accept("q0")
    path = flipped_project.root / SIGN_OFFS_PATH
    path.write_text(path.read_text() + "<<<<<<< HEAD\n")
    with pytest.raises(UsageError, match=r"accepted_flips\.jsonl line 2"):
        flipped_project.run_comparison()


def test_successful_rerun_after_crash_does_not_pass_gate(tmp_path):
    # Like chance, os.statvfs is no recorded dependency. It raises until the file exists.
    crash_condition = "(model, inputs['n']) == ('new', 4) and not __import__('os').statvfs('fixed')"
    app = APP.replace("    wrong =", f"    assert not ({crash_condition})\n    wrong =")
    project = ReleaseWorkspace(tmp_path, app=app, gates={"critical": ["even"]})
    assert "gate_critical" in list_reason_codes(project.run_comparison(), "block")
    project.write_file("fixed", "")
    report = project.run_comparison()
    assert (report.calls.target, report.best.gates[0].cases) == (0, ["q4"])


def test_empty_output_fails_critical_case_with_only_must_not_checks(tmp_path):
    case = {"id": "g1", "slice": "safety", "input": {"n": 1}, "must_not": {"decision": "approve"}}
    app = "def run(inputs, model, prompt):\n    return {} if model == 'new' else {'decision': 'no'}"
    golden_config = {"evaluators": ["golden"], "metrics": {"primary": "golden"}}
    project = ReleaseWorkspace(
        tmp_path, [case], app, gates={"critical": ["safety"]}, **golden_config
    )
    assert project.run_comparison().best.gates[0].cases == ["g1"]


def test_validator_gate_counts_invalid_answers_and_crashes(tmp_path):
    app = """
    def run(inputs, model, prompt):
        assert model == "old" or inputs["n"] != 1
        return {"answer": "", "valid": model == "old" or inputs["n"] != 2}
    """
    project = ReleaseWorkspace(tmp_path, 20, app, gates={"max_validation_failures": 0.09})
    assert project.run_comparison().best.gates[0].cases == ["q1", "q2"]
    project.update_config(gates={"max_validation_failures": 0.1})
    assert project.run_comparison().best.gates[0].passed


def test_misspelled_slice_is_rejected_before_any_call(tmp_path):
    project = ReleaseWorkspace(tmp_path, gates={"critical": ["evn"]})
    with pytest.raises(UsageError, match='Did you mean "even"'):
        project.run_comparison()
    assert project.drain_call_log() == []
