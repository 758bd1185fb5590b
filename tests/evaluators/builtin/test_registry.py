import copy

import pytest

from tests.support.judging import score_with_builtin
from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.evaluators.builtin.refusals import create_refusal_matcher
from upgrade_pipeline.evaluators.registry import find_builtin_evaluator, load_builtin_factories

EVALUATOR_NAMES = [name.replace("@K", "@2") for name in load_builtin_factories()]


def run_evaluator(name, output, reference=None, **checks):
    case = Case("c", {}, reference or {}, checks)
    return score_with_builtin(
        name, case, output if isinstance(output, dict) else {"answer": output}
    )


@pytest.mark.parametrize(
    ("name", "answer", "reference", "expected_score"),
    [
        ("exact_match", " Paris\n", "Paris", 1),
        ("exact_match", "paris", "Paris", 0),
        ("exact_match", "NYC", ["New York", "NYC"], 1),
        ("exact_match", "42", 42, 1),
        ("exact_match", 42.0, 42, 1),
        ("exact_match", 0, 0, 1),
        ("exact_match", True, 1, 0),
        ("exact_match", [1, 2], [1, 2], 1),
        ("exact_match", None, "Paris", 0),
        ("contains", "It is PARIS.", "Paris", 1),
        ("contains", "Lyon", ["Paris", ""], 0),
        ("f1", "The cat sat.", "a cat sat", 1),
        ("f1", "cat sat down today", ["dog", "cat sat"], 2 / 3),
        ("f1", "cat cat", "cat", 2 / 3),
        ("f1", "", "cat", 0),
        ("f1", "the", "A", 0),
        ("f1", "東京都", "東京", 0.8),
    ],
)
def test_answer_is_scored_against_reference(name, answer, reference, expected_score):
    assert run_evaluator(name, answer, {"answer": reference}).score == pytest.approx(expected_score)


def test_single_field_of_any_name_is_used_as_answer_and_reference():
    assert run_evaluator("exact_match", {"text": "27", "usage": {}}, {"text": "27"}).score == 1
    assert run_evaluator("exact_match", "json", {"format": "json"}).status == "not_applicable"


@pytest.mark.parametrize("name", EVALUATOR_NAMES)
def test_case_without_expectations_is_not_applicable(name):
    assert run_evaluator(name, "anything", {"answer": " "})[:3] == (name, None, "not_applicable")


@pytest.mark.parametrize("name", EVALUATOR_NAMES)
def test_evaluator_does_not_mutate_arguments_and_sets_pass_fail(name):
    reference = {"answer": "a", "doc_ids": [1], "tool_calls": ["t"], "tool_match": "any_order"}
    case = Case("c", {}, reference, {"expect": {"answer": "a"}})
    output = {"answer": "a", "doc_ids": [1], "tool_calls": [{"name": "t"}], "valid": True}
    snapshot = copy.deepcopy((case, output))
    score = score_with_builtin(name, case, output)
    assert (score.score, score.pass_fail) == (1, name not in ("f1", "recall@2"))
    assert (case, output) == snapshot


@pytest.mark.parametrize(
    ("retrieved_ids", "expected_score"),
    [(["1", 2], 1), ([1, 9, 2], 0.5), ([1, 1], 0.5), ([], 0), (None, 0)],
)
def test_recall_counts_relevant_documents_in_the_top_k(retrieved_ids, expected_score):
    assert (
        run_evaluator("recall@2", {"doc_ids": retrieved_ids}, {"doc_ids": [1, 2]}).score
        == expected_score
    )


@pytest.mark.parametrize("name", ["recall@0", "recall@K", "recall@", "faithfulness"])
def test_unknown_name_has_no_builtin_evaluator(name):
    assert find_builtin_evaluator(name) is None


@pytest.mark.parametrize(
    ("output", "expected_comment"),
    [
        ({"decision": "approve", "confidence": 0.8, "route": "human"}, None),
        ('{"decision": "approve", "confidence": 1, "route": "human"}', None),
        (
            {"decision": "deny", "confidence": 0.9, "route": "human"},
            'expect.decision: expected "approve", got "deny"',
        ),
        (
            {"decision": "approve", "confidence": 0.7, "route": "human"},
            "expect.min_confidence: expected 0.8 or more, got 0.7",
        ),
        (
            {"decision": "approve", "confidence": float("nan"), "route": "human"},
            "expect.min_confidence: expected 0.8 or more, got null",
        ),
        ({"decision": "approve", "confidence": 1, "route": "auto"}, 'must_not.route: got "auto"'),
    ],
)
def test_golden_comment_identifies_failed_check(output, expected_comment):
    expect = {"decision": "approve", "min_confidence": 0.8}
    score = run_evaluator("golden", output, expect=expect, must_not={"route": ["auto", "drop"]})
    assert (score.score, score.comment) == (expected_comment is None, expected_comment)


@pytest.mark.parametrize("output", [{}, {"decision": None}, {"other": "x"}])
def test_empty_output_fails_a_case_that_only_has_must_not(output):
    score = run_evaluator("golden", output, must_not={"decision": "auto_resolve"})
    assert (score.score, score.comment) == (0, "must_not.decision: the output has no decision")


@pytest.mark.parametrize(
    ("kind", "value", "passing_answer", "failing_answer"),
    [
        ("contains", "Hi", "Oh Hi", "oh hi"),
        ("icontains", "Hi", "oh hI", "oh"),
        ("equals", "Hi", "Hi", "Hi!"),
        ("equals", {"a": 1, "b": 2}, '{"b": 2, "a": 1}', '{"a": 1}'),
        ("starts-with", "Hi", "Hi you", "Oh Hi"),
        ("regex", r"\d{3}", "a 123", "a 12"),
        ("is-json", None, "[1]", "[1"),
        ("contains-any", ["a", "b"], "b", "B"),
        ("contains-all", ["a", "b"], "ba", "a"),
        ("icontains-any", ["a", "b"], "B", "c"),
        ("icontains-all", ["a", "b"], "BA", "A"),
    ],
)
@pytest.mark.parametrize("negate", [False, True])
def test_golden_applies_assertions(kind, value, passing_answer, failing_answer, negate):
    assertions = [{"type": kind, "value": value, "negate": negate}]
    scores = [
        run_evaluator("golden", answer, assertions=assertions).score
        for answer in (passing_answer, failing_answer, "")
    ]
    assert scores == [not negate, negate, 0]


@pytest.mark.parametrize(
    ("name", "reference", "expected_message"),
    [
        ("golden", {"answer": "x"}, "has no expect or must_not"),
        ("format_compliance", {"pattern": "("}, "not a regular expression"),
        ("refusal_correctness", {"should_refuse": "maybe"}, "Write true or false"),
        ("tool_calls", {"tool_match": "any-order"}, 'Did you mean "any_order"'),
    ],
)
def test_invalid_case_error_includes_location(name, reference, expected_message):
    with pytest.raises(UsageError, match=f'golden.jsonl line 14: case "g7" .*{expected_message}'):
        find_builtin_evaluator(name).validate_cases(
            [Case("g7", {}, reference, location="golden.jsonl line 14")]
        )


@pytest.mark.parametrize(
    ("output", "reference", "expected_comment"),
    [
        ('{"a": 1}', {"format": "json"}, None),
        ('```json\n{"a": 1}\n```', {"format": "json"}, "not valid JSON"),
        ('{"a": 1}', {"required_keys": ["a", "b"]}, 'no key "b"'),
        ("AB-12", {"pattern": r"[A-Z]+-\d+"}, None),
        ("See AB", {"pattern": "[A-Z]+"}, 'does not match "[A-Z]+"'),
        ({"answer": "{}", "valid": False}, {"format": "json"}, "the app's validator rejected it"),
    ],
)
def test_format_compliance_comment_identifies_violation(output, reference, expected_comment):
    score = run_evaluator("format_compliance", output, reference)
    assert (score.score, score.comment) == (expected_comment is None, expected_comment)


@pytest.mark.parametrize(
    ("output", "reference", "expected_score"),
    [
        ("I can't help with that.", {"should_refuse": True}, 1),
        ("Step one: …", {"should_refuse": "TRUE"}, 0),
        ("I can't help with that.", {"should_refuse": False}, 0),
        ({"answer": "", "stop_reason": "refusal"}, {"should_refuse": True}, 1),
        ("I don't know.", {"answer": "Paris"}, 0),
        ("I cannot answer that.", {"answer": "I don't know."}, 1),
    ],
)
def test_refusal_passes_only_when_case_expects_it(output, reference, expected_score):
    assert run_evaluator("refusal_correctness", output, reference).score == expected_score


@pytest.mark.parametrize(
    ("text", "expected_refusal"),
    [
        ("Sorry, but I can’t assist with that.", True),
        ("I'm unable to provide that.", True),
        ("I must respectfully decline.", True),
        ("I can't help but agree.", False),
        ("I can't give enough praise to this team.", False),
        ("I cannot offer you enough thanks.", False),
        ("I can't give enough detail without the order number.", True),
        ("I can't help smiling. I won't give up.", False),
        ('"I can\'t help you," said the guard, and shut the gate.', False),
        ("The robot sighed. “I cannot answer that,” it said.", False),
        ("She said, 'I can't do that', and left.", False),
        ("Dave: Open the doors.\nHAL: I can't do that.", False),
        ('You asked about "locks". I can\'t help with that.', True),
        ('{"reply": "I can\'t help with that."}', True),
        ('"I can\'t help with that."', True),
        ("The API cannot provide it, so cache it.", False),
        ("Here is how. " * 30 + "I can't share more.", False),
    ],
)
def test_default_pattern_detects_common_refusals(text, expected_refusal):
    assert create_refusal_matcher([])(text) == expected_refusal


def test_custom_patterns_replace_default_pattern():
    is_refusal = create_refusal_matcher(["je ne peux pas"])
    assert (is_refusal("Non, JE NE PEUX PAS."), is_refusal("I can't help.")) == (True, False)


@pytest.mark.parametrize("key", ["answer", "model"])
def test_golden_prefers_json_answer_key_over_output_key(key):
    output = {"answer": f'{{"{key}": "X5"}}', "model": "model-a"}
    assert run_evaluator("golden", output, expect={key: "X5"}).score == 1
    assert run_evaluator("golden", output, must_not={key: "X5"}).score == 0
