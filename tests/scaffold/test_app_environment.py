import os
import shutil
import subprocess
import sys

import yaml

from tests.support.projects import run_command
from tests.support.workers import create_venv, find_python
from upgrade_pipeline.scaffold.app_environment import find_app_environment


def test_new_project_runs_in_the_apps_environment_here_and_in_its_workflows(tmp_path):
    create_venv(tmp_path / ".venv", find_python("3.9"))
    root = tmp_path / "evals"
    assert "../.venv (Python 3.9)" in run_command("init", root).err
    config = yaml.safe_load((root / "config.yaml").read_text())
    assert config["target"] == {"function": "app:run", "python": "../.venv"}
    assert run_command("run", "--config", root / "config.yaml").code == 0

    steps = [
        step
        for path in (root / ".github/workflows").iterdir()
        for job in yaml.safe_load(path.read_text())["jobs"].values()
        for step in job.get("steps", ())
        if step.get("id") == "app-environment"
    ]
    assert len(steps) == 2
    shutil.rmtree(tmp_path / ".venv")
    environment = os.environ | {"APP_PYTHON": sys.executable}
    subprocess.run(["bash", "-ec", steps[0]["run"]], cwd=root, env=environment, check=True)
    assert (tmp_path / ".venv/bin/python").exists()


def test_search_stays_inside_the_repository(tmp_path):
    create_venv(tmp_path / "venv")
    (tmp_path / "repository/.git").mkdir(parents=True)
    assert find_app_environment(tmp_path / "repository") is None
    create_venv(tmp_path / "repository/venv")
    assert str(find_app_environment(tmp_path / "repository/a/b").path) == "../../venv"
