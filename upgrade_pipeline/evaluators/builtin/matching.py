"""Evaluators that compare an output with the case's reference."""

from collections import Counter
from decimal import Decimal
from functools import partial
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
from upgrade_pipeline.evaluators.base import Evaluator
from upgrade_pipeline.evaluators.fields import Grade, get_expectation, get_reference_values
from upgrade_pipeline.evaluators.inline import RefusalDetector, define_evaluator
from upgrade_pipeline.evaluators.text import (
    contains_phrase,
    find_numbers,
    fold_case,
    normalize_text,
    parse_number,
    split_tokens,
)

_ARTICLES = {"a", "an", "the"}


def grade_exact_match(case: Case, output: Json) -> Grade | None:
    reference = case.reference.get("answer")
    if type(reference) is str and reference == output.get("answer") and reference.strip():
        return Grade(True)  # The most common result needs no normalization.
    if not (references := get_reference_values(case)):
        return None
    answer = normalize_text(get_answer_text(output).strip())
    for reference in references:
        if _is_exact_match(reference, answer, output):
            return Grade(True)
    # A list of alternatives, or an object with one field, may also be the expected answer itself.
    container = case.reference.get("answer", case.reference)
    if isinstance(container, list | dict) and _is_exact_match(container, answer, output):
        return Grade(True)
    return Grade(False, f"expected {_format_alternatives(references)}")


def grade_contains(case: Case, output: Json) -> Grade | None:
    if not (references := get_reference_values(case)):
        return None
    answer = fold_case(get_answer_text(output))
    if any(_contains_reference(reference, answer, output) for reference in references):
        return Grade(True)
    return Grade(False, f"does not contain {_format_alternatives(references)}")


def grade_f1(case: Case, output: Json) -> Grade | None:
    """Return the SQuAD token F1 of `output` against the best-matching reference of `case`."""
    if not (references := get_reference_values(case)):
        return None
    return Grade(max(_compute_f1(reference, output) for reference in references))


def grade_recall(top_k: int, case: Case, output: Json) -> Grade | None:
    relevant_ids = set(map(_format_document_id, convert_to_list(get_expectation(case, "doc_ids"))))
    if not relevant_ids:
        return None
    retrieved_ids = map(_format_document_id, convert_to_list(output.get("doc_ids"))[:top_k])
    missing_ids = relevant_ids.difference(retrieved_ids)
    comment = (
        f"not in the top {top_k}: {format_json_excerpt(sorted(missing_ids))}"
        if missing_ids
        else None
    )
    return Grade((len(relevant_ids) - len(missing_ids)) / len(relevant_ids), comment)


def _is_exact_match(reference: Any, answer: str, output: Json) -> bool:
    if isinstance(reference, str):
        if answer == normalize_text(reference):
            return True
        return is_number(output.get("answer")) and _is_same_number(reference, answer)
    if is_number(reference):
        return _is_same_number(repr(reference), answer)
    if isinstance(reference, dict) and is_json_equal(
        {key: output.get(key) for key in reference}, reference
    ):
        return True
    return is_json_equal(parse_json(answer), reference)


def _is_same_number(left: str, right: str) -> bool:
    return (value := parse_number(left)) is not None and value == parse_number(right)


def _is_numeric_comparison(reference: Any, output: Json) -> bool:
    """Return whether either side is a JSON number. As text, "3.10" and "3.1" are different."""
    return is_number(reference) or is_number(output.get("answer"))


def _contains_reference(reference: Any, answer: str, output: Json) -> bool:
    text = fold_case(convert_to_text(reference))
    if _is_numeric_comparison(reference, output) and (value := parse_number(text)) is not None:
        return value in find_numbers(answer)
    return contains_phrase(answer, text)


def _compute_f1(reference: Any, output: Json) -> float:
    is_numeric = _is_numeric_comparison(reference, output)
    answer_tokens = _count_tokens(get_answer_text(output), is_numeric)
    tokens = _count_tokens(convert_to_text(reference), is_numeric)
    return 2 * (answer_tokens & tokens).total() / (answer_tokens + tokens).total()


def _count_tokens(text: str, is_numeric: bool) -> Counter[str | Decimal]:
    words = split_tokens(text)
    # An answer such as "A" or "?" must retain a token, or all such answers would match each other.
    words = [word for word in words if word not in _ARTICLES] or words or text.split()
    if is_numeric:
        return Counter(word if (value := parse_number(word)) is None else value for word in words)
    return Counter(words)


def _format_document_id(value: object) -> str:
    """Return `value` as text. A column with nulls stores the id 7 as 7.0."""
    is_integral = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if is_integral else normalize_text(str(value).strip())


def _format_alternatives(references: list[Any]) -> str:
    return " or ".join(format_json_excerpt(convert_to_text(value)) for value in references)


def _create_recall_evaluator(name: str, refusals: RefusalDetector) -> Evaluator:
    top_k = int(name.partition("@")[2])
    return define_evaluator(partial(grade_recall, top_k), revision=2)(name, refusals)


EVALUATOR_FACTORIES = {
    "exact_match": define_evaluator(grade_exact_match, revision=2),
    "contains": define_evaluator(grade_contains, revision=2),
    "f1": define_evaluator(grade_f1, revision=2),
    "recall@K": _create_recall_evaluator,
}
