import time

import pytest

from tests.support.projects import Workspace, run_command_in_subprocess
from tests.support.runs import load_run_results, run_workspace
from tests.support.workers import create_venv, write_files
from upgrade_pipeline.errors import UsageError

FAULTY_APP = """
import asyncio, ctypes, os, re, time

KIND run(inputs, model, prompt):
    WAIT
    if (model, inputs["n"]) == ("new", 3):
        FAULT
    return {"answer": str(inputs["n"] * 2)}
"""
LIBRARY_APP = """
import ranker

def run(inputs, model, prompt):
    return {"answer": str(inputs["n"] * ranker.FACTOR)}

def has_library(outputs):
    return ranker.FACTOR == 2
"""


def build_faulty_app(kind, fault):
    wait = "await asyncio.sleep(0.02)" if kind == "async def" else "time.sleep(0.02)"
    return FAULTY_APP.replace("KIND", kind).replace("WAIT", wait).replace("FAULT", fault)


@pytest.mark.parametrize(
    ("kind", "fault", "message"),
    [
        ("def", "os._exit(0)", "exited with status 0"),
        ("async def", "os._exit(0)", "exited with status 0"),
        ("def", "ctypes.string_at(0)", "killed by SIGSEGV"),
        ("def", "re.match('(a+)+b', 'a' * 60)", "timed out"),
    ],
)
def test_crash_or_blocked_process_fails_only_its_own_case(tmp_path, kind, fault, message):
    project = Workspace(tmp_path, 12, build_faulty_app(kind, fault), timeout_s=1, repeats=1)
    calls = load_run_results(project, run_workspace(project)).calls.drop_nulls("error")
    [(arm, case_id, error)] = calls.select("arm", "example_id", "error").rows()
    assert (arm, case_id) == ("candidate", "q3")
    assert message in error


def test_command_ends_promptly_after_a_hang_in_a_thread(tmp_path):
    app = build_faulty_app("async def", "await asyncio.to_thread(time.sleep, 600)")
    project = Workspace(tmp_path, 5, app, timeout_s=0.5)
    started = time.monotonic()
    outcome = run_command_in_subprocess("run", "--json", "--config", project.config_path)
    assert time.monotonic() - started < 60
    assert [flip["example_id"] for flip in outcome.json["candidates"][0]["flips"]] == ["q3"]


def test_arms_and_evaluators_run_in_the_apps_own_environments(tmp_path):
    for name, factor in (("old-env", 2), ("new-env", 3)):
        write_files(create_venv(tmp_path / name), {"ranker.py": f"FACTOR = {factor}"})
    project = Workspace(
        tmp_path / "evals",
        10,
        LIBRARY_APP,
        target={"function": "app:run", "python": "../old-env/bin/python"},
        candidate={"model": "old", "target": {"function": "app:run", "python": "../new-env"}},
        evaluators=["exact_match", "app:has_library"],
    )
    metrics = run_workspace(project).best.metrics
    assert [(metric.baseline, metric.candidate) for metric in metrics] == [(1, 0.1), (1, 1)]


def test_app_that_memoizes_answers_cannot_give_the_baselines_to_the_candidate(tmp_path):
    app = """
    answers = {}
    def run(inputs, model, prompt):
        answer = str(inputs["n"] * 2) if model == "old" else "wrong"
        return {"answer": answers.setdefault(inputs["n"], answer)}
    """
    primary = run_workspace(Workspace(tmp_path, 10, app)).best.metrics[0]
    assert (primary.baseline, primary.candidate) == (1, 0)


@pytest.mark.parametrize(
    ("app", "python", "message"),
    [
        (LIBRARY_APP, ".venv/bin/python", 'no interpreter at ".venv/bin/python"'),
        (LIBRARY_APP, "app.py", "cannot be started"),
        (LIBRARY_APP, None, "at app.py line 2: ModuleNotFoundError.*set target.python"),
        ("import os; os._exit(0)", None, "exited with status 0 before the module was loaded"),
    ],
)
def test_wrong_setup_is_one_error_in_a_run_and_a_dry_run(tmp_path, app, python, message):
    project = Workspace(tmp_path, 3, app, target={"function": "app:run", "python": python})
    with pytest.raises(UsageError, match=message) as error:
        run_workspace(project)
    outcome = project.run_command("run", "--dry-run")
    assert (outcome.code, str(error.value) in outcome.err) == (2, True)
