"""Tests the real LangSmith client against a fake server that succeeds, fails or hangs."""

import pytest

from tests.support.data_files import capture_usage_error, load_project_dataset
from tests.support.langsmith import DATASET_ID, JUNE, MARCH, LangSmithServer, build_example
from tests.support.projects import APP, Workspace, run_command_in_subprocess
from tests.support.runs import run_comparison
from upgrade_pipeline.comparison.stages import Comparison
from upgrade_pipeline.errors import NoVerdictError, UsageError
from upgrade_pipeline.integrations.langsmith.upload import upload_comparison
from upgrade_pipeline.project import load_project

OUTAGES = [503, 429, "silent", "gone"]


@pytest.fixture
def server():
    server = LangSmithServer([build_example(n) for n in range(10)])
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def short_rate_limit_wait(monkeypatch):
    monkeypatch.setattr("upgrade_pipeline.datasets.langsmith.client.MAX_OUTAGE_S", 0.2)


@pytest.fixture
def workspace(tmp_path, server):
    return Workspace(
        tmp_path,
        cases=10,
        dataset="langsmith:doubling",
        candidate={"model": "wrong-5"},
        repeats=2,
        langsmith={"api_url": server.url, "upload": True},
    )


def configure_and_load_dataset(workspace, **config):
    workspace.update_config(**config)
    return load_project_dataset(load_project(workspace.config_path))


def inject_outage(server, workspace, outage, path_prefix="/"):
    if outage == "silent":
        workspace.update_config(langsmith=workspace.config["langsmith"] | {"timeout_s": 1})
    if outage == "gone":
        server.stop()
    server.fault, server.fault_path_prefix = outage, path_prefix


def run_and_upload(workspace):
    """Run a comparison in `workspace`, and return the report before and after the upload."""
    project = load_project(workspace.config_path)
    report = run_comparison(project)
    results = Comparison(project, report.comparison_id).load_results()
    return report, upload_comparison(project.config.langsmith, report, results)


def test_paginated_dataset_is_filtered_by_version_and_split(server, workspace):
    server.examples = [build_example(n) for n in range(120)]
    server.examples += [build_example(120, split="train"), build_example(121, created_at=JUNE)]
    assert len(configure_and_load_dataset(workspace).cases) == 122
    assert len(configure_and_load_dataset(workspace, dataset_version="2026-04-01").cases) == 121
    pinned = configure_and_load_dataset(workspace, dataset_version="v1", dataset_splits=["test"])
    assert [case.inputs["n"] for case in pinned.cases] == list(range(120))
    assert (pinned.cases[1].reference, pinned.cases[1].slices) == ({"answer": "2"}, ["odd"])
    assert MARCH in pinned.notes[0]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"dataset": "langsmith:other"}, 'dataset: LangSmith has no dataset named "other"'),
        ({"dataset_version": "v9"}, 'dataset_version: "doubling" has no version "v9"'),
        ({"dataset_splits": ["tset"]}, 'dataset_splits: no example of "doubling" is in tset'),
    ],
)
def test_unknown_dataset_version_or_split_is_rejected(workspace, config, expected):
    assert expected in capture_usage_error(configure_and_load_dataset, workspace, **config)


@pytest.mark.parametrize("outage", OUTAGES)
def test_pinned_version_loads_from_snapshot_during_outage(server, workspace, outage):
    before = configure_and_load_dataset(workspace, dataset_version="v1")
    inject_outage(server, workspace, outage)
    during = configure_and_load_dataset(workspace)
    assert list(during.cases) == list(before.cases)
    assert "LangSmith is unavailable" in during.notes[0]
    assert f'last snapshot of "doubling", as of {MARCH}' in during.notes[0]


def test_snapshot_is_not_used_for_latest_version_other_splits_or_invalid_key(server, workspace):
    configure_and_load_dataset(workspace)
    configure_and_load_dataset(workspace, dataset_version="v1")
    server.fault = 401
    assert "refused the key" in capture_usage_error(configure_and_load_dataset, workspace)
    server.fault = 503
    with pytest.raises(NoVerdictError, match="there is no snapshot"):
        configure_and_load_dataset(workspace, dataset_splits=["train"])
    with pytest.raises(NoVerdictError, match="With dataset_version set"):
        configure_and_load_dataset(workspace, dataset_splits=[], dataset_version=None)


def test_upload_creates_experiment_per_arm_and_links_flips_to_traces(server, workspace):
    _, report = run_and_upload(workspace)
    sessions = server.list_request_bodies("POST", "/sessions")
    assert [session["extra"]["metadata"]["model"] for session in sessions] == ["old", "wrong-5"]
    assert {session["reference_dataset_id"] for session in sessions} == {DATASET_ID}
    assert len(server.list_request_bodies("PATCH", "/sessions")) == 2
    runs = {run_body["id"]: run_body for run_body in server.list_request_bodies("POST", "/runs")}
    feedback = {entry["run_id"]: entry for entry in server.list_request_bodies("POST", "/feedback")}
    assert len(runs) == 40
    assert feedback.keys() == runs.keys()
    flips = report.best.flips
    assert len(flips) == 2
    for flip in flips:
        passed, failed = (
            url.rpartition("/r/")[2] for url in (flip.baseline_trace_url, flip.candidate_trace_url)
        )
        assert runs[failed]["reference_example_id"] == flip.example_id
        assert runs[failed]["outputs"]["answer"] == "no idea"
        assert (feedback[passed]["score"], feedback[failed]["score"]) == (1, 0)


def test_upload_is_disabled_by_default(server, workspace):
    workspace.update_config(langsmith={"api_url": server.url})
    before, after = run_and_upload(workspace)
    assert after is before
    assert {method for method, _, _ in server.requests} == {"GET"}


def test_local_dataset_uploads_traces_without_secrets(server, workspace):
    candidate = {"model": "wrong-5", "params": {"api_key": "private-value-1234"}}
    workspace.write_file("app.py", APP.replace("prompt):", "prompt, params):"))
    workspace.update_config(dataset="cases.jsonl", candidate=candidate)
    assert run_and_upload(workspace)[1].best.flips[0].candidate_trace_url
    assert not any(
        run_body.get("reference_example_id")
        for run_body in server.list_request_bodies("POST", "/runs")
    )
    assert "private-value-1234" not in str(server.requests)


@pytest.mark.parametrize(
    ("outage", "path_prefix"), [(401, "/"), (503, "/feedback"), ("silent", "/runs"), ("gone", "/")]
)
def test_failed_upload_adds_note_and_preserves_verdict(
    server, workspace, capfd, outage, path_prefix
):
    workspace.update_config(dataset="cases.jsonl")
    inject_outage(server, workspace, outage, path_prefix)
    before, after = run_and_upload(workspace)
    assert "has no traces" in after.notes[-1]
    assert after.model_dump(exclude={"notes"}) == before.model_dump(exclude={"notes"})
    assert "Traceback" not in capfd.readouterr().err
    assert len(server.list_request_bodies("POST", "/sessions")) <= 1


@pytest.mark.slow
def test_run_exits_when_langsmith_hangs(server, workspace):
    configure_and_load_dataset(workspace, dataset_version="v1")
    inject_outage(server, workspace, "silent")
    outcome = run_command_in_subprocess(
        "run", "--json", "--config", workspace.config_path, timeout=90
    )
    notes = " ".join(outcome.json["notes"])
    assert (outcome.code, "last snapshot" in notes, "has no traces" in notes) == (20, True, True)


@pytest.mark.parametrize("path", ["/sessions", "/runs", "/feedback"])
def test_upload_completes_after_a_429_and_keeps_the_base_retention(server, workspace, path):
    build_response, statuses = server.build_response, iter([429])
    server.build_response = lambda method, request_path, *request: (
        (status, {})
        if (method, request_path) == ("POST", path) and (status := next(statuses, None))
        else build_response(method, request_path, *request)
    )
    _, report = run_and_upload(workspace)
    assert report.notes[-1].startswith("Traces are in LangSmith")
    feedback = server.list_request_bodies("POST", "/feedback")
    assert len({body["run_id"] for body in feedback}) == 40
    assert {body["extend_trace_retention"] for body in feedback} == {False}


def test_dataset_with_attachments_is_refused(server, workspace):
    attachment = {"presigned_url": f"{server.url}/info"}
    server.examples[1]["attachment_urls"] = {"attachment.invoice": attachment}
    with pytest.raises(UsageError, match=r"has attachments \(invoice\)"):
        configure_and_load_dataset(workspace)
