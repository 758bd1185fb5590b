"""The workflows that `init` writes. Their shell steps run here as GitHub would run them."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.support.projects import Workspace, run_command
from tests.support.provider import ProviderServer

TOOL_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(scope="module")
def workflows(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    assert run_command("init", root).code == 0
    return root / ".github" / "workflows"


@pytest.fixture(scope="module")
def jobs(workflows):
    return yaml.safe_load((workflows / "upgrade-pipeline-compare.yml").read_text())["jobs"]


def run_step(step, folder=None, **variables):
    words = [shutil.which("bash"), "-e", "-c", step["run"]]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)


def step_of(job, step_id):
    return next(step for step in job["steps"] if step.get("id") == step_id)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_workflows_are_clean_under_actionlint(workflows):
    root = workflows.parents[1]
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    linted = subprocess.run(["actionlint"], cwd=root, capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


@pytest.mark.parametrize(
    ("code", "acknowledged", "passes"),
    [
        ("0", "", ["verdict", "caveats"]),
        ("10", "true", ["verdict", "caveats"]),
        ("10", "false", ["verdict"]),
        ("10", "", ["verdict"]),
        *((code, "true", []) for code in ("20", "3", "2", "1", "137", "")),
    ],
)
def test_only_a_shippable_verdict_passes_the_checks(jobs, code, acknowledged, passes):
    for check in ("verdict", "caveats"):
        assert jobs[check]["if"] == "always()"
        done = run_step(jobs[check]["steps"][0], CODE=code, ACKNOWLEDGED=acknowledged)
        assert (done.returncode == 0) is (check in passes)


def test_package_is_never_installed_by_its_bare_name(workflows, tmp_path):
    for path in workflows.iterdir():
        for job in yaml.safe_load(path.read_text())["jobs"].values():
            for step in [each for each in job.get("steps", []) if each.get("id") == "install"]:
                done = run_step(step, tmp_path, PATH=tmp_path, REQUIREMENTS="absent", PACKAGE="")
                assert (done.returncode, done.stderr) == (1, "")
                assert "UPGRADE_PIPELINE_PACKAGE" in done.stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_compare_step_runs_against_the_base_branch_and_reports_no_stale_verdict(jobs, tmp_path):
    project = Workspace(tmp_path / "project", candidate={"model": "old"})
    project.write_file("pricing.yaml", "old: {input: 2, output: 8}")
    project.run_git("update-ref", "refs/remotes/origin/main", project.commit_all())
    project.write_file(
        "app.py", "def run(inputs, model, prompt):\n    return {'answer': 'broken'}\n"
    )

    def outputs():
        done = run_step(
            step_of(jobs["compare"], "run"),
            project.root,
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            GITHUB_BASE_REF="main",
            GITHUB_OUTPUT=tmp_path / "output",
            RUNNER_TEMP=tmp_path,
            MAX_SPEND=20,
        )
        assert done.returncode == 0
        return dict(line.split("=") for line in (tmp_path / "output").read_text().splitlines())

    blocked = outputs()
    assert blocked["exit-code"] == "20"
    assert (project.root / "reports" / blocked["comparison"]).is_dir()
    project.update_config(repeats="many")
    assert outputs() == {"exit-code": "2", "comparison": ""}


@pytest.fixture(scope="module")
def scheduled_job(workflows):
    document = yaml.safe_load((workflows / "upgrade-pipeline-scheduled.yml").read_text())
    return document["jobs"]["scheduled"]


def test_workflows_use_the_supported_python_and_run_in_a_merge_queue(workflows):
    version = (Path(__file__).parents[2] / ".python-version").read_text().strip()
    for name in ("compare", "scheduled"):
        assert f': "{version}"' in (workflows / f"upgrade-pipeline-{name}.yml").read_text()
    document = yaml.safe_load((workflows / "upgrade-pipeline-pull-request.yml").read_text())
    assert "merge_group" in document[True]  # YAML 1.1 parses the key `on` as a boolean.


def test_install_step_defaults_to_the_wheel_from_init(workflows, jobs, scheduled_job, tmp_path):
    (wheel_path,) = (workflows.parent / "upgrade-pipeline").glob("*.whl")
    with zipfile.ZipFile(wheel_path) as archive:
        directories = {"/".join(name.split("/")[:2]) for name in archive.namelist()}
    subpackages = ("cli", "assets", "sensors", "dbt_style_sql")
    assert directories >= {f"upgrade_pipeline/{name}" for name in subpackages}
    (tmp_path / "pip").write_text('#!/bin/sh\necho "pip $*"\n')
    (tmp_path / "pip").chmod(0o755)
    for job in (jobs["compare"], scheduled_job):
        process = run_step(
            step_of(job, "install"),
            tmp_path,
            PATH=tmp_path,
            GITHUB_WORKSPACE=workflows.parents[1],
            REQUIREMENTS="absent",
            PACKAGE="",
        )
        assert process.stdout.splitlines()[0] == f"pip install {wheel_path}"


@pytest.mark.skipif(not shutil.which("gpg"), reason="needs gpg")
@pytest.mark.parametrize("scheduled_job_saves", [True, False])
def test_cache_is_readable_only_with_the_key(
    jobs, scheduled_job, scheduled_job_saves, tmp_path_factory
):
    writer, reader = jobs["compare"], scheduled_job
    if scheduled_job_saves:
        writer, reader = reader, writer
    source, destination, temporary = (tmp_path_factory.mktemp("cache") for _ in range(3))
    (source / ".upgrade-pipeline/model_watch").mkdir(parents=True)
    (source / ".upgrade-pipeline/journal").write_text("confidential answer")
    archive_path = temporary / "upgrade-pipeline.tar.gpg"

    def run_cache_step(job, step_id, directory, key):
        variables = {"RUNNER_TEMP": temporary, "GNUPGHOME": temporary, "CACHE_KEY": key}
        step = step_of(job, step_id)
        process = run_step(step, directory, GITHUB_OUTPUT=temporary / "output", **variables)
        assert process.returncode == 0, process.stderr

    run_cache_step(writer, "encrypt", source, "")
    assert list(temporary.iterdir()) == []
    run_cache_step(writer, "encrypt", source, "correct key")
    assert (temporary / "output").read_text() == "encrypted=true\n"
    assert b"confidential" not in archive_path.read_bytes()
    cache_steps = [step for step in writer["steps"] if "actions/cache" in step.get("uses", "")]
    assert {Path(step["with"]["path"]).name for step in cache_steps} == {archive_path.name}
    (temporary / "upgrade-pipeline.tar").unlink()
    for key in ("", "incorrect key"):
        run_cache_step(reader, "decrypt", destination, key)
        assert list(destination.iterdir()) == []
    run_cache_step(reader, "decrypt", destination, "correct key")
    assert (destination / ".upgrade-pipeline/journal").read_text() == "confidential answer"
    assert not (destination / ".upgrade-pipeline/model_watch").exists()


def run_watch_steps(job, remote, checkout, subdirectory="."):
    """Run the model watch in a new clone with no cache, and return its standard output."""
    subprocess.run(["git", "clone", "-q", remote, checkout], check=True)
    variables = {"GITHUB_WORKSPACE": checkout, "GITHUB_TOKEN": "unused", "STATE_BRANCH": "state"}
    stdout = ""
    for step_id in ("restore-state", "watch", "save-state"):
        step = step_of(job, step_id)
        process = run_step(step, checkout / subdirectory, PATH=TOOL_PATH, **variables)
        assert process.returncode == 0, process.stderr
        stdout += process.stdout
    return stdout


@pytest.mark.slow
def test_model_watch_misses_no_model_without_a_cache(scheduled_job, tmp_path):
    remote = tmp_path / "remote"
    with ProviderServer(models=["old", "new"]) as provider:
        schedule = {"provider": "openai", "base_url": provider.get_base_url("openai")}
        project = Workspace(remote / "evals", schedule=schedule, repeats=1)
        project.run_git("init", "-q", "-b", "main", remote)
        project.run_git("add", "-A")
        project.run_git("commit", "-qm", "Add the project")
        assert "Recorded" in run_watch_steps(scheduled_job, remote, tmp_path / "1", "evals")
        provider.models.append("wrong-2")
        stdout = run_watch_steps(scheduled_job, remote, tmp_path / "2", "evals")
        assert "New model wrong-2: Don't ship" in stdout
        assert "No new model" in run_watch_steps(scheduled_job, remote, tmp_path / "3", "evals")
    assert project.run_git("rev-list", "--count", "state") == "2"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_unedited_project_passes_from_first_pull_request_to_merge_queue(
    jobs, scheduled_job, tmp_path
):
    project = Workspace(tmp_path / "remote")
    for path in project.root.iterdir():
        path.unlink()
    empty_commit = project.commit_all()
    assert run_command("init", project.root).code == 0
    project_commit = project.commit_all()

    def run_compare_step(directory, base):
        variables = {"GITHUB_OUTPUT": tmp_path / "output", "RUNNER_TEMP": tmp_path, "MAX_SPEND": 20}
        step = step_of(jobs["compare"], "run")
        process = run_step(step, directory, PATH=TOOL_PATH, MERGE_GROUP_BASE=base, **variables)
        assert "exit-code=0" in (tmp_path / "output").read_text().splitlines()[-2], process.stderr
        return json.loads((tmp_path / "report.json").read_text())["calls"]["target"]

    assert run_compare_step(project.root, empty_commit) > 0
    checkout = tmp_path / "checkout"
    run_watch_steps(scheduled_job, project.root, checkout)
    process = run_step(step_of(scheduled_job, "baseline"), checkout, PATH=TOOL_PATH, MAX_SPEND=20)
    assert process.returncode == 0, process.stderr
    assert run_compare_step(checkout, project_commit) == 0
