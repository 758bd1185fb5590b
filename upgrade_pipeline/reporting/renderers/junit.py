"""The report as JUnit XML: one suite per candidate arm, one failure per blocking reason."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from upgrade_pipeline.domain.findings import CandidateResult
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.formatting import format_list
from upgrade_pipeline.reporting.escaping import replace_control_characters
from upgrade_pipeline.reporting.views import (
    headings,
    messages,
    patterns,
    run_metadata,
    selection,
    tables,
)


def render_junit(report: Report) -> str:
    suites = Element("testsuites", name=report.project)
    suites.extend(
        _build_suite(report, candidate) for candidate in selection.list_detailed_candidates(report)
    )
    for element in (suites, *suites):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(suites)
    return replace_control_characters(
        f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(suites, "unicode")}\n'
    )


def _build_suite(report: Report, candidate: CandidateResult) -> Element:
    name = f"{report.project}.{candidate.arm}"
    suite = Element("testsuite", name=name, timestamp=f"{report.created_at:%Y-%m-%dT%H:%M:%S}")
    properties = SubElement(suite, "properties")
    for key, value in (
        ("verdict", candidate.verdict),
        ("model", candidate.model),
        ("recommended", report.recommended),
        ("comparison_id", report.comparison_id),
    ):
        SubElement(properties, "property", name=key, value=value)

    def add_test_case(test_name: str, outcome: str, message: str, detail: str = "") -> None:
        case = SubElement(suite, "testcase", classname=name, name=test_name)
        attributes = {} if outcome == "system-out" else {"message": message, "type": test_name}
        SubElement(case, outcome, attributes).text = message + detail

    if candidate.verdict == "incomplete":
        add_test_case("verdict", "error", report.halted or candidate.reasons[0].message)
    failing_severities = ("block", "caveat") if report.caveats_block else ("block",)
    for reason, test_name in zip(candidate.reasons, _build_test_names(candidate), strict=True):
        outcome = "failure" if reason.severity in failing_severities else "system-out"
        cases = f"\nCases: {format_list(reason.cases, 100)}" if reason.cases else ""
        add_test_case(test_name, outcome, reason.message, cases)
    for gate in candidate.gates:
        if gate.passed:
            add_test_case(gate.code, "system-out", gate.message)
    SubElement(suite, "system-out").text = _format_summary(report, candidate)
    return suite


def _build_test_names(candidate: CandidateResult) -> list[str]:
    """Return the reason codes with duplicates numbered: CI systems merge same-named tests."""
    codes = [reason.code for reason in candidate.reasons]
    prior_counts = (codes[:index].count(code) for index, code in enumerate(codes))
    return [
        f"{code} {prior_count + 1}" if prior_count else code
        for code, prior_count in zip(codes, prior_counts, strict=True)
    ]


def _format_summary(report: Report, candidate: CandidateResult) -> str:
    metrics = tables.build_metrics_table(candidate)
    rows = (" | ".join(map(str, row)) for row in (metrics.headers, *metrics.rows))
    verdict = headings.get_heading(report, candidate).text
    pattern_lines = (
        f"{pattern.description}: {patterns.format_figures(pattern, candidate)}"
        for pattern in candidate.patterns
    )
    return "\n".join(
        [
            verdict,
            *rows,
            *pattern_lines,
            *run_metadata.list_notices(report),
            messages.format_limitations(report),
        ]
    )
