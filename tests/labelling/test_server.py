import re
import shutil
import signal
import subprocess
from contextlib import ExitStack

import httpx2
import polars as pl
import pytest

from tests.support.labels import build_results, get_primary, grade_answer
from tests.support.projects import build_command_line, run_command

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<img src=x onerror=alert(1)></script>"


@pytest.fixture
def start_server(project):
    processes = []

    def start_process():
        command = build_command_line("label", "serve", "--port", 0)
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        processes.append(process)
        return process, re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def open_page():
    if not CHROMIUM:
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    unexpected_events = []
    # Started on first use: its event loop would prevent `compare` from starting one.
    with ExitStack() as stack:

        def open_url(url, **options):
            playwright = stack.enter_context(sync_playwright())
            page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(**options)
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda payload: unexpected_events.append(payload))
            page.goto(url)
            page.wait_for_selector("#task")
            return page

        yield open_url
    assert unexpected_events == []


def press_key(page, key):
    page.keyboard.press(key)
    page.wait_for_selector("body[aria-busy=false]")


def get_marked_answer(page):
    return page.inner_text("[aria-current=true] .text")


def list_labels():
    return [row["label"] for row in run_command("sql", "from labels", "--json").json]


def test_api_refuses_other_origins_and_invalid_labels_and_a_kill_loses_nothing(
    project, start_server
):
    project.compare_results(build_results(40))
    process, url = start_server()
    with httpx2.Client(base_url=url, trust_env=False) as client:
        state = client.get("/api/state")
        assert not re.search("baseline|candidate|delta", state.text)
        body = {"label_id": state.json()["task"]["answers"][0]["label_id"], "label": 1}
        for headers, status_code in (
            ({"Origin": "http://127.0.0.1:9"}, 403),
            ({"Sec-Fetch-Site": "cross-site"}, 403),
            ({"Host": "other.invalid"}, 400),
        ):
            assert client.post("/api/label", json=body, headers=headers).status_code == status_code
        assert client.post("/api/label", json=body | {"label": 7}).status_code == 400
        assert list_labels() == []
        assert client.post("/api/label", json=body).status_code == 200
        assert client.post("/api/label", json=body | {"label": 0}).status_code == 409
    busy = run_command("label", "serve", "--port", url.rpartition(":")[2])
    assert (busy.code, "Choose another --port" in busy.err) == (2, True)
    process.kill()
    assert list_labels() == [1]


@pytest.mark.slow
def test_keyboard_labelling_with_undo_and_skip_settles_the_verdict(
    project, start_server, open_page
):
    project.compare_results(build_results(style=MARKUP))
    process, url = start_server()
    page = open_page(url)
    assert MARKUP in page.inner_text("#answers")
    first_answer, first_question = get_marked_answer(page), page.inner_text("#question")
    for key in "ffuu":
        press_key(page, key)
    assert (get_marked_answer(page), list_labels()) == (first_answer, [])
    press_key(page, "s")
    assert page.inner_text("#question") != first_question

    for _ in range(200):
        press_key(page, grade_answer(get_marked_answer(page))[0])
        if "is settled" in (progress := page.inner_text("#progress")):
            break
    process.send_signal(signal.SIGINT)
    assert "Don't ship" in process.communicate(timeout=60)[0]
    label_count = get_primary(run_command("report", "--format", "json"))["label_count"]
    assert progress == f"{label_count} examples labelled. The verdict is settled, so you can stop."


@pytest.mark.slow
def test_graded_metric_is_labelled_by_touch_on_a_phone(project, start_server, open_page):
    (project.root / "config.yaml").write_text("metrics: {ranges: {tone: [1, 5]}}")
    results = build_results(20, style="x" * 300).drop("correct").with_columns(tone=pl.lit(3))
    project.compare_results(results)
    viewport = {"width": 360, "height": 640}
    page = open_page(start_server()[1], viewport=viewport, has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#choices button").all_inner_texts() == list("12345")
    page.get_by_role("button", name="4").tap()
    page.get_by_text("Answer 1: labelled").wait_for()
    assert list_labels() == [4]
