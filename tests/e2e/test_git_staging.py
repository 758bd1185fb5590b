"""`git add -A` stages nothing that quotes an input or an answer."""

import pytest

from tests.support.projects import Workspace
from upgrade_pipeline import log_decision


@pytest.mark.parametrize("log_name", ["logs/decisions.jsonl", "decisions.jsonl", "src/live.jsonl"])
def test_reports_logs_and_store_are_ignored_beside_an_existing_gitignore(tmp_path, log_name):
    project = Workspace(tmp_path, 4, repeats=1)
    project.write_file("src/main.py", "")
    project.run_git("init", "-q")
    project.write_file(".gitignore", "__pycache__/\ncalls.log")
    project.run_git("add", "-A")
    tracked = set(project.run_git("ls-files").split())
    project.run_command("run")
    log_decision(tmp_path / log_name, inputs={"n": 1}, outputs={"answer": "2"})
    project.run_git("add", "-A")
    assert set(project.run_git("ls-files").split()) - tracked <= {"src/.gitignore"}
