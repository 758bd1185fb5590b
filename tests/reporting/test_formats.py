import csv
import io
import json
import re
import sys
from xml.etree import ElementTree

import pytest

from tests.support import reports
from tests.support.reports import ParsedPage, build_scenarios
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.verdict import build_report
from upgrade_pipeline.domain.findings import Reason
from upgrade_pipeline.domain.gates import GateResult
from upgrade_pipeline.domain.provenance import Halt
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.reporting.redaction import redact_comparison
from upgrade_pipeline.reporting.renderers.terminal.summary import print_summary


def parse_junit(render_format, report):
    return ElementTree.fromstring(render_format("junit", report))


@pytest.mark.parametrize(
    ("name", "failure_count", "error_count"),
    [("ship", 0, 0), ("ship_with_caveats", 0, 0), ("dont_ship", 2, 0), ("incomplete", 0, 1)],
)
def test_junit_has_a_failure_for_each_block(name, failure_count, error_count, render_format):
    root = parse_junit(render_format, build_scenarios()[name])
    assert (len(root.findall(".//failure")), len(root.findall(".//error"))) == (
        failure_count,
        error_count,
    )
    assert (root.get("failures"), root.get("errors")) == (str(failure_count), str(error_count))
    assert int(root.get("tests")) == len(root.findall("testsuite/testcase")) > 0


def test_junit_fails_blocking_caveats_and_gives_tests_unique_names(render_format):
    caveats = [Reason.create_caveat("slice_regressed", name) for name in ("billing", "refunds")]
    candidate = reports.build_candidate(verdict="ship_with_caveats", reasons=caveats)
    root = parse_junit(render_format, reports.build_report(candidate, caveats_block=True))
    names = [case.get("name") for case in root.findall(".//testcase[failure]")]
    assert names == ["slice_regressed", "slice_regressed 2"]


def test_csv_has_a_row_for_each_case_and_arm(render_format):
    rows = list(
        csv.DictReader(io.StringIO(render_format("csv", build_scenarios()["two_candidates"])))
    )
    by_key = {(row["example_id"], row["arm"]): row for row in rows}
    assert len(rows) == len(by_key) == 40 * 3
    flipped = by_key["case-03", "candidate"]
    assert (flipped["answer"], flipped["correct"]) == ("A refund takes thirty days.", "0.0")
    assert (flipped["flip"], flipped["model"]) == ("regressed", "small-2")
    assert by_key["case-05", "candidate"]["correct"] == "0.5"


def test_client_report_source_contains_no_id_or_link(render_format):
    reason_with_case_id = Reason.create_block("gate_critical", "case-03 fails.", ["case-03"])
    unknown_reason = Reason.create_caveat("new_rule", "See case-04.")
    report = reports.build_report(
        reports.build_blocked_candidate(reasons=[reason_with_case_id, unknown_reason])
    )
    source = render_format("client", report)
    internal_ids = (report.comparison_id, report.dataset_version, report.judge.fingerprint)
    for forbidden_text in (*internal_ids, "case-0", "http", "prompts/", "gate_", "<script"):
        assert forbidden_text not in source
    for expected_text in ("must never fail", "A further check", "A refund takes thirty days."):
        assert expected_text in ParsedPage(source).text


@pytest.mark.parametrize("width", [30, 50, 72, 80])
def test_narrow_terminal_truncates_no_number(width, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    print_summary(build_scenarios()["two_candidates"])
    stdout = capsys.readouterr().out
    assert (
        max(len(line) for line in stdout.splitlines() if "upgrade-pipeline " not in line) <= width
    )
    assert "…" not in stdout
    for expected_text in ("80.0%", "−10.0", "−16.0 to −4.0", "$442", "--by NAME --reason TEXT"):
        assert expected_text in " ".join(stdout.split())


def test_long_metric_name_wraps_so_that_the_table_fits_80_columns(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    print_summary(
        reports.build_report(
            reports.build_candidate(metrics=[reports.build_metric(name="long" * 12)])
        )
    )
    row_pattern = r"90.0% → 90.5% +\+0.5 +−1.2 to \+2.1 +within noise"
    assert re.search(row_pattern, capsys.readouterr().out)


def test_no_color_removes_escape_codes_and_keeps_labels(monkeypatch, capsys):
    red_escape = re.compile(r"\x1b\[[\d;]*31m")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    print_summary(build_scenarios()["dont_ship"])
    assert red_escape.search(capsys.readouterr().out)
    monkeypatch.setenv("NO_COLOR", "1")
    print_summary(build_scenarios()["dont_ship"])
    stdout = capsys.readouterr().out
    assert not red_escape.search(stdout)
    assert "✗ Don't ship" in stdout


def test_summary_falls_back_to_ascii_on_a_non_utf8_stream(monkeypatch):
    log = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", log)
    print_summary(build_scenarios()["dont_ship"])
    assert b"-16.0 to -4.0" in log.buffer.getvalue()


@pytest.mark.parametrize("output_format", ["md", "html", "client", "json", "junit", "csv"])
@pytest.mark.parametrize("call_count", [0, 1])
def test_immediately_halted_run_renders_in_every_format(output_format, call_count, render_format):
    full_results = reports.build_results(reports.build_report())
    results = Results(
        full_results.cases,
        full_results.calls.head(call_count),
        full_results.scores.head(call_count),
    )
    policy = Policy(metrics={"primary": "correct"})
    halted = build_report(results, policy, build_scenarios()["incomplete"])
    expected_text = {"client": "did not finish", "csv": "example_id,arm"}.get(
        output_format, "answered 503"
    )
    assert expected_text in render_format(output_format, *redact_comparison(halted, results))


def test_halted_run_reports_its_observed_case_count(render_format):
    partial = reports.build_candidate(verdict="incomplete", metrics=[reports.build_metric(n=7)])
    text = render_format("md", reports.build_report(partial, halted="The spend cap was reached."))
    assert "The figures cover 7 of 40 examples, and decide nothing." in text


def test_report_provides_html_repr_and_data_frames():
    report = build_scenarios()["two_candidates"]
    assert ParsedPage(report._repr_html_()).text.startswith("✓ Ship\n")
    tables = report.tables
    assert tables.metrics.filter(metric="correct")["delta"].to_list() == [-0.1, 0.005]
    assert tables.slices.filter("flagged").select("arm", "slice").rows() == [
        ("candidate", "refunds")
    ]
    assert tables.flips["example_id"].to_list() == ["case-03"]
    assert tables.reasons.filter(code="gate_flips")["cases"].to_list() == [["case-03"]]
    assert tables.gates["passed"].to_list() == [True, False]
    assert build_scenarios()["ship"].tables.gates.is_empty()


def test_first_flip_shows_conversation_turns_and_first_tool_call_difference(capsys):
    turns = [
        {"role": "user", "content": "Move B1"},
        {"role": "assistant", "tool_calls": ["find"]},
        {"role": "user", "content": "Thanks"},
    ]
    first_difference = "step 1: baseline nothing, candidate find"
    flip = reports.build_flip(
        inputs=json.dumps({"messages": turns}), first_difference=first_difference
    )
    print_summary(reports.build_report(reports.build_blocked_candidate(flips=[flip])))
    stdout = capsys.readouterr().out
    assert 'user: Move B1 assistant: {"tool_calls":["find"]} user: Thanks' in stdout
    assert first_difference in stdout


@pytest.mark.parametrize("output_format", ["md", "html", "json", "junit"])
@pytest.mark.parametrize(
    "error",
    [
        "PermissionError: not for Ada's order",
        "not for Ada's order",
        "HTTP 403 for Ada: Forbidden: try later",
        "requests.HTTPError:\nAda",
    ],
)
def test_redaction_masks_the_error_that_halted_the_run(output_format, error, render_format):
    full_results = reports.build_results(reports.build_report())
    halt_message = f"The provider refused the account or its key: {error}"
    provenance = build_scenarios()["incomplete"].model_copy(
        update={"halt": Halt(reason="account_refused", message=halt_message, cause=error)}
    )
    halted = build_report(full_results, Policy(metrics={"primary": "correct"}), provenance)
    text = render_format(output_format, *redact_comparison(halted, full_results))
    assert "refused the account or its key" in text
    assert "Ada" not in text


def test_page_labels_metric_direction_and_flip_pass_rates(render_format):
    toxic = reports.build_metric(name="toxic", lower_is_better=True)
    candidate = reports.build_blocked_candidate(
        metrics=[toxic], flips=[reports.build_flip(metric="toxic")]
    )
    text = ParsedPage(render_format("html", reports.build_report(candidate))).text
    assert "baseline toxic: 100.0% pass" in text
    assert "toxic (lower is better) against cost" in text
    assert "Slices toxic (lower is better)" in text


@pytest.mark.parametrize(
    ("message", "expects_suffix"),
    [
        ("1 of the candidate's calls failed.", True),
        ("1 critical case failed: 1.", False),
        ("The flip of 1 was accepted by owner.", False),
    ],
)
def test_numeric_case_id_is_listed_once(message, expects_suffix, render_format):
    candidate = reports.build_blocked_candidate(
        reasons=[
            Reason(
                code="any",
                severity="block",
                message=message,
                cases=["1"],
                lists_cases=not expects_suffix,
            )
        ]
    )
    assert ("Cases: 1." in render_format("md", reports.build_report(candidate))) == expects_suffix


def test_undecided_gate_is_not_reported_as_failed(render_format):
    gate = GateResult(name="min_pass", passed=False, undecided=True, message="Too few results.")
    report = reports.build_report(
        reports.build_blocked_candidate(gates=[gate]),
        reports.build_candidate(arm="adapted_candidate"),
    )
    text = ParsedPage(render_format("html", report)).text
    assert "min_pass ! undecided" in text
    assert "gate failed" not in text
