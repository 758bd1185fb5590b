import json

import pytest

from tests.support.gates import RecordedProject, build_pass_rates
from tests.support.github import BOT_LOGIN, serve_github
from tests.support.projects import Workspace
from tests.support.runs import run_workspace

TOKEN = "loopback-github-token"
LABEL = "caveats-acknowledged"


@pytest.fixture
def github(monkeypatch, tmp_path):
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"number": 7}}))
    with serve_github(TOKEN) as github:
        settings = {"API_URL": github.url, "TOKEN": TOKEN, "REPOSITORY": "acme/bot"}
        files = {"EVENT_PATH": "event.json", "STEP_SUMMARY": "summary.md", "OUTPUT": "output"}
        for name, value in (
            settings | {key: tmp_path / filename for key, filename in files.items()}
        ).items():
            monkeypatch.setenv(f"GITHUB_{name}", str(value))
        yield github


@pytest.fixture
def project(tmp_path):
    """A project whose latest comparison has one caveat: the dataset is too small."""
    project = RecordedProject(tmp_path)
    assert project.run_compare(build_pass_rates(30), build_pass_rates(30)).code == 10
    return project


def post_and_get_acknowledged(project):
    outcome = project.run_command("comment", "--json")
    assert outcome.code == 0
    output_line = (project.root / "output").read_text().splitlines()[-1]
    assert output_line == f"acknowledged={json.dumps(outcome.json['acknowledged'])}"
    return outcome.json["acknowledged"]


@pytest.mark.parametrize("login", [None, "release-owner"])
def test_existing_comment_on_later_page_is_updated(github, project, login):
    github.login = login
    for _ in range(230):
        github.add_comment("Looks fine", "reviewer")
    assert project.run_command("comment").code == 0
    project.run_compare(build_pass_rates(30), build_pass_rates(30, failing=15))
    assert project.run_command("comment").code == 0
    assert len(github.comments) == 231
    assert "Don't ship" in github.comments[-1]["body"][:200]


def test_comment_copied_by_another_user_is_not_edited_or_trusted(github, project):
    project.run_command("comment")
    github.comments[0]["user"]["login"] = "contributor"
    github.labels.append(LABEL)
    assert not post_and_get_acknowledged(project)
    assert [comment["user"]["login"] for comment in github.comments] == ["contributor", BOT_LOGIN]


def test_each_project_in_repository_has_separate_comment(github, project):
    project.run_command("comment")
    project.write_config(project="another")
    project.run_compare(build_pass_rates(30), build_pass_rates(30))
    project.run_command("comment")
    assert len(github.comments) == 2


def test_oversized_report_is_truncated_with_verdict_first(github, project):
    def build_results(rate):
        return {
            case: {"pass_rate": rate, "answer": "long " * 200} for case in build_pass_rates(5000)
        }

    project.run_compare(build_results(1), build_results(0))
    assert project.run_command("comment").code == 0
    assert "Don't ship" in github.comments[0]["body"][:200]
    assert (project.root / "summary.md").stat().st_size <= 2**20


def test_read_only_token_writes_report_to_job_summary(github, project):
    github.read_only = True
    github.labels.append(LABEL)
    outcome = project.run_command("comment", "--json")
    assert (outcome.code, outcome.json["url"], outcome.json["acknowledged"]) == (0, None, False)
    assert "read-only" in outcome.err
    assert "Inconclusive" in (project.root / "summary.md").read_text()


@pytest.mark.parametrize("methods", [["GET"], ["POST"]])
@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"x-ratelimit-remaining": "0"}, "Forbidden"),
        ({"retry-after": "60"}, "Forbidden"),
        ({}, "You have exceeded a secondary rate limit."),
    ],
)
def test_rate_limit_403_is_not_reported_as_a_token_error(
    github, project, methods, headers, message
):
    github.rate_limit = (methods, headers, message)
    outcome = project.run_command("comment")
    assert outcome.code == 3
    assert "rate limit" in outcome.err
    assert "pull-requests: write" not in outcome.err


def test_label_acknowledges_only_posted_verdict(github, project):
    github.labels.append(LABEL)  # Added before the comment exists.
    assert (post_and_get_acknowledged(project), github.labels) == (False, [])

    github.labels.append(LABEL)
    project.run_compare(build_pass_rates(30), build_pass_rates(30))
    assert post_and_get_acknowledged(project)

    assert project.run_compare(build_pass_rates(40), build_pass_rates(40)).code == 10
    assert (post_and_get_acknowledged(project), github.labels) == (False, [])


def test_label_added_while_blocked_does_not_acknowledge_later_caveats(github, project):
    project.run_compare(build_pass_rates(30), build_pass_rates(30, failing=15))
    project.run_command("comment")
    github.labels.append(LABEL)
    project.run_compare(build_pass_rates(30), build_pass_rates(30))
    assert not post_and_get_acknowledged(project)


@pytest.mark.parametrize(("status", "expected_code"), [(401, 2), (404, 2), (429, 3), (502, 3)])
def test_http_error_reports_status_without_token(github, project, status, expected_code):
    github.status = status
    outcome = project.run_command("comment")
    assert (outcome.code, str(status) in outcome.err, TOKEN in outcome.err) == (
        expected_code,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("variable", "expected_hint"),
    [
        ("GITHUB_TOKEN", "GITHUB_TOKEN"),
        ("GITHUB_REPOSITORY", "--repo"),
        ("GITHUB_EVENT_PATH", "--pr"),
    ],
)
def test_missing_environment_variable_reports_fix(
    github, project, monkeypatch, variable, expected_hint
):
    monkeypatch.delenv(variable)
    outcome = project.run_command("comment")
    assert (outcome.code, expected_hint in outcome.err, github.comments) == (2, True, [])


def test_personal_data_is_masked_in_the_comment_and_the_step_summary(github, tmp_path):
    app = """
    def run(inputs, model, prompt):
        if model == "new" and inputs["n"] == 1:
            raise ValueError("no account for\\npat@example.com")
        leak = "Card 4111 1111 1111 1111, key sk-proj-a1a1a1a1a1a1a1a1"
        return {"answer": leak if model == "new" else str(inputs["n"] * 2)}
    """
    workspace = Workspace(tmp_path, 4, app)
    run_workspace(workspace)
    assert workspace.run_command("comment").code == 0
    for text in (github.comments[0]["body"], (tmp_path / "summary.md").read_text()):
        assert [value for value in ("4111", "a1a1", "example.com") if value in text] == []
        assert "card" in text
