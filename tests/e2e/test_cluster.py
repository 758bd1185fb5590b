"""Tests deploy/ against real Postgres and Redis servers and two Celery workers."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.projects import APP, Workspace, build_command_line
from tests.support.servers import (
    HOST,
    WebServer,
    find_free_port,
    is_port_listening,
    start_process,
    wait_until,
)

pytestmark = pytest.mark.cluster

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"
PYTHON_MODULE_COMMAND = [sys.executable, "-m"]
WORKER_NAMES = ("worker-1", "worker-2")

# Each call blocks until both workers have a call, so the runs must execute concurrently.
BARRIER_APP = f"""{APP}
import os, time

answer = run

def run(inputs, model, prompt):
    root = Path(__file__).parent
    (root / f"{{os.environ['WORKER']}}.busy").touch()
    while len(list(root.glob("*.busy"))) < 2:
        time.sleep(0.1)
    return answer(inputs, model, prompt)
"""


@pytest.fixture
def postgres():
    bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin"))
    owner = {"user": "postgres"} if os.getuid() == 0 else {}  # Postgres cannot run as root.
    port = find_free_port()
    with tempfile.TemporaryDirectory() as data_directory:
        if owner:
            shutil.chown(data_directory, **owner)
        initdb = [
            bin_directory / "initdb",
            "-D",
            data_directory,
            "-U",
            "dagster",
            "-A",
            "trust",
            "-E",
            "UTF8",
        ]
        subprocess.run([*initdb, "--no-sync"], check=True, cwd=data_directory, **owner)
        arguments = [
            bin_directory / "postgres",
            "-D",
            data_directory,
            "-h",
            HOST,
            "-p",
            port,
            "-k",
            "",
            "-F",
        ]
        with start_process(arguments, cwd=data_directory, **owner):
            readiness_command = [
                bin_directory / "pg_isready",
                "-q",
                "-h",
                HOST,
                "-p",
                str(port),
                "-U",
                "dagster",
            ]
            wait_until(lambda: subprocess.call(readiness_command) == 0)
            yield {
                "POSTGRES_HOST": HOST,
                "POSTGRES_PORT": str(port),
                "POSTGRES_USER": "dagster",
                "POSTGRES_PASSWORD": "unused",
                "POSTGRES_DB": "postgres",
            }


@pytest.fixture
def redis(tmp_path):
    port = find_free_port()
    with start_process(
        ["redis-server", "--bind", HOST, "--port", port, "--save", ""], cwd=tmp_path
    ):
        wait_until(lambda: is_port_listening(port))
        url = f"redis://{HOST}:{port}"
        yield {"CELERY_BROKER_URL": f"{url}/0", "CELERY_RESULT_BACKEND": f"{url}/1"}


@pytest.fixture
def cluster(tmp_path, postgres, redis):
    workspace, server = Workspace(tmp_path / "shared", app=BARRIER_APP), WebServer()
    home, code_port = shutil.copytree(DEPLOY_DIRECTORY, tmp_path / "home"), find_free_port()
    shared_environment = {
        **os.environ,
        **postgres,
        **redis,
        "DAGSTER_HOME": str(home),
        "UPGRADE_PIPELINE_CONFIG": str(workspace.config_path),
        "CODE_SERVER_HOST": HOST,
        "CODE_SERVER_PORT": str(code_port),
    }
    with ExitStack() as stack:

        def start_module(*arguments, **extra_environment):
            stack.enter_context(
                start_process(
                    [*PYTHON_MODULE_COMMAND, *arguments],
                    cwd=home,
                    env=shared_environment | extra_environment,
                )
            )

        code_server_options = ["-m", "upgrade_pipeline.definitions", "-h", HOST, "-p", code_port]
        start_module("dagster", "code-server", "start", *code_server_options)
        wait_until(lambda: is_port_listening(code_port))
        start_module("dagster_webserver", "-h", HOST, "-p", server.port)
        server.wait_for_code_location()
        start_module("dagster._daemon", "run")
        for name in WORKER_NAMES:
            worker = ["-A", "dagster_celery.app", "worker", "--hostname", f"{name}@localhost"]
            limits = ["--concurrency=1", "--prefetch-multiplier=1", "--max-tasks-per-child=1"]
            journal = str(tmp_path / name)
            start_module("celery", *worker, *limits, WORKER=name, UPGRADE_PIPELINE_JOURNAL=journal)
        server.wait_for_daemon()
        yield workspace, server


def test_two_workers_write_concurrent_comparisons_to_shared_store(cluster, tmp_path):
    workspace, server = cluster
    options = ["--url", server.url, "--config", workspace.config_path, "--json", "--timeout", 240]
    commands = [
        build_command_line("trigger", *options, "--candidate-model", model)
        for model in ("new", "wrong-2")
    ]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    reports = [json.loads(process.communicate()[0]) for process in processes]

    assert [report["verdict"] for report in reports] == ["ship_with_caveats", "dont_ship"]
    rows = workspace.run_command("sql", "select comparison_id from comparisons", "--json").json
    assert {row["comparison_id"] for row in rows} == {report["comparison_id"] for report in reports}
    assert all((tmp_path / name / "journal.sqlite").exists() for name in WORKER_NAMES)
    assert not [*workspace.root.rglob("*.sqlite"), *workspace.root.rglob("*.db")]
