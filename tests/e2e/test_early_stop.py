import pytest

from tests.support.projects import Workspace
from tests.support.runs import run_comparison
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.project import load_project

pytestmark = pytest.mark.slow

CASE_COUNT = 300
PLANNED_CALL_COUNT = 2 * 3 * CASE_COUNT


def create_workspace(directory, model, **config):
    directory.mkdir()
    return Workspace(directory, cases=CASE_COUNT, candidate={"model": model}, **config)


def run_workspace(workspace, **request):
    return run_comparison(load_project(workspace.config_path), RunRequest(**request))


def summarize_report(report):
    return report.verdict, report.early_stop, report.best.metrics


@pytest.mark.parametrize(("model", "verdict"), [("wrong-4", "dont_ship"), ("new", "ship")])
def test_full_run_after_early_stop_executes_only_remaining_calls(tmp_path, model, verdict):
    workspace = create_workspace(tmp_path / "project", model)
    early_report = run_workspace(workspace)
    assert early_report.stopped_early
    assert (
        len(workspace.drain_call_log())
        == early_report.early_stop.calls_used
        < 0.4 * PLANNED_CALL_COUNT
    )

    full_report = run_workspace(workspace, full=True)
    assert not full_report.stopped_early
    assert len(workspace.drain_call_log()) == early_report.early_stop.calls_left
    assert (
        early_report.early_stop.calls_used + early_report.early_stop.calls_left
        == PLANNED_CALL_COUNT
    )
    assert early_report.verdict == full_report.verdict == verdict


def test_early_stop_is_independent_of_concurrency_cache_and_interruption(tmp_path):
    reference_report = run_workspace(
        create_workspace(tmp_path / "plain", "wrong-20", concurrency=1)
    )
    assert reference_report.stopped_early

    assert summarize_report(
        run_workspace(create_workspace(tmp_path / "wide", "wrong-20", concurrency=64))
    ) == summarize_report(reference_report)

    cached = create_workspace(tmp_path / "cached", "wrong-20")
    run_workspace(cached, full=True)
    cached.drain_call_log()
    assert summarize_report(run_workspace(cached)) == summarize_report(reference_report)
    assert cached.drain_call_log() == []

    interrupted = create_workspace(tmp_path / "interrupted", "wrong-20")
    halted_report = run_workspace(
        interrupted, max_calls=reference_report.early_stop.calls_used - 25
    )
    assert (halted_report.verdict, halted_report.stopped_early) == ("incomplete", False)
    assert summarize_report(run_workspace(interrupted)) == summarize_report(reference_report)
    assert len(interrupted.drain_call_log()) == reference_report.early_stop.calls_used


def test_spend_cap_covering_only_early_stop_yields_verdict(tmp_path):
    reference_report = run_workspace(create_workspace(tmp_path / "plain", "wrong-4"))
    capped = create_workspace(tmp_path / "capped", "wrong-4")
    price = "{input: 10000, output: 0}"  # $1 a call
    capped.write_file("pricing.yaml", f"old: {price}\nwrong-4: {price}")
    report = run_workspace(capped, max_spend=reference_report.early_stop.calls_used)
    assert summarize_report(report) == summarize_report(reference_report)
    assert report.spend.target_usd == pytest.approx(reference_report.early_stop.calls_used)


def test_gates_disable_early_stopping(tmp_path):
    workspace = create_workspace(tmp_path / "project", "wrong-4", gates={"max_drop": 0.5})
    assert not run_workspace(workspace).stopped_early
    assert len(workspace.drain_call_log()) == PLANNED_CALL_COUNT
