"""End-to-end tests of faults that span several stages."""

import signal

import pytest

from tests.support.projects import APP, Workspace, build_doubling_cases, run_command_in_subprocess
from tests.support.provider import Fault, MockResponse, ProviderServer

pytestmark = pytest.mark.slow


def double_input(call):
    return str(2 * int(call.text))


def create_provider_workspace(directory, url, vendor, cases=20, **config):
    arms = {
        "baseline": {"model": "old", "base_url": url},
        "candidate": {"model": "new", "base_url": url},
    }
    return Workspace(directory, cases, target=f"builtin:{vendor}", repeats=1, **arms | config)


def test_empty_dataset_is_rejected_before_any_call(tmp_path):
    project = Workspace(tmp_path, cases=[])
    result = project.run_command("run", "--json")
    assert (result.code, result.out, project.drain_call_log()) == (2, "", [])
    assert "cases.jsonl is empty" in result.err


def test_provider_outage_on_half_of_candidate_calls_gives_no_verdict(tmp_path, vendor):
    failing_inputs = {str(n) for n in range(0, 20, 2)}

    def generate_response(call):
        return (
            Fault(503)
            if call.model == "new" and call.text in failing_inputs
            else double_input(call)
        )

    with ProviderServer(generate_response) as server:
        project = create_provider_workspace(
            tmp_path, server.get_base_url(vendor), vendor, retries=0
        )
        assert project.run_command("run", "--full").code == 3
        successful_calls = [
            call for call in server.calls if call.model == "old" or call.text not in failing_inputs
        ]
        failing_inputs.clear()
        rerun = project.run_command("run", "--full", "--json")
    assert (rerun.code, rerun.json["calls"]["target"]) == (10, 40 - len(successful_calls))


def test_answers_truncated_at_the_token_limit_are_flagged_for_their_arm(tmp_path, vendor):
    def generate_response(call):
        is_truncated = call.model == "new" and int(call.text) < 5
        return MockResponse(double_input(call), stop="cut_off" if is_truncated else "end")

    with ProviderServer(generate_response) as server:
        result = create_provider_workspace(
            tmp_path, server.get_base_url(vendor), vendor
        ).run_command("run", "--full", "--json")
    (candidate,) = result.json["candidates"]
    assert candidate["behavior"]["cut_off_rate"] == {
        "baseline": 0,
        "candidate": 0.25,
        "flagged": True,
    }
    assert "cut_off_up" in [reason["code"] for reason in candidate["reasons"]]


def test_rejected_parameter_is_reported_within_40_calls(tmp_path, vendor):
    def generate_response(call):
        is_rejected = "temperature" in call.body
        return Fault(400, "`temperature` is not supported") if is_rejected else double_input(call)

    with ProviderServer(generate_response) as server:
        url = server.get_base_url(vendor)
        candidate = {"model": "new", "base_url": url, "params": {"temperature": 0}}
        result = create_provider_workspace(
            tmp_path, url, vendor, 200, candidate=candidate
        ).run_command("run")
    assert (result.code, "temperature" in result.err) == (2, True)
    assert len(server.calls) <= 40


def test_changed_endpoint_reruns_only_its_arm(tmp_path, vendor):
    with ProviderServer(double_input) as first, ProviderServer(double_input) as second:
        project = create_provider_workspace(tmp_path, first.get_base_url(vendor), vendor)
        project.run_command("run", "--full")
        project.update_config(candidate={"model": "new", "base_url": second.get_base_url(vendor)})
        project.run_command("run", "--full")
    assert (len(first.calls), [call.model for call in second.calls]) == (40, ["new"] * 20)


def test_changed_module_that_an_evaluator_imports_rescores_without_calls(tmp_path):
    project = Workspace(tmp_path, 5, evaluators=["checks:fair"], metrics={"primary": "fair"})
    project.write_file("checks.py", "def fair(outputs):\n    import scale\n    return scale.MARK\n")
    observed = []
    for score in (0.25, 0.75):
        project.write_file("scale.py", f"MARK = {score}\n")
        report = project.run_command("run", "--full", "--json").json
        observed.append(
            (report["calls"]["target"], report["candidates"][0]["metrics"][0]["baseline"])
        )
    assert observed == [(30, 0.25), (0, 0.75)]


def test_resume_after_kill_matches_cached_results_by_content_when_dataset_changes(tmp_path):
    kill_snippet = """
    run.call_count = getattr(run, "call_count", 0) + 1
    if (model, run.call_count) == ("old", 7):
        import os, signal
        os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
"""
    app = APP.replace("prompt):", "prompt):" + kill_snippet)
    project = Workspace(tmp_path, 10, app, concurrency=1, repeats=1)
    assert run_command_in_subprocess("run", "--full", cwd=tmp_path).code == -signal.SIGKILL
    calls_before_kill = project.drain_call_log()
    project.write_cases(build_doubling_cases(11)[::-1])
    report = run_command_in_subprocess("run", "--full", "--json", cwd=tmp_path).json
    primary = report["candidates"][0]["metrics"][0]
    assert (primary["n"], primary["baseline"], primary["candidate"]) == (11, 1, 1)
    assert len(set(calls := calls_before_kill + project.drain_call_log())) == len(calls) == 22


def test_mutating_nested_inputs_affects_no_other_call_or_evaluator(tmp_path):
    app = """
def run(inputs, model, prompt):
    inputs["messages"].append({"role": "assistant", "content": model})
    return {"answer": str(len(inputs["messages"]))}
"""
    checks = """
def untouched(inputs, reference_outputs):
    inputs["messages"].append({})
    reference_outputs["answer"].clear()
    return len(inputs["messages"]) == 2
"""
    cases = [
        {"inputs": {"messages": [{"role": "user", "content": text}]}, "outputs": {"answer": ["2"]}}
        for text in "abc"
    ]
    project = Workspace(tmp_path, cases, app, evaluators=["checks:untouched", "exact_match"])
    project.write_file("checks.py", checks)
    metrics = project.run_command("run", "--full", "--json").json["candidates"][0]["metrics"]
    assert [(metric["baseline"], metric["candidate"]) for metric in metrics] == [(1, 1), (1, 1)]


def test_credentials_in_endpoint_or_error_messages_are_never_stored_or_printed(
    tmp_path, vendor, monkeypatch
):
    key, password = "plain-provider-value", "endpoint-password"
    monkeypatch.setenv("GATEWAY_CREDENTIAL", key)

    def generate_response(call):
        should_echo_key = (call.model, call.text) == ("new", "3")
        return Fault(500, f"no route for {key}") if should_echo_key else double_input(call)

    with ProviderServer(generate_response) as server:
        url = server.get_base_url(vendor).replace("://", f"://user:{password}@")
        candidate = {"model": "new", "base_url": url, "api_key_env": "GATEWAY_CREDENTIAL"}
        config = {"candidate": candidate, "evaluators": ["exact_match", "checks:leaky"]}
        project = create_provider_workspace(tmp_path, url, vendor, retries=0, **config)
        project.write_file(
            "checks.py",
            "import os\ndef leaky(inputs):\n"
            "    assert inputs['n'] != 4, os.environ['GATEWAY_CREDENTIAL']\n    return True\n",
        )
        result = run_command_in_subprocess("run", "--full", "--json", cwd=tmp_path)
    stored_paths = [
        *(tmp_path / ".upgrade-pipeline").rglob("*"),
        *(tmp_path / "reports").rglob("*"),
    ]
    tables = [
        project.run_command("sql", f"from {view}", "--csv").out for view in ("calls", "scores")
    ]
    all_output = b"".join(path.read_bytes() for path in stored_paths if path.is_file())
    all_output += "".join([result.out, result.err, *tables]).encode()
    assert b"no route for [redacted]" in all_output
    assert (key.encode() in all_output, password.encode() in all_output) == (False, False)
