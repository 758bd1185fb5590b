import shutil
from dataclasses import replace

import polars as pl
import pytest

from tests.support import reports
from tests.support.patterns import find_pair_patterns
from tests.support.reports import INJECTION_TEXT, build_injected_comparison, build_scenarios

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_report(browser, render_format, tmp_path):
    """Yield a function that opens a report. Fail on any log, error, dialog or extra request."""
    path, unexpected_events = tmp_path / "report.html", []

    def open_page(report, results=None, output_format="html", **options):
        path.write_text(render_format(output_format, report, results), encoding="utf-8")
        page = browser.new_page(offline=True, **options)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda payload: unexpected_events.append(payload))
        page.on(
            "request",
            lambda request: request.url == path.as_uri() or unexpected_events.append(request),
        )
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert unexpected_events == []


def list_case_ids(page):
    return page.locator(".case > summary code").all_inner_texts()


def test_explorer_filters_and_searches(open_report):
    page = open_report(build_scenarios()["dont_ship"])
    assert list_case_ids(page)[:2] == ["case-03", "case-05"]
    page.get_by_role("button", name="Show more").click()
    assert len(list_case_ids(page)) == 40
    for case_filter, expected_ids in (
        ("regressed", ["case-03"]),
        ("unstable", ["case-05"]),
        ("improved", []),
    ):
        page.select_option("#kind", case_filter)
        assert list_case_ids(page) == expected_ids
    page.select_option("#kind", "all")
    page.fill("#search", "THIRTY refund")
    assert list_case_ids(page) == ["case-03", "case-05"]
    page.select_option("#slice", "billing")
    assert list_case_ids(page) == []
    page.fill("#search", "")
    assert page.inner_text("#count") == "20 of 40 cases"


def test_pattern_links_to_its_regressed_cases(open_report):
    report = build_scenarios()["dont_ship"]
    (pattern,) = find_pair_patterns([1] * 40, [0] * 10 + [1] * 30, slices=[["a"]] * 10 + [[]] * 30)
    updates = {
        "description": INJECTION_TEXT,
        "metric": report.best.metrics[0].name,
        "example_ids": ["case-03", "case-05", "case-07"],
        "regressed_count": 2,
    }
    candidate = report.best.model_copy(update={"patterns": [pattern.model_copy(update=updates)]})
    page = open_report(
        report.model_copy(update={"candidates": [candidate]}),
        viewport={"width": 400, "height": 800},
    )
    page.fill("#search", "no such text")
    page.get_by_role("link", name="Show its regressed cases").click()
    assert list_case_ids(page) == ["case-03", "case-05"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_flip_opens_by_keyboard_and_shows_diff_comment_trace_and_accept_command(open_report):
    page = open_report(
        build_scenarios()["dont_ship"], permissions=["clipboard-read", "clipboard-write"]
    )
    page.focus("#slice")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    case = page.locator(".case[open] .detail")
    assert case.locator("del").inner_text().strip() == "five"
    assert case.locator("ins").inner_text().strip() == "thirty"
    assert "✗ correct: fail The policy says five days." in case.inner_text()
    assert case.locator("a").last.get_attribute("href") == "https://traces.example/candidate/3"
    case.get_by_role("button", name="Copy").click()
    case.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == (
        "upgrade-pipeline accept case-03 --comparison 20260301-093000-000-ab12 "
        "--by NAME --reason TEXT"
    )


def test_repeat_button_selects_that_repeats_answer(open_report):
    page = open_report(build_scenarios()["dont_ship"])
    page.locator(".case summary", has_text="case-05").click()
    side = page.locator(".case[open] .side").last
    assert "thirty days" in side.inner_text()
    side.get_by_role("button", name="✓ Repeat 1").click()
    assert side.locator(".text").inner_text() == "A refund takes five days."


@pytest.mark.parametrize(("lower_is_better", "expected_repeat"), [(False, "2"), (True, "1")])
def test_graded_case_preselects_the_repeat_with_the_extreme_score(
    lower_is_better, expected_repeat, open_report
):
    graded = reports.build_metric(pass_fail=False, lower_is_better=lower_is_better)
    report = reports.build_report(reports.build_blocked_candidate(metrics=[graded]))
    results = reports.build_results(report)
    score = pl.when(arm="candidate").then(0.6 - 0.4 * pl.col("repeat")).otherwise(0.5)
    scores = results.scores.with_columns(score=score, pass_fail=False)
    page = open_report(report, replace(results, scores=scores))
    page.locator(".case summary", has_text="case-03").click()
    assert (
        page.locator(".case[open] .side").last.locator("[aria-pressed=true]").inner_text()
        == expected_repeat
    )


def test_accept_command_includes_arm_option_for_non_recommended_candidate(open_report):
    page = open_report(build_scenarios()["two_candidates"])
    page.select_option("#kind", "regressed")
    assert list_case_ids(page) == []
    page.select_option("#arm", "candidate")
    page.click(".case summary")
    assert "--arm candidate" in page.inner_text(".case .command")


def test_explorer_renders_injected_markup_as_text(open_report):
    page = open_report(*build_injected_comparison())
    page.click(".case summary")
    assert page.locator(".case[open] .side .text").last.inner_text() == INJECTION_TEXT
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_verdict_tables_and_first_flips_render_without_javascript(open_report):
    text = open_report(build_scenarios()["dont_ship"], java_script_enabled=False).inner_text("body")
    for expected_text in ("Don't ship", "−16.0 to −4.0", "takes thirty days.", "needs JavaScript"):
        assert expected_text in text


@pytest.mark.parametrize("output_format", ["html", "client"])
@pytest.mark.parametrize("width", [360, 920, 1280])
def test_long_names_cause_no_horizontal_overflow(output_format, width, open_report):
    page = open_report(
        *build_injected_comparison("unbroken" * 20),
        output_format,
        viewport={"width": width, "height": 700},
    )
    page.evaluate("document.querySelectorAll('details').forEach((node) => (node.open = true))")
    if output_format == "html":
        page.locator(".detail").first.wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_page_uses_dark_scheme_on_screen_and_light_scheme_in_print(open_report):
    page = open_report(reports.build_report(), output_format="client", color_scheme="dark")
    red_channel_script = "Number(getComputedStyle(document.body).color.match(/\\d+/)[0])"
    assert page.evaluate(red_channel_script) > 200
    page.emulate_media(media="print")
    assert page.evaluate(red_channel_script) < 50
