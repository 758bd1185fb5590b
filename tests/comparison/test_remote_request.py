import subprocess

import pytest

from tests.support.projects import APP, Workspace
from upgrade_pipeline.comparison.remote_request import build_remote_options, validate_remote_request
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.project import load_project


@pytest.fixture
def client_workspace(tmp_path):
    """A checkout whose main branch is pushed, and cloned into ../server."""
    client_workspace = Workspace(
        tmp_path / "laptop", candidate={"model": "new", "prompt": "prompts/a@v1"}
    )
    client_workspace.write_file("prompts/a@v1.md", "Double it.")
    client_workspace.commit_all()
    for source, destination, *flags in (("laptop", "origin", "--bare"), ("origin", "server")):
        subprocess.run(
            ["git", "clone", "-q", *flags, source, destination], cwd=tmp_path, check=True
        )
    client_workspace.run_git("remote", "add", "origin", str(tmp_path / "origin"))
    return client_workspace


def load_server_project(client_workspace):
    return load_project(client_workspace.root.parent / "server" / "config.yaml")


def submit_request(client_workspace, **options):
    remote_options = build_remote_options(
        load_project(client_workspace.config_path), RunRequest(**options)
    )
    expected_hash = remote_options.pop("expect_hash", None)
    return validate_remote_request(
        load_server_project(client_workspace), RunRequest(**remote_options), expected_hash
    )


def test_request_without_ref_is_accepted_when_content_matches(client_workspace):
    assert submit_request(client_workspace, candidate_model="other") == RunRequest(
        candidate_model="other"
    )


@pytest.mark.parametrize(
    "edit",
    [
        lambda client_workspace: client_workspace.write_file("app.py", APP + "# edited"),
        lambda client_workspace: client_workspace.write_file("prompts/a@v1.md", "Triple it."),
        lambda client_workspace: client_workspace.write_cases(
            [{"inputs": {"n": 1}, "outputs": {"answer": "2"}}]
        ),
        lambda client_workspace: client_workspace.update_config(repeats=2),
    ],
    ids=["code", "prompt", "dataset", "config"],
)
def test_request_without_ref_is_rejected_when_content_differs(client_workspace, edit):
    edit(client_workspace)
    with pytest.raises(UsageError, match="--candidate-ref HEAD"):
        submit_request(client_workspace)


def test_pull_request_commit_is_accepted_only_on_remote_branch(client_workspace):
    base_commit = client_workspace.run_git("rev-parse", "HEAD")
    client_workspace.update_config(candidate={"model": "newer", "prompt": "prompts/a@v2"})
    client_workspace.write_file("prompts/a@v2.md", "Double it, briefly.")
    head_commit = client_workspace.commit_all()
    with pytest.raises(UsageError, match="Push it first"):
        submit_request(client_workspace, baseline_ref=base_commit)

    client_workspace.run_git("push", "-q", "origin", "HEAD:refs/heads/change")
    request = submit_request(client_workspace, baseline_ref=base_commit)
    assert (request.baseline_ref, request.candidate_ref) == (base_commit, head_commit)
    assert (
        validate_remote_request(
            load_server_project(client_workspace), RunRequest(candidate_ref="change"), None
        ).candidate_ref
        == head_commit
    )

    client_workspace.run_git("push", "-q", "origin", ":change", "HEAD:refs/pull/1/head")
    with pytest.raises(UsageError, match="on no branch"):
        submit_request(client_workspace, baseline_ref=base_commit)


def test_uncommitted_changes_are_rejected_with_baseline_ref(client_workspace):
    client_workspace.write_file("app.py", APP + "# edited")
    with pytest.raises(UsageError, match="Commit and push"):
        submit_request(client_workspace, baseline_ref="HEAD")


@pytest.mark.parametrize("ref", ["absent", "--help", "../../heads/main", "f" * 40])
def test_ref_absent_from_remote_is_rejected(client_workspace, ref):
    with pytest.raises(UsageError, match="on no branch"):
        validate_remote_request(
            load_server_project(client_workspace), RunRequest(baseline_ref=ref), None
        )


@pytest.mark.parametrize(
    "name", ["config.yaml", "/prompts/a", "prompts/../app.py", "prompts/.env", "prompts/x@.."]
)
def test_prompt_outside_prompts_directory_is_rejected(client_workspace, name):
    with pytest.raises(UsageError, match="under prompts/"):
        validate_remote_request(
            load_server_project(client_workspace), RunRequest(candidate_prompt=name), None
        )
