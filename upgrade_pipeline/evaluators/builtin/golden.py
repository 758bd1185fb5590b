"""The `golden` evaluator: a case's own `expect`, `must_not` and assertions."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.json_values import (
    convert_to_list,
    convert_to_text,
    format_json_excerpt,
    is_json_equal,
    is_number,
    parse_json,
)
from upgrade_pipeline.domain.output import get_answer_text
from upgrade_pipeline.evaluators.fields import Grade, build_pass_fail_grade
from upgrade_pipeline.evaluators.inline import define_evaluator
from upgrade_pipeline.evaluators.text import normalize_text

_ASSERTIONS: dict[str, Callable[[str, list[str]], bool]] = {
    "equals": lambda answer, values: answer.strip() in values,
    "starts-with": lambda answer, values: answer.startswith(tuple(values)),
    "regex": lambda answer, values: all(re.search(value, answer) for value in values),
    "is-json": lambda answer, _: parse_json(answer) is not None,
    "contains": lambda answer, values: all(value in answer for value in values),
    "contains-all": lambda answer, values: all(value in answer for value in values),
    "contains-any": lambda answer, values: any(value in answer for value in values),
}


def grade_golden_case(case: Case, output: Json) -> Grade | None:
    if not any(case.checks.values()):
        return None
    fields = _get_output_fields(output)
    return build_pass_fail_grade(
        [
            *_iter_expect_violations(case.checks.get("expect") or {}, fields),
            *_iter_must_not_violations(case.checks.get("must_not") or {}, fields),
            *_iter_assertion_violations(
                case.checks.get("assertions") or [], get_answer_text(output)
            ),
        ]
    )


def find_golden_case_error(case: Case) -> str | None:
    if any(case.checks.values()):
        return None
    return "has no expect or must_not, so it could never fail. Add one."


def _get_output_fields(output: Json) -> Json:
    """Return `output` merged with its JSON answer, a built-in target's only structured result."""
    answer = parse_json(get_answer_text(output))
    if not isinstance(answer, dict):
        return output
    # `output` takes precedence, except for "answer" (the raw JSON) and "model" (the LLM's id).
    return answer | output | {name: answer[name] for name in ("answer", "model") if name in answer}


def _iter_expect_violations(expect: Json, fields: Json) -> Iterator[str]:
    for name, expected in expect.items():
        if name == "min_confidence":
            confidence = fields.get("confidence")
            if not (is_number(confidence) and confidence >= expected):
                yield (
                    f"expect.min_confidence: expected {expected} or more, got "
                    f"{format_json_excerpt(confidence)}"
                )
        elif name not in fields:
            yield f"expect.{name}: the output has no {name}"
        elif not is_json_equal(fields[name], expected):
            yield (
                f"expect.{name}: expected {format_json_excerpt(expected)}, got "
                f"{format_json_excerpt(fields[name])}"
            )


def _iter_must_not_violations(must_not: Json, fields: Json) -> Iterator[str]:
    for name, forbidden in must_not.items():
        if fields.get(name) is None:
            yield f"must_not.{name}: the output has no {name}"
        elif any(
            is_json_equal(fields[name], item) for item in (forbidden, *convert_to_list(forbidden))
        ):
            yield f"must_not.{name}: got {format_json_excerpt(fields[name])}"


def _iter_assertion_violations(assertions: list[Json], answer: str) -> Iterator[str]:
    if assertions and not answer.strip():
        yield "the answer is empty"  # It would otherwise pass every negated assertion.
        return
    for assertion in assertions:
        kind, value, negate = assertion["type"], assertion.get("value"), assertion.get("negate")
        if _is_assertion_satisfied(kind, answer, value) == bool(negate):
            value_suffix = "" if value is None else f" {format_json_excerpt(value)}"
            yield f"failed {'not-' if negate else ''}{kind}{value_suffix}"


def _is_assertion_satisfied(kind: str, answer: str, value: Any) -> bool:
    if kind == "equals" and isinstance(value, dict | list):
        return is_json_equal(parse_json(answer), value)
    answer = normalize_text(answer)
    values = [normalize_text(convert_to_text(item)) for item in convert_to_list(value)]
    if kind.startswith("icontains"):
        return _is_assertion_satisfied(
            kind[1:], answer.casefold(), [item.casefold() for item in values]
        )
    return _ASSERTIONS[kind](answer, values)


EVALUATOR_FACTORIES = {
    "golden": define_evaluator(grade_golden_case, find_golden_case_error, revision=2)
}
