"""Tests promotions in real processes: killed at each step, and run concurrently."""

import shutil
import signal
import subprocess
import sys
from itertools import count

import pytest

from tests.support.releases import ReleaseWorkspace
from upgrade_pipeline.storage.releases.files import read_release_results

pytestmark = pytest.mark.slow

# Kills itself before rename or removal number `last_step` in baseline/. With 0, it completes.
PROMOTION_SCRIPT = """
import os, signal, sys
from pathlib import Path
from upgrade_pipeline.files import atomic_directory
from upgrade_pipeline.project import load_project
from upgrade_pipeline.releases import promotion

config, comparison_id, last_step, can_exchange = sys.argv[1:]
steps = int(last_step)
if can_exchange == "False":
    atomic_directory._exchange_directories = lambda *directories: False

def kill_at_last_step(event, arguments):
    global steps
    if event in ("os.rename", "shutil.rmtree") and "baseline" in str(arguments[0]):
        steps -= 1
        if steps == 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_at_last_step)
promotion.promote_arm(load_project(Path(config)), comparison_id, by="owner", reason="Better")
"""


def start_promotion(project, comparison_id, kill_at_step=0, can_exchange=True):
    arguments = [project.config_path, comparison_id, str(kill_at_step), str(can_exchange)]
    return subprocess.Popen([sys.executable, "-c", PROMOTION_SCRIPT, *arguments])


@pytest.fixture
def project(tmp_path):
    project = ReleaseWorkspace(tmp_path, decision={"primary_margin": -0.5})
    project.run_comparison()
    project.promote_arm()
    return project


@pytest.mark.parametrize("can_exchange", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_killed_promotion_leaves_old_or_new_baseline(project, can_exchange):
    comparison_id = project.run_comparison("wrong-100").comparison_id
    project.run_accept("q0")
    directory, backup_directory, observed_states = (
        project.root / "baseline",
        project.root / "saved",
        set(),
    )
    shutil.copytree(directory, backup_directory)
    for step in count(1):
        exit_code = start_promotion(project, comparison_id, step, can_exchange).wait()
        if exit_code == 0:
            break
        assert exit_code == -signal.SIGKILL
        if can_exchange:
            read_release_results(directory)  # Must be valid before recovery runs.
        release_state = project.project.releases.load_state()
        releases = project.project.releases.load_history()
        observed_states.add(
            (release_state.release.arm.model, len(release_state.sign_offs), len(releases))
        )
        shutil.rmtree(directory)
        shutil.copytree(backup_directory, directory)
    assert observed_states == {("new", 1, 1), ("wrong-100", 0, 2)}


def test_concurrent_promotions_are_serialized(project):
    models = ["wrong-10", "wrong-15", "wrong-30"]
    comparison_ids = [project.run_comparison(model).comparison_id for model in models]
    processes = [start_promotion(project, comparison_id) for comparison_id in comparison_ids]
    assert [process.wait() for process in processes] == [0, 0, 0]

    releases = project.project.releases.load_history()
    assert [release.number for release in releases] == [1, 2, 3, 4]
    assert sorted(release.arm.model for release in releases[1:]) == models
    for directory in [project.root / "baseline", *(project.root / "baseline/history").iterdir()]:
        release, scores, _ = read_release_results(directory)
        assert scores["score"].mean() == pytest.approx(release.metrics["exact_match"].mean)
