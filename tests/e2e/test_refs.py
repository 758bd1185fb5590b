"""`--baseline-ref`: the baseline on another commit's code and prompt."""

import pytest

from tests.support.projects import Workspace
from tests.support.runs import load_run_results, run_workspace
from upgrade_pipeline.errors import UsageError

APP = """
import os
from rules import FACTOR

def run(inputs, model, prompt):
    print("chatter")
    if inputs["n"] == 3 and model == "dying":
        os._exit(1)
    if inputs["n"] == 3 and model == "raising":
        raise KeyError("three")
    return {"answer": str(inputs["n"] * FACTOR), "prompt": prompt}
"""


@pytest.fixture
def project(tmp_path):
    """A project in a repository subdirectory, with the correct FACTOR on the main branch."""
    arm = {"model": "old", "prompt": "prompt.txt"}
    project = Workspace(tmp_path / "evals", 10, APP, baseline=arm, candidate=arm, concurrency=1)
    project.write_file("rules.py", "FACTOR = 2")
    project.write_file("prompt.txt", "Double it.")
    project.run_git("init", "-q", "-b", "main", tmp_path)
    project.run_git("add", "-A")
    project.run_git("commit", "-qm", "Double numbers")
    return project


def introduce_regression(project):
    project.write_file("rules.py", "FACTOR = 3")
    project.write_file("prompt.txt", "Triple it.")


def test_baseline_ref_selects_baseline_code_and_prompt(project):
    introduce_regression(project)
    report = run_workspace(project, baseline_ref="main")
    metric = report.best.metrics[0]
    assert (report.verdict, metric.baseline, metric.candidate) == ("dont_ship", 1, 0.1)
    outputs = dict(load_run_results(project, report).calls.select("arm", "output").rows())
    assert "Double it." in outputs["baseline"]
    assert "Triple it." in outputs["candidate"]


def test_baseline_ref_reuses_calls_cached_at_that_ref(project):
    run_workspace(project)
    introduce_regression(project)
    calls = run_workspace(project, baseline_ref="main").calls
    assert (calls.cached, calls.target) == (30, 30)


@pytest.mark.parametrize(("model", "message"), [("raising", "three"), ("dying", "its process")])
def test_subprocess_failure_fails_only_its_call(project, model, message):
    introduce_regression(project)
    project.update_config(baseline={"model": model}, repeats=1)
    calls = load_run_results(project, run_workspace(project, baseline_ref="main")).calls.drop_nulls(
        "error"
    )
    [(case_id, error)] = calls.select("example_id", "error").rows()
    assert (case_id, message in error) == ("q3", True)


def test_unknown_ref_raises_usage_error(project):
    with pytest.raises(UsageError, match='no commit "mian"'):
        run_workspace(project, baseline_ref="mian")


def test_dry_run_reports_target_module_missing_at_ref(project):
    project.write_file("newer.py", "from app import run")
    project.update_config(target="newer:run")
    outcome = project.run_command("run", "--dry-run", "--baseline-ref", "main")
    assert outcome.code == 2
    assert 'has no module "newer"' in outcome.err
