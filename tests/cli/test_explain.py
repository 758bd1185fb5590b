"""`explain`, and the patterns inside reports."""

import subprocess
import sys

import polars as pl
import pytest

import upgrade_pipeline
from tests.support.judging import build_grade_json, build_judge_config, parse_judge_input
from tests.support.projects import Workspace, build_doubling_cases
from tests.support.provider import ProviderServer
from tests.support.runs import run_workspace

CUSTOMER = "<b>zanzibar</b>"
APP = """
def run(inputs, model, prompt):
    answer = str(inputs["n"] * 2)
    return {"answer": f"It is {answer}." if model == "new" and inputs["n"] < 15 else answer}
"""


def create_workspace(directory, **config):
    cases = build_doubling_cases(60)
    for case in cases:
        case["metadata"] = {"customer": CUSTOMER if case["inputs"]["n"] < 15 else "other"}
    return Workspace(directory, cases, APP, repeats=1, **config)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = create_workspace(tmp_path_factory.mktemp("explain"))
    run_workspace(workspace)
    return workspace


def test_json_lists_each_pattern_with_its_cases_and_examples(workspace):
    output, field = workspace.run_command("explain", "--json").json["patterns"]
    assert (output["kind"], field["description"]) == ("unread_answer", f'customer is "{CUSTOMER}"')
    assert set(output["example_ids"]) == {f"q{n}" for n in range(15)}
    assert (output["regressed_count"], output["delta"]) == (15, -1)
    assert output["ci"][1] < 0
    assert output["examples"][0] == {
        "example_id": "q0",
        "inputs": '{"n":0}',
        "baseline_answer": "0",
        "candidate_answer": "It is 0.",
    }


def test_terminal_output_shows_figures_and_answers(workspace):
    result = workspace.run_command("explain")
    assert result.code == 0
    assert "15 (100%) of the regressions" in result.out
    assert "It is 0." in result.out


@pytest.mark.parametrize("output_format", ["md", "html", "junit", "client"])
def test_report_shows_patterns_and_escapes_their_text(workspace, output_format):
    text = workspace.run_command("report", "--format", output_format).out
    assert "The right answer is there" in text
    assert CUSTOMER not in text
    assert ("zanzibar" in text) == (output_format != "client")


@pytest.mark.parametrize("output_format", ["md", "html", "json", "junit"])
def test_redacted_report_keeps_patterns_without_case_text(workspace, output_format):
    text = workspace.run_command("report", "--format", output_format, "--redact").out
    assert "The cases share a value of one field" in text
    assert "zanzibar" not in text
    assert "It is 0." not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--arm", "candidat"), '"candidate"'),
        (("--metric", "exact_mach"), '"exact_match"'),
        (("--describe",), "judge"),
    ],
)
def test_bad_option_is_a_usage_error(workspace, arguments, message):
    result = workspace.run_command("explain", *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_judge_is_called_only_on_request_once_and_within_the_cap(tmp_path):
    with ProviderServer(lambda call: build_grade_json("pass", "It writes a sentence.")) as server:
        judge = build_judge_config(server)
        workspace = create_workspace(tmp_path, judge=judge)
        workspace.write_file("pricing.yaml", f"{judge['model']}: {{input: 2, output: 8}}")
        run_workspace(workspace)
        plain = workspace.run_command("explain", "--json").json
        capped = workspace.run_command("explain", "--json", "--describe", "--max-spend", 0)
        assert (capped.json, server.calls) == (plain, [])
        assert "did not describe" in capped.err
        for _ in range(2):
            described = workspace.run_command("explain", "--json", "--describe").json["patterns"]
        assert len(server.calls) == 2
        assert parse_judge_input(server.calls[0])["examples"][0]["candidate_answer"] == "It is 0."
    assert described[0]["description"].endswith("may not read. It writes a sentence.")
    assert described[0]["example_ids"] == plain["patterns"][0]["example_ids"]


def test_report_of_recorded_results_has_patterns():
    rows = [
        {"id": n, "model": model, "answer": "" if is_lost else "yes", "correct": not is_lost}
        for n in range(100)
        for model, is_lost in (("a", False), ("b", n < 20))
    ]
    report = upgrade_pipeline.compare(pl.DataFrame(rows), baseline="a", candidate="b")
    assert [(pattern.kind, pattern.size) for pattern in report.best.patterns] == [("empty", 20)]


def test_comparison_without_a_regression_does_not_load_the_search():
    script = """
import sys, polars as pl, upgrade_pipeline
rows = [{"id": n, "model": m, "input": f"a{n}", "correct": True} for n in range(500) for m in "ab"]
assert upgrade_pipeline.compare(pl.DataFrame(rows), baseline="a", candidate="b").verdict == "ship"
assert not {"sklearn", "upgrade_pipeline.comparison.explanation.patterns"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
