"""Snapshot tests. After an intended change, run with UPDATE_SNAPSHOTS=1 and review the diff."""

import os
from pathlib import Path

import pytest

from tests.support.reports import ParsedPage, build_scenarios
from upgrade_pipeline.reporting.renderers.terminal.summary import print_summary

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"
parametrize_scenarios = pytest.mark.parametrize("name", build_scenarios())


def assert_matches_snapshot(file_name, text):
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOT_DIRECTORY / file_name).write_text(text, encoding="utf-8")
    assert text == (SNAPSHOT_DIRECTORY / file_name).read_text(encoding="utf-8")


@parametrize_scenarios
def test_terminal_summary_matches_snapshot(name, capsys):
    print_summary(build_scenarios()[name])
    assert_matches_snapshot(f"{name}.terminal.txt", capsys.readouterr().out)


@parametrize_scenarios
def test_markdown_matches_snapshot(name, render_format):
    assert_matches_snapshot(f"{name}.md", render_format("md", build_scenarios()[name]))


@parametrize_scenarios
@pytest.mark.parametrize("output_format", ["html", "client"])
def test_page_text_without_javascript_matches_snapshot(name, output_format, render_format):
    assert_matches_snapshot(
        f"{name}.{output_format}.txt",
        ParsedPage(render_format(output_format, build_scenarios()[name])).text,
    )
