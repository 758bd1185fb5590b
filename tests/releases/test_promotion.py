import json
import shutil

import pytest

from tests.support.gates import RecordedProject, build_pass_rates
from tests.support.projects import APP, build_doubling_cases
from tests.support.releases import ReleaseWorkspace
from upgrade_pipeline.errors import UsageError

SIGN_OFF_OPTIONS = ("--by", "release-owner", "--reason", "Better")


@pytest.fixture
def project(tmp_path):
    return ReleaseWorkspace(
        tmp_path, decision={"primary_margin": -0.5}, gates={"flips": "sign_off"}
    )


@pytest.fixture
def promoted_project(project):
    project.run_comparison()
    project.promote_arm(release="v1")
    project.update_config(baseline="promoted", candidate={"model": "newer"})
    project.drain_call_log()
    return project


def delete_local_store(project):
    shutil.rmtree(project.root / ".upgrade-pipeline")


def test_baseline_files_contain_no_inputs_outputs_or_errors(tmp_path):
    app = """
    def run(inputs, model, prompt):
        if inputs["n"] == 0:
            raise ValueError("PRIVATE error")
        return {"answer": "PRIVATE", "tool_calls": [{"name": "find", "arguments": inputs}]}
    """
    cases = [
        {"inputs": {"n": n, "who": "PRIVATE"}, "outputs": {"answer": "PRIVATE"}} for n in range(20)
    ]
    project = ReleaseWorkspace(
        tmp_path, cases, app, slice_by=["who"], decision={"primary_margin": -0.5}
    )
    project.run_comparison()
    project.promote_arm()
    files = project.read_baseline_files()
    ids = [json.loads(line)["id"] for line in files["baseline/cases.jsonl"].splitlines()]
    assert (len(ids), ids) == (20, sorted(ids))
    assert "PRIVATE" not in "".join(files.values())


def test_cases_file_diff_contains_only_changed_cases(promoted_project):
    before = set(promoted_project.read_baseline_files()["baseline/cases.jsonl"].splitlines())
    promoted_project.run_comparison("wrong-20")
    promoted_project.run_accept("q0", "q20")
    release = promoted_project.promote_arm()
    files = promoted_project.read_baseline_files()
    changed_lines = set(files["baseline/cases.jsonl"].splitlines()) - before
    assert {json.loads(line)["id"] for line in changed_lines} == {"q0", "q20"}
    assert files["baseline/accepted_flips.jsonl"] == ""
    assert [sign_off.case_id for sign_off in release.sign_offs] == ["q0", "q20"]


def test_run_does_not_modify_baseline(promoted_project):
    before = promoted_project.read_baseline_files()
    promoted_project.run_comparison()
    assert promoted_project.read_baseline_files() == before


def test_blocked_arm_is_rejected_after_its_gate_is_removed(project):
    project.run_comparison("wrong-100")
    project.update_config(gates={})
    with pytest.raises(UsageError, match="gate_flips"):
        project.promote_arm()
    assert project.read_baseline_files() == {}


def test_gates_added_after_run_apply_to_promotion(project):
    project.update_config(gates={})
    project.run_comparison("wrong-100")
    project.update_config(gates={"critical": ["even"]})
    with pytest.raises(UsageError, match="gate_critical"):
        project.promote_arm()


def test_blocked_arm_is_rejected_when_another_arm_ships(project):
    project.update_config(candidate={"model": "wrong-100"}, adapted_candidate={"model": "new"})
    project.run_comparison()
    with pytest.raises(UsageError, match="is blocked"):
        project.promote_arm(arm="candidate")
    assert project.promote_arm().arm.arm == "adapted_candidate"


def test_baseline_arm_or_aa_run_cannot_bypass_gates(promoted_project):
    promoted_project.update_config(baseline={"model": "wrong-100"})
    for request, arm in (({}, "baseline"), ({"aa": True}, None)):
        promoted_project.run_comparison(**request)
        with pytest.raises(UsageError, match="has not passed the gates"):
            promoted_project.promote_arm(arm=arm)


def test_first_release_can_be_baseline_arm(project):
    project.run_comparison("wrong-2")
    assert project.promote_arm(arm="baseline").arm.model == "old"


def test_run_without_verdict_is_rejected(project):
    assert project.run_comparison(max_calls=10).verdict == "incomplete"
    with pytest.raises(UsageError, match="no verdict"):
        project.promote_arm()


def test_results_with_missing_case_are_rejected(tmp_path):
    project = RecordedProject(tmp_path)
    assert project.run_compare(build_pass_rates(500), build_pass_rates(499)).code in (0, 10)
    assert "lacks results for 1 case" in project.run_command("promote", *SIGN_OFF_OPTIONS).err


def test_blocking_caveats_prevent_promotion_until_waived(tmp_path):
    project = ReleaseWorkspace(tmp_path, decision={"caveats_block": True})
    project.run_comparison()
    with pytest.raises(UsageError, match="too_small"):
        project.promote_arm()
    project.run_accept("--waive", "too_small")
    assert project.promote_arm().arm.model == "new"


def test_comparison_against_replaced_release_is_rejected(promoted_project):
    stale_comparison_id = promoted_project.run_comparison("one").comparison_id
    promoted_project.run_comparison("other")
    promoted_project.promote_arm()
    with pytest.raises(UsageError, match='made against release "v1"'):
        promoted_project.promote_arm(stale_comparison_id)


def test_repeated_promotion_is_idempotent(promoted_project):
    before = promoted_project.read_baseline_files()
    assert (
        promoted_project.promote_arm().name
        == promoted_project.promote_arm(release="v1").name
        == "v1"
    )
    assert promoted_project.read_baseline_files() == before


def test_duplicate_release_name_is_rejected(promoted_project):
    promoted_project.run_comparison()
    with pytest.raises(UsageError, match="promote v1"):
        promoted_project.promote_arm(release="v1")


def test_misspelled_release_error_suggests_closest_name(promoted_project):
    with pytest.raises(UsageError, match='Did you mean "v1"'):
        promoted_project.promote_arm("v11")


def test_user_files_in_baseline_directory_are_preserved(project):
    project.run_comparison()
    project.write_file("baseline/cases.jsonl", "mine")
    with pytest.raises(UsageError, match="belongs to no release"):
        project.promote_arm()
    (project.root / "baseline/cases.jsonl").rename(project.root / "baseline/notes.txt")
    project.promote_arm()
    assert project.read_baseline_files()["baseline/notes.txt"] == "mine"


def test_rollback_and_history_require_only_committed_files(promoted_project):
    first_release_cases = promoted_project.read_baseline_files()["baseline/cases.jsonl"]
    promoted_project.run_comparison("wrong-100")
    promoted_project.run_accept("q0")
    promoted_project.promote_arm(release="v2")
    delete_local_store(promoted_project)

    assert promoted_project.run_command("promote", "v1", *SIGN_OFF_OPTIONS).code == 0
    assert promoted_project.read_baseline_files()["baseline/cases.jsonl"] == first_release_cases
    assert [release.restores for release in promoted_project.project.releases.load_history()] == [
        None,
        None,
        1,
    ]
    delete_local_store(promoted_project)
    rows = promoted_project.run_command(
        "sql", "select * from baselines order by promoted_at", "--json"
    ).json
    assert [(row["release"], row["model"]) for row in rows] == [
        ("v1", "new"),
        ("v2", "wrong-100"),
        ("v1", "new"),
    ]


def test_clean_checkout_calls_baseline_only_for_changed_cases(promoted_project):
    delete_local_store(promoted_project)
    cases = build_doubling_cases(31)
    cases[1]["inputs"]["tone"] = "polite"
    promoted_project.write_cases(cases[:2] + cases[3:])
    report = promoted_project.run_comparison("wrong-30")
    assert {call for call in promoted_project.drain_call_log() if call.startswith("new ")} == {
        "new 1",
        "new 30",
    }
    assert report.best.gates[0].cases == ["q0", "q30"]
    assert report.deleted_cases == ["q2"]


def test_recorded_baseline_preserves_cost_and_error_rate(tmp_path):
    app = APP.replace("    wrong =", "    assert inputs['n'] != 3\n    wrong =")
    project = ReleaseWorkspace(tmp_path, app=app, decision={"primary_margin": -0.5})
    project.write_file("pricing.yaml", "old: {input: 2, output: 8}\nnew: {input: 2, output: 8}\n")
    live = project.run_comparison().best
    project.promote_arm()
    project.update_config(baseline="promoted")
    recorded = project.run_comparison().best
    assert recorded.cost.baseline_per_query == pytest.approx(live.cost.candidate_per_query)
    assert recorded.behavior.error_rate.baseline == live.behavior.error_rate.candidate > 0
    assert recorded.metrics[0].baseline == live.metrics[0].candidate


def test_code_committed_after_its_promotion_is_found_for_new_cases(project):
    project.commit_all()
    project.write_file("app.py", APP + "\nVERSION = 2\n")
    project.run_comparison()
    assert "no git commit" in project.promote_arm().warnings[0]
    project.commit_all()

    project.update_config(baseline="promoted")
    project.write_file("app.py", APP.replace("wrong = ", "wrong = inputs['n'] == 30 or "))
    project.write_cases(build_doubling_cases(31))
    assert project.run_comparison().best.gates[0].cases == ["q30"]


def test_uncommitted_release_code_is_not_replaced_by_working_tree(promoted_project):
    promoted_project.write_file("app.py", APP + "\nVERSION = 2\n")
    assert promoted_project.run_comparison().verdict == "ship"
    promoted_project.write_cases(build_doubling_cases(31))
    with pytest.raises(UsageError, match="v1"):
        promoted_project.run_comparison()


def test_cases_file_with_checksum_mismatch_is_rejected(promoted_project):
    path = promoted_project.root / "baseline/cases.jsonl"
    path.write_text(path.read_text().replace("1.0", "0.0", 1))
    with pytest.raises(UsageError, match=r"cases\.jsonl is not the one promoted"):
        promoted_project.run_comparison()


def test_crlf_checkout_loads_identical_scores(promoted_project):
    before = promoted_project.project.releases.load_state()
    for name, text in promoted_project.read_baseline_files().items():
        (promoted_project.root / name).write_text(text, newline="\r\n")
    assert promoted_project.project.releases.load_state().scores.equals(before.scores)


def test_newer_format_version_is_rejected(promoted_project):
    path = promoted_project.root / "baseline/release.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"schema_version": 99}))
    with pytest.raises(UsageError, match="format version 99"):
        promoted_project.run_comparison()


def test_promote_finish_completes_early_stopped_run(tmp_path):
    project = ReleaseWorkspace(tmp_path, 1200, repeats=2)
    assert project.run_comparison().stopped_early
    rejected = project.run_command("promote", *SIGN_OFF_OPTIONS)
    assert (rejected.code, "--finish" in rejected.err) == (2, True)
    finished = project.run_command("promote", "--finish", "--json", *SIGN_OFF_OPTIONS)
    assert finished.json["metrics"]["exact_match"]["n"] == 1200
    assert len(project.drain_call_log()) == 1200 * 2 * 2


@pytest.mark.slow
def test_promote_finish_rejects_code_changed_since_run(tmp_path):
    project = ReleaseWorkspace(tmp_path, 1200, repeats=2)
    assert project.run_comparison().stopped_early
    project.write_file("app.py", APP + "\nVERSION = 2\n")
    assert "has changed since" in project.run_command("promote", "--finish", *SIGN_OFF_OPTIONS).err
    assert project.read_baseline_files() == {}


def test_caveats_block_enabled_after_run_applies_to_promotion(project):
    project.update_config(decision={"primary_margin": -0.02})
    assert project.run_comparison().verdict == "ship_with_caveats"
    project.update_config(decision={"primary_margin": -0.02, "caveats_block": True})
    with pytest.raises(UsageError, match="is blocked"):
        project.promote_arm()


def test_critical_failure_error_does_not_suggest_sign_off(project):
    project.update_config(gates={"critical": ["even"]})
    project.run_comparison("wrong-100")
    with pytest.raises(UsageError, match=r"is blocked\. Fix it\.\n"):
        project.promote_arm()


def test_promotion_warns_when_baseline_arm_differs_from_release(promoted_project):
    promoted_project.run_comparison()
    assert "not gated" not in str(promoted_project.promote_arm(release="v2").warnings)
    promoted_project.update_config(baseline={"model": "wrong-20"})
    promoted_project.run_comparison("wrong-20")
    assert 'other settings than "v2"' in promoted_project.promote_arm().warnings[0]


def test_rolled_back_release_is_restored_only_by_name(promoted_project):
    promoted_project.run_comparison()
    promoted_project.promote_arm(release="v2")
    promoted_project.promote_arm("v1")
    with pytest.raises(UsageError, match="promote v2"):
        promoted_project.promote_arm()
    assert promoted_project.promote_arm("v2").restores == 2


@pytest.mark.parametrize(("priced_count", "expected_cost"), [(26, None), (27, 0.5)])
def test_release_cost_matches_report_cost(tmp_path, priced_count, expected_cost):
    rows = {
        case: {"pass_rate": 1, "cost_usd": 0.5 if n < priced_count else None}
        for n, case in enumerate(build_pass_rates(30))
    }
    project = RecordedProject(tmp_path)
    report_cost = project.run_compare(rows, rows).json["candidates"][0]["cost"][
        "candidate_per_query"
    ]
    assert project.run_command("promote", *SIGN_OFF_OPTIONS).code == 0
    release_cost = json.loads((tmp_path / "baseline/release.json").read_text())["cost_per_query"]
    assert release_cost == report_cost == expected_cost
