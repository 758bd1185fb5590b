"""Reduces the text of each answer to a few features, reading one stored part at a time."""

import re
from itertools import chain

import polars as pl

from upgrade_pipeline.comparison.explanation.groups import iter_text_batches
from upgrade_pipeline.comparison.explanation.outcomes import Outcomes
from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.domain.json_values import parse_json
from upgrade_pipeline.domain.results import TEXT_REFERENCE
from upgrade_pipeline.domain.tool_calls import normalize_tool_calls
from upgrade_pipeline.evaluators.fields import get_reference_answers
from upgrade_pipeline.hashing import compute_content_hash

_FINAL_ANSWER_PATTERN = r"(?i)answer is\b|answer\W{0,3}:|final answer|\\boxed|####|<answer>"
_LAST_LINE_LABEL_PATTERN = r"(?:\A|\n)\W*(\p{L}[\p{L} ]{1,20}):[^\n]*\z"
_FORMAT_PATTERNS = {
    "json": r"(?s)\A(?:\{.*\}|\[.*\])\z",
    "code_fence": r"```",
    "markdown": r"(?m)\*\*\S|^#{1,3} |^\s*[-*] \S|^\|.*\|$",
    "tags": r"</\p{L}[\w-]*>",
}
_MAX_REFERENCE_LENGTH = 500
_CONCLUSION_LENGTH = 600
_CONTEXT_LENGTH = 8
_FINAL_ANSWER = re.compile(_FINAL_ANSWER_PATTERN)
# Text beside a match that makes it part of a longer word or number.
_WORD_END = re.compile(r"(?:[^\W_]|\d[.,]|-)\Z")
_WORD_START = re.compile(r"[^\W_]|[.,]\d")


def extract_answer_features(outcomes: Outcomes) -> pl.DataFrame:
    """Return a row for each call that has an answer, with its `row`, `arm` and features."""
    references = _read_references(outcomes)
    columns = ("row", "arm", "answer", "tool_calls", *TEXT_REFERENCE)
    has_text = pl.any_horizontal(pl.col("answer", "tool_calls", "text_part").is_not_null())
    calls = outcomes.calls.filter(has_text, status="ok").select(columns)
    batches = map(outcomes.results.load_call_text, iter_text_batches(calls))
    return pl.concat(_extract_batch(batch, references) for batch in chain([calls.clear()], batches))


def _extract_batch(calls: pl.DataFrame, references: dict[int, str]) -> pl.DataFrame:
    answer = pl.col("answer").str.strip_chars()
    conclusions = calls.select("row", answer.str.tail(_CONCLUSION_LENGTH))
    contexts = [
        _hash_reference_context(text, references[row]) if text and row in references else None
        for row, text in conclusions.iter_rows()
    ]
    tool_hashes = [
        compute_content_hash(steps) if (steps := normalize_tool_calls(tool_calls)) else ""
        for tool_calls in calls["tool_calls"]
    ]
    return calls.select(
        "row",
        "arm",
        *(answer.str.contains(pattern).alias(name) for name, pattern in _FORMAT_PATTERNS.items()),
        empty=(answer == "") & pl.col("tool_calls").fill_null("[]").eq("[]"),
        has_marker=answer.str.contains(_FINAL_ANSWER_PATTERN),
        label=answer.str.tail(_CONCLUSION_LENGTH).str.extract(_LAST_LINE_LABEL_PATTERN).hash(),
        has_label=answer.str.tail(_CONCLUSION_LENGTH).str.contains(_LAST_LINE_LABEL_PATTERN),
        reference_context=pl.Series(contexts, dtype=pl.Int64),
        tool_hash=pl.Series(tool_hashes, dtype=pl.String),
    )


def _read_references(outcomes: Outcomes) -> dict[int, str]:
    """Return the first accepted answer of each case that has a short one, by row."""
    references = {}
    cases = outcomes.cases.select("row", "reference", *TEXT_REFERENCE).filter(
        pl.any_horizontal(pl.col("reference", "text_part").is_not_null())
    )
    for batch in map(outcomes.results.load_case_text, iter_text_batches(cases)):
        for row, document in batch.select("row", "reference").drop_nulls().iter_rows():
            answers = get_reference_answers(Case("", {}, parse_json(document) or {}))
            if answers and len(answers[0]) <= _MAX_REFERENCE_LENGTH:
                references[row] = answers[0].lower()
    return references


def _hash_reference_context(answer: str, reference: str) -> int | None:
    """Return a hash of how `answer` writes `reference`, or None if it does not give it.

    Only the text from the last final-answer marker on counts, since reasoning names wrong answers.
    """
    offset = max((marker.start() for marker in _FINAL_ANSWER.finditer(answer)), default=0)
    start = answer.lower().rfind(reference, offset)
    end = start + len(reference)
    if start < 0 or _WORD_END.search(answer, max(start - 2, 0), start):
        return None
    if _WORD_START.match(answer, end):
        return None
    return hash(answer[max(start - _CONTEXT_LENGTH, 0) : end + _CONTEXT_LENGTH])
