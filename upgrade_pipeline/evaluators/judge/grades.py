"""Parses the grade from the judge's JSON response. Free text is never searched for keywords."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import format_json_excerpt
from upgrade_pipeline.evaluators.judge.rubrics import Scale
from upgrade_pipeline.providers.base import ChatResponse
from upgrade_pipeline.providers.stop_reasons import is_refusal, is_truncated
from upgrade_pipeline.redaction import replace_lone_surrogates

_DECODER = json.JSONDecoder(strict=False)  # Allows a raw line break in a string.


class JudgeResponseError(Exception):
    """The judge returned no valid grade for one answer. This is never scored or cached."""


def parse_grade(response: ChatResponse, scale: Scale, input_json: str) -> Json:
    """Return the `verdict` and `reasoning` fields of `response`, given the judge's `input_json`."""
    if is_refusal(response.stop_reason):
        raise JudgeResponseError("the judge refused")
    if is_truncated(response.stop_reason):
        raise JudgeResponseError(
            f"the judge's response was truncated ({response.stop_reason}). Raise the token limit "
            "in judge.params"
        )
    fields = _find_own_judgment(response.text, input_json)
    grade = _normalize_grade(fields.get("verdict"))
    if not scale.is_valid_grade(grade):
        raise JudgeResponseError(f"the judge gave no verdict: {format_json_excerpt(response.text)}")
    reasoning = replace_lone_surrogates(str(fields.get("reasoning") or ""))
    return {"verdict": grade, "reasoning": reasoning}


def _find_own_judgment(text: str, input_json: str) -> Json:
    """Return the object in `text` that holds the judge's verdict, or {} if that is ambiguous.

    A server that ignores the response schema may put prose around the object, and that prose may
    quote a grade from `input_json`.
    """
    text = text.strip().removeprefix("```json").removesuffix("```").strip()
    compact_input = _strip_whitespace_and_escapes(input_json)
    judgments = [
        (fields, text.endswith(source))
        for fields, source in _iter_objects(text)
        if "verdict" in fields
        and (source == text or _strip_whitespace_and_escapes(source) not in compact_input)
    ]
    if not judgments:
        return {}
    last_fields, is_trailing = judgments[-1]
    grades = {str(_normalize_grade(fields["verdict"])) for fields, _ in judgments}
    return last_fields if is_trailing or len(grades) == 1 else {}


def _iter_objects(text: str) -> Iterator[tuple[Json, str]]:
    """Yield each outermost JSON object in `text`, with lowercase keys, and its source text."""
    end = 0
    for brace in re.finditer(r'\{\s*"', text):
        if brace.start() >= end:
            with suppress(ValueError, RecursionError):
                fields, end = _DECODER.raw_decode(text, brace.start())
                yield {key.lower(): fields[key] for key in fields}, text[brace.start() : end]


def _normalize_grade(grade: Any) -> Any:
    if not isinstance(grade, str):
        return grade
    text = grade.strip().removesuffix(".").lower()
    return float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else text


def _strip_whitespace_and_escapes(text: str) -> str:
    return re.sub(r"\\[nrt]|[\s\\]", "", text)
