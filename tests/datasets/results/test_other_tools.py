"""Inspect logs and promptfoo output as recorded results."""

import json

import polars as pl
import pytest

from tests.support.data_files import capture_usage_error, write_file
from upgrade_pipeline.datasets.results.loading import read_recorded_results
from upgrade_pipeline.files.archive import zipfile

INSPECT_HEADER = {"version": 2, "eval": {"model": "m", "dataset": {"sample_ids": [1, 2, 3, 4]}}}


def read_results(*paths):
    return read_recorded_results(paths, baseline=None)


@pytest.mark.parametrize(
    ("name", "expected_model", "expected_row_count", "expected_failures", "is_partial"),
    [
        ("log_scored.eval", "openai/gpt-4o-mini", 10, [("3", 0), ("7", 0)], False),
        ("log_two_epochs.eval", "azureai/Meta-Llama-3-1-405B-Instruct-jqf", 4, [("1", 0)], False),
        ("log_one_sample.json", "ollama/gemma3", 1, [], False),
        ("log_cancelled.json", "openai/gpt-4o-mini", 3, [("3", 0)], True),
    ],
)
def test_inspect_logs_load_model_scores_and_partial_status(
    shared_data, name, expected_model, expected_row_count, expected_failures, is_partial
):
    path = shared_data / "formats/inspect" / name
    recorded = read_results(path, path)
    scores = recorded.results.scores.filter(arm="baseline", metric="match")
    assert (recorded.arms[0].model, scores.height) == (expected_model, expected_row_count)
    assert sorted(scores.filter(score=0).select("example_id", "repeat").rows()) == expected_failures
    assert any("cancelled" in note for note in recorded.notes) == is_partial


def test_killed_inspect_run_loads_as_partial(tmp_path):
    samples = [
        {"id": 1, "scores": {"answer": {"value": "P"}, "rubric": {"value": {"tone": True}}}},
        {"id": 2, "error": {"message": "RuntimeError('no sandbox')"}},
        {"id": 3, "error": {"message": "CancelledError()"}},
    ]
    path = tmp_path / "log.eval"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("_journal/start.json", json.dumps(INSPECT_HEADER))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
    recorded = read_results(path, path)
    assert 'its status is "started", and it holds 2 samples of 4 planned' in recorded.notes[0]
    assert recorded.results.calls.filter(arm="baseline")["status"].to_list() == ["ok", "failed"]
    scores = recorded.results.scores.select("metric", "score")
    assert dict(scores.rows()) == {"answer_score": 0.5, "rubric.tone": 1.0}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (INSPECT_HEADER, "holds no finished samples"),
        (INSPECT_HEADER | {"version": 3}, "of version 3"),
        (
            INSPECT_HEADER | {"samples": [{"epoch": 1}]},
            "not what Inspect writes (id: Field required)",
        ),
        ({"results": {"version": 2, "results": []}}, "promptfoo output of version 2"),
    ],
)
def test_unusable_log_error_reports_cause(tmp_path, document, expected):
    assert expected in capture_usage_error(
        read_results, write_file(tmp_path / "log.json", json.dumps(document))
    )


def test_promptfoo_output_pairs_two_prompts_as_arms(shared_data):
    recorded = read_results(shared_data / "formats/promptfoo/results.json")
    assert [arm.model for arm in recorded.arms] == ["openai:gpt-4o-mini#0", "openai:gpt-4o-mini#1"]
    calls = recorded.results.calls
    assert calls["example_id"].to_list() == ["0", "1", "2", "3"] * 2
    assert calls["latency_s"].is_null().all()
    assert (recorded.results.scores["score"] == 1).all()
    assert "had no assertions" in recorded.notes[0]


def test_promptfoo_assertion_failure_is_scored_and_repeats_share_cluster(tmp_path):
    def build_result(test_index, prompt_index, **fields):
        provider = {"id": "vendor", "label": f"model-{prompt_index}"}
        common_fields = {
            "testIdx": test_index,
            "promptIdx": prompt_index,
            "provider": provider,
            "vars": {"q": "a"},
        }
        return common_fields | {"success": False, "score": 0} | fields

    results = [
        build_result(
            0, 1, error="Expected a refund", failureReason=1, gradingResult={"reason": "no"}
        ),
        build_result(1, 1, error="Timed out", failureReason=2),
        build_result(0, 0, success=True, score=1, latencyMs=1500),
    ]
    document = {"results": {"version": 3, "results": results}}
    recorded = read_results(write_file(tmp_path / "out.json", json.dumps(document)))
    assert recorded.results.calls.select("arm", "status", "latency_s").rows() == [
        ("baseline", "ok", 1.5),
        ("candidate", "ok", None),
        ("candidate", "failed", None),
    ]
    assert recorded.results.cases.select(pl.col("cluster").drop_nulls().n_unique()).item() == 1
    assert "partial: it holds 3 of 4" in recorded.notes[0]


def read_calls(tmp_path, document):
    path = write_file(tmp_path / "log.json", json.dumps(document))
    return read_results(path, path).results.calls.filter(arm="baseline")


def test_promptfoo_zero_cost_is_unknown_and_an_outage_is_missing(tmp_path):
    token_usage = {"prompt": 100, "cached": 80, "completion": 10, "total": 110}
    variants = [
        {"cost": 0, "response": {"cached": True, "tokenUsage": {"cached": 110, "total": 110}}},
        {"cost": 0, "response": {"tokenUsage": token_usage}},
        {"failureReason": 2, "error": "API error: 503 Service Unavailable"},
        {"failureReason": 2, "error": "API error: 400 The prompt has 503 tokens too many"},
    ]
    results = [
        {"testIdx": index, "promptIdx": 0, "provider": {"id": "m"}, "success": True, **fields}
        for index, fields in enumerate(variants)
    ]
    calls = read_calls(tmp_path, {"results": {"version": 3, "results": results}})
    assert calls.select("status", "cost_usd", "input_tokens", "cached_input_tokens").rows() == [
        ("ok", None, None, None),
        ("ok", None, 20, 80),
        ("missing", None, None, None),
        ("failed", None, None, None),
    ]


def test_inspect_usage_and_latency_cover_the_solver_and_not_the_grader(tmp_path):
    output = {"usage": {"input_tokens": 10, "output_tokens": 1}, "time": 2}
    call = {"event": "model", "model": "m", "output": output}
    sample = {
        "id": 1,
        "output": {"choices": [{"message": {}, "stop_reason": "content_filter"}], "time": 2},
        "scores": {"model_graded_qa": {"value": "I"}},
        "model_usage": {"m": {"input_tokens": 30, "output_tokens": 3}},
        "events": [call, call, {"event": "span_begin", "type": "scorers"}, call],
    }
    calls = read_calls(tmp_path, INSPECT_HEADER | {"samples": [sample]})
    assert calls.select("input_tokens", "output_tokens", "latency_s", "refused").rows() == [
        (20, 2, 4, True)
    ]


def test_inspect_cache_writes_are_never_priced_as_free(tmp_path):
    usage = {"input_tokens": 3, "input_tokens_cache_write": 9000, "output_tokens": 1}
    sample = {"id": 1, "scores": {"match": {"value": "C"}}, "model_usage": {"m": usage}}
    calls = read_calls(tmp_path, INSPECT_HEADER | {"samples": [sample]})
    assert calls.select("input_tokens", "cost_usd").rows() == [(None, None)]


@pytest.mark.parametrize(
    "build_row",
    [
        lambda key, score: {"user_input": f"Question {key}?", "response": "a", "quality": score},
        lambda key, score: {"doc_id": key, "doc": {"q": key}, "target": 3, "quality": score},
        lambda key, score: {
            "input": f"Q{key}",
            "order": 7,
            "metricsData": [{"name": "Quality", "score": score}],
        },
    ],
    ids=["ragas", "lm-evaluation-harness", "deepeval"],
)
def test_results_without_ids_pair_on_their_own_key(tmp_path, build_row):
    rows = [build_row(key, key / 4) for key in range(4)]
    paths = [
        write_file(tmp_path / name, json.dumps(arm_rows))
        for name, arm_rows in (("old.json", rows), ("new.json", rows[::-1]))
    ]
    scores = read_results(*paths).results.scores
    paired = scores.pivot("arm", index=["metric", "example_id"], values="score").sort("baseline")
    assert paired.drop("example_id").rows() == [("quality", key / 4, key / 4) for key in range(4)]
