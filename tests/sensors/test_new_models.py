import dagster as dg
import pytest

from tests.support.projects import Workspace
from tests.support.provider import ProviderServer
from tests.support.servers import start_ui_server, wait_until
from upgrade_pipeline.definitions import defs


@pytest.fixture
def provider():
    with ProviderServer(models=["old", "new"], page_size=2) as server:
        yield server


@pytest.fixture
def workspace(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("UPGRADE_PIPELINE_CONFIG", str(tmp_path / "config.yaml"))
    return Workspace(tmp_path, schedule={"base_url": provider.url}, repeats=1)


def evaluate_sensor_tick(instance):
    with dg.build_sensor_context(instance=instance, resources=defs.resources) as context:
        return defs.resolve_sensor_def("new_models").evaluate_tick(context)


def execute_run_request(instance, request):
    job = defs.resolve_job_def("compare")
    options = {"instance": instance, "tags": request.tags, "raise_on_error": False}
    return job.execute_in_process(request.run_config, **options).success


def test_model_is_requested_until_run_yields_verdict(workspace, provider):
    instance = dg.DagsterInstance.ephemeral()
    assert not evaluate_sensor_tick(instance).run_requests
    provider.models.append("wrong-2")
    (first_request,) = evaluate_sensor_tick(instance).run_requests
    assert [request.run_key for request in evaluate_sensor_tick(instance).run_requests] == [
        first_request.run_key
    ]

    workspace.update_config(dataset="absent.jsonl")
    assert not execute_run_request(instance, first_request)
    workspace.update_config(dataset="cases.jsonl")
    assert "tried again" in evaluate_sensor_tick(instance).skip_message
    (retry_request,) = evaluate_sensor_tick(instance).run_requests
    assert retry_request.run_key != first_request.run_key

    assert execute_run_request(instance, retry_request)
    assert "wrong-2: Don't ship" in evaluate_sensor_tick(instance).skip_message
    assert not evaluate_sensor_tick(instance).run_requests
    assert workspace.run_command("scheduled", "--json").json["compared"] == []


def test_run_cancelled_by_a_person_is_not_retried(workspace, provider):
    instance = dg.DagsterInstance.ephemeral()
    evaluate_sensor_tick(instance)
    provider.models.append("wrong-2")
    (request,) = evaluate_sensor_tick(instance).run_requests
    instance.add_run(
        dg.DagsterRun("compare", tags=request.tags, status=dg.DagsterRunStatus.CANCELED)
    )
    assert "tried again" not in evaluate_sensor_tick(instance).skip_message
    assert not evaluate_sensor_tick(instance).run_requests


def test_sensor_without_schedule_sends_no_requests(workspace, provider):
    workspace.update_config(schedule=None)
    assert "`schedule`" in evaluate_sensor_tick(dg.DagsterInstance.ephemeral()).skip_message
    assert not provider.paths


@pytest.mark.slow
def test_daemon_compares_model_on_second_page_once_across_restart(workspace, provider):
    def wait_for_ticks(tick_count):
        expected_request_count = len(provider.paths) + 2 * tick_count  # Each tick fetches 2 pages.
        wait_until(lambda: len(provider.paths) >= expected_request_count)

    with start_ui_server(workspace.config_path, UPGRADE_PIPELINE_WATCH_SECONDS="1") as server:
        wait_until(lambda: list(workspace.root.glob(".upgrade-pipeline/model_watch/*.json")))
        assert not server.list_runs()
        provider.models.append("wrong-2")
        wait_until(lambda: [run["status"] for run in server.list_runs()] == ["SUCCESS"])
    with start_ui_server(workspace.config_path, UPGRADE_PIPELINE_WATCH_SECONDS="1") as server:
        wait_for_ticks(3)
        (run,) = server.list_runs()
    assert run["tags"]["upgrade-pipeline/new_model"] == "wrong-2"
    assert workspace.run_command("report", "--format", "json").json["verdict"] == "dont_ship"
