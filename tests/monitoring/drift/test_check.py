import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.projects import Workspace, build_doubling_cases
from tests.support.runs import run_comparison
from tests.support.traces import append_to_log, create_live_project, generate_traffic
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.project import load_project
from upgrade_pipeline.releases.promotion import promote_arm

pytestmark = pytest.mark.slow

DRIFT_CONFIG = {"window_days": 3}


@pytest.fixture
def webhook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if server.status == 200:
                server.messages.append(json.loads(body)["text"])
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("ALERTS_URL", f"http://127.0.0.1:{server.server_port}/")
        yield server
        server.shutdown()


@pytest.fixture
def project(tmp_path, webhook):
    return create_live_project(tmp_path, drift=DRIFT_CONFIG, notify={"webhook_env": "ALERTS_URL"})


def run_drift_check(project, traces=()):
    append_to_log(project, traces)
    assert project.run_command("shadow").code == 0
    return project.run_command("drift", "--json")


def get_drifting_series(outcome):
    return {
        (signal["metric"], signal["slice"]) for signal in outcome.json["signals"] if signal["drift"]
    }


def run_full_comparison(project, model):
    request = RunRequest(candidate_model=model, full=True)
    return run_comparison(load_project(project.config_path), request)


def promote_model(project, name, model="new"):
    run_full_comparison(project, model)
    promote_arm(
        load_project(project.config_path), by="release-owner", reason="A test", release=name
    )


def is_failing_odd_trace(n):
    return n % 4 == 1


def test_no_data_or_open_reference_window_exits_without_verdict(project):
    for outcome in (
        project.run_command("drift", "--json"),
        run_drift_check(project, generate_traffic(range(3))),
    ):
        assert outcome.code == 3
        assert "not enough data" in outcome.err
    assert run_drift_check(project, generate_traffic([3])).code == 0


def test_alert_reports_metric_onset_slice_and_changes(project, webhook):
    before = generate_traffic(range(5), fields=lambda n: {"model": "march"})
    after = generate_traffic(
        range(5, 8), should_fail=is_failing_odd_trace, fields=lambda n: {"model": "june"}
    )
    outcome = run_drift_check(project, before + after)
    assert get_drifting_series(outcome) == {("shadow_pass_rate", None), ("shadow_pass_rate", "odd")}
    (message,) = webhook.messages
    assert "shadow_pass_rate fell from 93.3% to 70.0%, since 2026-03-06" in message
    assert "Carried by: odd fell from 93.3% to 46.7%." in message
    assert "model june (100.0% of traffic, first seen 2026-03-06)" in message
    query = "select slice, since::text as since from drift_signals where drift and slice = 'odd'"
    assert project.run_command("sql", query, "--json").json == [
        {"slice": "odd", "since": "2026-03-06"}
    ]


def test_alert_is_sent_once_per_episode(project, webhook):
    append_to_log(project, generate_traffic(range(3)))
    message_counts = []
    for days, is_degraded in (([3, 4], True), ([5], True), (range(6, 14), False), ([14, 15], True)):
        outcome = run_drift_check(
            project,
            generate_traffic(
                days,
                should_fail=lambda n, is_degraded=is_degraded: (
                    is_degraded and is_failing_odd_trace(n)
                ),
            ),
        )
        assert outcome.code == (10 if is_degraded else 0)
        message_counts.append(len(webhook.messages))
    assert message_counts == [1, 1, 1, 2]


def test_undelivered_alert_is_retried_on_next_check(project, webhook):
    webhook.status = 503
    assert (
        run_drift_check(
            project,
            generate_traffic(range(3)) + generate_traffic([3, 4], should_fail=is_failing_odd_trace),
        ).code
        == 10
    )
    webhook.status = 200
    run_drift_check(project)
    assert len(webhook.messages) == 1


@pytest.mark.parametrize(
    ("field", "metric"),
    [
        ("human_override", "human_override_rate"),
        ("abstained", "abstention_rate"),
        ("judge_disagreed", "judge_disagreement_ratio"),
    ],
)
def test_flag_logged_only_when_true_uses_all_traces_as_denominator(project, field, metric):
    def build_flag_generator(step):
        return lambda n: {field: True} if n % step == 0 else {}

    outcome = run_drift_check(
        project,
        generate_traffic(range(3), fields=build_flag_generator(20))
        + generate_traffic([3, 4], fields=build_flag_generator(4)),
    )
    assert get_drifting_series(outcome) == {(metric, None), (metric, "even")}


@pytest.mark.parametrize(
    ("confidence", "is_degraded", "expects_drift"),
    [(0.7, False, True), (0.9, False, False), (0.9, True, True)],
)
def test_confidence_drifts_on_decrease_or_on_increase_with_lower_accuracy(
    project, confidence, is_degraded, expects_drift
):
    before = generate_traffic(range(3), fields=lambda n: {"confidence": 0.8})
    after = generate_traffic(
        [3, 4],
        should_fail=lambda n: is_degraded and n % 4 == 1,
        fields=lambda n: {"confidence": confidence},
    )
    assert (
        ("confidence", None) in get_drifting_series(run_drift_check(project, before + after))
    ) == expects_drift


def test_new_slice_causes_slice_share_drift(project):
    after = generate_traffic([3, 4], fields=lambda n: {"slice": "refunds"} if n % 7 == 0 else {})
    outcome = run_drift_check(project, generate_traffic(range(3)) + after)
    assert get_drifting_series(outcome) == {("slice_share", "refunds")}
    assert "slice refunds (14." in outcome.json["alerts"][0]["message"]


def test_late_log_does_not_shift_closed_reference_window(project):
    first = run_drift_check(project, generate_traffic(range(10, 14)))
    later = run_drift_check(project, generate_traffic(range(3), should_fail=lambda n: True))
    assert later.json["signals"] == first.json["signals"]


def test_live_signals_use_release_traffic_and_do_not_modify_baseline(project):
    promote_model(project, "v2")
    promoted = (project.root / "baseline" / "release.json").read_bytes()
    old = generate_traffic(range(3), fields=lambda n: {"release": "v1"})
    new = generate_traffic(
        range(3, 8), should_fail=is_failing_odd_trace, fields=lambda n: {"release": "v2"}
    )
    assert run_drift_check(project, old + new).code == 0
    degraded_traces = generate_traffic(
        [8, 9], should_fail=lambda n: n % 2, fields=lambda n: {"release": "v2"}
    )
    assert run_drift_check(project, degraded_traces).code == 10
    assert (project.root / "baseline" / "release.json").read_bytes() == promoted


def test_promotion_starts_new_reference_window(project):
    promote_model(project, "v1")
    assert (
        run_drift_check(
            project,
            generate_traffic(range(3)) + generate_traffic([3, 4], should_fail=is_failing_odd_trace),
        ).code
        == 10
    )
    promote_model(project, "v2", model="newer")
    assert run_drift_check(project).code == 3
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    outcome = run_drift_check(
        project, generate_traffic(range(5, 10), start=tomorrow, should_fail=is_failing_odd_trace)
    )
    live_signals = [
        signal for signal in outcome.json["signals"] if signal["metric"] == "shadow_pass_rate"
    ]
    assert (outcome.code, live_signals[0]["baseline"]) == (0, pytest.approx(0.7, abs=0.01))


DEGRADING_APP = """
def run(inputs, model, prompt):
    return {"answer": "no idea" if inputs["n"] < FAILURE_COUNT else str(inputs["n"] * 2)}
"""


def test_cumulative_regression_is_drift_although_each_run_passes_gates(tmp_path):
    settings = {"gates": {"min_pass": 0.98}, "drift": {"min_effect": {"exact_match": 0.01}}}
    app = DEGRADING_APP.replace("FAILURE_COUNT", "10")
    project = Workspace(tmp_path, 2000, app, repeats=1, baseline={"model": "new"}, **settings)
    promote_model(project, "first")
    exit_codes = []
    for failure_count in ("20", "30"):
        project.write_file("app.py", DEGRADING_APP.replace("FAILURE_COUNT", failure_count))
        assert all(gate.passed for gate in run_full_comparison(project, "trial").best.gates)
        outcome = project.run_command("drift", "--json")
        exit_codes.append(outcome.code)
    assert exit_codes == [0, 10]
    assert {("exact_match", None), ("exact_match", "odd")} <= get_drifting_series(outcome)
    assert "fell from 99.5% to 98.5%" in outcome.err


@pytest.mark.parametrize("trace_count", [0, 5])
def test_promotion_without_enough_traffic_gives_no_verdict(project, trace_count):
    promote_model(project, "v1")
    append_to_log(project, generate_traffic([0])[:trace_count])
    assert project.run_command("shadow").code == (0 if trace_count else 3)
    outcome = project.run_command("drift")
    assert (outcome.code, "steady" in outcome.out) == (3, False)
    assert "has not been measured since its promotion" in outcome.out


def test_steady_eval_metrics_do_not_pass_for_missing_live_data(project):
    promote_model(project, "v1")
    run_full_comparison(project, "new")
    assert project.run_command("drift").code == 3
    assert "No file matches" in project.run_command("shadow").err


def test_hard_cases_added_after_promotion_are_not_drift(tmp_path):
    project = Workspace(tmp_path)
    promote_model(project, "v1")
    hard_cases = [case | {"outputs": {"answer": "never"}} for case in build_doubling_cases(50)[30:]]
    project.write_cases(build_doubling_cases(30) + hard_cases)
    assert run_full_comparison(project, "new").best.metrics[0].candidate == pytest.approx(0.6)
    assert project.run_command("drift").code == 0


@pytest.mark.parametrize(("baseline", "code"), [({"model": "new"}, 0), ("promoted", 3)])
def test_trial_candidate_is_not_drift(tmp_path, webhook, baseline, code):
    project = Workspace(tmp_path, notify={"webhook_env": "ALERTS_URL"})
    promote_model(project, "v1")
    project.update_config(baseline=baseline)
    run_full_comparison(project, "wrong-2")
    assert (project.run_command("drift").code, webhook.messages) == (code, [])
