import os
import re
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from tests.support.projects import Workspace, run_command_in_subprocess
from tests.support.servers import (
    HOST,
    WebServer,
    is_port_listening,
    start_process,
    start_ui_server,
    wait_until,
)
from upgrade_pipeline.orchestration.ui import WORKSPACE_YAML

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.route(lambda url: not url.startswith(f"http://{HOST}:"), lambda route: route.abort())
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        yield page
        browser.close()


def wait_for_success(server, run_count):
    wait_until(lambda: [run["status"] for run in server.list_runs()] == ["SUCCESS"] * run_count)


@pytest.mark.slow
def test_browser_launches_comparisons_and_displays_verdict(tmp_path, page):
    workspace = Workspace(tmp_path, candidate={"model": "wrong-2"})
    with start_ui_server(workspace.config_path) as server:
        job_url = f"{server.url}/locations/upgrade_pipeline/jobs/compare"
        page.goto(job_url)
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_role("button", name="Confirm").click()  # `arm_runs` has no partition yet.
        wait_for_success(server, 1)
        page.goto(f"{server.url}/assets/verdict")
        expect(page.get_by_text("dont_ship").first).to_be_visible()

        page.goto(job_url)
        page.get_by_role("button", name="Materialize all").click(modifiers=["Shift"])
        page.locator(".CodeMirror", has_text="full: false").first.click()
        page.keyboard.press("Control+A")
        # The launchpad applies an edit only after the server validates it.
        with page.expect_response(
            lambda response: "model: new" in (response.request.post_data or "")
        ):
            page.keyboard.insert_text("ops: {dataset_snapshot: {config: {candidate_model: new}}}")
        page.get_by_role("dialog").get_by_role("button", name="Materialize").click()
        wait_for_success(server, 2)
        page.goto(f"{server.url}/assets/verdict")
        expect(page.get_by_text("ship_with_caveats").first).to_be_visible()

        assert run_command_in_subprocess("run", cwd=workspace.root).code == 20
        page.goto(f"{job_url}/runs")
        expect(page.get_by_text(server.list_runs()[0]["id"][:8]).first).to_be_visible()

        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(90) == 0
        assert not is_port_listening(server.port)
        wait_until(lambda: not is_process_group_alive(server.process.pid))


def is_process_group_alive(group_id):
    try:
        os.killpg(group_id, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.slow
def test_dagster_dev_loads_repository_workspace(tmp_path):
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    server = WebServer()
    command = [sys.executable, "-m", "dagster", "dev", "-h", HOST, "-p", server.port]
    with start_process(
        command, cwd=REPOSITORY_ROOT, env=os.environ | {"DAGSTER_HOME": str(tmp_path)}
    ):
        server.wait_for_code_location()
        query = (
            "{ repositoriesOrError { ... on RepositoryConnection { nodes { jobs { name } } } } }"
        )
        (repository,) = server.execute_query(query)["repositoriesOrError"]["nodes"]
    assert {"compare", "promote", "shadow"} <= {job["name"] for job in repository["jobs"]}


def test_repository_and_ui_command_use_same_workspace_yaml():
    assert yaml.safe_load((REPOSITORY_ROOT / "workspace.yaml").read_text()) == yaml.safe_load(
        WORKSPACE_YAML
    )


def test_port_in_use_is_usage_error(tmp_path):
    with socket.create_server((HOST, 0)) as listener:
        outcome = Workspace(tmp_path).run_command("ui", "--port", listener.getsockname()[1])
    assert outcome.code == 2
    assert re.search("in use.*--port", outcome.err)
