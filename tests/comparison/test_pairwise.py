import polars as pl
import pytest

from tests.support.judging import (
    build_grade_json,
    build_judge_config,
    parse_judge_input,
    run_with_judge,
    write_project,
)
from tests.support.projects import Workspace
from tests.support.provider import ProviderServer
from upgrade_pipeline.comparison.pairwise import judge_pairs
from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.domain.results import CALLS, Results, conform_to_schema

CASES = [Case(f"q{n}", {"n": n}) for n in range(12)]


def prefer_longer_answer(call):
    judge_input = parse_judge_input(call)
    return build_grade_json(
        "first"
        if len(judge_input["first_answer"]) > len(judge_input["second_answer"])
        else "second"
    )


def build_calls(**answers):
    return pl.DataFrame(
        {"arm": arm, "example_id": case.id, "repeat": 0, "status": "ok", "answer": answer}
        for arm, answer in answers.items()
        for case in CASES
    )


def run_pairwise_judge(directory, server, calls, sample_size=75):
    project = write_project(directory, judge=build_judge_config(server))
    return run_with_judge(
        project,
        lambda judge: judge_pairs(
            judge,
            CASES,
            Results(None, conform_to_schema(calls, CALLS), None),
            sample_size=sample_size,
            seed=0,
        ),
    )


@pytest.mark.parametrize(
    ("script", "candidate", "preference", "expected_call_count"),
    [
        (prefer_longer_answer, "a longer one", 1, 24),
        (prefer_longer_answer, "a", 0, 24),
        (prefer_longer_answer, "middling", 0.5, 0),
        (lambda call: build_grade_json("first"), "a longer one", 0.5, 24),
        (lambda call: "Hard to say.", "a longer one", None, 24),
    ],
)
def test_preference_requires_same_winner_in_both_orders(
    tmp_path, script, candidate, preference, expected_call_count
):
    with ProviderServer(script) as server:
        frame = run_pairwise_judge(
            tmp_path, server, build_calls(baseline="middling", candidate=candidate)
        )
    assert frame["preference"].to_list() == [preference] * 12
    assert len(server.calls) == expected_call_count


def test_sample_is_identical_across_arms_and_row_orders(tmp_path):
    calls = build_calls(baseline="middling", candidate="a", adapted_candidate="a longer one")
    with ProviderServer(prefer_longer_answer) as server:
        frame = run_pairwise_judge(tmp_path, server, calls, sample_size=5)
        assert run_pairwise_judge(tmp_path, server, calls.reverse(), sample_size=5).equals(frame)
    assert frame["example_id"].value_counts()["count"].to_list() == [2] * 5
    assert len(server.calls) == 20


def test_failed_calls_are_not_sent_to_judge(tmp_path):
    calls = build_calls(baseline="middling", candidate="a").with_columns(status=pl.lit("failed"))
    with ProviderServer(prefer_longer_answer) as server:
        assert run_pairwise_judge(tmp_path, server, calls).is_empty()


def test_pairwise_primary_turns_the_judge_on_and_decides(tmp_path):
    app = "def run(inputs, model, prompt):\n    return {'answer': model}"
    with ProviderServer(prefer_longer_answer) as server:
        workspace = Workspace(
            tmp_path,
            app=app,
            repeats=1,
            baseline={"model": "longer"},
            judge=build_judge_config(server),
            metrics={"primary": "pairwise"},
        )
        blocked = workspace.run_command("run", "--json")
        shipped = workspace.run_command("run", "--candidate-model", "much-longer")
    primary = blocked.json["candidates"][0]["metrics"][0]
    assert (blocked.code, primary["name"], primary["delta"]) == (20, "pairwise", -0.5)
    assert shipped.code == 10
    assert "pairwise rose by 50.0 points" in " ".join(shipped.out.split())
    assert workspace.run_command("report", "--format", "client").code == 0
    assert workspace.run_command("promote", "--by", "owner", "--reason", "Preferred").code == 0
