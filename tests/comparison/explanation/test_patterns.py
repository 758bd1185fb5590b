from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.support.patterns import (
    PASS_FAIL,
    TOPIC_COUNT,
    build_pair_results,
    compute_overlap,
    find_pair_patterns,
    format_id,
    generate_questions,
    load_bbh_results,
)
from tests.support.projects import run_command
from upgrade_pipeline.comparison.explanation.patterns import find_patterns

COUNT = 200
INDICES = np.arange(COUNT)
IS_AFFECTED = INDICES < 20
AFFECTED_IDS = [format_id(index) for index in range(20)]
BASELINE = np.ones(COUNT)
CANDIDATE = ~IS_AFFECTED & (INDICES % 50 != 49)  # Four regressions have no common cause.


def choose(affected_value, other_value):
    return [affected_value if is_affected else other_value for is_affected in IS_AFFECTED]


def build_inputs(affected_text, other_text):
    """Return inputs that differ by a number, since equal inputs are one cluster."""
    texts = choose(affected_text, other_text)
    return [{"question": f"{text} {index:03}"} for index, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("columns", "description"),
    [
        ({"slices": choose(["refunds"], [])}, 'The case is in the slice "refunds"'),
        ({"metadata": choose({"user": {"plan": "free"}}, {})}, 'user.plan is "free"'),
        ({"metadata": [{"age": int(index)} for index in INDICES]}, "age is at most 19"),
        (
            {
                "inputs": build_inputs(
                    "¿Dónde está el pedido que hice en la tienda ayer?",
                    "Where is the order that I placed in the shop?",
                )
            },
            "The input is in Spanish",
        ),
        ({"inputs": build_inputs("注文はどこですか" * 6, "a" * 48)}, "The input is in Japanese"),
        (
            {"inputs": build_inputs("1 " * 50 + "1", "1 " * 25)},
            "The input's length is at least 105 characters",
        ),
        (
            {"inputs": build_inputs("refund " + "0" * 40, "parcel " + "0" * 40)},
            'The input contains "refund"',
        ),
    ],
)
def test_input_property_is_found_and_described(columns, description):
    (pattern,) = find_pair_patterns(BASELINE, CANDIDATE, **columns)
    assert (pattern.description, pattern.example_ids) == (description, AFFECTED_IDS)
    assert (pattern.size, pattern.regressed_count, pattern.delta) == (20, 20, -1)
    assert pattern.regressed_share == pytest.approx(20 / 24)
    assert pattern.other_delta == pytest.approx(-4 / 180)
    assert [example.example_id for example in pattern.examples] == AFFECTED_IDS[:3]


@pytest.mark.parametrize(
    ("kind", "column", "affected", "usual"),
    [
        ("error", "status", "failed", "ok"),
        ("cut_off", "cut_off", True, False),
        ("refused", "refused", True, False),
        ("invalid", "valid", False, True),
        ("empty", "answer", " ", "A long answer. " * 9),
        ("code_fence", "answer", '```json\n{"a": 1}\n```', '{"a": 1}'),
        ("not_json", "answer", "a is 1", '{"a": 1}'),
        ("no_final_answer", "answer", "First, we", "So the answer is 4."),
        ("no_final_answer", "answer", "It is fine.", "It is fine.\nVerdict: yes"),
        ("longer", "answer", "word " * 50, "word"),
        (
            "tool_call",
            "tool_calls",
            '[{"name": "a", "arguments": {"x": 2}}]',
            '[{"name": "a", "arguments": {"x": 1}}]',
        ),
        ("tool_call", "tool_calls", "[]", '[{"name": "a", "arguments": {}}]'),
    ],
)
def test_output_change_is_reported_once_under_its_most_specific_kind(kind, column, affected, usual):
    before, after = {column: [usual] * COUNT}, {column: choose(affected, usual)}
    (pattern,) = find_pair_patterns(BASELINE, CANDIDATE, before=before, after=after)
    assert (pattern.kind, pattern.example_ids) == (kind, AFFECTED_IDS)


@pytest.mark.parametrize(
    ("answer", "kinds"),
    [
        ("It is 12.", ["unread_answer"]),
        ("**12**", ["unread_answer", "markdown"]),
        ("It is 120.", []),
        ("It is 0.12", []),
        ("Not 12. The answer is 13.", []),
    ],
)
def test_unread_answer_needs_the_reference_as_the_conclusion(answer, kinds):
    patterns = find_pair_patterns(
        BASELINE,
        CANDIDATE,
        reference=[{"answer": "12"}] * COUNT,
        before={"answer": ["12"] * COUNT},
        after={"answer": choose(answer, "12")},
    )
    assert [pattern.kind for pattern in patterns] == kinds


def test_format_change_in_every_answer_is_reported_only_if_most_of_them_fail():
    columns = {"before": {"answer": ["1"] * COUNT}, "after": {"answer": ["```1```"] * COUNT}}
    (pattern,) = find_pair_patterns(BASELINE, np.zeros(COUNT), **columns)
    assert (pattern.kind, pattern.size, pattern.other_delta) == ("code_fence", COUNT, None)
    assert not find_pair_patterns(BASELINE, CANDIDATE, **columns)


def test_failure_that_is_as_common_in_the_baseline_is_no_pattern():
    before, after = IS_AFFECTED[::-1], IS_AFFECTED
    columns = {"before": {"cut_off": before}, "after": {"cut_off": after}}
    assert not find_pair_patterns(~before, ~after, **columns)


def test_lower_is_better_metric_regresses_upwards():
    metric = PASS_FAIL.model_copy(
        update={"pass_fail": False, "lower_is_better": True, "range": (0, 10)}
    )
    jitter = np.random.default_rng(0).normal(0, 0.2, COUNT)
    columns = {"metric": metric, "slices": choose(["slow"], [])}
    (pattern,) = find_pair_patterns(5 * BASELINE, 5 + jitter + 3 * IS_AFFECTED, **columns)
    assert pattern.ci[0] < 3 < pattern.ci[1]
    assert not find_pair_patterns(5 * BASELINE, 5 + jitter - 3 * IS_AFFECTED, **columns)


def test_cases_outside_the_case_frame_take_no_part():
    results = build_pair_results(BASELINE, CANDIDATE, slices=choose(["refunds"], []))
    (pattern,) = find_patterns(replace(results, cases=results.cases[10:]), "candidate", PASS_FAIL)
    assert pattern.example_ids == AFFECTED_IDS[10:]
    assert not find_patterns(replace(results, cases=results.cases[:0]), "candidate", PASS_FAIL)


def test_topic_with_no_single_keyword_is_found_and_random_losses_are_not():
    rng = np.random.default_rng(1)
    topics = np.arange(1000) % TOPIC_COUNT
    inputs = [{"question": question} for question in generate_questions(rng, topics)]
    planted = rng.random(1000) > np.where(topics == 0, 0.5, 0.03)
    pattern = find_pair_patterns(np.ones(1000), planted, inputs=inputs)[0]
    assert compute_overlap(pattern, map(format_id, np.flatnonzero(topics == 0))) > 0.8
    assert not find_pair_patterns(np.ones(1000), rng.permutation(planted), inputs=inputs)


@pytest.mark.slow
def test_bbh_regressions_are_word_sorting_and_missing_final_answers(shared_data, tmp_path):
    examples, results = load_bbh_results(shared_data)
    results.write_parquet(tmp_path / "results.parquet")
    (tmp_path / "config.yaml").write_text("project: bbh")
    options = ("--config", tmp_path / "config.yaml")
    arms = ("--baseline", "direct", "--candidate", "cot")
    assert run_command("compare", tmp_path / "results.parquet", *arms, *options).code != 2
    explanation = run_command("explain", "--json", *options).json
    patterns = {pattern["side"]: pattern for pattern in reversed(explanation["patterns"])}
    assert explanation["regressed_count"] == 234
    assert (patterns["output"]["kind"], patterns["output"]["regressed_count"]) == (
        "no_final_answer",
        62,
    )
    word_sorting = examples.filter(pl.col("category") == "word_sorting")["id"]
    assert set(patterns["input"]["example_ids"]) == set(word_sorting)
