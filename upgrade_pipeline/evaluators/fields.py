"""Accessors for the fields that evaluators read from outputs and cases."""

from typing import Any, Literal, NamedTuple, get_args

from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.domain.json_values import convert_to_list, convert_to_text

Expectation = Literal[
    "doc_ids",
    "forbidden_tools",
    "format",
    "pattern",
    "required_keys",
    "should_refuse",
    "tool_calls",
    "tool_match",
]
_EXPECTATION_KEYS = get_args(Expectation)


class Grade(NamedTuple):
    """The result of a built-in evaluator, which returns None instead when not applicable."""

    value: bool | float
    comment: str | None = None


def build_pass_fail_grade(violations: list[str]) -> Grade:
    """Return a grade that passes if `violations` is empty, and otherwise lists them."""
    return Grade(not violations, "; ".join(violations) or None)


def get_reference_values(case: Case) -> list[Any]:
    """Return the accepted answers of `case` with their JSON types, excluding blank ones."""
    reference = case.reference
    if isinstance(text := reference.get("answer"), str):
        return [text] if (text := text.strip()) else []
    if "answer" in reference:
        answers = convert_to_list(reference["answer"])
    elif not reference or not reference.keys().isdisjoint(_EXPECTATION_KEYS):
        answers = []
    elif len(reference) == 1 and isinstance(
        value := next(iter(reference.values())), str | int | float
    ):
        answers = [value]  # LangSmith output keys are arbitrary.
    else:
        answers = [reference]
    stripped = (answer.strip() if isinstance(answer, str) else answer for answer in answers)
    return [answer for answer in stripped if answer is not None and answer != ""]


def get_reference_answers(case: Case) -> list[str]:
    """Return the accepted answers of `case` as text."""
    return [convert_to_text(value) for value in get_reference_values(case)]


def get_expectation(case: Case, name: Expectation) -> Any:
    """Return the field `name` from the reference outputs of `case`, or else from its metadata."""
    return case.reference.get(name, case.metadata.get(name))
