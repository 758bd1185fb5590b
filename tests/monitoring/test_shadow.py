import asyncio
import json
import os
import signal
import subprocess
from datetime import timedelta

import polars as pl
import pytest

from tests.support.judging import build_grade_json, build_judge_config
from tests.support.projects import build_command_line
from tests.support.provider import Fault, ProviderServer
from tests.support.traces import (
    START_TIME,
    append_to_log,
    build_trace,
    create_live_project,
    format_jsonl,
)
from upgrade_pipeline import log_decision
from upgrade_pipeline.monitoring.shadow import run_shadow_scoring
from upgrade_pipeline.project import load_project
from upgrade_pipeline.storage.tables import SHADOW_DECISIONS


@pytest.fixture
def project(tmp_path):
    return create_live_project(tmp_path)


def run_shadow_command(project, *arguments):
    outcome = project.run_command("shadow", "--json", *arguments)
    assert outcome.code == 0, outcome.err
    return outcome.json


def read_stored_traces(project):
    store = load_project(project.config_path).store
    parts = [store.read_part(SHADOW_DECISIONS, name) for name in store.list_parts(SHADOW_DECISIONS)]
    return pl.concat([SHADOW_DECISIONS.schema.to_frame(), *parts])


def build_traces(*bounds):
    return [build_trace(n) for n in range(*bounds)]


def test_failures_are_queued_and_second_run_scores_nothing(project):
    append_to_log(project, [build_trace(n, is_correct=n >= 3) for n in range(10)])
    assert run_shadow_command(project) == {
        "seen": 10,
        "sampled": 10,
        "scored": 10,
        "passed": 7,
        "queued": 3,
    }
    assert run_shadow_command(project) == {
        "seen": 10,
        "sampled": 10,
        "scored": 0,
        "passed": 0,
        "queued": 0,
    }


def test_sampling_depends_only_on_ids_and_supports_rates_below_one_percent(tmp_path):
    samples = []
    for name, order in (("forward", 1), ("backward", -1)):
        project = create_live_project(tmp_path / name)
        append_to_log(project, build_traces(10_000)[::order])
        assert 30 <= run_shadow_command(project, "--rate", 0.005)["sampled"] <= 70
        samples.append(set(read_stored_traces(project)["decision_id"]))
    assert samples[0] == samples[1]
    higher_rate_counts = run_shadow_command(project, "--rate", 0.02)
    assert higher_rate_counts["scored"] == higher_rate_counts["sampled"] - len(samples[0]) > 0


def test_appended_log_is_read_from_saved_cursor(project):
    log_path = append_to_log(project, build_traces(500))
    run_shadow_command(project)
    append_to_log(project, build_traces(500, 505))
    outcome = asyncio.run(run_shadow_scoring(load_project(project.config_path), [log_path]))
    assert outcome.new_bytes == len(format_jsonl(build_traces(500, 505)))
    assert (outcome.counts["seen"], outcome.counts["scored"]) == (505, 5)


def test_duplicate_lines_and_overlapping_files_count_each_trace_once(project):
    log_path = append_to_log(project, build_traces(10) + build_traces(5))
    assert list(run_shadow_command(project, log_path, log_path).values()) == [10, 10, 10, 10, 0]
    append_to_log(project, build_traces(5, 12), "late.jsonl")
    assert run_shadow_command(project)["scored"] == 2
    assert read_stored_traces(project).height == 12


def test_partial_last_line_is_deferred_to_next_read(project):
    log_path = project.root / "logs" / "live.jsonl"
    text = format_jsonl(build_traces(3))
    for end, expected_count in ((-30, 2), (-1, 1), (None, 0)):
        log_path.write_text(text[:end])
        outcome = project.run_command("shadow", "--json")
        assert (outcome.json["scored"], outcome.err) == (expected_count, "")


def test_rotated_log_retains_cursor_after_rename(project):
    log_path = append_to_log(project, build_traces(10))
    run_shadow_command(project)
    append_to_log(project, build_traces(10, 12))
    rotated = log_path.rename(log_path.with_name("live.1.jsonl"))
    append_to_log(project, build_traces(12, 40))
    outcome = asyncio.run(
        run_shadow_scoring(load_project(project.config_path), [log_path, rotated])
    )
    assert (outcome.counts["scored"], outcome.new_bytes) == (
        30,
        len(format_jsonl(build_traces(10, 40))),
    )


@pytest.mark.parametrize("count", [3, 9, 30])
def test_rewritten_log_with_same_first_line_is_reread(project, count):
    log_path = append_to_log(project, build_traces(10, 20))
    run_shadow_command(project)
    log_path.write_text(format_jsonl([build_trace(10), *build_traces(20, 20 + count)]))
    assert run_shadow_command(project)["scored"] == count


def test_single_edited_line_in_long_log_is_detected(project):
    log_path = append_to_log(project, build_traces(3000))
    run_shadow_command(project)
    log_path.write_text(log_path.read_text().replace('"d1510"', '"x1510"'))
    os.utime(log_path, (0, 0))
    assert run_shadow_command(project)["scored"] == 1


def test_invalid_lines_are_skipped_and_first_is_reported(project):
    lines = [build_trace(0), build_trace(1, timestamp="yesterday"), {"no": "id"}, build_trace(2)]
    project.write_file("logs/live.jsonl", format_jsonl(lines) + "\nnot json\n")
    outcome = project.run_command("shadow", "--json")
    assert outcome.json["scored"] == 2
    assert "Skipped 3 lines" in outcome.err
    assert "live.jsonl line 2: timestamp" in outcome.err


@pytest.mark.parametrize(
    "text", ["id,answer\n1,2\n", format_jsonl(build_traces(2)).replace("\n", "\r")]
)
def test_log_without_valid_trace_fails_without_blocking_other_logs(project, text):
    project.write_file("logs/a.jsonl", text)
    append_to_log(project, build_traces(3))
    outcome = project.run_command("shadow")
    assert (outcome.code, read_stored_traces(project)["passed"].sum()) == (2, 3)
    assert "a.jsonl line 1" in outcome.err


def test_zoned_and_numeric_timestamps_are_converted_to_utc(project):
    times = ["2026-03-02T01:00:00+02:00", "2026-03-01 23:00:00", 1772406000, 1772406000000]
    append_to_log(project, [build_trace(n, timestamp=time) for n, time in enumerate(times)])
    run_shadow_command(project)
    assert set(read_stored_traces(project)["timestamp"].dt.strftime("%d %H")) == {"01 23"}


def test_unusual_trace_values_do_not_abort_run(project):
    unusual_fields = {"inputs": {"n": 1, "huge": 10**30}, "confidence": float("nan"), "slice": 7}
    append_to_log(project, [build_trace(1, decision_id=1, **unusual_fields)])
    assert run_shadow_command(project)["passed"] == 1
    assert read_stored_traces(project).select("confidence", "slice").rows() == [(None, "7")]


def test_later_override_updates_stored_trace(project):
    append_to_log(project, [build_trace(1, human_override=False)])
    run_shadow_command(project)
    append_to_log(project, [build_trace(1, human_override=True, timestamp="2026-03-05T00:00:00Z")])
    assert run_shadow_command(project)["scored"] == 0
    assert read_stored_traces(project).select("human_override", "passed").rows() == [(True, True)]


def test_override_read_before_its_trace_does_not_replace_it(project):
    append_to_log(project, [build_trace(1)], "yesterday.jsonl")
    log_decision(project.root / "logs/today.jsonl", decision_id="d1", human_override=True)
    assert run_shadow_command(project)["passed"] == 1
    assert read_stored_traces(project).select("slice", "human_override").rows() == [("odd", True)]


def test_override_without_matching_trace_is_not_scored(project):
    log_decision(project.root / "logs/today.jsonl", decision_id="d1", human_override=True)
    outcome = project.run_command("shadow", "--json")
    assert (outcome.code, outcome.json["scored"]) == (0, 0)
    assert "no earlier decision" in outcome.err


def test_evaluator_error_leaves_trace_pending_for_retry(project):
    append_to_log(project, [build_trace(1, outputs={})])
    outcome = project.run_command("shadow", "--json")
    assert (outcome.code, outcome.json["scored"], outcome.json["queued"]) == (3, 0, 0)
    assert "KeyError" in outcome.err
    project.write_file("fixed.py", "def doubled(outputs): return 'answer' in outputs")
    project.update_config(shadow=project.config["shadow"] | {"evaluators": ["fixed:doubled"]})
    assert run_shadow_command(project)["queued"] == 1


def test_recurring_error_marks_trace_unscorable_when_others_succeed(project):
    append_to_log(project, [build_trace(1, outputs={})])
    warned = []
    for n in range(2, 6):
        append_to_log(project, [build_trace(n)])
        warned.append("could not be scored" in project.run_command("shadow").err)
    assert warned == [True, True, True, False]
    assert read_stored_traces(project)["inputs"].count() == 0


def test_judge_receives_no_personal_data_and_outage_loses_no_traces(tmp_path):
    with ProviderServer(lambda call: Fault(503)) as server:
        judge = {"model": "claude-haiku-4-5-20251001", "base_url": server.get_base_url("anthropic")}
        judge["rubrics"] = {"polite": "Is the answer polite?"}
        project = create_live_project(
            tmp_path, judge=judge, retries=0, shadow={"evaluators": ["polite"]}
        )
        append_to_log(project, [build_trace(1, inputs={"question": "Write to pat@example.com"})])
        assert [project.run_command("shadow").code for _ in range(4)] == [3] * 4
        server.script = lambda call: json.dumps({"reasoning": "Curt.", "verdict": "fail"})
        assert run_shadow_command(project)["queued"] == 1
    assert "Write to [email]" in server.calls[-1].text
    assert not any("pat@" in call.text for call in server.calls)


def test_lower_is_better_score_passes_at_or_below_threshold(tmp_path):
    project = create_live_project(
        tmp_path,
        metrics={"primary": "exact_match", "lower_is_better": ["rudeness"]},
        shadow={"evaluators": ["graded:rudeness"], "pass_at": {"rudeness": 0.2}},
    )
    project.write_file("graded.py", "def rudeness(inputs): return inputs['n'] / 10")
    append_to_log(project, build_traces(10))
    assert run_shadow_command(project)["passed"] == 3


def test_out_of_range_score_is_rejected(tmp_path):
    project = create_live_project(tmp_path, shadow={"evaluators": ["stars:tone"]})
    project.write_file("stars.py", "def tone(inputs): return inputs['n']")
    append_to_log(project, build_traces(1, 6))
    assert "metrics.ranges" in project.run_command("shadow").err
    project.update_config(metrics={"primary": "exact_match", "ranges": {"tone": [1, 5]}})
    assert run_shadow_command(project)["passed"] == 3


def test_personal_data_is_masked_before_storage(tmp_path):
    settings = {"redact_fields": ["name"], "deidentify": "privacy:scrub"}
    project = create_live_project(tmp_path, shadow=settings | {"evaluators": ["privacy:quote"]})
    project.write_file(
        "privacy.py",
        """
        def scrub(part):
            return {key: value for key, value in part.items() if key != "address"}

        def quote(inputs, outputs):
            return {"score": False, "comment": str(inputs)}
        """,
    )
    inputs = {"name": "Quillfeather", "address": "Elm Street", "text": "Call 415-555-0132"}
    outputs = {"answer": "Charged 4111 1111 1111 1111"}
    append_to_log(
        project, [build_trace(1, decision_id="pat@example.com", inputs=inputs, outputs=outputs)]
    )
    outcome = project.run_command("shadow", "--json")
    assert outcome.json["queued"] == 1
    files = [path for path in (tmp_path / ".upgrade-pipeline").rglob("*") if path.is_file()]
    stored_text = outcome.err + "".join(
        str(pl.read_parquet(path).rows() if path.suffix == ".parquet" else path.read_bytes())
        for path in files
    )
    assert "Call [phone]" in stored_text
    for secret in ("Quillfeather", "Elm Street", "555-0132", "4111 1111", "pat@"):
        assert secret not in stored_text


NO_ADDRESS_RULE = """
import pathlib

def has_no_address(outputs):
    if pathlib.Path(__file__).with_name("outage").exists():
        raise ConnectionError("the rule's service is down")
    return "@" not in outputs["answer"]
"""


@pytest.mark.parametrize("has_outage", [False, True])
def test_rules_see_the_original_text_on_a_retry_too(tmp_path, has_outage):
    project = create_live_project(
        tmp_path, retries=0, shadow={"evaluators": ["rules:has_no_address"]}
    )
    project.write_file("rules.py", NO_ADDRESS_RULE)
    append_to_log(
        project, [build_trace(n, outputs={"answer": "pat@example.com"}) for n in range(5)]
    )
    if has_outage:
        (tmp_path / "outage").touch()
        assert project.run_command("shadow").code == 3
        (tmp_path / "outage").unlink()
    counts = project.run_command("shadow", "--json").json
    assert (counts["scored"], counts["passed"]) == (5, 0)
    assert set(read_stored_traces(project)["outputs"]) == {'{"answer":"[email]"}'}


PAID_RULE = """
import os, pathlib, signal

def paid(inputs, outputs):
    root = pathlib.Path(__file__).parent
    with (root / "calls.log").open("a") as log:
        log.write(f"{inputs['n']}\\n")
    if inputs["n"] == 90 and (root / "pid").exists():
        pid = int((root / "pid").read_text())
        (root / "pid").unlink()
        os.kill(pid, signal.SIGKILL)
    return True
"""


def test_killed_run_repeats_only_the_calls_in_flight(tmp_path):
    project = create_live_project(tmp_path, concurrency=2, shadow={"evaluators": ["rules:paid"]})
    project.write_file("rules.py", PAID_RULE)
    append_to_log(
        project, [build_trace(n, time=START_TIME + timedelta(seconds=n)) for n in range(100)]
    )
    with subprocess.Popen(build_command_line("shadow"), cwd=tmp_path) as process:
        project.write_file("pid", str(process.pid))
    assert process.returncode == -signal.SIGKILL
    assert project.run_command("shadow", "--json").json["passed"] == 100
    assert 100 < len(project.drain_call_log()) <= 104


def test_failing_deidentifier_stores_and_prints_no_data(tmp_path):
    project = create_live_project(tmp_path, shadow={"deidentify": "broken:scrub"})
    project.write_file("broken.py", "def scrub(part): raise ValueError(part)")
    append_to_log(project, [build_trace(1, inputs={"name": "Quillfeather"})])
    outcome = project.run_command("shadow")
    assert (outcome.code, read_stored_traces(project).height) == (2, 0)
    assert "shadow.deidentify" in outcome.err
    assert "Quillfeather" not in outcome.err


def test_cursors_with_newer_schema_version_are_rejected(project):
    append_to_log(project, build_traces(3))
    project.write_file(
        ".upgrade-pipeline/monitoring/cursors.json", json.dumps({"schema_version": 99})
    )
    assert "version 99" in project.run_command("shadow").err


def test_pass_threshold_below_score_range_is_rejected(tmp_path):
    project = create_live_project(tmp_path, shadow={"pass_at": {"doubled": -1}})
    append_to_log(project, [build_trace(1, is_correct=False)])
    outcome = project.run_command("shadow")
    assert outcome.code == 2
    assert "shadow.pass_at" in outcome.err


def test_invalid_pass_threshold_is_rejected_before_judge_calls(tmp_path):
    with ProviderServer(lambda call: build_grade_json("pass")) as server:
        judge = build_judge_config(server, rubrics={"polite": "Is the answer polite?"})
        shadow_config = {"evaluators": ["polite"], "pass_at": {"polite": 70}}
        project = create_live_project(tmp_path, judge=judge, shadow=shadow_config)
        append_to_log(project, build_traces(3))
        outcome = project.run_command("shadow")
    assert (outcome.code, server.calls) == (2, [])
    assert "shadow.pass_at.polite is 70" in outcome.err


@pytest.mark.parametrize(("metric", "expected_code"), [("own_key", 2), ("not_produced", 0)])
def test_pass_threshold_is_validated_only_for_produced_metrics(tmp_path, metric, expected_code):
    project = create_live_project(
        tmp_path, shadow={"evaluators": ["keyed:check"], "pass_at": {metric: 3}}
    )
    project.write_file("keyed.py", "def check(inputs): return {'key': 'own_key', 'score': 0.5}")
    append_to_log(project, build_traces(3))
    assert project.run_command("shadow").code == expected_code
