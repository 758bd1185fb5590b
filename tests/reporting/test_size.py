"""Size limits: thousands of flips with long answers fit, and each format notes its omissions."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest

from tests.support import reports
from tests.support.reports import ParsedPage
from upgrade_pipeline.domain.findings import Reason
from upgrade_pipeline.reporting.renderers.markdown import render_markdown
from upgrade_pipeline.reporting.renderers.terminal.summary import print_summary

FLIP_COUNT = 5000
LONG_ANSWER = "<é|`@a " * 200  # Most characters expand when escaped or encoded.


@pytest.fixture(scope="module")
def report():
    case_ids = [f"case-{index:02}" for index in range(FLIP_COUNT)]
    texts = dict.fromkeys(["inputs", "baseline_answer", "candidate_answer", "comment"], LONG_ANSWER)
    candidate = reports.build_blocked_candidate(
        flips=[reports.build_flip(case_id, **texts) for case_id in case_ids],
        reasons=[Reason.create_block("gate_flips", "5,000 cases flipped.", case_ids)],
        slices=[reports.build_slice_result(f"topic-{index}") for index in range(300)],
    )
    return reports.build_report(candidate, examples=FLIP_COUNT, repeats=1)


@pytest.fixture(scope="module")
def results(report):
    return reports.build_results(report, answer=LONG_ANSWER)


@pytest.mark.parametrize("max_bytes", [65_536, 20_000, 8000, 1000])
def test_comment_fits_max_bytes_with_verdict_first_and_limitations_last(report, max_bytes):
    text = render_markdown(report, max_bytes=max_bytes)
    assert len(text.encode()) <= max_bytes
    assert "**Don't ship:** 5,000 cases flipped." in text.splitlines()[0]
    assert "Left out" in text
    assert text.endswith("no substitute for watching production.\n")
    assert text.count("<details>") == text.count("</details>")


def test_comment_reports_the_omitted_flip_count(report):
    text = render_markdown(report)
    assert f"Left out: {FLIP_COUNT - text.count('✗ regressed'):,} more flips" in text
    assert f"select * from flips where comparison_id = '{report.comparison_id}'" in text


def test_page_size_is_bounded_and_includes_sql_for_omitted_cases(report, results, render_format):
    source = render_format("html", report, results)
    included_count = source.count('{"id":')
    assert 0 < included_count < FLIP_COUNT
    assert len(source.encode()) < 10_000_000
    text = ParsedPage(source).text
    assert f"This page holds {included_count:,} of 5,000 cases" in text
    assert "select * from calls where comparison_id" in text
    assert "Left out: 100 more rows" in text


def test_summary_formats_have_bounded_size(report, results, render_format, capsys):
    print_summary(report)
    assert len(capsys.readouterr().out.splitlines()) < 40
    assert len(render_format("client", report, results)) < 50_000
    assert len(report._repr_html_()) < 200_000
    failure = ElementTree.fromstring(render_format("junit", report, results)).find(".//failure")
    assert failure.text.endswith("and 4,900 more")


def test_json_and_csv_include_every_flip(report, results, render_format):
    assert (
        len(json.loads(render_format("json", report, results))["candidates"][0]["flips"])
        == FLIP_COUNT
    )
    rows = list(csv.DictReader(io.StringIO(render_format("csv", report, results))))
    assert (
        sum(row["flip"] == "regressed" and row["answer"] == LONG_ANSWER for row in rows)
        == FLIP_COUNT
    )
