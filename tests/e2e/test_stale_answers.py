"""A cached answer or score never supports a Ship after what it depended on has changed."""

import json
import shutil
from textwrap import dedent, indent

import pytest
from aiohttp import web

from tests.support.app_server import double_number, serve_app
from tests.support.projects import Workspace, build_doubling_cases
from tests.support.runs import run_workspace
from tests.support.workers import create_venv, write_files

pytestmark = pytest.mark.slow

APP = """
import importlib, json, os, random, subprocess, sys, urllib.request

def run(inputs, model, prompt):
    factor = 2
    if model == "new":
BODY
    return {"answer": str(inputs["n"] * factor)}
"""
REMOTE_APP = """
import json, urllib.request

def run(inputs, model, prompt):
    body = json.dumps({"inputs": inputs, "model": model}).encode()
    request = urllib.request.Request("URL", body, {"content-type": "application/json"})
    return json.load(urllib.request.urlopen(request))
"""
BANNED_WORDS = """
def is_polite(outputs):
    return not any(word in outputs["note"] for word in open("banned.txt").read().split())
"""
NOTE_APP = """
def run(inputs, model, prompt):
    return {"answer": "a", "note": f"from {model}", "doc_ids": [f"{model}-doc"]}
"""
SIGNATURE = ("--by", "release-owner", "--reason", "A test")


def create_project(root, body, cases=20, **config):
    app = APP.replace("BODY", indent(dedent(body), " " * 8))
    return Workspace(root, cases, app, **{"repeats": 1} | config)


@pytest.mark.parametrize(
    ("body", "name", "template"),
    [
        ("factor = json.load(open('rag.json'))['factor']", "rag.json", '{{"factor": {}}}'),
        ("factor = importlib.import_module('rules_' + model).F", "rules_new.py", "F = {}"),
        ("factor = int(subprocess.check_output(['sh', 'lib/f.sh']))", "lib/f.sh", "echo {}"),
        ("factor = int(subprocess.check_output(['cat', 'f.txt']))", "f.txt", "{}"),
        ("import polars; factor = polars.read_csv('f.csv').item()", "f.csv", "f\n{}"),
    ],
)
def test_changed_file_reruns_only_the_arm_that_used_it(tmp_path, body, name, template):
    project = create_project(tmp_path, body)
    project.write_file(name, template.format(2))
    project.commit_all()
    assert run_workspace(project).verdict != "dont_ship"
    project.write_file(name, template.format(3))
    estimate = project.run_command("run", "--dry-run")
    report = run_workspace(project)
    assert (report.verdict, report.calls.target, report.calls.cached) == ("dont_ship", 20, 20)
    assert report.reuse[1].reason == f"{name} changed"
    assert f"{name} changed" in estimate.out


def test_changed_variable_reruns_the_arm_and_its_old_value_finds_the_cache(tmp_path, monkeypatch):
    project = create_project(tmp_path, "factor = int(os.getenv('FACTOR', 2))")
    run_workspace(project)
    monkeypatch.setenv("FACTOR", "3")
    assert run_workspace(project).verdict == "dont_ship"
    assert "$FACTOR changed" in project.run_command("report").out
    monkeypatch.delenv("FACTOR")
    assert run_workspace(project).calls.target == 0


def test_upgraded_dependency_reruns_the_arm(tmp_path):
    library = create_venv(tmp_path / ".venv")
    write_files(library, {"ranker/__init__.py": "F = 2"})
    target = {"function": "app:run", "python": ".venv"}
    project = create_project(tmp_path, "from ranker import F as factor", target=target)
    run_workspace(project)
    write_files(library, {"ranker/__init__.py": "F = 30"})
    assert run_workspace(project).verdict == "dont_ship"


def test_readme_edit_run_id_and_fresh_checkout_make_no_call(tmp_path, monkeypatch):
    body = "import numpy; dict(os.environ); factor = int(open(os.environ['F_PATH']).read())"
    project = create_project(tmp_path / "first", body)
    project.write_file("f.txt", "2")
    project.write_file("README.md", "first")
    project.commit_all()
    monkeypatch.setenv("F_PATH", str(project.root / "f.txt"))
    run_workspace(project)
    clone = tmp_path / "elsewhere/second"
    project.run_git("clone", "-q", ".", clone)
    shutil.move(project.root / ".upgrade-pipeline", clone)
    shutil.rmtree(project.root)
    (clone / "README.md").write_text("second")
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    monkeypatch.setenv("F_PATH", str(clone / "f.txt"))
    project.config_path = clone / "config.yaml"
    assert run_workspace(project).calls.target == 0


@pytest.fixture
def remote_project(tmp_path):
    with serve_app() as server:
        project = Workspace(tmp_path, 100, REMOTE_APP.replace("URL", server.url), retries=0)
        project.update_config(repeats=2)
        run_workspace(project)
        server.requests.clear()
        yield project, server


def fail_candidate_cases(build_failure):
    def answer(body):
        is_affected = body["model"] == "new" and body["inputs"]["n"] % 2
        return build_failure() if is_affected else double_number(body)

    return answer


def test_unchanged_server_costs_one_small_sample(remote_project):
    project, server = remote_project
    report = run_workspace(project)
    assert (report.calls.cached, report.calls.target, len(server.requests)) == (400, 60, 60)
    assert [reuse.checked_calls for reuse in report.reuse] == [30, 30]


def test_degraded_server_discards_the_arms_cache(remote_project):
    project, server = remote_project
    server.handler = fail_candidate_cases(lambda: {"answer": "wrong"})
    report = run_workspace(project)
    assert (report.verdict, report.best.metrics[0].candidate) == ("dont_ship", 0.5)
    assert (report.calls.cached, report.calls.target) == (200, 260)
    assert "fresh sample" in report.reuse[1].reason
    rerun = run_workspace(project)
    assert (rerun.verdict, rerun.calls.target) == ("dont_ship", 0)


def test_outage_during_the_sample_gives_no_verdict_and_keeps_the_cache(remote_project):
    project, server = remote_project
    server.handler = fail_candidate_cases(lambda: web.Response(status=500))
    assert run_workspace(project).verdict == "incomplete"
    server.handler = double_number
    assert run_workspace(project).calls.cached == 400


def test_random_failures_are_reused_until_the_whole_arm_is_rerun(tmp_path):
    body = "if random.SystemRandom().random() < 0.3: raise RuntimeError('flaky')"
    project = create_project(tmp_path, body, cases=100)
    first, *reruns = [run_workspace(project) for _ in range(3)]
    assert first.verdict == "dont_ship"
    assert [(run.calls.target, run.best.metrics) for run in reruns] == [(0, first.best.metrics)] * 2
    uncached = project.run_command("run", "--full", "--no-cache", "--json").json
    assert (uncached["calls"]["target"], uncached["calls"]["cached"]) == (200, 0)
    assert run_workspace(project).best.flips != first.best.flips


def test_raising_the_timeout_redraws_the_whole_arm_that_timed_out(tmp_path):
    body = "if inputs['n'] == 3: __import__('time').sleep(1)"
    project = create_project(tmp_path, body, timeout_s=0.5)
    run_workspace(project)
    assert run_workspace(project).calls.target == 0
    project.update_config(timeout_s=30)
    report = run_workspace(project)
    assert (report.calls.target, report.best.metrics[0].candidate) == (20, 1)


def create_politeness_project(root):
    config = {"evaluators": ["checks:is_polite"], "metrics": {"primary": "is_polite"}}
    project = Workspace(root, 20, NOTE_APP, repeats=1, **config)
    project.write_file("checks.py", BANNED_WORDS)
    project.write_file("banned.txt", "rude")
    return project


def test_file_that_an_evaluator_read_is_scored_again_without_target_calls(tmp_path):
    project = create_politeness_project(tmp_path)
    run_workspace(project)
    project.write_file("banned.txt", "rude new")
    report = run_workspace(project)
    assert (report.verdict, report.calls.target) == ("dont_ship", 0)


def test_evaluator_behind_a_changed_server_is_scored_again(tmp_path):
    app = "def run(inputs, model, prompt): return {'answer': f'{model} {inputs}'}"
    config = {"evaluators": ["checks:policy"], "metrics": {"primary": "policy"}, "repeats": 1}
    with serve_app(lambda body: {"score": True}) as server:
        project = Workspace(tmp_path, 40, app, **config)
        check = "\ndef policy(outputs): return run(outputs, '', '')"
        project.write_file("checks.py", REMOTE_APP.replace("URL", server.url) + check)
        run_workspace(project)
        server.handler = lambda body: {"score": body["inputs"]["answer"].startswith("old")}
        assert run_workspace(project).verdict == "dont_ship"


def promote_candidate(project):
    run_workspace(project)
    assert project.run_command("promote", *SIGNATURE).code == 0
    project.update_config(baseline="promoted", candidate={"model": "newer"})


def test_promoted_baseline_is_scored_again_when_its_evaluators_file_changes(tmp_path):
    project = create_politeness_project(tmp_path)
    project.write_file("app.py", NOTE_APP.replace("from {model}", "from {model}."))
    promote_candidate(project)
    project.write_file("banned.txt", "new.")
    primary = run_workspace(project).best.metrics[0]
    assert (primary.baseline, primary.candidate) == (0, 1)


def test_promoted_baseline_is_scored_again_when_expected_ids_in_metadata_change(tmp_path):
    def write_expected_ids(doc_ids):
        cases = build_doubling_cases(20)
        project.write_cases([case | {"metadata": {"doc_ids": doc_ids}} for case in cases])

    config = {"evaluators": ["recall@5"], "metrics": {"primary": "recall@5"}, "repeats": 1}
    project = Workspace(tmp_path, 20, NOTE_APP, **config)
    write_expected_ids(["other-doc"])
    promote_candidate(project)
    write_expected_ids(["new-doc"])
    report = run_workspace(project)
    primary = report.best.metrics[0]
    assert (report.verdict, primary.baseline, report.calls.target) == ("dont_ship", 1, 20)


@pytest.mark.parametrize("field", ["usage", "cost_usd"])
def test_cost_of_an_app_with_several_models(tmp_path, field):
    def build_usage(router, writer_tokens):
        return [
            {"model": router, "input_tokens": 1000, "output_tokens": 0},
            {"model": "writer", "input_tokens": writer_tokens, "output_tokens": 0},
        ]

    values = {
        "usage": {"old": build_usage("old", 900), "new": build_usage("new", 1620)},
        "cost_usd": {"old": 0.01, "new": 0.0163},
    }[field]
    app = f"def run(inputs, model, prompt): return {{'answer': '', {field!r}: {values}[model]}}"
    project = Workspace(tmp_path, 5, app, gates={"max_cost_increase": 0.2})
    prices = {"old": 1, "new": 0.1, "writer": 10}
    project.write_file(
        "pricing.yaml", json.dumps({k: {"input": v, "output": 0} for k, v in prices.items()})
    )
    report = run_workspace(project)
    assert (report.verdict, report.best.cost.change) == ("dont_ship", pytest.approx(0.63))
    assert report.spend.target_usd == pytest.approx(15 * 0.0263)


def test_candidate_of_a_selection_cannot_ship_when_its_sample_halts(tmp_path):
    with serve_app() as server:
        target = {"url": server.url, "version": "1"}
        project = Workspace(tmp_path, 200, target=target, candidate=None, repeats=1)
        project.update_config(candidates={"a": {"model": "new"}, "b": {"model": "newer"}})
        assert run_workspace(project).verdict != "dont_ship"
        server.handler = lambda body: (
            double_number(body) if body["model"] == "old" else web.Response(status=404)
        )
        assert run_workspace(project).verdict in ("incomplete", "dont_ship")
