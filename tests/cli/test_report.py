"""The `report` command, from recorded results to each output format."""

import json
import shlex

import polars as pl
import pytest

from tests.support.projects import Workspace, run_command
from tests.support.reports import ParsedPage

FORMATS = ["md", "html", "client", "json", "junit", "csv"]
SECRET = "jane.doe@example.com"


def build_result_row(model, index):
    is_candidate = model == "new"
    has_error, is_incorrect = is_candidate and index == 0, is_candidate and index < 12
    return {
        "example_id": f"-q {index}" if index == 0 else f"q{index}",
        "model": model,
        "inputs": {"question": f"Where is the order of {SECRET}?"},
        "answer": None
        if has_error
        else f"{SECRET}, it is {'lost' if is_incorrect else 'on its way'}.",
        "error": f"KeyError: {SECRET}" if has_error else None,
        "correct": None if has_error else not is_incorrect,
    }


@pytest.fixture
def stored_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [build_result_row(model, index) for model in ("old", "new") for index in range(40)]
    pl.DataFrame(rows, infer_schema_length=None).write_ndjson("results.jsonl")
    (tmp_path / "config.yaml").write_text("gates: {flips: sign_off}\n")
    result = run_command("compare", "results.jsonl", "--baseline=old", "--candidate=new", "--json")
    assert result.code == 20, result.err
    return result.json


def test_stored_comparison_renders_identically_to_the_original_files(stored_report, tmp_path):
    report_directory = tmp_path / "reports" / stored_report["comparison_id"]
    for output_format in ("json", "md", "html"):
        result = run_command("report", stored_report["comparison_id"], "--format", output_format)
        assert (result.code, result.out) == (
            0,
            (report_directory / f"report.{output_format}").read_text("utf-8"),
        )
    assert run_command("report", "--json").json == stored_report


@pytest.mark.parametrize("output_format", FORMATS)
def test_redact_removes_inputs_and_text_that_quotes_them(output_format, stored_report):
    assert "jane.doe" in run_command("report", "--format", output_format).out
    result = run_command("report", "--format", output_format, "--redact")
    assert "jane.doe" not in result.out
    assert {"json": "0.7", "csv": "q11,candidate"}.get(output_format, "70.0%") in result.out


def test_out_option_writes_csv_with_utf8_bom(stored_report, tmp_path):
    result = run_command("report", "--format", "csv", "--out", "sent/results.csv")
    assert (result.code, result.out) == (0, "")
    assert (tmp_path / "sent/results.csv").read_bytes().startswith(b"\xef\xbb\xbfcomparison_id,")


def test_displayed_accept_commands_run_once_their_placeholders_are_filled(stored_report):
    source = run_command("report", "--format", "html").out
    cases = json.loads(source.split('type="application/json">')[1].split("</script>")[0])
    for case in cases[:2]:
        accept_command = case["arms"]["candidate"]["flip"]["accept"]
        assert accept_command in ParsedPage(source).text
        assert run_command(*shlex.split(accept_command)[1:]).code == 2
        signed_command = accept_command.replace("NAME", "owner").replace("TEXT", "Expected")
        result = run_command(*shlex.split(signed_command)[1:])
        assert (result.code, "Added 1 sign-off" in result.err) == (0, True)
    assert [case["id"] for case in cases[:2]] == ["-q 0", "q1"]


def test_unknown_comparison_or_format_is_a_usage_error(stored_report):
    assert run_command("report", "nothing").code == 2
    assert run_command("report", "--format", "pdf").code == 2


UNAUTHORIZED_APP = """
def run(inputs, model, prompt):
    raise type("Not allowed", (Exception,), {"status_code": 401})("no access to jane.doe")
"""


def test_redact_masks_the_provider_error_that_halted_the_run(tmp_path):
    project = Workspace(tmp_path, app=UNAUTHORIZED_APP)
    assert project.run_command("run").code == 3
    assert "jane.doe" in project.run_command("report", "--json").json["halted"]
    assert "jane.doe" not in project.run_command("report", "--json", "--redact").out


def test_redact_keeps_the_halt_message_of_a_call_cap(tmp_path):
    project = Workspace(tmp_path, max_calls=2)
    assert project.run_command("run").code == 3
    assert "rerun to continue" in project.run_command("report", "--json", "--redact").json["halted"]
