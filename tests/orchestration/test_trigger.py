"""`trigger` against the real web server and daemon."""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import duckdb
import pytest
from dagster_graphql import DagsterGraphQLClient

from tests.support.projects import APP, Workspace, build_command_line
from tests.support.servers import (
    HOST,
    WebServer,
    find_free_port,
    start_process,
    start_ui_server,
    wait_until,
)
from upgrade_pipeline.orchestration import remote
from upgrade_pipeline.orchestration.instance import open_instance
from upgrade_pipeline.orchestration.ui import WORKSPACE_YAML
from upgrade_pipeline.project import load_project

APP_WITH_A_SLOW_MODEL = APP.replace(
    "    wrong =", "    if model == 'slow':\n        import time; time.sleep(600)\n    wrong ="
)


@pytest.fixture(scope="module")
def server_deployment(tmp_path_factory):
    """A checkout with a remote, and the server that runs on it."""
    directory = tmp_path_factory.mktemp("served")
    workspace = Workspace(directory / "server", app=APP_WITH_A_SLOW_MODEL, cases=60)
    workspace.commit_all()
    workspace.run_git("clone", "-q", "--bare", ".", "../origin")
    workspace.run_git("remote", "add", "origin", "../origin")
    with start_ui_server(workspace.config_path) as server:
        yield workspace, server


def build_trigger_command(workspace, server, *options):
    return build_command_line(
        "trigger", "--url", server.url, "--config", workspace.config_path, *options
    )


@pytest.mark.slow
def test_eight_concurrent_triggers_return_own_verdicts_with_database_open(server_deployment):
    workspace, server = server_deployment
    workspace.run_command("run")
    expected_deltas = {f"wrong-{n}": -1 / n for n in (2, 3, 4, 5)} | {
        f"new-{n}": 0 for n in range(4)
    }
    with duckdb.connect(workspace.root / ".upgrade-pipeline" / "results.duckdb") as connection:
        commands = [
            build_trigger_command(workspace, server, "--json", "--full", "--candidate-model", model)
            for model in expected_deltas
        ]
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
        reports = [json.loads(process.communicate()[0]) for process in processes]
        stored_verdicts = dict(
            connection.sql("select comparison_id, verdict from comparisons").fetchall()
        )

    for (model, delta), report, process in zip(
        expected_deltas.items(), reports, processes, strict=True
    ):
        (candidate,) = report["candidates"]
        assert candidate["model"] == model
        assert candidate["metrics"][0]["delta"] == pytest.approx(delta)
        assert process.returncode == (20 if delta else 10)
        assert stored_verdicts[report["comparison_id"]] == report["verdict"]


@pytest.mark.slow
def test_trigger_compares_pull_request_code_instead_of_server_copy(server_deployment, tmp_path):
    workspace, server = server_deployment
    workspace.run_git("clone", "-q", "../origin", str(tmp_path))
    client_workspace = Workspace(tmp_path, app=APP.replace("* 2", "* 3"), cases=60)
    rejected_outcome = client_workspace.run_command("trigger", "--url", server.url)
    assert rejected_outcome.code == 2
    assert "--candidate-ref HEAD" in rejected_outcome.err

    client_workspace.commit_all()
    client_workspace.run_git("push", "-q", "origin", "HEAD:refs/heads/change")
    outcome = client_workspace.run_command(
        "trigger", "--url", server.url, "--baseline-ref", "origin/main"
    )
    assert outcome.code == 20
    assert "don't ship" in outcome.out.lower()


@pytest.mark.slow
def test_dagster_graphql_client_launches_without_run_config(server_deployment):
    client = DagsterGraphQLClient(HOST, port_number=server_deployment[1].port)
    run_id = client.submit_job_execution("compare")
    wait_until(lambda: client.get_run_status(run_id).value in remote.TERMINAL_STATUSES)
    assert client.get_run_status(run_id).value == "SUCCESS"


@pytest.mark.slow
def test_interrupted_trigger_cancels_run(server_deployment):
    workspace, server = server_deployment
    workspace.drain_call_log()
    with start_process(
        build_trigger_command(workspace, server, "--candidate-model", "slow")
    ) as process:
        wait_until(workspace.drain_call_log)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    wait_until(lambda: server.list_runs()[0]["status"] == "CANCELED")


@pytest.mark.slow
def test_missing_daemon_is_reported_and_queued_run_is_cancelled(tmp_path, monkeypatch):
    workspace, server = Workspace(tmp_path), WebServer()
    project = load_project(workspace.config_path)
    open_instance(project).dispose()
    workspace.write_file("workspace.yaml", WORKSPACE_YAML)
    command = [sys.executable, "-m", "dagster_webserver", "-h", HOST, "-p", server.port]
    environment = os.environ | {"DAGSTER_HOME": str(project.store.dagster_home)}
    with start_process(command, cwd=tmp_path, env=environment):
        server.wait_for_code_location()
        timeout_outcome = workspace.run_command("trigger", "--url", server.url, "--timeout", "1")
        monkeypatch.setattr(remote, "DAEMON_GRACE_S", 0)
        no_daemon_outcome = workspace.run_command("trigger", "--url", server.url)
        assert [run["status"] for run in server.list_runs()] == ["CANCELED", "CANCELED"]
    assert (timeout_outcome.code, no_daemon_outcome.code) == (3, 3)
    assert "--timeout" in timeout_outcome.err
    assert "dagster-daemon run" in no_daemon_outcome.err


class RejectingProxyHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.last_request = (self.path, self.headers["x-team"])
        self.send_error(401)

    def log_message(self, *_):
        pass


def test_headers_are_sent_and_401_error_mentions_header_option(tmp_path):
    with HTTPServer((HOST, 0), RejectingProxyHandler) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        url = f"http://{HOST}:{proxy.server_port}/dagster/"
        outcome = Workspace(tmp_path).run_command(
            "trigger", "--url", url, "--header", "X-Team: a b"
        )
    assert proxy.last_request == ("/dagster/graphql", "a b")
    assert outcome.code == 2
    assert "401" in outcome.err
    assert "--header" in outcome.err


def test_unreachable_server_yields_no_verdict(tmp_path):
    url = f"http://me:open-sesame@{HOST}:{find_free_port()}"
    outcome = Workspace(tmp_path).run_command("trigger", "--url", url, "--json")
    assert (outcome.code, outcome.out) == (3, "")
    assert "open-sesame" not in outcome.err


@pytest.mark.parametrize(
    "options", [("--url", f"{HOST}:9"), ("--url", f"http://{HOST}:9", "--header", "open-sesame")]
)
def test_malformed_url_or_header_is_usage_error(tmp_path, options):
    outcome = Workspace(tmp_path).run_command("trigger", *options)
    assert outcome.code == 2
    assert "open-sesame" not in outcome.err
