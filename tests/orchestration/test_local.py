import json
import signal
import subprocess

import pytest
from dagster import AssetKey

from tests.support.projects import Workspace, build_command_line, run_command_in_subprocess
from tests.support.servers import start_process, wait_until
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.comparison.stages import Comparison
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.orchestration.instance import open_instance
from upgrade_pipeline.orchestration.local import launch_compare, launch_promote
from upgrade_pipeline.project import load_project

HANGING_APP = """
import time
from pathlib import Path

def run(inputs, model, prompt):
    (Path(__file__).parent / "started").touch()
    time.sleep(600)
"""


def list_run_statuses(project):
    with open_instance(project) as instance:
        return [run.status.value for run in instance.get_runs()]


def test_comparison_records_silent_dagster_run_and_survives_project_move(tmp_path, capfd):
    workspace = Workspace(tmp_path / "before")
    request = RunRequest(candidate_model="wrong-2")
    report = launch_compare(load_project(workspace.config_path), request)
    assert (report.verdict, report.best.model) == ("dont_ship", "wrong-2")
    assert (workspace.root / "reports" / report.comparison_id / "report.html").exists()

    moved_project = load_project(workspace.root.rename(tmp_path / "after") / "config.yaml")
    assert launch_compare(moved_project, request).calls.target == 0
    assert list_run_statuses(moved_project) == ["SUCCESS", "SUCCESS"]
    assert not workspace.root.exists()
    out, err = capfd.readouterr()
    assert not out
    assert "dagster" not in err.lower()


def test_step_error_is_reraised_unwrapped_without_output(tmp_path, capfd):
    project = load_project(Workspace(tmp_path, dataset="absent.jsonl").config_path)
    with pytest.raises(UsageError, match=r"absent\.jsonl"):
        launch_compare(project, RunRequest())
    assert list_run_statuses(project) == ["FAILURE"]
    assert capfd.readouterr() == ("", "")


def test_secrets_in_exception_chain_are_not_stored(tmp_path, monkeypatch):
    secret = "correct-horse-battery"
    monkeypatch.setenv("SHOP_API_KEY", secret)

    def raise_chained_error(_comparison):
        raise RuntimeError(f"outer {secret}") from ValueError(f"inner {secret}")

    monkeypatch.setattr(Comparison, "compute_verdict", raise_chained_error)
    project = load_project(Workspace(tmp_path).config_path)
    with pytest.raises(RuntimeError, match="outer"):
        launch_compare(project, RunRequest())
    database_bytes = b"".join(
        path.read_bytes() for path in project.store.dagster_home.rglob("*.db*")
    )
    assert b"inner [redacted]" in database_bytes
    assert secret.encode() not in database_bytes


def test_only_successful_promotion_materializes_baseline(tmp_path):
    project = load_project(Workspace(tmp_path).config_path)
    passing_report = launch_compare(project, RunRequest())
    failing_report = launch_compare(project, RunRequest(candidate_model="wrong-2", full=True))
    approval = {"by": "release-owner", "reason": "cheaper"}
    with pytest.raises(UsageError):
        launch_promote(project, failing_report.comparison_id, **approval)
    release = launch_promote(project, passing_report.comparison_id, **approval, release="r1")

    assert (release.name, release.arm.model) == ("r1", "new")
    with open_instance(project) as instance:
        (record,) = instance.fetch_materializations(AssetKey("drift_baseline"), limit=9).records
    assert record.asset_materialization.metadata["release"].value == "r1"


@pytest.mark.slow
def test_concurrent_first_runs_return_own_verdicts(tmp_path):
    config = Workspace(tmp_path).config_path
    models = ["new", "wrong-2", "wrong-3"]
    commands = [
        build_command_line("run", "--json", "--candidate-model", model, "--config", config)
        for model in models
    ]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    reports = [json.loads(process.communicate()[0]) for process in processes]
    assert [report["candidates"][0]["model"] for report in reports] == models
    assert [report["verdict"] == "dont_ship" for report in reports] == [False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_terminates_run_with_hanging_target(tmp_path, signal_number):
    workspace = Workspace(tmp_path, app=HANGING_APP)
    command = build_command_line("run", "--config", workspace.config_path)
    with start_process(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until((tmp_path / "started").exists)
        process.send_signal(signal_number)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in err
    assert list_run_statuses(load_project(workspace.config_path)) != ["STARTED"]


@pytest.mark.slow
def test_run_writes_no_files_outside_project(tmp_path, monkeypatch):
    for name in ("HOME", "DAGSTER_HOME"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name, str(tmp_path / name))
    workspace = Workspace(tmp_path / "project")
    assert run_command_in_subprocess("run", "--json", cwd=workspace.root).json["calls"]["target"]
    assert not [*(tmp_path / "HOME").iterdir(), *(tmp_path / "DAGSTER_HOME").iterdir()]
    assert not (
        load_project(workspace.config_path).store.dagster_home / "logs"
    ).exists()  # Telemetry.
