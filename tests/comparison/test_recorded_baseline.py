"""`baseline: recorded`, from a decision log to a verdict."""

import json

import pytest

from tests.comparison.test_pairwise import prefer_longer_answer
from tests.support.judging import build_judge_config
from tests.support.projects import Workspace, build_doubling_cases
from tests.support.provider import ProviderServer


def build_recorded_cases(case_count):
    cases = build_doubling_cases(case_count)
    for n, case in enumerate(cases):
        recorded = {"outputs": case["outputs"], "model": "live", "cost_usd": 0.25}
        case["metadata"] = {"recorded": recorded | {"timestamp": f"2026-03-0{n % 2 + 1}T10:00:00Z"}}
    return cases


def test_production_answers_are_the_baseline_and_cost_no_call(tmp_path):
    workspace = Workspace(
        tmp_path,
        cases=build_recorded_cases(60),
        baseline="recorded",
        candidate={"model": "wrong-2"},
        repeats=3,
    )
    estimate = workspace.run_command("run", "--dry-run", "--json").json
    outcome = workspace.run_command("run", "--json")
    report = outcome.json
    assert estimate["calls"]["target"] == report["calls"]["target"] == 180
    assert (outcome.code, report["candidates"][0]["metrics"][0]["delta"]) == (20, -0.5)
    assert {line.split()[0] for line in (tmp_path / "calls.log").read_text().splitlines()} == {
        "wrong-2"
    }
    assert (report["arms"][0]["model"], report["early_stop"]) == ("live", None)
    assert "one sample from an earlier time (2026-03-01 to 2026-03-02)" in report["notes"][0]
    query = "select count(*) as n, sum(cost_usd) as usd from calls where arm = 'baseline'"
    assert workspace.run_command("sql", query, "--json").json == [{"n": 60, "usd": 15}]


def test_an_equal_candidate_ships_and_is_promoted(tmp_path):
    workspace = Workspace(tmp_path, cases=build_recorded_cases(400), baseline="recorded", repeats=2)
    assert workspace.run_command("run").code == 0
    assert workspace.run_command("promote", "--by", "owner", "--reason", "Equal").code == 0


@pytest.mark.parametrize(
    ("cases", "arguments", "message"),
    [
        ([*build_recorded_cases(3), build_doubling_cases(4)[3]], ["run"], "for 1 case: q3"),
        (build_recorded_cases(3), ["aa"], "`aa` needs new baseline calls"),
    ],
)
def test_what_needs_a_baseline_call_is_refused(tmp_path, cases, arguments, message):
    outcome = Workspace(tmp_path, cases=cases, baseline="recorded").run_command(*arguments)
    assert outcome.code == 2
    assert message in " ".join(outcome.err.split())


def test_a_log_with_no_references_is_decided_by_preference(tmp_path):
    records = [
        {"timestamp": "2026-03-01T10:00:00Z", "inputs": {"n": n}, "outputs": {"answer": "longer"}}
        | {"decision_id": f"d{n}"}
        for n in range(90)
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    with ProviderServer(prefer_longer_answer) as server:
        workspace = Workspace(
            tmp_path,
            app="def run(inputs, model, prompt):\n    return {'answer': model}",
            dataset="imported.jsonl",
            baseline="recorded",
            evaluators=[],
            repeats=1,
            judge=build_judge_config(server),
            metrics={"primary": "pairwise"},
        )
        workspace.run_command(
            "import-traces", tmp_path / "log.jsonl", "--out", tmp_path / "imported.jsonl"
        )
        assert workspace.run_command("run", "--dry-run").code == 0
        outcome = workspace.run_command("run", "--json")
    primary = outcome.json["candidates"][0]["metrics"][0]
    assert (outcome.code, primary["name"], primary["n"]) == (20, "pairwise", 90)


def test_a_recorded_provider_failure_is_a_missing_call(tmp_path):
    cases = build_recorded_cases(30)
    cases[0]["metadata"]["recorded"]["outputs"] = {"answer": "", "stop_reason": "error"}
    workspace = Workspace(tmp_path, cases=cases, baseline="recorded", repeats=1)
    workspace.run_command("run")
    query = "select example_id from calls where status = 'missing'"
    assert workspace.run_command("sql", query, "--json").json == [{"example_id": "q0"}]
