"""Runs with an unavailable or unused judge."""

import pytest

from tests.support.judging import build_judge_config, grade_by_reference
from tests.support.projects import Workspace
from tests.support.provider import Fault, ProviderServer
from tests.support.runs import run_workspace
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.reporting.views.messages import format_limitations


@pytest.fixture
def unavailable_server():
    with ProviderServer(lambda call: Fault(503, "Overloaded")) as server:
        yield server


def create_judged_workspace(tmp_path, server, case_count, **metrics):
    evaluators = ["exact_match", "correctness"]
    judge = build_judge_config(server)
    return Workspace(
        tmp_path, case_count, evaluators=evaluators, metrics=metrics, judge=judge, retries=0
    )


def test_judge_outage_halts_run_before_all_target_calls(tmp_path, unavailable_server):
    project = create_judged_workspace(tmp_path, unavailable_server, 300, primary="correctness")
    report = run_workspace(project, full=False)
    call_count = len(project.drain_call_log())
    assert report.exit_code == 3
    assert "Overloaded" in report.halted
    assert call_count < 100

    unavailable_server.script = grade_by_reference
    report = run_workspace(project)
    assert (report.verdict, report.calls.cached) == ("ship", call_count)


def test_judge_outage_on_tracked_metric_does_not_halt_run(tmp_path, unavailable_server):
    project = create_judged_workspace(
        tmp_path, unavailable_server, 30, primary="exact_match", tracked=["correctness"]
    )
    report = run_workspace(project)
    assert (report.halted, report.calls.target) == (None, 180)


def test_unused_judge_is_omitted_from_comparison(tmp_path, unavailable_server):
    project = Workspace(tmp_path, 5, judge=build_judge_config(unavailable_server))
    report = run_workspace(project)
    assert report.judge is None
    assert "judge" not in format_limitations(report)
    assert "judge" not in project.run_command("run", "--dry-run").out
    with pytest.raises(UsageError, match="this run has neither"):
        run_workspace(project, batch=True)
