"""Builds cases from rows in native and third-party layouts."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from string import ascii_uppercase
from typing import Any

from upgrade_pipeline.config.schema.data import Columns
from upgrade_pipeline.datasets.cases.assertions import (
    parse_assertion,
    parse_assertion_cell,
    validate_variables,
)
from upgrade_pipeline.datasets.columns import FieldRole, assign_roles, validate_column_mapping
from upgrade_pipeline.datasets.values import (
    is_conversation,
    normalize_identifier,
    parse_answer_cell,
    parse_cell_value,
    parse_container_cell,
    parse_json_container,
    parse_tags,
)
from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.json_values import convert_to_list
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.headers import SUMMARY_ROW_IDS, TextFields
from upgrade_pipeline.files.tables import Row


def build_cases(rows: Iterable[Row], columns: Columns) -> Iterator[Case]:
    """Yield one case per row of `rows`. A row without an id gives a case with an empty `id`."""
    fields_by_schema: dict[tuple[tuple[str, ...], bool], list[FieldRole]] = {}
    for location, fields in rows:
        is_nested = isinstance(
            fields.get("inputs") or fields.get("input") or fields.get("vars"), dict
        )
        row_schema = (tuple(fields), is_nested)
        try:
            if row_schema not in fields_by_schema:
                fields_by_schema[row_schema] = assign_roles(
                    row_schema[0], columns, is_nested=is_nested
                )
            yield _build_case(location, fields, fields_by_schema[row_schema])
        except UsageError as error:
            raise UsageError(f"{location}: {error}") from None
    if fields_by_schema:
        validate_column_mapping(columns, {name for names, _ in fields_by_schema for name in names})


def _build_case(location: str, fields: Json, field_roles: list[FieldRole]) -> Case:
    case = Case("", {}, {}, {}, (), None, {}, location)
    has_text_cells = isinstance(fields, TextFields)
    for name, role, key in field_roles:
        value = fields[name]
        if has_text_cells:
            value = _parse_text_cell(value, role, key)
        # Keep an empty input, because the target looks up its key.
        if (value is not None and value != "") or role == "input" or key == "input":
            _SETTERS_BY_ROLE[role](case, key, value)
    if "choices" in case.inputs:
        _resolve_choice_letter(case)
    if has_text_cells and case.id.lower() in SUMMARY_ROW_IDS and not any(case.inputs.values()):
        raise UsageError(f'"{case.id}" is not a case. Remove the row.')
    if "vars" in fields or "__expected" in fields or "__expected1" in fields:
        validate_variables(case.inputs)
    return case


def _parse_text_cell(cell: str, role: str, key: str) -> Any:
    if role == "expected" or (role, key) == ("output", "answer"):
        return parse_answer_cell(cell)
    if key == "min_confidence":
        return cell.replace(",", ".")  # A value from 0 to 1 has no thousands separator.
    if role == "outputs" and isinstance(answers := parse_answer_cell(cell), list):
        return answers
    # The regular expression [1] is also valid JSON.
    is_structured = role in ("output", "extra") and key != "pattern"
    return parse_container_cell(cell) if is_structured else cell


def _require_object(key: str, value: Any) -> Json:
    if isinstance(value, dict) or isinstance(value := parse_json_container(value), dict):
        return value
    raise UsageError(f'"{key}" must be an object of names and values, as in {{"name": "value"}}.')


def _set_id(case: Case, _: str, value: Any) -> None:
    case.id = normalize_identifier(value) or ""


def _set_cluster(case: Case, _: str, value: Any) -> None:
    case.cluster = normalize_identifier(value)


def _set_inputs(case: Case, key: str, value: Any) -> None:
    parsed_value = parse_json_container(value)
    # In a column named `input`, text that parses as a JSON object may be the literal question.
    if isinstance(value, dict) or (isinstance(parsed_value, dict) and key != "input"):
        case.inputs.update(parsed_value)
    elif is_conversation(parsed_value):
        case.inputs["messages"] = parsed_value
    else:
        case.inputs[key] = value


def _set_input(case: Case, key: str, value: Any) -> None:
    case.inputs[key] = parse_json_container(value) if key in ("messages", "choices") else value


def _set_outputs(case: Case, _: str, value: Any) -> None:
    parsed_value = parse_json_container(value)
    case.reference.update(parsed_value if isinstance(parsed_value, dict) else {"answer": value})


def _set_output(case: Case, key: str, value: Any) -> None:
    case.reference[key] = value


def _set_expected(case: Case, key: str, value: Any) -> None:
    case.reference.update(value if isinstance(value, dict) else {"answer": value})


def _set_checks(case: Case, key: str, value: Any) -> None:
    for name, expected in _require_object(key, value).items():
        _add_check(case, key, name, expected)


def _add_check(case: Case, check_type: str, name: str, expected: Any) -> None:
    if name == "min_confidence" and not _is_finite_number(expected := parse_cell_value(expected)):
        raise UsageError(f'min_confidence is "{expected}". Give a number, as in 0.8.')
    case.checks.setdefault(check_type, {})[name] = expected


def _is_finite_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _add_assertions(case: Case, assertions: Iterable[Json]) -> None:
    for parsed_assertion in assertions:
        case.checks.setdefault("assertions", []).append(parsed_assertion)


def _set_assertions(case: Case, _: str, value: Any) -> None:
    raw_assertions = parse_json_container(value)
    _add_assertions(case, filter(None, map(parse_assertion, convert_to_list(raw_assertions))))


def _add_slices(case: Case, _: str, value: Any) -> None:
    case.slices = list(dict.fromkeys([*case.slices, *parse_tags(value)]))


def _add_escaped_tags(case: Case, key: str, value: Any) -> None:
    """Add slices from `value`, a comma-separated promptfoo list in which `\\,` escapes a comma."""
    items = re.split(r"(?<!\\),", str(value))
    _add_slices(case, key, [item.replace("\\,", ",") for item in items])


def _set_metadata_field(case: Case, key: str, value: Any) -> None:
    case.metadata[key] = value


def _reject_unsupported_column(case: Case, key: str, value: Any) -> None:
    if value not in ({}, []):
        names = [f"{key}.{name}" for name in value] if isinstance(value, dict) else [key]
        raise UsageError(f"promptfoo's {', '.join(names)} cannot be applied here. Remove it.")


_SETTERS_BY_ROLE: dict[str, Callable[[Case, str, Any], None]] = {
    "id": _set_id,
    "cluster": _set_cluster,
    "inputs": _set_inputs,
    "input": _set_input,
    "outputs": _set_outputs,
    "output": _set_output,
    "expected": _set_expected,
    "expect": _set_checks,
    "must_not": _set_checks,
    "expect_key": lambda case, key, cell: _add_check(case, "expect", key, parse_cell_value(cell)),
    "must_not_key": lambda case, key, cell: _add_check(
        case, "must_not", key, parse_cell_value(cell)
    ),
    "assertions": _set_assertions,
    "assertion_cell": lambda case, _, cell: _add_assertions(
        case, filter(None, [parse_assertion_cell(str(cell))])
    ),
    "tags": _add_slices,
    "slice": _add_slices,
    "escaped_tags": _add_escaped_tags,
    "metadata": lambda case, key, value: case.metadata.update(_require_object(key, value)),
    "extra": _set_metadata_field,
    "unsupported": _reject_unsupported_column,
}


def _resolve_choice_letter(case: Case) -> None:
    """Expand an Inspect choice letter ("A" is index 0) so that the letter or its text matches."""
    choices, letter = case.inputs["choices"], case.reference.get("answer")
    if not isinstance(choices, list) or not isinstance(letter, str):
        return
    choices_by_letter = dict(zip(ascii_uppercase, choices, strict=False))
    if letter in choices_by_letter and not any(
        choice in list(choices_by_letter) for choice in choices
    ):
        case.reference["answer"] = [letter, choices_by_letter[letter]]
