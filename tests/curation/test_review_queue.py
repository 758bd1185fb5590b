import json

import pytest

from tests.support.data_files import load_project_dataset
from tests.support.runs import run_comparison
from tests.support.traces import append_to_log, build_trace, create_live_project
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.project import load_project
from upgrade_pipeline.releases.promotion import promote_arm


@pytest.fixture
def project(tmp_path):
    project = create_live_project(tmp_path)
    append_to_log(
        project, [build_trace(n, is_correct=n not in (100, 101, 103, 105)) for n in range(100, 110)]
    )
    project.run_command("shadow")
    return project


def list_queued_ids(project, *options):
    return [
        item["decision_id"]
        for item in project.run_command("review", "list", "--json", *options).json
    ]


def test_queue_is_grouped_by_slice_and_cause_with_largest_group_first(project):
    text = project.run_command("review", "list").out
    assert text.index("odd, failed doubled: 3 decisions") < text.index("even, failed doubled: 1")
    assert list_queued_ids(project, "--slice", "even") == ["d100"]


def test_added_case_has_reviewer_answer_and_is_scored_on_baseline(project):
    project.commit_all()
    run_comparison(load_project(project.config_path), RunRequest(full=True))
    promote_arm(load_project(project.config_path), by="release-owner", reason="A test")
    project.update_config(baseline="promoted", candidate={"model": "wrong-101"}, repeats=3)
    before = (project.root / "cases.jsonl").read_text()

    assert project.run_command("review", "add", "d101", "--answer", "202").code == 0

    added_case = json.loads((project.root / "cases.jsonl").read_text().removeprefix(before))
    assert (added_case["inputs"], added_case["outputs"]) == ({"n": 101}, {"answer": "202"})
    assert "d101" not in list_queued_ids(project)
    report = run_comparison(load_project(project.config_path), RunRequest(full=True))
    (flip,) = (flip for flip in report.best.flips if flip.example_id == "live-d101")
    assert (flip.baseline_pass_rate, flip.candidate_pass_rate, flip.slices) == (1, 0, ["odd"])


def test_checks_and_overridden_inputs_preserve_types(project):
    project.update_config(evaluators=["golden"], metrics={"primary": "golden"})
    options = ["--expect", "approved=true", "--must-not", "route=auto", "--input", "who=a=b"]
    assert project.run_command("review", "add", "d103", "--id", "g7", *options).code == 0
    (case,) = (
        case
        for case in load_project_dataset(load_project(project.config_path)).cases
        if case.id == "g7"
    )
    assert case.inputs == {"n": 103, "who": "a=b"}
    assert (case.checks["expect"], case.checks["must_not"]) == (
        {"approved": True},
        {"route": "auto"},
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["add", "d101"], "--answer"),
        (["add", "d102", "--answer", "204"], "not in the review queue"),
        (["add", "d101", "--expect", "approve"], "KEY=VALUE"),
        (["add", "d101", "--answer", "202", "--id", "q1"], "q1"),
        (["add", "d101", "--expect", "approve=true"], "could never fail"),
        (["add", "d101", "--output", 'tool_calls=[{"name": "double"'], "not valid JSON"),
        (["drop"], "Specify what to drop"),
        (["drop", "d101", "d999"], "d999"),
        (["drop", "--slice", "billing"], "Nothing in the queue"),
    ],
)
def test_invalid_action_does_not_modify_queue_or_dataset(project, arguments, expected_message):
    before = list_queued_ids(project), (project.root / "cases.jsonl").read_text()
    outcome = project.run_command("review", *arguments)
    assert outcome.code == 2
    assert expected_message in outcome.err
    assert (list_queued_ids(project), (project.root / "cases.jsonl").read_text()) == before


def test_dropped_traces_are_not_requeued_when_log_is_reread(project):
    assert project.run_command("review", "drop", "--slice", "odd").out == "Dropped 3 decisions.\n"
    append_to_log(project, [build_trace(101, is_correct=False)], "again.jsonl")
    project.run_command("shadow")
    assert list_queued_ids(project) == ["d100"]


def test_added_case_accepts_expected_tool_calls(project):
    project.update_config(evaluators=["tool_calls"], metrics={"primary": "tool_calls"})
    calls = [{"name": "double", "arguments": {"n": 101}}]
    outcome = project.run_command(
        "review", "add", "d101", "--output", f"tool_calls={json.dumps(calls)}"
    )
    assert (outcome.code, outcome.err) == (0, "")
    added_case = json.loads((project.root / "cases.jsonl").read_text().splitlines()[-1])
    assert added_case["outputs"] == {"tool_calls": calls}


def test_case_inapplicable_to_primary_metric_is_added_with_warning(project):
    project.update_config(evaluators=["tool_calls", "contains"], metrics={"primary": "tool_calls"})
    outcome = project.run_command("review", "add", "d101", "--answer", "202")
    assert outcome.code == 0
    assert "gives tool_calls nothing to check" in outcome.err


def test_long_text_without_spaces_is_truncated_not_omitted(project):
    append_to_log(project, [build_trace(200, outputs={"answer": "不知道" * 200})])
    project.run_command("shadow")
    assert '{"answer":"不知道不知道' in project.run_command("review", "list").out
