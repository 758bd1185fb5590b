"""End-to-end comparisons on the built-in targets, through the real SDKs."""

import json
import subprocess
import time

import polars as pl
import pytest

from tests.support.judging import build_grade_json, build_judge_config, grade_by_reference
from tests.support.projects import Workspace, build_command_line
from tests.support.provider import MockResponse, ProviderServer

LLMDRIFT_RULES = r"""
import re

def correct(outputs, reference_outputs):
    reply, expected = outputs["answer"].lower(), reference_outputs["answer"]
    if expected not in ("yes", "no"):
        boxed = re.search(r"boxed\{(.*?)\}", reply)
        return boxed is not None and boxed[1] == expected
    # The set counts one reply that ends in "[Yes" as a yes.
    words = [word.lstrip("[") for word in re.split(r"[\s,.]+", reply)]
    return expected == next((w for w in ("yes", "no") if f"[{w}]" in reply or w in words), None)
"""
PRICES = "old: {input: 2, cached_input: 0.2, output: 8}\nnew: {input: 2, output: 8}\n"


def respond_with_doubled_number(call):
    if call.model in ("old", "new"):
        is_incorrect = call.model == "new" and int(call.text) % 2
        return MockResponse(
            "no idea" if is_incorrect else str(int(call.text) * 2), usage=(2_000, 8_000, 1_000)
        )
    return grade_by_reference(call)


def create_workspace(directory, server, vendor, models=("old", "new"), **config):
    arms = [{"model": model, "base_url": server.get_base_url(vendor)} for model in models]
    config = {"baseline": arms[0], "candidate": arms[1], "repeats": 1, **config}
    project = Workspace(directory, target=f"builtin:{vendor}", **config)
    project.write_file("pricing.yaml", PRICES)
    return project


def create_judged_workspace(directory, server, vendor, **config):
    judge_settings = {"evaluators": ["correctness"], "metrics": {"primary": "correctness"}}
    return create_workspace(
        directory,
        server,
        vendor,
        judge=build_judge_config(server, vendor),
        **judge_settings,
        **config,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("models", "expected_verdict", "expected_points"),
    [
        (
            ("gpt-4-0314", "gpt-4-0613"),
            "dont_ship",
            {
                "primality": (84.0, 51.1),
                "prime": (97.6, 2.4),
                "composite": (70.4, 99.8),
                "happy": (83.6, 35.2),
            },
        ),
        (
            ("gpt-3.5-turbo-0301", "gpt-3.5-turbo-0613"),
            "ship_with_caveats",
            {
                "primality": (49.6, 76.2),
                "prime": (14.8, 86.8),
                "composite": (84.4, 65.6),
                "happy": (30.6, 48.2),
            },
        ),
    ],
)
def test_replayed_llmdrift_answers_match_published_statistics(
    tmp_path, shared_data, vendor, models, expected_verdict, expected_points
):
    dataset_path = shared_data / "llmdrift" / "examples.jsonl"
    questions = pl.read_ndjson(dataset_path).select("id", pl.col("inputs").struct.field("question"))
    recorded = pl.read_parquet(dataset_path.with_name("results.parquet"))
    rows = recorded.join(questions, left_on="example_id", right_on="id")
    answers = {(row["model"], row["question"]): row["answer"] for row in rows.to_dicts()}

    with ProviderServer(lambda call: answers[call.model, call.text]) as server:
        config = {"evaluators": ["app:correct"], "metrics": {"primary": "correct"}}
        project = create_workspace(
            tmp_path,
            server,
            vendor,
            models,
            app=LLMDRIFT_RULES,
            dataset=str(dataset_path),
            **config,
        )
        report = project.run_command("run", "--full", "--json").json

    slices = {
        slice_result["name"]: slice_result for slice_result in report["candidates"][0]["slices"]
    }
    assert report["verdict"] == expected_verdict
    assert len(server.calls) == 3_000
    for name, (baseline_points, candidate_points) in expected_points.items():
        slice_result = slices[name]
        assert (100 * slice_result["baseline"], 100 * slice_result["candidate"]) == pytest.approx(
            (baseline_points, candidate_points)
        )
        assert slice_result["flagged"] == (candidate_points < baseline_points)


def test_judged_run_grades_distinct_outputs_once_and_prices_cached_tokens(tmp_path, vendor):
    with ProviderServer(respond_with_doubled_number) as server:
        project = create_judged_workspace(tmp_path, server, vendor, repeats=2)
        report = project.run_command("run", "--json").json
        request_count = len(server.paths)
        assert project.run_command("run").code == 20
        assert len(server.paths) == request_count
    assert (report["calls"]["target"], report["calls"]["judge"]) == (120, 45)
    assert report["judge"]["model"] == project.config["judge"]["model"]
    cost = report["candidates"][0]["cost"]
    assert (cost["baseline_per_query"], cost["candidate_per_query"]) == pytest.approx(
        (0.0136, 0.028)
    )


def test_rubric_change_rescores_cached_outputs_without_target_calls(tmp_path):
    with ProviderServer(
        lambda call: build_grade_json("pass" if "kind" in call.system else "fail")
    ) as server:
        project = Workspace(tmp_path, evaluators=["tone"], metrics={"primary": "tone"})
        means = []
        for criteria in ("Is kind.", "Is curt."):
            project.drain_call_log()
            project.update_config(judge=build_judge_config(server, rubrics={"tone": criteria}))
            report = project.run_command("run", "--json").json
            means.append(report["candidates"][0]["metrics"][0]["candidate"])
    assert (means, project.drain_call_log()) == ([1, 0], [])


def test_judge_model_mismatch_yields_no_verdict(tmp_path):
    def respond_as_different_model(call):
        return (
            respond_with_doubled_number(call)
            if call.model in ("old", "new")
            else MockResponse(build_grade_json("pass"), model="x")
        )

    with ProviderServer(respond_as_different_model) as server:
        outcome = create_judged_workspace(tmp_path, server, "openai").run_command("run", "--json")
    assert (outcome.code, outcome.json["verdict"]) == (3, "incomplete")
    assert "pinned" in outcome.err


def test_pairwise_preference_for_baseline_is_flagged(tmp_path):
    def respond_to_call(call):
        if call.model in ("old", "new"):
            return f"{int(call.text) * 2} {call.model}"
        return build_grade_json(
            "first" if "old" in json.loads(call.text)["first_answer"] else "second"
        )

    with ProviderServer(respond_to_call) as server:
        config = {"evaluators": ["contains"], "metrics": {"primary": "contains"}}
        config["behavior"] = {"pairwise": {"enabled": True, "sample": 20}}
        project = create_workspace(
            tmp_path, server, "openai", judge=build_judge_config(server), **config
        )
        report = project.run_command("run", "--json").json
    pairwise = report["candidates"][0]["pairwise"]
    assert (pairwise["losses"], pairwise["flagged"], report["calls"]["judge"]) == (20, True, 40)


def test_batch_run_costs_half_and_reports_no_latency(tmp_path, vendor):
    with ProviderServer(respond_with_doubled_number) as server:
        project = create_judged_workspace(tmp_path, server, vendor, repeats=2)
        report = project.run_command("run", "--batch", "--json").json
    assert report["verdict"] == "dont_ship"
    assert [call.batched for call in server.calls] == [True] * (120 + 45)
    assert report["spend"]["target_usd"] == pytest.approx(60 * (0.0136 + 0.028) / 2)
    assert report["candidates"][0]["latency"]["candidate_p50"] is None


@pytest.mark.slow
@pytest.mark.parametrize("kill_phase", ["before the id is saved", "while waiting"])
def test_killed_batch_run_resumes_without_duplicate_submissions(tmp_path, vendor, kill_phase):
    with ProviderServer(respond_with_doubled_number) as server:
        project = create_judged_workspace(tmp_path, server, vendor)
        server.hold_batches = True
        process = subprocess.Popen(
            build_command_line("run", "--batch", "--config", project.config_path)
        )
        if kill_phase == "before the id is saved":
            server.on_batch = lambda batch: process.kill()
        while process.poll() is None:
            if any("batch-1" in path for path in server.paths):
                process.kill()
            time.sleep(0.05)
        assert server.batches
        server.hold_batches, server.on_batch = False, lambda batch: None
        assert project.run_command("run", "--batch").code == 20
    assert len(server.calls) == 60 + 45
