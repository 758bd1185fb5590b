"""Runs terminated by SIGKILL or SIGINT at random times, then resumed."""

import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter

import pytest

from tests.support.judging import build_judge_config, grade_by_reference
from tests.support.projects import APP, Workspace
from tests.support.provider import ProviderServer
from upgrade_pipeline.cli.app import main

pytestmark = pytest.mark.slow

CONCURRENCY = 4
SLOW_APP = "import time" + APP.replace("    wrong =", "    time.sleep(0.008)\n    wrong =")
# The file glob that marks each stage, in reverse chronological order.
STAGE_MARKERS = {
    "closing": "reports/*/report.html",
    "reporting": ".upgrade-pipeline/comparisons/*/report.json",
    "deciding": ".upgrade-pipeline/tables/calls/2*.parquet",
    "calling": "calls.log",
    "planning": ".upgrade-pipeline/dagster/history/runs/*-*.db",
    "starting": "config.yaml",
}
# Forking from a process with preloaded imports saves 2 s per run.
FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
FORKSERVER_CONTEXT.set_forkserver_preload(
    ["upgrade_pipeline.orchestration.local", "sqlalchemy", "alembic", "openai"]
)


def start_run_process(project):
    process = FORKSERVER_CONTEXT.Process(
        target=main, args=(["run", "--config", str(project.config_path)],)
    )
    process.start()
    return process


def detect_stage(project):
    return next(
        stage for stage, marker_glob in STAGE_MARKERS.items() if any(project.root.glob(marker_glob))
    )


def record_stage_times(project, process, until=None):
    """Return the time each stage was first observed, until `process` exits or `until` starts."""
    start_times, stage_order = {}, list(STAGE_MARKERS)
    while process.is_alive():
        start_times.setdefault(stage := detect_stage(project), time.monotonic())
        if until and stage_order.index(stage) <= stage_order.index(until):
            break
        time.sleep(0.002)
    return start_times | {"ended": time.monotonic()}


def extract_findings(report):
    return [candidate | {"latency": None} for candidate in report["candidates"]]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
@pytest.mark.parametrize(
    "stages",
    [["calling"], pytest.param(list(STAGE_MARKERS) * 17, marks=pytest.mark.slow)],
    ids=["once", "102 times"],
)
def test_killed_run_resumes_to_same_report_and_repeats_only_in_flight_calls(
    tmp_path, signal_number, stages
):
    rng = random.Random(int(signal_number))
    with ProviderServer(grade_by_reference) as server:

        def create_workspace(name):
            config = {
                "candidate": {"model": "wrong-3"},
                "concurrency": CONCURRENCY,
                "evaluators": ["exact_match", "correctness"],
                "judge": build_judge_config(server),
            }
            server.calls.clear()
            return Workspace(tmp_path / name, app=SLOW_APP, **config)

        reference_project = create_workspace("unbroken")
        stage_times = record_stage_times(reference_project, start_run_process(reference_project))
        expected = reference_project.run_command("report", "--json").json
        expected_calls, judge_call_count = (
            Counter(reference_project.drain_call_log()),
            len(server.calls),
        )

        interrupted_stages = set()
        for index, stage in enumerate(stages):
            project = create_workspace(str(index))
            record_stage_times(project, process := start_run_process(project), until=stage)
            stage_start = stage_times.get(stage, stage_times["ended"])
            stage_end = min(
                (timestamp for timestamp in stage_times.values() if timestamp > stage_start),
                default=stage_start,
            )
            time.sleep(rng.uniform(0, 0.9) * (stage_end - stage_start))
            if process.is_alive():
                os.kill(process.pid, signal_number)
                interrupted_stages.add(detect_stage(project))
            process.join(60)
            assert not process.is_alive()

            resumed = project.run_command("run", "--json")
            assert (resumed.code, extract_findings(resumed.json)) == (
                20,
                extract_findings(expected),
            )
            actual_calls = Counter(project.drain_call_log())
            assert actual_calls >= expected_calls
            assert (actual_calls - expected_calls).total() <= CONCURRENCY
            assert len(server.calls) - judge_call_count <= CONCURRENCY
            assert project.run_command("sql", "select verdict from comparisons").code == 0
    assert len(interrupted_stages) >= len(set(stages))
