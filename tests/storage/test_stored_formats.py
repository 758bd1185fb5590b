"""Projects that earlier releases stored. Every one must keep opening, whole."""

import json
import os
import shutil
from pathlib import Path

import duckdb
import pytest

from tests.storage.stored.provider import RETIRING_MODEL, serve_provider
from tests.storage.stored.webhook import serve_webhook
from tests.support.projects import build_doubling_cases, run_command
from tests.support.provider import MockBatch
from tests.support.traces import format_jsonl, generate_traffic

ARCHIVE_DIRECTORY = Path(__file__).with_name("stored")
STORE = Path(".upgrade-pipeline")
ROWS = {"comparisons": 3, "calls": 540, "scores": 540, "flips": 10, "baselines": 2}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE_DIRECTORY / "v1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def provider():
    with serve_provider() as server:
        yield server


@pytest.fixture
def alerts(provider):
    with serve_webhook() as messages:
        yield messages


@pytest.fixture
def open_project(tmp_path, monkeypatch, alerts):
    """Return a function that enters the "function" or "chat" project of v1-complete.zip."""
    shutil.unpack_archive(ARCHIVE_DIRECTORY / "v1-complete.zip", tmp_path)
    return lambda name: monkeypatch.chdir(tmp_path / name)


def run_query(query):
    return run_command("sql", query, "--json").json


def list_reports():
    """Return each stored report.json, oldest first."""
    paths = sorted(STORE.glob("comparisons/*/report.json"))
    return [json.loads(path.read_text()) for path in paths]


def find_differences(expected, actual, path="$"):
    """Return the JSON paths in `expected` whose value `actual` lacks. Added keys are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        pairs = [(key, value, actual.get(key, "absent")) for key, value in expected.items()]
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        pairs = zip(range(len(expected)), expected, actual, strict=True)
    else:
        return [] if expected == actual else [path]
    return [
        difference
        for key, left, right in pairs
        if key != "schema_version"
        for difference in find_differences(left, right, f"{path}.{key}")
    ]


def assert_same_measurements(expected_report, actual_report):
    assert actual_report["verdict"] == expected_report["verdict"]
    expected, actual = (report["candidates"][0] for report in (expected_report, actual_report))
    assert find_differences(expected["cost"], actual["cost"]) == []
    for old, new in zip(expected["metrics"], actual["metrics"], strict=True):
        # Version 1 intervals allow for neither a few failures nor an early stop, and are narrower.
        assert new["ci"][0] <= old["ci"][0] <= old["ci"][1] <= new["ci"][1]
        derived = {"ci"} if new["noise_measured"] else {"ci", "noise_floor", "noise_measured"}
        assert find_differences({key: old[key] for key in old.keys() - derived}, new) == []


def replace_text(name, old, new):
    path = Path(name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_comparisons_and_views_open(stored):
    assert run_command("report", "--json").json["verdict"] == "dont_ship"
    for kind in ("md", "html", "client", "junit", "csv"):
        assert run_command("report", "--format", kind).code == 0
    assert run_command("sql", "from drift_signals where drift", "--json").json
    with duckdb.connect(".upgrade-pipeline/results.duckdb") as analyst:
        assert {view: len(analyst.table(view)) for view in ROWS} == ROWS


def test_journal_sign_offs_and_releases_still_count(stored):
    report = run_command("run", "--json").json
    assert (report["calls"]["target"], report["calls"]["cached"]) == (0, 180)
    flips = report["candidates"][0]["flips"]
    assert [flip["example_id"] for flip in flips if flip["accepted"]] == ["q0"]
    back = run_command("promote", "first", "--by", "owner", "--reason", "Rolled back", "--json")
    assert back.json["arm"]["model"] == "new"


def test_scored_decisions_and_the_queue_are_kept(stored):
    shadow = run_command("shadow", "--json").json
    assert (shadow["seen"], shadow["scored"]) == (60, 0)
    assert len(run_command("review", "list", "--json").json) == 4


@pytest.mark.parametrize(("name", "report_count"), [("function", 4), ("chat", 1)])
def test_every_stored_report_field_is_read(open_project, name, report_count):
    open_project(name)
    reports = list_reports()
    assert len(reports) == report_count
    for report in reports:
        comparison_id = report["comparison_id"]
        assert find_differences(report, run_command("report", comparison_id, "--json").json) == []
        for report_format in ("md", "html", "client", "junit", "csv"):
            assert run_command("report", comparison_id, "--format", report_format).code == 0


def test_function_answers_and_evaluator_scores_are_reused(open_project):
    open_project("function")
    expected = list_reports()[-1]
    report = run_command("run", "--json").json
    assert report["calls"]["target"] == 0
    assert not Path("calls.log").exists()
    assert_same_measurements(expected, report)
    flips = report["candidates"][0]["flips"]
    assert [flip["example_id"] for flip in flips if flip["accepted"]] == ["q0"]


def test_early_stopped_comparison_reruns_from_the_journal(open_project):
    open_project("function")
    expected = list_reports()[0]
    replace_text("config.yaml", "baseline: promoted", "baseline: {model: old, prompt: prompt.txt}")
    replace_text("config.yaml", "gates:\n  flips: sign_off\n", "")
    Path("cases.jsonl").write_text(format_jsonl(build_doubling_cases(300)))
    shutil.rmtree("baseline")
    report = run_command("run", "--json").json
    assert (expected["stopped_early"], report["stopped_early"]) == (True, True)
    assert not Path("calls.log").exists()
    assert_same_measurements(expected, report)


def test_release_history_supports_a_rollback(open_project):
    open_project("function")
    releases = run_query("select distinct release from baselines order by all")
    assert releases == [{"release": "first"}, {"release": "second"}]
    rollback = run_command("promote", "first", "--by", "owner", "--reason", "Rolled back", "--json")
    assert rollback.json["arm"]["model"] == "new"


def test_chat_answers_and_judge_grades_are_reused(open_project, provider):
    open_project("chat")
    (expected,) = list_reports()
    report = run_command("run", "--full", "--json").json
    assert provider.paths == []
    assert (report["calls"]["target"], report["calls"]["judge"]) == (0, 0)
    assert_same_measurements(expected, report)
    pairwise = [result["candidates"][0]["pairwise"] for result in (expected, report)]
    assert pairwise[0]
    assert set(find_differences(*pairwise)) <= {"$.ci.0", "$.ci.1"}


def test_journaled_usage_and_latency_keep_their_positions(open_project):
    open_project("chat")
    (expected,) = list_reports()
    report = run_command("run", "--full", "--json").json
    query = """select arm, example_id, repeat, answer, latency_s, cost_usd,
                      input_tokens, cached_input_tokens, output_tokens
               from calls where comparison_id = '{comparison_id}' order by all"""
    rows = run_query(query.format_map(report))
    assert rows == run_query(query.format_map(expected))
    assert len(rows) == 48
    assert list(rows[0].values())[-3:] == [100, 40, 10]


def test_submitted_batch_is_collected_without_a_second_submission(open_project, provider):
    open_project("chat")
    provider.batches.append(MockBatch(**json.loads(Path("../provider_batch.json").read_text())))
    report = run_command("run", "--batch", "--candidate-model", "batched", "--json").json
    assert set(provider.paths) >= {"GET /v1/batches/batch-0"}
    assert [path for path in provider.paths if not path.startswith("GET")] == []
    primary = report["candidates"][0]["metrics"][0]
    assert (primary["n"], primary["candidate"]) == (12, 1)


def test_log_cursor_is_resumed(open_project):
    open_project("function")
    path = STORE / "monitoring/cursors.json"
    (cursor,) = json.loads(path.read_text())["by_log"].values()
    os.utime("logs/live.jsonl", ns=(cursor["modified_ns"],) * 2)
    # Reading the log from its start would count 360 again, so only the cursor gives these values.
    replace_text(path, '"lines":360,"seen":360,"sampled":360', '"lines":3,"seen":2,"sampled":1')
    counts = run_command("shadow", "--json").json
    assert (counts["seen"], counts["sampled"], counts["scored"]) == (2, 1, 0)
    with Path("logs/live.jsonl").open("a") as log:
        log.write("not JSON\n")
    assert "line 4" in run_command("shadow").err


def test_review_queue_keeps_open_and_dropped_decisions(open_project):
    open_project("function")
    queued = {row["decision_id"] for row in run_command("review", "list", "--json").json}
    failed = {f"d{n}" for n in range(60, 420) if n % 15 == 0 or (n >= 240 and n % 2)}
    assert queued == failed - {"d60"}


def test_open_drift_episode_suppresses_a_second_alert(open_project, alerts):
    open_project("function")
    assert run_command("drift").code == 10
    assert alerts == []
    shutil.unpack_archive(ARCHIVE_DIRECTORY / "v1-complete.zip", "copy")
    os.chdir("copy/function")
    (STORE / "monitoring/episodes.json").unlink()
    assert run_command("drift").code == 10
    assert len(alerts) == 1


def test_reference_window_ignores_a_late_log(open_project):
    open_project("function")
    late_decisions = generate_traffic(
        [0], traces_per_day=60, fields=lambda n: {"release": "second"}
    )
    Path("logs/late.jsonl").write_text(format_jsonl(late_decisions))
    assert run_command("shadow", "--json").json["scored"] == 60
    outcome = run_command("drift")
    assert "from 2026-03-02" in outcome.out + outcome.err


def test_model_watch_keeps_seen_models_attempts_and_warnings(open_project, provider, alerts):
    open_project("chat")
    provider.models[:1] = [RETIRING_MODEL, "new"]
    replace_text("config.yaml", "cases.jsonl", "absent.jsonl")
    polls = [run_command("scheduled", "--json").json for _ in range(3)]
    assert not polls[0]["first_run"]
    # The stored state has used one of the three attempts.
    assert [[row["model"] for row in poll["compared"]] for poll in polls] == [["new"], ["new"], []]
    assert polls[0]["retiring"]
    assert [alert for alert in alerts if "2031-01-01" in alert] == []


def test_answers_without_a_dependency_record_are_sampled_once_before_a_ship(open_project):
    open_project("function")
    arguments = ("run", "--candidate-model", "new", "--json")
    first, second = (run_command(*arguments).json for _ in range(2))
    assert first["verdict"] == second["verdict"] != "dont_ship"
    assert (first["calls"]["target"], second["calls"]["target"]) == (2 * 30, 0)
    assert first["calls"]["cached"] == second["calls"]["cached"] == 180
