"""`--baseline-ref` runs all of the ref's files, with the ref's dependencies."""

import shutil
import subprocess
import zipfile

import pytest

from tests.support.projects import Workspace, build_doubling_cases
from tests.support.runs import run_workspace
from tests.support.workers import create_venv, write_files
from upgrade_pipeline.errors import NoVerdictError, UsageError

APP = """
import os, pathlib, subprocess
IMPORTS

def run(inputs, model, prompt):
    return {"answer": str(inputs["n"] * int(FACTOR))}
"""
FINDER = """
import importlib.machinery, sys

class Finder:
    def find_spec(name, path=None, target=None):
        if name == "rules":
            return importlib.machinery.PathFinder.find_spec(name, [SOURCE])

sys.meta_path.append(Finder)
"""
SHELL_SERVER = r"""
while read -r line; do
  n=$(echo "$line" | sed 's/.*"n":\([0-9]*\).*/\1/')
  echo "${line%%,*},\"outputs\":{\"answer\":\"$((n * FACTOR))\"}}"
done
"""


def create_project(root, factor, imports="", **config):
    app = APP.replace("FACTOR", factor).replace("IMPORTS", imports)
    return Workspace(root, 10, app, candidate={"model": "old"}, repeats=1, **config)


def assert_branch_is_blocked(project):
    report = run_workspace(project, baseline_ref="main")
    primary = report.best.metrics[0]
    assert (report.verdict, primary.baseline, primary.candidate) == ("dont_ship", 1, 0.1)
    return report


@pytest.mark.parametrize("is_cache_full", [False, True])
@pytest.mark.parametrize(
    "factor",
    [
        "open('index.txt').read()",
        "open(os.environ['INDEX_PATH']).read()",
        "subprocess.check_output('cat $(git rev-parse --show-toplevel)/index.txt', shell=True)",
    ],
)
def test_baseline_reads_the_refs_data_file(tmp_path, monkeypatch, factor, is_cache_full):
    monkeypatch.setenv("INDEX_PATH", str(tmp_path / "index.txt"))
    project = create_project(tmp_path, factor)
    project.write_file("index.txt", "2")
    project.write_file(".gitattributes", "index.txt export-ignore")
    project.commit_all()
    if is_cache_full:
        run_workspace(project)
    project.write_file("index.txt", "3")
    assert assert_branch_is_blocked(project).calls.cached == (10 if is_cache_full else 0)


def test_absolute_path_into_the_working_tree_gives_no_verdict(tmp_path):
    project = create_project(tmp_path, f"open({str(tmp_path / 'index.txt')!r}).read()")
    project.write_file("index.txt", "2")
    project.commit_all()
    project.write_file("index.txt", "3")
    for _ in range(2):
        report = run_workspace(project, baseline_ref="main")
        assert report.verdict == "incomplete"
        assert "index.txt" in report.halted


@pytest.mark.parametrize("style", ["path", "finder"])
def test_editable_install_is_redirected_to_the_ref(tmp_path, style):
    library, source = create_venv(tmp_path / "venv"), str(tmp_path / "repository/src")
    finder = FINDER.replace("SOURCE", repr(source))
    write_files(library, {"app.pth": source if style == "path" else "import _f", "_f.py": finder})
    target = {"function": "app:run", "python": "../venv/bin/python"}
    project = create_project(tmp_path / "repository", "rules.F", "import rules", target=target)
    project.write_file("src/rules/__init__.py", "F = 2")
    project.commit_all()
    project.write_file("src/rules/__init__.py", "F = 3")
    assert_branch_is_blocked(project)


def test_ignored_data_is_shared_and_reported(tmp_path):
    project = create_project(tmp_path, "int(open('index/f').read()) + int(open('offset').read())")
    project.write_file("offset", "0")
    project.commit_all()
    project.write_file(".gitignore", "index/")
    project.write_file("index/f", "2")
    project.write_file("offset", "1")
    assert "index" in assert_branch_is_blocked(project).notes[-1]


def test_submodule_is_checked_out_at_the_refs_commit(tmp_path):
    library = Workspace(tmp_path / "library", 1)
    library.write_file("f.txt", "2")
    library.commit_all()
    project = create_project(tmp_path / "app", "open('vendor/f.txt').read()")
    project.commit_all()
    project.run_git("-c", "protocol.file.allow=always", "submodule", "add", "../library", "vendor")
    project.commit_all()
    project.write_file("vendor/f.txt", "3")
    assert_branch_is_blocked(project)


def test_ignored_build_output_is_rebuilt_and_never_shared(tmp_path):
    target = {"command": ["sh", "dist/serve.sh"]}
    project = create_project(tmp_path, "2", target=target)
    project.write_file("serve.sh", SHELL_SERVER.replace("FACTOR", "2"))
    project.commit_all()
    project.write_file(".gitignore", "dist/")
    for name in ("serve.sh", "dist/serve.sh"):
        project.write_file(name, SHELL_SERVER.replace("FACTOR", "3"))
    with pytest.raises(UsageError, match=r"target\.build"):
        run_workspace(project, baseline_ref="main")
    project.update_config(target=target | {"build": "mkdir dist && cp serve.sh dist"})
    assert_branch_is_blocked(project)


def create_upgrade_project(root, manifest):
    """Return a project whose branch upgrades ranker from version 2 to 3, which breaks it."""
    write_files(create_venv(root / "venv"), {"ranker.py": "F = 3"})
    target = {"function": "app:run", "python": "../venv"}
    project = create_project(root / "app", "ranker.F", "import ranker", target=target)
    project.write_file(manifest, "ranker==2")
    project.commit_all()
    project.write_file(manifest, "ranker==3")
    return project


@pytest.mark.slow
def test_refs_requirements_are_installed(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "ranker-2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("ranker.py", "F = 2")
        wheel.writestr(
            "ranker-2.dist-info/METADATA", "Metadata-Version: 2.1\nName: ranker\nVersion: 2"
        )
        wheel.writestr("ranker-2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("ranker-2.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    project = create_upgrade_project(tmp_path, "requirements.txt")
    assert_branch_is_blocked(project)
    assert assert_branch_is_blocked(project).calls.target == 0

    shutil.rmtree(project.root / ".upgrade-pipeline")
    monkeypatch.delenv("PIP_FIND_LINKS")
    with pytest.raises(NoVerdictError, match=r"Installing the dependencies of requirements\.txt"):
        run_workspace(project, baseline_ref="main")


def test_unknown_lock_file_gives_no_verdict_until_the_baseline_has_its_own_interpreter(tmp_path):
    project = create_upgrade_project(tmp_path, "poetry.lock")
    with pytest.raises(NoVerdictError, match=r"poetry\.lock declares other dependencies"):
        run_workspace(project, baseline_ref="main")
    write_files(create_venv(tmp_path / "old"), {"ranker.py": "F = 2"})
    target = {"function": "app:run", "python": "../old"}
    project.update_config(baseline={"model": "old", "target": target})
    assert_branch_is_blocked(project)


def test_comment_in_requirements_needs_no_install(tmp_path):
    project = create_upgrade_project(tmp_path, "requirements.txt")
    project.write_file("requirements.txt", "# Pinned.\nranker==2  # See the changelog.")
    assert run_workspace(project, baseline_ref="main").best.metrics[0].delta == 0


@pytest.mark.parametrize("name", ["f.txt", "docs/f.md"])
def test_regression_mode_compares_arms_that_differ_only_in_a_file(tmp_path, name):
    project = create_project(tmp_path, f"subprocess.check_output(['cat', {name!r}])")
    project.update_config(decision={"mode": "regression"})
    project.write_file(name, "2")
    project.write_file("README.md", "first")
    project.commit_all()
    project.write_file("README.md", "second")
    reasons = run_workspace(project, baseline_ref="main").best.reasons
    assert "no_change" in [reason.code for reason in reasons]
    shutil.rmtree(tmp_path / ".upgrade-pipeline")
    project.write_file(name, "3")
    assert_branch_is_blocked(project)


def test_new_case_runs_on_the_promoted_commits_data_file(tmp_path):
    project = create_project(tmp_path, "open('index.txt').read()")
    project.write_file("index.txt", "2")
    project.commit_all()
    run_workspace(project)
    assert project.run_command("promote", "--by", "release-owner", "--reason", "A test").code == 0
    project.update_config(baseline="promoted")
    project.write_cases(build_doubling_cases(20))
    project.write_file("index.txt", "3")
    primary = run_workspace(project).best.metrics[0]
    assert (primary.baseline, primary.candidate) == (1, 0.05)


@pytest.mark.slow
def test_refs_node_packages_are_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("npm_config_offline", "true")
    script = """
    const factor = require("ranker");
    require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
      const { id, inputs } = JSON.parse(line);
      console.log(JSON.stringify({ id, outputs: { answer: String(inputs.n * factor) } }));
    });
    """
    project = create_project(tmp_path / "app", "2", target={"command": ["node", "serve.js"]})
    write_files(project.root, {"serve.js": script, "package.json": "{}"})
    project.commit_all()
    project.write_file(".gitignore", "node_modules/")
    for factor in (2, 3):
        package = f'{{"name": "ranker", "version": "{factor}.0.0"}}'
        files = {"package.json": package, "index.js": f"module.exports = {factor}"}
        write_files(project.root / f"vendor/{factor}", files)
        subprocess.run(["npm", "install", f"./vendor/{factor}"], cwd=project.root, check=True)
        if factor == 2:
            project.commit_all()
    assert_branch_is_blocked(project)
