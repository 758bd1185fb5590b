"""Real Dagster processes on loopback ports, for tests and benchmarks."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx2

from tests.support.projects import build_command_line

HOST = "127.0.0.1"


def find_free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {condition}"
        time.sleep(0.3)
    return result


def is_port_listening(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


@contextmanager
def start_process(argv, **options):
    """Start `argv` and yield the process. On exit, terminate it and kill its process group."""
    process = subprocess.Popen(list(map(str, argv)), start_new_session=True, **options)
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(90)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class WebServer:
    def __init__(self):
        self.port = find_free_port()
        self.url = f"http://{HOST}:{self.port}"

    def execute_query(self, query):
        response = httpx2.post(f"{self.url}/graphql", json={"query": query}, timeout=60)
        return response.json()["data"]

    def list_runs(self):
        """Return the server's runs, newest first."""
        query = "{ runsOrError { ... on Runs { results { id status tags { key value } } } } }"
        runs = self.execute_query(query)["runsOrError"]["results"]
        return [run | {"tags": {tag["key"]: tag["value"] for tag in run["tags"]}} for run in runs]

    def wait_for_code_location(self):
        query = "{ repositoriesOrError { ... on RepositoryConnection { nodes { name } } } }"
        wait_until(lambda: is_port_listening(self.port))
        wait_until(lambda: self.execute_query(query)["repositoriesOrError"].get("nodes"))

    def wait_for_daemon(self):
        query = "{ instance { daemonHealth { allDaemonStatuses { required healthy } } } }"

        def is_daemon_healthy():
            statuses = self.execute_query(query)["instance"]["daemonHealth"]["allDaemonStatuses"]
            return all(status["healthy"] for status in statuses if status["required"])

        wait_until(is_daemon_healthy)


@contextmanager
def start_ui_server(config_path, **env_overrides):
    server = WebServer()
    argv = build_command_line("ui", "--port", server.port, "--config", config_path)
    with start_process(argv, env=os.environ | env_overrides) as server.process:
        server.wait_for_code_location()
        server.wait_for_daemon()
        yield server
