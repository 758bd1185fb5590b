import json
import os

import pytest

from tests.support.projects import APP, Workspace, build_doubling_cases, run_command_in_subprocess
from upgrade_pipeline.redaction import build_storable_params, build_storable_url

SECRET_PARAMS = {
    "accessToken": "first-secret-1",
    "clientSecret": "second-secret-2",
    "auth": ["user", "third-secret-3"],
    "api_keys": {"search": "fourth-secret-4"},
    "db_pass": 55501,
    "unlisted": "sixth-secret-6",
}
PARAMS_APP = APP.replace("prompt):", "prompt, params):")


def test_only_known_safe_params_are_stored():
    safe_params = {
        "temperature": 0.2,
        "max_tokens": 64_000,
        "thinking": {"type": "adaptive"},
        "k": 5,
    }
    assert build_storable_params(safe_params) == safe_params
    assert build_storable_params({"index": "a"}) != build_storable_params({"index": "b"})
    url = build_storable_url("https://host/v1?api-version=2&code=abc")
    assert url == "https://host/v1?api-version=2&code=[redacted]"


def test_params_are_in_no_stored_file_and_the_release_still_runs(tmp_path):
    candidate = {"model": "new", "params": SECRET_PARAMS}
    workspace = Workspace(tmp_path, 5, PARAMS_APP, candidate=candidate, repeats=1)
    workspace.run_command("run")
    assert workspace.run_command("promote", "--by", "owner", "--reason", "Cheaper").code == 0
    stored_files = [path for path in tmp_path.rglob("*") if path.is_file()]
    leaks = [path.name for path in stored_files if b"-secret-" in path.read_bytes()]
    assert leaks == ["config.yaml"]
    assert "55501" not in (tmp_path / "baseline/release.json").read_text()

    workspace.commit_all()
    workspace.update_config(baseline="promoted", candidate={"model": "newer", "params": {}})
    workspace.write_cases(build_doubling_cases(6))
    workspace.drain_call_log()
    assert workspace.run_command("run").code == 10
    assert "new 5" in workspace.drain_call_log()


@pytest.mark.parametrize("failing_model", ["old", "new"])
def test_ids_and_errors_stay_text_in_the_log(tmp_path, failing_model):
    text = "x\n::error::forged \x1b[2J ##[error]forged \r::warning file=a::forged"
    app = f"""
    def run(inputs, model, prompt):
        if model == {failing_model!r}:
            raise ValueError({text!r})
        return {{"answer": str(inputs["n"] * 2)}}
    """
    cases = [case | {"id": case["id"] + text} for case in build_doubling_cases(12)]
    outcome = Workspace(tmp_path, cases, app, repeats=1).run_command("run")
    log = outcome.out + outcome.err
    assert "forged" in log
    assert [
        marker for marker in ("::error", "::warning", "##[", "\x1b[2J", "\r") if marker in log
    ] == []


def test_json_is_valid_on_a_cp1252_console(tmp_path):
    rows = [{"id": "東京é", "model": model, "ok": model == "a"} for model in "ab"]
    (tmp_path / "results.json").write_text(json.dumps(rows))
    arguments = ("compare", "results.json", "--baseline", "a", "--candidate", "b", "--json")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    outcome = run_command_in_subprocess(*arguments, cwd=tmp_path, env=environment)
    assert outcome.json["candidates"][0]["flips"][0]["example_id"] == "東京é"
