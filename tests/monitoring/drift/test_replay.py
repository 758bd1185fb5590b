"""Replays real outputs of the March and June 2023 models as a live log.

Data: Chen, Zaharia and Zou, "How Is ChatGPT's Behavior Changing over Time?" (arXiv:2307.09009).
"""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from tests.support.traces import append_to_log, create_live_project

MARCH, JUNE = datetime(2023, 3, 14, tzinfo=UTC), datetime(2023, 6, 13, tzinfo=UTC)


@pytest.fixture
def replay(tmp_path, shared_data):
    results = pl.read_parquet(shared_data / "llmdrift" / "results.parquet")
    project = create_live_project(tmp_path, shadow={"evaluators": ["recorded:correct"]})
    project.write_file("recorded.py", "def correct(outputs): return outputs['correct']")

    def replay_model(model, start, day_count):
        rows = results.filter(model=model).sample(fraction=1, shuffle=True, seed=0).to_dicts()
        traces = [
            {
                "decision_id": f"{model}/{row['example_id']}",
                "timestamp": (start + timedelta(days=day_count * index / len(rows))).isoformat(),
                "slice": row["tags"].split("|")[-1],
                "model": model,
                "inputs": {"id": row["example_id"]},
                "outputs": {"answer": row["answer"], "correct": row["correct"]},
            }
            for index, row in enumerate(rows)
        ]
        append_to_log(project, traces)
        assert project.run_command("shadow", "--json").json["scored"] == 1500
        return project.run_command("drift", "--json")

    return replay_model


def test_gpt_4_regression_is_attributed_to_prime_and_happy_slices(replay):
    assert replay("gpt-4-0314", MARCH, 21).code == 0
    outcome = replay("gpt-4-0613", JUNE, 7)
    (alert,) = outcome.json["alerts"]
    assert (outcome.code, alert["slices"], alert["since"]) == (10, ["prime", "happy"], "2023-06-13")
    assert alert["changes"] == ["model gpt-4-0613 (100.0% of traffic, first seen 2023-06-13)"]


def test_gpt_35_composite_regression_is_detected_despite_overall_increase(replay):
    assert replay("gpt-3.5-turbo-0301", MARCH, 21).code == 0
    outcome = replay("gpt-3.5-turbo-0613", JUNE, 7)
    (alert,) = outcome.json["alerts"]
    assert (outcome.code, alert["slices"]) == (10, ["composite"])
    assert "Overall it rose" in alert["message"]
    assert "gpt-3.5-turbo-0613" in alert["changes"][0]
