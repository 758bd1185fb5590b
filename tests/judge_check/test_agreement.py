import json

import pytest

from tests.support.judging import (
    build_grade_json,
    build_judge_config,
    grade_by_reference,
    parse_judge_input,
    write_project,
)
from tests.support.projects import run_command
from tests.support.provider import ProviderServer


@pytest.fixture
def judge_check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_judge_check(rows, *options):
        name = "labels.csv" if isinstance(rows, str) else "labels.jsonl"
        text = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
        (tmp_path / name).write_text(text)
        return run_command("judge-check", name, *options)

    return run_judge_check


def test_pandalm_statistics_are_reproduced_without_config(shared_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = run_command("judge-check", shared_data / "pandalm" / "labels.parquet", "--json").json
    assert report["label_counts"] == {"tie": 105, "first": 422, "second": 472}
    assert (report["rows"], report["clusters"]) == (999, 170)
    assert [round(pair["kappa"], 4) for pair in report["people"]] == [0.8520, 0.8789, 0.8617]

    def get_statistics(agreement):
        return agreement["n"], round(agreement["agreement"], 4), round(agreement["kappa"], 4)

    gpt, panda = report["judges"]
    assert get_statistics(gpt) == (974, 0.7156, 0.4929)
    assert get_statistics(gpt["no_verdict_as_tie"]) == (999, 0.7107, 0.4958)
    assert round(gpt["no_verdict_as_wrong"], 4) == 0.6977
    assert get_statistics(panda) == (999, 0.6677, 0.4354)
    assert len(panda["disagreements"]) == 332
    assert panda["position_bias"]["consistency"] is None
    assert list(tmp_path.iterdir()) == []


def test_pass_fail_aliases_are_normalized_and_disagreements_listed(judge_check):
    outcome = judge_check("ID,Label,Judge\na,TRUE,pass\nb,no,0\nc,1,fail\nd,yes,garbage\ne,,pass\n")
    assert "On 3 rows: agreement 66.7%" in outcome.out
    assert "No verdict on 1 more row" in outcome.out
    assert "they have no label: 1 row" in outcome.out
    assert "c  people pass, judge fail" in outcome.out


def test_metadata_columns_are_not_detected_as_annotators_or_judges(judge_check):
    header = "id,persona,annotator_id,human_1,human_2,human_notes,judge,judge_explanation\n"
    outcome = judge_check(
        f"{header}a,teen,7,yes,yes,ok,Pass.,fine\nb,cook,7,no,no,,Fail.,bad\n", "--json"
    )
    assert outcome.json["label_counts"] == {"fail": 1, "pass": 1}
    assert [(judge["judge"], judge["agreement"]) for judge in outcome.json["judges"]] == [
        ("judge", 1)
    ]


def test_explicit_columns_accept_arbitrary_label_classes(judge_check):
    rows = "expert,model\n5,5\n4,5\n1,1.0\n"
    (judge,) = judge_check(rows, "--label", "Expert", "--judge", "model", "--json").json["judges"]
    assert judge["disagreements"] == [
        {"id": "row 2", "label": "4", "verdict": "5", "reasoning": None}
    ]


def test_label_defaults_to_annotator_majority(judge_check):
    report = judge_check("rater_1,rater_2,rater_3,judge\n1,1,0,1\n0,0,1,1\n1,0,,1\n", "--json").json
    assert (report["label_counts"], report["unlabelled"]) == ({"fail": 1, "pass": 1}, 1)


@pytest.mark.parametrize(
    ("swapped", "first_rate", "consistency", "flagged"), [(1, 1, 0, True), (2, 0.5, 1, False)]
)
def test_position_bias_is_measured_across_both_orders(
    judge_check, swapped, first_rate, consistency, flagged
):
    rows = [{"label": 1, "judge": 1, "judge_swapped": swapped}] * 20
    (judge,) = judge_check(rows, "--json").json["judges"]
    bias = judge["position_bias"]
    assert (bias["first_rate"], bias["consistency"]) == (first_rate, consistency)
    assert (bias["flagged"], judge["agreement"]) == (flagged, consistency)


def test_configured_judge_is_cached_and_receives_no_labels(judge_check, tmp_path):
    rows = [
        {"question": "2+2?", "expected": "4", "answer": answer, "label": label, "note": "secret"}
        for answer, label in [("4", "pass"), ("5", "fail"), ("four", "pass"), ("6", None)]
    ]
    with ProviderServer(grade_by_reference) as server:
        write_project(tmp_path, judge=build_judge_config(server))
        (judge,) = judge_check(rows, "--json").json["judges"]
        assert "row 3  people pass, judge fail: Because." in judge_check(rows).out
    assert (judge["judge"], judge["agreement"]) == ("correctness", pytest.approx(2 / 3))
    assert [parse_judge_input(call)["inputs"] for call in server.calls] == [
        {"question": "2+2?"}
    ] * 3


def test_configured_judge_receives_pairs_in_both_orders(judge_check, tmp_path):
    rows = [{"question": n, "answer_a": "x", "answer_b": "y", "label": "b"} for n in range(10)]
    with ProviderServer(lambda call: build_grade_json("first")) as server:
        write_project(tmp_path, judge=build_judge_config(server))
        outcome = judge_check(rows)
    assert "shown first in 100.0%" in outcome.out
    assert ": position bias." in outcome.out
    assert (
        sorted(parse_judge_input(call)["first_answer"] for call in server.calls)
        == ["x"] * 10 + ["y"] * 10
    )


@pytest.mark.parametrize(
    ("rows", "options", "expected_message"),
    [
        ("id,judge\n1,pass\n", [], "--label"),
        ("id,label\n1,pass\n", [], "--judge"),
        ("label,judge\npass,pass\n", ["--label", "lable"], 'Did you mean "label"'),
        ("label,judge\npass,0.7\n", [], "no readable verdict"),
        ("label,judge\ngood,pass\nbad,fail\n", [], "share no label"),
        ("label,judge\n1,1\nboth,2\n", ["--pairwise"], "line 3"),
        ("label,judge\n" + "".join(f"0.{n},1\n" for n in range(30)), [], "round the scores"),
    ],
)
def test_invalid_label_file_is_usage_error(judge_check, rows, options, expected_message):
    outcome = judge_check(rows, *options)
    assert (outcome.code, outcome.out) == (2, "")
    assert expected_message in outcome.err


def test_spend_cap_without_prices_is_rejected_before_judge_call(judge_check, tmp_path):
    with ProviderServer(grade_by_reference) as server:
        write_project(tmp_path, judge=build_judge_config(server))
        outcome = judge_check("question,answer,expected,label\nq,a,a,pass\n", "--max-spend", 1)
    assert (outcome.code, server.calls) == (2, [])
    assert "without prices" in outcome.err
