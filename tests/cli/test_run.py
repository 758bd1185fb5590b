"""The `run`, `demo` and `init` commands, executed through Dagster."""

import json
import os

import pytest
import yaml

from tests.support.projects import APP, Workspace, run_command, run_command_in_subprocess

SECRET = "hunter2-9f8e7d6c5b4a"


def test_demo_finds_the_regressed_slice_and_ships_a_repaired_prompt(tmp_path):
    assert run_command("demo", tmp_path).code == 0
    paths = sorted(tmp_path.glob("reports/*/report.json"))
    regressed, repaired = (json.loads(path.read_text()) for path in paths)
    assert regressed["verdict"] != repaired["verdict"] == "ship"
    assert regressed["candidates"][0]["patterns"]
    assert "day first" in (tmp_path / repaired["adaptation"]["prompt_path"]).read_text()


def test_demo_json_is_one_comparison_that_recommends_the_adapted_prompt(tmp_path):
    result = run_command("demo", tmp_path / "demo", "--json")
    report = result.json
    candidate, adapted = report["candidates"]
    assert (result.code, report["verdict"], report["recommended"]) == (0, "ship", adapted["arm"])
    assert candidate["metrics"][0]["delta"] > 0
    assert candidate["cost"]["candidate_monthly"] < candidate["cost"]["baseline_monthly"]
    assert [
        slice_result["name"] for slice_result in candidate["slices"] if slice_result["flagged"]
    ] == ["returns"]
    assert not any(slice_result["flagged"] for slice_result in adapted["slices"])
    report_directory = tmp_path / "demo" / "reports" / report["comparison_id"]
    assert json.loads((report_directory / "report.json").read_text()) == report
    assert {path.suffix for path in report_directory.glob("report.*")} == {".json", ".md", ".html"}


def test_demo_rejects_a_directory_with_another_project(tmp_path):
    project = Workspace(tmp_path)
    assert run_command("demo", tmp_path).code == 2
    assert project.drain_call_log() == []


def test_init_overwrites_nothing_and_its_project_is_valid(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    assert run_command("init", tmp_path).code == 0
    assert (tmp_path / ".gitignore").read_text() == "mine"
    assert len(list(tmp_path.glob(".github/workflows/*.yml"))) == 3
    prices = yaml.safe_load((tmp_path / "pricing.yaml").read_text())
    assert prices["claude-haiku-4-5-20251001"]["input"] == 1
    assert prices["gpt-4.1"]["output"] == 8
    estimate = run_command("run", "--dry-run", "--json", "--config", tmp_path / "config.yaml").json
    assert estimate["calls"]["target"] == 360 * 3 * 3


def test_dry_run_makes_no_call_and_estimates_from_cached_usage(tmp_path):
    project = Workspace(tmp_path, cases=10)
    project.write_file("pricing.yaml", "old: {input: 2, output: 8}\nnewer: {input: 1, output: 4}\n")
    uncached_estimate = project.run_command("run", "--dry-run", "--json").json
    assert (uncached_estimate["calls"]["target"], uncached_estimate["cost_usd"]) == (60, None)
    assert project.drain_call_log() == []
    assert not (tmp_path / ".upgrade-pipeline").exists()
    assert project.run_command("run").code == 10
    cached_estimate = project.run_command(
        "run", "--dry-run", "--json", "--candidate-model", "newer"
    ).json
    assert (cached_estimate["calls"]["target"], cached_estimate["calls"]["cached"]) == (30, 30)
    assert cached_estimate["cost_usd"] == pytest.approx(30 * 0.00014)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"target": "app:rnu"}, 'Did you mean "run"'),
        ({"target": "nowhere:run"}, "No module named 'nowhere'"),
        ({"target": "app"}, "module:function"),
        ({"target": "builtin:gemini"}, "builtin:openai"),
        ({"target": None}, "target: this key is required"),
        ({"target_paths": ["index"]}, "target_paths"),
        ({"evaluators": ["exact_macth"]}, 'Did you mean "exact_match"'),
        ({"evaluators": ["exact_match", "faithfulness"]}, "needs a judge"),
        ({"metrics": {"primary": "f1"}}, 'no evaluator produces "f1"'),
        ({"evaluators": ["recall@5"], "metrics": {"primary": "recall@5"}}, "applies to no case"),
        ({"candidate": {"model": "new", "prompt": "prompts/x@v1"}}, "candidate.prompt"),
        ({"candidate": {"model": "new", "params": {"top_p": 1}}}, "`params` argument"),
        ({"baseline": "promoted"}, "nothing has been promoted"),
    ],
)
def test_invalid_config_prints_one_error_and_makes_no_call(tmp_path, overrides, expected_message):
    project = Workspace(tmp_path, **overrides)
    result = project.run_command("run", "--json")
    assert (result.code, result.out, project.drain_call_log()) == (2, "", [])
    assert result.err.replace(f"{tmp_path}/", "").startswith("error: config.yaml")
    assert expected_message in result.err
    assert len(result.err.splitlines()) == 1


def test_process_prints_only_json_exits_despite_a_hung_call_and_stores_no_secret(tmp_path):
    fault_snippet = """
    import os, time
    print("chatter"); os.system("echo child chatter")
    if (model, inputs["n"]) == ("new", 1):
        time.sleep(600)
    if (model, inputs["n"]) == ("new", 2):
        raise RuntimeError(f"GET https://u:urlpassword@host/?key=querysecret with {params}")
    if (model, inputs["n"]) == ("new", 3):
        return {"answer": os.environ["SERVICE_TOKEN"], "sent": params}
"""
    app = APP.replace("prompt):", "prompt, params):" + fault_snippet)
    params = {"api_key": SECRET, "headers": {"Authorization": "Bearer header-secret-123"}}
    project = Workspace(
        tmp_path, 10, app, candidate={"model": "new", "params": params}, timeout_s=3, repeats=1
    )
    environment = os.environ | {"SERVICE_TOKEN": "environment-secret-1"}
    result = run_command_in_subprocess(
        "run", "--json", cwd=project.root, env=environment, timeout=120
    )
    assert result.json["candidates"][0]["behavior"]["error_rate"]["candidate"] == 0.2
    assert "child chatter" in result.err

    stored_paths = [
        path for name in (".upgrade-pipeline", "reports") for path in (tmp_path / name).rglob("*")
    ]
    all_output = b"".join(path.read_bytes() for path in stored_paths if path.is_file())
    all_output += (
        result.out + result.err + project.run_command("sql", "from calls", "--csv").out
    ).encode()
    assert b"[redacted]" in all_output
    for secret in (
        SECRET,
        "header-secret-123",
        "environment-secret-1",
        "urlpassword",
        "querysecret",
    ):
        assert secret.encode() not in all_output
