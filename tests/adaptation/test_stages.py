"""`adapt` on synthetic projects, with a scripted proposer behind the real SDKs."""

import json
import re
import subprocess
import threading

import pytest

from tests.support.adaptation import (
    PROMPT,
    REPAIR,
    create_workspace,
    format_reply,
    propose_repair,
    run_adaptation,
)
from tests.support.projects import build_command_line
from tests.support.provider import Fault, MockResponse, ProviderServer
from tests.support.runs import run_workspace
from upgrade_pipeline.errors import UsageError

pytestmark = pytest.mark.slow

SIGN_OFF = ("--by", "owner", "--reason", "test")


@pytest.fixture
def server():
    with ProviderServer(propose_repair) as provider_server:
        yield provider_server


def list_prompt_files(workspace):
    return sorted(path.name for path in (workspace.root / "prompts").iterdir())


def test_command_repairs_a_format_regression_and_ships_on_the_test_split(tmp_path, server):
    workspace = create_workspace(tmp_path, server, vendor="anthropic")
    result = workspace.run_command("adapt", "--json")
    report, adaptation = result.json, result.json["adaptation"]
    splits = adaptation["splits"]
    assert (result.code, report["verdict"]) == (0, "ship")
    assert adaptation["prompt_path"] == "prompts/double@v2.txt"
    assert (tmp_path / "prompts/double@v2.txt").read_text() == f"{PROMPT}{REPAIR}\n"
    assert (tmp_path / "prompts/double@v1.txt").read_text() == PROMPT
    assert f"\n+{REPAIR}" in result.err
    assert "Proposal 1: " in result.err
    assert sorted(case_id for ids in splits.values() for case_id in ids) == sorted(
        f"q{n}" for n in range(400)
    )
    assert report["candidates"][0]["metrics"][0]["n"] == len(splits["test"])
    calls = workspace.drain_call_log()
    assert len(set(calls)) == len(calls) == report["calls"]["target"] < 3 * 800
    shown_ids = {f"q{n}" for call in server.calls for n in re.findall(r'"n":(\d+)', call.text)}
    assert shown_ids and shown_ids <= set(splits["train"])
    assert re.search(r"in common:\n- .*100% of those on exact_match", server.calls[0].text)

    page = workspace.run_command("report").out
    assert "prompt: prompts/double@v2.txt" in page.replace("\\", "")
    assert "used 1 time" in page
    assert "cost per query from" in page
    refusal = workspace.run_command("promote", *SIGN_OFF)
    assert (refusal.code, "test split" in refusal.err) == (2, True)

    full_report = run_workspace(workspace, candidate_prompts=[adaptation["prompt_path"]])
    assert full_report.verdict == "ship"
    assert not set(workspace.drain_call_log()) & set(calls)


def test_rerun_makes_no_call_and_counts_another_use(tmp_path, server):
    workspace = create_workspace(tmp_path, server, cases=80)
    first = run_adaptation(workspace).adaptation
    workspace.drain_call_log()
    second = run_adaptation(workspace).adaptation
    assert (workspace.drain_call_log(), len(server.calls)) == ([], 1)
    assert (first.test_use_count, second.test_use_count) == (1, 2)
    assert (second.prompt_path, second.splits) == (first.prompt_path, first.splits)


def test_test_cases_do_not_affect_the_search(tmp_path, server):
    workspace = create_workspace(tmp_path / "first", server, cases=80)
    first = run_adaptation(workspace).adaptation
    cases = list(map(json.loads, (workspace.root / "cases.jsonl").read_text().splitlines()))
    for case in cases:
        if case["id"] in first.splits.test:
            case["outputs"] = {"answer": "digits only"}
    report = run_adaptation(create_workspace(tmp_path / "second", server, cases=cases))
    assert report.adaptation == first
    assert server.calls[0].body == server.calls[1].body


def test_invalid_proposals_are_never_tried_and_the_original_is_decided(tmp_path, server):
    replies = iter(
        [
            format_reply(REPAIR),
            format_reply(PROMPT, REPAIR * 100),
            format_reply(PROMPT, REPAIR, " ".join(str(2 * n) for n in range(80))),
            MockResponse(propose_repair(None), stop="refusal"),
        ]
    )
    server.script = lambda _: next(replies)
    workspace = create_workspace(tmp_path, server, cases=80, adaptation={"max_proposals": 4})
    report = run_adaptation(workspace)
    assert (report.verdict, report.adaptation.prompt_path) == ("dont_ship", None)
    assert report.adaptation.rejected_count == 4
    assert {line.split()[2] for line in workspace.drain_call_log()} == {str(len(PROMPT))}
    assert "drops the placeholder {n}" in server.calls[1].text
    assert list_prompt_files(workspace) == ["double@v1.txt"]


def test_proposer_sees_both_answers_and_the_evaluator_comment(tmp_path, server):
    workspace = create_workspace(
        tmp_path,
        server,
        cases=80,
        evaluators=["checks:is_number"],
        metrics={"primary": "is_number"},
    )
    workspace.write_file(
        "checks.py",
        """
        def is_number(outputs):
            return {"score": outputs["answer"].isdigit(), "comment": "expected a bare number"}
        """,
    )
    assert run_adaptation(workspace).adaptation.prompt_path
    example = json.loads(re.search(r'^\{"inputs.*', server.calls[0].text, re.M)[0])
    assert example["new_model_answer"] == f"It is {example['old_model_answer']}"
    assert example["evaluations"][0]["comment"] == "expected a bare number"


def test_max_calls_covers_search_and_test_and_reruns_finish_without_repeats(tmp_path, server):
    workspace = create_workspace(tmp_path, server, cases=80, max_calls=60)
    calls, verdicts = [], []
    while not verdicts or verdicts[-1] == "incomplete":
        proposer_count = len(server.calls)
        report = run_adaptation(workspace)
        new_calls = workspace.drain_call_log()
        assert 0 < len(new_calls) + len(server.calls) - proposer_count <= 60
        calls += new_calls
        verdicts.append(report.verdict)
    assert len(verdicts) > 2
    assert (len(calls), len(server.calls)) == (len(set(calls)), 1)
    assert (report.adaptation.test_use_count, report.best.metrics[0].delta) == (1, 0)


def test_spend_cap_covers_search_and_test(tmp_path, server):
    def compute_spend(report):
        return report.spend.target_usd + report.adaptation.usage.proposer_usd

    options = {"cases": 80, "adaptation": {"params": {"max_tokens": 50}}}
    full_usd = compute_spend(run_adaptation(create_workspace(tmp_path / "a", server, **options)))
    report = run_adaptation(create_workspace(tmp_path / "b", server, **options), 0.9 * full_usd)
    assert report.verdict == "incomplete"
    assert report.adaptation.prompt_path
    assert 0.5 * full_usd < compute_spend(report) <= 0.9 * full_usd


def test_proposer_failure_ends_the_search_at_once_and_is_not_cached(tmp_path, server):
    replies = iter([format_reply(REPAIR), Fault(400, "context too long"), Fault(503)])
    server.script = lambda call: next(replies, None) or propose_repair(call)
    workspace = create_workspace(tmp_path, server, cases=80, retries=0)
    with pytest.raises(UsageError, match=r"adaptation: .*context too long"):
        run_adaptation(workspace)
    result = workspace.run_command("adapt", "--json")
    assert (result.code, result.json["verdict"]) == (3, "incomplete")
    assert run_adaptation(workspace).adaptation.prompt_path
    assert len(server.calls) == 4


def test_promoted_baseline_supplies_its_recorded_results(tmp_path, server):
    workspace = create_workspace(tmp_path, server, cases=80, repeats=2)
    run_workspace(workspace)
    assert workspace.run_command("promote", "--arm", "baseline", *SIGN_OFF).code == 0
    workspace.update_config(baseline="promoted")
    workspace.drain_call_log()
    report = run_adaptation(workspace)
    assert (report.best.metrics[0].delta, report.deleted_cases) == (0, [])
    assert {line.split()[0] for line in workspace.drain_call_log()} == {"new"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cases": 30}, "at least 60"),
        ({"adaptation": {"api_key_env": "UNSET_PROPOSER_KEY"}}, "UNSET_PROPOSER_KEY is not set"),
        ({"candidate": None, "candidates": {"a": {"model": ["x", "y"]}}}, "works on one arm"),
    ],
)
def test_unusable_project_is_refused_before_any_call(tmp_path, server, options, message):
    workspace = create_workspace(tmp_path, server, **{"cases": 80} | options)
    with pytest.raises(UsageError, match=message):
        run_adaptation(workspace)
    assert (workspace.drain_call_log(), server.calls) == ([], [])


def test_killed_search_resumes_without_repeating_a_call(tmp_path, server):
    is_second_request = threading.Event()

    def propose(call):
        if len(server.calls) == 2:
            is_second_request.set()
            return Fault(429, retry_after=30)
        return propose_repair(call) if is_second_request.is_set() else format_reply(PROMPT, "Try.")

    server.script = propose
    workspace = create_workspace(tmp_path, server)
    with subprocess.Popen(build_command_line("adapt"), cwd=tmp_path) as process:
        assert is_second_request.wait(120)
        process.kill()
    assert workspace.run_command("adapt").code == 0
    calls = workspace.drain_call_log()
    assert (len(calls), len(server.calls)) == (len(set(calls)), 3)
