"""Adds the text of each flip to a report. The decision itself reads no text."""

import polars as pl

from upgrade_pipeline.domain.findings import CandidateResult, Flip
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import BASELINE, TEXT_REFERENCE, Results
from upgrade_pipeline.domain.tool_calls import describe_first_difference

type _CallText = tuple[str | None, str | None, str | None, str | None, bool | None]
"""A call's answer, tool calls, trace URL and error, and whether its output is stored."""


def add_flip_details(report: Report, results: Results) -> Report:
    """Return `report` with the inputs, both answers and the trace links of each flip."""
    candidates = [_describe_flips(candidate, results) for candidate in report.candidates]
    return report.model_copy(update={"candidates": candidates})


def _describe_flips(candidate: CandidateResult, results: Results) -> CandidateResult:
    if not (flips := candidate.flips):
        return candidate
    case_ids = pl.DataFrame({"example_id": [flip.example_id for flip in flips]})
    cases = case_ids.join(results.cases, "example_id", "left", maintain_order="left")
    inputs = results.load_case_text(cases.select("inputs", *TEXT_REFERENCE))["inputs"]
    baseline_calls = _load_calls(
        results, BASELINE, case_ids, [flip.baseline_repeat for flip in flips]
    )
    candidate_calls = _load_calls(
        results, candidate.arm, case_ids, [flip.candidate_repeat for flip in flips]
    )
    described = map(_describe_flip, flips, inputs, baseline_calls, candidate_calls, strict=True)
    return candidate.model_copy(update={"flips": list(described)})


def _load_calls(
    results: Results, arm: str, case_ids: pl.DataFrame, repeats: list[int | None]
) -> list[_CallText]:
    keys = case_ids.with_columns(repeat=pl.Series(repeats, dtype=pl.Int32))
    calls = keys.join(results.calls.filter(arm=arm), keys.columns, "left", maintain_order="left")
    has_output = pl.col("output").is_not_null() | pl.col("text_part").is_not_null()
    calls = calls.select("answer", "tool_calls", "trace_url", "error", has_output, *TEXT_REFERENCE)
    return (
        results.load_call_text(calls.rename({"output": "has_output"})).drop(*TEXT_REFERENCE).rows()
    )


def _describe_flip(
    flip: Flip, inputs: str | None, baseline: _CallText, candidate: _CallText
) -> Flip:
    baseline_answer, baseline_tools, baseline_url, baseline_error, has_baseline_output = baseline
    candidate_answer, candidate_tools, candidate_url, candidate_error, has_candidate_output = (
        candidate
    )
    error = candidate_error if flip.direction == "regressed" else baseline_error
    details = {
        "inputs": inputs,
        "baseline_answer": baseline_answer,
        "candidate_answer": candidate_answer,
        "baseline_trace_url": baseline_url,
        "candidate_trace_url": candidate_url,
        "comment": error or flip.comment,
    }
    # A promoted baseline stores no outputs, and a failed call has none.
    if has_baseline_output and has_candidate_output and (baseline_tools or candidate_tools):
        details["first_difference"] = describe_first_difference(baseline_tools, candidate_tools)
    return flip.model_copy(update=details)
