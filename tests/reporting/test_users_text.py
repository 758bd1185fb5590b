"""User-supplied answers, ids and names are escaped in every output format."""

import csv
import io
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support import reports
from tests.support.reports import INJECTION_TEXT, ParsedPage, build_injected_comparison
from upgrade_pipeline.reporting.escaping import escape_markdown
from upgrade_pipeline.reporting.renderers.terminal.summary import print_summary

GITHUB_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def get_visible_text(page):
    return page.text.replace("\u200b", "")


def test_markdown_escapes_injected_text_and_keeps_its_structure(render_format):
    page, control_page = (
        ParsedPage(GITHUB_MARKDOWN.render(render_format("md", *build_injected_comparison(text))))
        for text in (INJECTION_TEXT, "tame")
    )
    assert page.tags == control_page.tags
    assert get_visible_text(page).count(INJECTION_TEXT) == control_page.text.count("tame") > 10


def test_markdown_contains_no_mention_or_issue_reference(render_format):
    report, _ = build_injected_comparison(
        "@team @org/team (@a) #12 GH-7 https://github.com/a/b/issues/1"
    )
    outside_code = re.sub(
        r"(?s)<pre>.*?</pre>", "", GITHUB_MARKDOWN.render(render_format("md", report))
    )
    assert "team" in outside_code
    assert not re.search(r"\W@\w|#\d|GH-\d|://github", ParsedPage(outside_code).text)


@given(st.text("ab1 _*`~|\\[]()<>&#@$!-+=;:/", min_size=1).map(str.strip).filter(bool))
def test_any_text_round_trips_through_a_markdown_table_cell(text):
    page = ParsedPage(GITHUB_MARKDOWN.render(f"| {escape_markdown(text)} |\n| -- |"))
    assert page.tags == ["table", "thead", "tr", "th"]
    assert get_visible_text(page).strip() == " ".join(text.split())


def test_a_blank_line_in_an_answer_does_not_end_the_markdown_table(render_format):
    report = reports.build_report(
        reports.build_blocked_candidate(flips=[reports.build_flip(candidate_answer="a\n\n# b")])
    )
    assert "a<br><br># b" in render_format("md", report)


@pytest.mark.parametrize("output_format", ["html", "client"])
def test_html_escapes_injected_text_and_adds_no_tag(output_format, render_format):
    page, control_page = (
        ParsedPage(render_format(output_format, *build_injected_comparison(text)))
        for text in (INJECTION_TEXT, "tame")
    )
    assert INJECTION_TEXT in page.text
    assert [tag for tag in page.tags if tag != "span"] == [
        tag for tag in control_page.tags if tag != "span"
    ]


def test_notebook_escapes_injected_text_and_adds_no_tag():
    page, control_page = (
        ParsedPage(build_injected_comparison(text)[0]._repr_html_())
        for text in (INJECTION_TEXT, "tame")
    )
    assert INJECTION_TEXT in page.text
    assert page.tags == control_page.tags


@pytest.mark.parametrize("output_format", ["md", "html"])
def test_only_http_urls_become_links(output_format, render_format):
    flip = reports.build_flip(
        baseline_trace_url="javascript:alert(1)", candidate_trace_url='https://t.example/a) "b'
    )
    text = render_format(
        output_format, reports.build_report(reports.build_blocked_candidate(flips=[flip]))
    )
    assert "javascript:" not in text
    assert "https://t.example/a%29%20%22b" in text


def test_junit_stays_well_formed_with_control_characters(render_format):
    root = ElementTree.fromstring(
        render_format("junit", *build_injected_comparison(INJECTION_TEXT + "\x00\x1b]]>"))
    )
    assert INJECTION_TEXT in root.find(".//failure").get("message")
    assert root.find(".//script") is None


def test_json_preserves_text_unchanged(render_format):
    flips = json.loads(render_format("json", *build_injected_comparison()))["candidates"][0][
        "flips"
    ]
    assert flips[0]["candidate_answer"] == INJECTION_TEXT


@pytest.mark.parametrize(
    "text", [INJECTION_TEXT, "+1+1", "-1+1", "@SUM(A1)", "\t=1", " =1", '=a,"b"\nc']
)
def test_csv_escapes_formulas(text, render_format):
    header, *rows = csv.reader(io.StringIO(render_format("csv", *build_injected_comparison(text))))
    assert header[-1] == f"'{text}"
    assert {row[header.index("answer")] for row in rows} == {f"'{text}"}
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]


def test_csv_does_not_escape_negative_numbers(render_format):
    report = reports.build_report()
    results = reports.build_results(report, answer="-12.5")
    results = replace(results, scores=results.scores.with_columns(score=-pl.col("score")))
    row = next(csv.DictReader(io.StringIO(render_format("csv", report, results))))
    assert (row["answer"], row["correct"]) == ("-12.5", "-1.0")


def test_terminal_interprets_neither_escape_codes_nor_markup(capsys):
    print_summary(build_injected_comparison("\x1b[2J[bold]x[/bold]:smile:")[0])
    stdout = capsys.readouterr().out
    assert "\x1b" not in stdout
    assert "[bold]x[/bold]:smile:" in stdout
