from datetime import UTC, datetime

import dagster as dg

from tests.support.projects import Workspace
from tests.support.traces import append_to_log, create_live_project, generate_traffic
from upgrade_pipeline.definitions import defs


def evaluate_schedule_tick(project, monkeypatch):
    monkeypatch.setenv("UPGRADE_PIPELINE_CONFIG", str(project.config_path))
    with dg.build_schedule_context(
        scheduled_execution_time=datetime(2026, 3, 4, 0, 15, tzinfo=UTC),
        resources=defs.resources,
        repository_def=defs.get_repository_def(),
    ) as context:
        return defs.resolve_schedule_def("shadow_schedule").evaluate_tick(context)


def test_schedule_skips_without_shadow_source(tmp_path, monkeypatch):
    assert "shadow.source" in evaluate_schedule_tick(Workspace(tmp_path), monkeypatch).skip_message


def test_nightly_job_scores_through_previous_day_and_checks_drift(tmp_path, monkeypatch):
    project = create_live_project(tmp_path, drift={"window_days": 1})
    append_to_log(
        project, generate_traffic([0]) + generate_traffic([1, 2, 3], should_fail=lambda n: n % 2)
    )
    (request,) = evaluate_schedule_tick(project, monkeypatch).run_requests
    assert request.partition_key == "2026-03-03"

    def run_shadow_job(day):
        run = defs.resolve_job_def("shadow").execute_in_process(partition_key=day)
        (scores,), (signals,) = map(
            run.asset_materializations_for_node, ("shadow_scores", "drift_signals")
        )
        assert f"up to {day}" in signals.metadata["findings"].value
        return scores.metadata["scored"].value, signals.metadata["alerts"].value

    assert run_shadow_job(request.partition_key) == (720, 1)
    assert run_shadow_job("2026-03-04") == (240, 1)
