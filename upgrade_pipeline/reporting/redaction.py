"""Removes inputs, and any text that could quote them, from a comparison. Numbers are kept."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import polars as pl

from upgrade_pipeline.domain.findings import CandidateResult, Reason
from upgrade_pipeline.domain.gates import GateResult
from upgrade_pipeline.domain.patterns import Pattern, PatternExample
from upgrade_pipeline.domain.provenance import Halt
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.errors import HaltReason
from upgrade_pipeline.redaction import MASK, map_strings

REDACTION_NOTE = (
    "Redacted: inputs, answers, errors, evaluators' comments and trace links are removed."
)
_FLIP_TEXT_FIELDS = (
    *("inputs", "baseline_answer", "candidate_answer", "comment", "first_difference"),
    *("baseline_trace_url", "candidate_trace_url"),
)
_ERROR_PREFIX_LENGTH = 12  # Errors are matched by prefix, because a message may truncate them.


def redact_comparison(report: Report, results: Results) -> tuple[Report, Results]:
    """Return copies of `report` and `results` without any text that could contain an input."""
    error_prefixes = _collect_error_prefixes(results)
    for halt in (report.halt, *report.arm_halts.values()):
        error_prefixes += _list_halt_quotes(halt)
    updates = {
        "candidates": [
            _redact_candidate(candidate, error_prefixes) for candidate in report.candidates
        ],
        "halt": report.halt and _redact_halt(report.halt, error_prefixes),
        "arm_halts": {
            arm: _redact_halt(halt, error_prefixes) for arm, halt in report.arm_halts.items()
        },
        "notes": [
            *(_mask_quoted_errors(note, error_prefixes) for note in report.notes),
            REDACTION_NOTE,
        ],
    }
    return _number_slice_values(report.model_copy(update=updates), _redact_results(results))


def _number_slice_values(report: Report, results: Results) -> tuple[Report, Results]:
    """Rename each `slice_by` slice, such as `customer=ada`, to its field and a number."""
    slice_names = results.cases["slices"].explode().drop_nulls().unique().sort()
    aliases = {
        name: f"{name.partition('=')[0]}=#{number}"
        for number, name in enumerate(slice_names.filter(slice_names.str.contains("=")), 1)
    }
    if not aliases:
        return report, results
    names = sorted(aliases, key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, names)))
    fields = map_strings(partial(pattern.sub, lambda match: aliases[match[0]]), report.model_dump())
    cases = results.cases.with_columns(pl.col("slices").list.eval(pl.element().replace(aliases)))
    return Report.model_validate(fields), replace(results, cases=cases)


def _collect_error_prefixes(results: Results) -> list[str]:
    errors = pl.concat([results.calls["error"], results.scores.filter(status="error")["comment"]])
    return [
        text for text in errors.str.strip_chars().str.head(_ERROR_PREFIX_LENGTH).unique() if text
    ]


def _list_halt_quotes(halt: Halt | None) -> list[str]:
    """Return the part of `halt` that may quote an error which is in no result row."""
    if halt is None:
        return []
    quote = halt.message if halt.reason is HaltReason.UNCLASSIFIED else halt.cause
    return [quote[:_ERROR_PREFIX_LENGTH]] if quote else []


def _redact_halt(halt: Halt, error_prefixes: list[str]) -> Halt:
    return Halt(reason=halt.reason, message=_mask_quoted_errors(halt.message, error_prefixes))


def _mask_quoted_errors(message: str, error_prefixes: Iterable[str]) -> str:
    """Mask `message` from the first of `error_prefixes` on: exceptions often contain inputs."""
    start_indexes = [message.index(prefix) for prefix in error_prefixes if prefix in message]
    return message[: min(start_indexes)] + MASK if start_indexes else message


def _redact_candidate(candidate: CandidateResult, error_prefixes: list[str]) -> CandidateResult:
    def redact_message[MessageRecord: (Reason, GateResult)](record: MessageRecord) -> MessageRecord:
        return record.model_copy(
            update={"message": _mask_quoted_errors(record.message, error_prefixes)}
        )

    updates = {
        "reasons": [redact_message(reason) for reason in candidate.reasons],
        "gates": [redact_message(gate) for gate in candidate.gates],
        "flips": [
            flip.model_copy(update=dict.fromkeys(_FLIP_TEXT_FIELDS)) for flip in candidate.flips
        ],
        "patterns": [_redact_pattern(pattern) for pattern in candidate.patterns],
    }
    return candidate.model_copy(update=updates)


def _redact_pattern(pattern: Pattern) -> Pattern:
    examples = [PatternExample(example_id=example.example_id) for example in pattern.examples]
    updates = {"description": pattern.generic_description, "examples": examples}
    return pattern.model_copy(update=updates)


def _redact_results(results: Results) -> Results:
    preferences = results.preferences
    return replace(
        results,
        cases=_set_columns_null(
            results.cases, "inputs", "reference", "checks", "metadata", "text_part"
        ),
        calls=_set_columns_null(
            results.calls, "answer", "output", "error", "tool_calls", "trace_url", "text_part"
        ),
        scores=_set_columns_null(results.scores, "comment"),
        preferences=None if preferences is None else _set_columns_null(preferences, "comment"),
    )


def _set_columns_null(frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
    return frame.with_columns(pl.lit(None, pl.String).alias(name) for name in columns)
