"""The `tool_calls` evaluator."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest
from typing import Any

from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.json_values import (
    convert_to_list,
    format_json_excerpt,
    is_json_equal,
    is_json_subset,
)
from upgrade_pipeline.domain.tool_calls import (
    TOOL_CALL_KEYS,
    format_tool_call,
    get_tool_call_fields,
    list_tool_calls,
    normalize_tool_calls,
    parse_tool_call,
)
from upgrade_pipeline.errors import suggest_closest_name
from upgrade_pipeline.evaluators.fields import Grade, build_pass_fail_grade, get_expectation
from upgrade_pipeline.evaluators.inline import define_evaluator

_SUBSET_OPTION = "subset"
type _CallMatcher = Callable[[Json, Json], bool]


def grade_tool_calls(case: Case, output: Json) -> Grade | None:
    expected_calls = get_expectation(case, "tool_calls")
    forbidden_calls = normalize_tool_calls(get_expectation(case, "forbidden_tools"))
    if expected_calls is None and not forbidden_calls:
        return None
    calls = normalize_tool_calls(output.get("tool_calls"))
    # An additional argument must not make a forbidden call acceptable.
    violations = [
        f"step {step}: {format_tool_call(call)} is forbidden"
        for step, call in enumerate(calls, 1)
        if any(_is_matching_call(is_json_subset, forbidden, call) for forbidden in forbidden_calls)
    ]
    if expected_calls is not None:
        options = _get_match_options(case)
        order = next((option for option in options if option != _SUBSET_OPTION), "exact")
        is_match = partial(
            _is_matching_call, is_json_subset if _SUBSET_OPTION in options else is_json_equal
        )
        expected = normalize_tool_calls(expected_calls)
        if mismatch := _MISMATCH_FINDERS[order](expected, calls, is_match):
            violations.append(mismatch)
    return build_pass_fail_grade(violations)


def find_tool_calls_case_error(case: Case) -> str | None:
    options, valid_options = _get_match_options(case), [*_MISMATCH_FINDERS, _SUBSET_OPTION]
    for option in options:
        if option not in valid_options:
            hint = suggest_closest_name(option, valid_options)
            return f'has the unknown tool_match "{option}". {hint}'
    if len(set(options) - {_SUBSET_OPTION}) > 1:
        return f"has several orders in tool_match. Keep one of {', '.join(_MISMATCH_FINDERS)}."
    return next(_iter_malformed_call_errors(case), None)


def _iter_malformed_call_errors(case: Case) -> Iterator[str]:
    """Yield an error for each call in `case` whose arguments would not be checked."""
    for name in ("tool_calls", "forbidden_tools"):
        for call in list_tool_calls(get_expectation(case, name)):
            for key in get_tool_call_fields(call) if isinstance(call, dict) else ():
                if key not in TOOL_CALL_KEYS:
                    hint = suggest_closest_name(key, ("name", "arguments"))
                    yield f'has the unknown key "{key}" in {name}. {hint}'
            if parse_tool_call(call)["name"][:1] in ("", "[", "{"):
                yield (
                    f"has {format_json_excerpt(call)} in {name}. Write a tool's name, or "
                    '{"name": …, "arguments": …} as valid JSON.'
                )


def _get_match_options(case: Case) -> list[str]:
    return [str(option) for option in convert_to_list(get_expectation(case, "tool_match") or None)]


def _is_matching_call(
    compare_arguments: Callable[[Any, Any], bool], expected_call: Json, call: Json
) -> bool:
    return call["name"] == expected_call["name"] and (
        expected_call["arguments"] is None
        or compare_arguments(expected_call["arguments"], call["arguments"] or {})
    )


def _find_exact_mismatch(
    expected_calls: list[Json], calls: list[Json], is_match: _CallMatcher
) -> str | None:
    for step, (expected_call, call) in enumerate(zip_longest(expected_calls, calls), 1):
        if not (expected_call and call and is_match(expected_call, call)):
            return (
                f"step {step}: expected {format_tool_call(expected_call)}, got "
                f"{format_tool_call(call)}"
            )
    return None


def _find_in_order_mismatch(
    expected_calls: list[Json], calls: list[Json], is_match: _CallMatcher
) -> str | None:
    remaining_calls = iter(calls)
    for expected_call in expected_calls:
        if not any(is_match(expected_call, call) for call in remaining_calls):
            return f"{format_tool_call(expected_call)} is missing or out of order"
    return None


def _find_any_order_mismatch(
    expected_calls: list[Json], calls: list[Json], is_match: _CallMatcher
) -> str | None:
    """Compute a bipartite matching, so that no expectation consumes another's only call."""
    assignments: dict[int, Json] = {}

    def assign_call(expected_call: Json, visited_indices: set[int]) -> bool:
        for index, call in enumerate(calls):
            if index not in visited_indices and is_match(expected_call, call):
                visited_indices.add(index)
                if index not in assignments or assign_call(assignments[index], visited_indices):
                    assignments[index] = expected_call
                    return True
        return False

    for expected_call in sorted(expected_calls, key=lambda call: call["arguments"] is None):
        if not assign_call(expected_call, set()):
            return f"{format_tool_call(expected_call)} is missing"
    return None


_MISMATCH_FINDERS = {
    "exact": _find_exact_mismatch,
    "in_order": _find_in_order_mismatch,
    "any_order": _find_any_order_mismatch,
}


EVALUATOR_FACTORIES = {
    "tool_calls": define_evaluator(grade_tool_calls, find_tool_calls_case_error, revision=2)
}
