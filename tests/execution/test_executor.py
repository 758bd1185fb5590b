"""Retries, token limits and caps in whole comparisons, through the real SDKs."""

import pytest

from tests.support.projects import Workspace
from tests.support.provider import ConnectionReset, Fault, MockResponse, ProviderServer
from tests.support.runs import load_run_results, run_workspace
from tests.targets.test_chat import create_workspace
from upgrade_pipeline.execution import retry
from upgrade_pipeline.execution.batch import provider


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(provider, "DEBOUNCE_S", 0.05)
    monkeypatch.setattr(provider, "POLL_INTERVAL_RANGE_S", (0.01, 0.02))
    monkeypatch.setattr(retry, "_INITIAL_BACKOFF_S", 0.001)


def double_number(call):
    return str(int(call.text) * 2)


@pytest.fixture
def server():
    with ProviderServer(double_number) as provider_server:
        yield provider_server


def get_means(report):
    metric = report.candidates[0].metrics[0]
    return metric.baseline, metric.candidate


def test_failure_inside_a_200_is_retried_and_not_scored(tmp_path, server):
    def fail_first_attempt(call):
        is_first = sum(previous.body == call.body for previous in server.calls) == 1
        return (
            MockResponse("Part", "error")
            if is_first and call.model == "old"
            else double_number(call)
        )

    server.script = fail_first_attempt
    report = run_workspace(create_workspace(tmp_path, server, "openai", cases=10))
    assert (get_means(report), len(server.calls)) == ((1, 1), 30)


def test_moderation_403_fails_only_its_case(tmp_path, server):
    server.script = lambda call: (
        Fault(403, "Input was flagged")
        if (call.model, call.text) == ("new", "3")
        else double_number(call)
    )
    workspace = create_workspace(tmp_path, server, "openai", cases=10)
    report = run_workspace(workspace)
    failed_calls = load_run_results(workspace, report).calls.filter(status="failed")
    assert (get_means(report), failed_calls["example_id"].to_list()) == ((1, 0.9), ["q3"])


def think_for_6000_tokens(call):
    limit = call.body["max_tokens"]
    if call.model == "small" and limit > 8192:
        return Fault(400, "max_tokens is above the model's maximum")
    if limit < 6000:
        return MockResponse("", "cut_off", usage=(10, 0, limit))
    return MockResponse(double_number(call), usage=(10, 0, 6000))


@pytest.mark.parametrize(
    ("model", "request_count"), [("claude-sonnet-5-6", 6), ("unlisted", 7), ("small", 7)]
)
def test_default_token_limit_never_truncates(tmp_path, server, model, request_count):
    server.script, server.models = think_for_6000_tokens, [{"id": "small", "max_tokens": 8192}]
    workspace = create_workspace(
        tmp_path, server, "anthropic", (model, model), cases=3, concurrency=1
    )
    assert (get_means(run_workspace(workspace)), len(server.calls)) == ((1, 1), request_count)


def test_configured_token_limit_is_never_raised(tmp_path, server):
    server.script = think_for_6000_tokens
    workspace = create_workspace(tmp_path, server, "anthropic", cases=3)
    workspace.update_config(
        candidate=workspace.config["candidate"] | {"params": {"max_tokens": 4096}}
    )
    assert get_means(run_workspace(workspace)) == (1, 0)


def test_max_calls_counts_retries(tmp_path, server):
    server.script = lambda call: ConnectionReset() if len(server.calls) % 2 else double_number(call)
    report = run_workspace(create_workspace(tmp_path, server, "openai", max_calls=20))
    assert (report.exit_code, len(server.calls)) == (3, 20)


def test_reply_lost_in_transit_counts_against_the_spend_cap(tmp_path, server):
    server.script = lambda call: ConnectionReset()
    workspace = create_workspace(tmp_path, server, "anthropic")
    workspace.write_file("pricing.yaml", "old: {input: 0, output: 25}")  # Up to $0.1024 a call.
    assert (run_workspace(workspace, max_spend=0.5).exit_code, len(server.calls)) == (3, 4)


BILLED_APP = """
from pathlib import Path

def run(inputs, model, prompt):
    with (Path(__file__).parent / "calls.log").open("a") as log:
        log.write("paid\\n")
    if {has_usage}:
        return {{"answer": "", "usage": {{"input_tokens": 0, "output_tokens": 2500}}}}
    {fallback}
"""


@pytest.mark.parametrize("fallback", ["raise KeyError('answer')", "return {'answer': ''}"])
@pytest.mark.parametrize(("has_usage", "call_count"), [("False", 2), ("model == 'old'", 4)])
def test_spend_cap_holds_when_costs_are_unknown(tmp_path, has_usage, fallback, call_count):
    workspace = Workspace(tmp_path, app=BILLED_APP.format(has_usage=has_usage, fallback=fallback))
    workspace.write_file("pricing.yaml", "old: {input: 0, output: 100}")  # $0.25 a call.
    report = run_workspace(workspace, max_spend=1)
    assert (report.exit_code, len(workspace.drain_call_log())) == (3, call_count)
    assert ("max_calls" in report.halted) == (has_usage == "False")


def test_every_batch_request_has_the_configured_headers(tmp_path, server, vendor):
    server.required_headers = {"x-project": "evals"}
    workspace = create_workspace(tmp_path, server, vendor, cases=5)
    params = {"params": {"extra_headers": server.required_headers}}
    workspace.update_config(
        **{arm: workspace.config[arm] | params for arm in ("baseline", "candidate")}
    )
    assert (get_means(run_workspace(workspace, batch=True)), len(server.batches)) == ((1, 1), 2)


def test_batch_over_the_enqueued_token_limit_is_split(tmp_path, server):
    server.max_enqueued_calls = 6
    workspace = create_workspace(tmp_path, server, "openai", ("old", "old"), cases=10, retries=0)
    assert get_means(run_workspace(workspace, batch=True)) == (1, 1)
    assert [len(batch.results) for batch in server.batches] == [0, 0, 5, 5, 5, 5]
