import json

import pytest
from anthropic.types import ToolUseBlock

from tests.support.judging import score_with_builtin
from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.domain.tool_calls import describe_first_difference, normalize_tool_calls
from upgrade_pipeline.evaluators.builtin.tool_calls import (
    find_tool_calls_case_error,
    grade_tool_calls,
)

FIND_CALL = {"name": "find", "arguments": {"id": 7}}
OTHER_FIND_CALL = {"name": "find", "arguments": {"id": 8}}
REFUND_CALL = {"name": "refund", "arguments": {}}


@pytest.mark.parametrize(
    "calls",
    [
        [FIND_CALL],
        json.dumps([FIND_CALL]),
        [{"type": "function", "function": {"name": "find", "arguments": '{"id": 7}'}}],
        [ToolUseBlock(id="t", type="tool_use", name="find", input={"id": 7})],
        [{"name": "find", "args": {"id": 7}}],
    ],
)
def test_all_tool_call_formats_normalize_identically(calls):
    assert normalize_tool_calls(calls) == [FIND_CALL]


@pytest.mark.parametrize(
    ("reference", "actual_calls", "expected_comment"),
    [
        ({"tool_calls": [FIND_CALL, "refund"]}, [FIND_CALL, REFUND_CALL], None),
        ({"tool_calls": []}, None, None),
        ({"tool_calls": []}, [REFUND_CALL], "step 1: expected no call, got refund({})"),
        (
            {"tool_calls": [FIND_CALL]},
            [OTHER_FIND_CALL],
            'step 1: expected find({"id":7}), got find({"id":8})',
        ),
        ({"tool_calls": [FIND_CALL]}, ["find"], 'step 1: expected find({"id":7}), got find'),
        (
            {"tool_calls": ["find", "refund"]},
            [REFUND_CALL, FIND_CALL],
            "step 1: expected find, got refund({})",
        ),
        ({"tool_calls": ["find", "refund"]}, [FIND_CALL], "step 2: expected refund, got no call"),
        (
            {"tool_calls": [FIND_CALL, REFUND_CALL], "tool_match": "in_order"},
            [FIND_CALL, FIND_CALL, REFUND_CALL],
            None,
        ),
        (
            {"tool_calls": ["find", "refund"], "tool_match": "in_order"},
            [REFUND_CALL, FIND_CALL],
            "refund is missing or out of order",
        ),
        (
            {"tool_calls": ["find", FIND_CALL], "tool_match": "any_order"},
            [FIND_CALL, OTHER_FIND_CALL],
            None,
        ),
        (
            {"tool_calls": ["find", "find"], "tool_match": "any_order"},
            [FIND_CALL],
            "find is missing",
        ),
        (
            {"forbidden_tools": ["refund"]},
            [FIND_CALL, REFUND_CALL],
            "step 2: refund({}) is forbidden",
        ),
        ({"forbidden_tools": [OTHER_FIND_CALL]}, [FIND_CALL], None),
    ],
)
def test_names_arguments_order_and_forbidden_calls_are_checked(
    reference, actual_calls, expected_comment
):
    score = score_with_builtin("tool_calls", Case("c", {}, reference), {"tool_calls": actual_calls})
    assert (score.score, score.comment) == (expected_comment is None, expected_comment)


def test_first_differing_step_is_reported():
    assert describe_first_difference([FIND_CALL, REFUND_CALL], [FIND_CALL, REFUND_CALL]) is None
    message = describe_first_difference([FIND_CALL, REFUND_CALL], [FIND_CALL])
    assert message == "step 2: baseline refund({}), candidate no call"


def grade_refund(expected, arguments, **reference):
    case = Case("c", {}, {"tool_calls": [expected], **reference})
    calls = [{"name": "refund", "arguments": arguments}]
    return grade_tool_calls(case, {"tool_calls": calls}).value


@pytest.mark.parametrize("key", ["parameters", "params", "args", "input_parameters"])
def test_expected_arguments_are_checked_under_any_supported_key(key):
    expected = {"name": "refund", key: {"order": 7}}
    assert grade_refund(expected, {"order": 7})
    assert not grade_refund(expected, {"order": 8})


@pytest.mark.parametrize(
    "expected",
    [
        {"name": "refund", "argumnets": {"order": 7}},
        {"function": {"name": "refund", "order": 7}},
        {"arguments": {"order": 7}},
        '[{"name": "refund",}]',
    ],
)
@pytest.mark.parametrize("field", ["tool_calls", "forbidden_tools"])
def test_malformed_expected_call_is_a_data_error(field, expected):
    assert field in find_tool_calls_case_error(Case("c", {}, {field: expected}))


@pytest.mark.parametrize("tool_match", ["subset", ["any_order", "subset"]])
def test_subset_match_allows_additional_arguments(tool_match):
    expected = {"name": "refund", "arguments": {"order": 7}}
    assert not grade_refund(expected, {"order": 7, "notify": True})
    assert grade_refund(expected, {"order": 7, "notify": True}, tool_match=tool_match)
    assert not grade_refund(expected, {"order": 8, "notify": True}, tool_match=tool_match)


def test_additional_argument_does_not_allow_a_forbidden_call():
    forbidden = [{"name": "refund", "arguments": {"order": 7}}]
    assert not grade_refund("refund", {"order": 7, "notify": True}, forbidden_tools=forbidden)
