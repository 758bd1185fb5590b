import sys

import pytest

from tests.support.projects import Workspace
from tests.support.runs import load_run_results, run_workspace
from upgrade_pipeline.errors import UsageError

SERVER = """
import json, os, sys, time

held = []
for line in sys.stdin:
    request = json.loads(line)
    n = request["inputs"]["n"]
    is_affected = (request["model"], n) == ("new", 3)
    reply = {"id": request["id"], "outputs": {"answer": str(n * int(os.getenv("FACTOR", 2)))}}
    BEHAVIOR
    print(json.dumps(reply), flush=True)
"""


def create_project(root, behavior="pass", cases=10, **config):
    config = {"target": {"command": [sys.executable, "serve.py"]}, "repeats": 1} | config
    project = Workspace(root, cases, **config)
    project.write_file("serve.py", SERVER.replace("BEHAVIOR", behavior))
    return project


def list_failures(project):
    calls = load_run_results(project, run_workspace(project)).calls.drop_nulls("error")
    return calls.select("arm", "example_id", "status", "error").rows()


def test_replies_may_come_in_any_order_among_log_lines(tmp_path):
    behavior = (
        "print('log line'); held.append(reply)\n"
        "    if len(held) < 2: continue\n"
        "    print(json.dumps(held.pop())); reply = held.pop()"
    )
    primary = run_workspace(create_project(tmp_path, behavior)).best.metrics[0]
    assert (primary.baseline, primary.candidate) == (1, 1)


@pytest.mark.parametrize(
    ("statement", "status", "message"),
    [
        ("sys.exit(0)", "failed", "exited with status 0"),
        ("time.sleep(60)", "failed", "timed out"),
        ("reply = {'id': request['id'], 'error': {'message': 'bad input'}}", "failed", "bad input"),
        ("reply['error'] = {'message': 'busy', 'status_code': 503}", "missing", "busy"),
        ("reply['outputs'] = 'text'", "failed", "not a dict"),
    ],
)
def test_failure_is_charged_to_its_own_case(tmp_path, statement, status, message):
    project = create_project(tmp_path, f"if is_affected: {statement}", timeout_s=1, retries=0)
    [(*call, error)] = list_failures(project)
    assert call == ["candidate", "q3", status]
    assert message in error


def test_crash_that_does_not_recur_still_fails_one_call(tmp_path):
    behavior = (
        "if is_affected and not os.path.exists('once'): open('once', 'w').close(); sys.exit(1)"
    )
    assert [failure[0] for failure in list_failures(create_project(tmp_path, behavior))] == [
        "candidate"
    ]


@pytest.mark.parametrize(
    ("behavior", "command", "message"),
    [
        ("pass", ["no-such-program"], '"no-such-program" is not an executable'),
        ("sys.exit(4)", None, "exited with status 4 without a reply"),
        ("print('It is 4', flush=True); continue", None, "wrote 'It is 4'"),
    ],
)
def test_wrong_setup_is_one_error(tmp_path, behavior, command, message):
    project = create_project(tmp_path, behavior, 200, timeout_s=2)
    if command:
        project.update_config(target={"command": command})
    with pytest.raises(UsageError) as error:
        run_workspace(project)
    assert message in str(error.value)


def test_each_arm_has_its_own_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("NEW_FACTOR", "3")
    target = {"command": [sys.executable, "serve.py"], "env": {"FACTOR": "${NEW_FACTOR}"}}
    project = create_project(tmp_path, candidate={"model": "old", "target": target})
    primary = run_workspace(project).best.metrics[0]
    assert (primary.baseline, primary.candidate) == (1, 0.1)


def test_tracked_files_and_inherited_variables_version_the_answers(tmp_path, monkeypatch):
    project = create_project(tmp_path, target_ignore=["web/**"], target_ignore_env=["NOISE_*"])
    for name in ("README.md", "web/page.html", "kb/faq.md"):
        project.write_file(name, "first")
    project.commit_all()
    run_workspace(project)
    for name in ("README.md", "web/page.html"):
        project.write_file(name, "second")
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    monkeypatch.setenv("NOISE_LEVEL", "2")
    assert run_workspace(project).calls.cached == 20
    project.write_file("kb/faq.md", "second")
    assert run_workspace(project).reuse[0].reason == "kb/faq.md changed"
    monkeypatch.setenv("FACTOR", "3")
    report = run_workspace(project)
    assert (report.calls.cached, report.best.metrics[0].candidate) == (0, 0.1)
