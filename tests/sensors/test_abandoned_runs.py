"""Runs whose process was killed must not hold the queue's slots."""

import subprocess
import time

import dagster as dg
from upgrade_pipeline.assets.resources import ProjectResource
from upgrade_pipeline.sensors.abandoned_runs import abandoned_runs

from tests.support.projects import Workspace, build_command_line
from upgrade_pipeline.orchestration.instance import open_instance
from upgrade_pipeline.project import load_project

BLOCKING_APP = """
import pathlib, time

def run(inputs, model, prompt):
    pathlib.Path(__file__).with_name("started").touch()
    time.sleep(60)
"""


def test_killed_run_is_failed_and_live_run_survives_sensor_and_prune(tmp_path, monkeypatch):
    workspace = Workspace(tmp_path, app=BLOCKING_APP)
    monkeypatch.setenv("UPGRADE_PIPELINE_CONFIG", str(workspace.config_path))

    def evaluate_sensor():
        with open_instance(load_project(workspace.config_path)) as instance:
            resources = {"project": ProjectResource()}
            with dg.build_sensor_context(instance=instance, resources=resources) as context:
                abandoned_runs(context)
            return [run.status.value for run in instance.get_runs()]

    with subprocess.Popen(build_command_line("run"), cwd=tmp_path) as process:
        try:
            while not (tmp_path / "started").exists():
                assert process.poll() is None
                time.sleep(0.05)
            assert evaluate_sensor() == ["STARTED"]
            pruned = workspace.run_command("prune", "--older-than", 0, "--keep", 0, "--json").json
            assert pruned == {"comparisons": [], "journal_entries": 0}
            assert list(tmp_path.glob(".upgrade-pipeline/tables/case_text/*.parquet"))
        finally:
            process.kill()
    assert evaluate_sensor() == ["FAILURE"]
