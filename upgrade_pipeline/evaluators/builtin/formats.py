"""The `format_compliance` evaluator, which checks an answer against its required format."""

import re

from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.json_values import convert_to_list, format_json_excerpt, parse_json
from upgrade_pipeline.domain.output import get_answer_text
from upgrade_pipeline.evaluators.fields import Grade, build_pass_fail_grade, get_expectation
from upgrade_pipeline.evaluators.inline import define_evaluator


def grade_format_compliance(case: Case, output: Json) -> Grade | None:
    """Check `valid` in `output`, and `format`, `required_keys` and `pattern` in `case`.

    Return None if none of them is set.
    """
    answer, valid = get_answer_text(output), output.get("valid")
    required_keys, pattern = (
        convert_to_list(get_expectation(case, "required_keys")),
        get_expectation(case, "pattern"),
    )
    expects_json = required_keys or str(get_expectation(case, "format")).lower() == "json"
    if valid is None and not expects_json and not pattern:
        return None
    violations = _find_json_violations(answer, required_keys) if expects_json else []
    if pattern and not re.fullmatch(str(pattern), answer.strip(), re.DOTALL):
        violations.append(f"does not match {format_json_excerpt(pattern)}")
    if valid is not None and not valid:
        violations.append("the app's validator rejected it")
    return build_pass_fail_grade(violations)


def find_format_case_error(case: Case) -> str | None:
    try:
        re.compile(str(get_expectation(case, "pattern")))
    except re.error as error:
        return f"has a pattern that is not a regular expression ({error}). Correct it."
    return None


def _find_json_violations(answer: str, required_keys: list[str]) -> list[str]:
    if (document := parse_json(answer)) is None:
        return ["not valid JSON"]
    fields = document if isinstance(document, dict) else {}
    return [f"no key {format_json_excerpt(key)}" for key in required_keys if key not in fields]


EVALUATOR_FACTORIES = {
    "format_compliance": define_evaluator(
        grade_format_compliance, find_format_case_error, revision=1
    )
}
