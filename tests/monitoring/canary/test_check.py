"""`canary` on synthetic traffic with a known truth."""

import dagster as dg
import numpy as np
import pytest

from tests.storage.stored.webhook import WEBHOOK_VARIABLE, serve_webhook
from tests.support.traces import append_to_log, create_live_project, generate_rollout
from upgrade_pipeline.definitions import defs

ARMS = ("--baseline", "old", "--candidate", "new")


@pytest.fixture
def project(tmp_path):
    return create_live_project(tmp_path)


def run_canary(project, traces, *options):
    append_to_log(project, traces)
    return project.run_command("canary", *ARMS, *options, "--json")


def get_metric(outcome, name="shadow_pass_rate"):
    return next(metric for metric in outcome.json["metrics"] if metric["name"] == name)


def test_equal_model_waits_then_promotes_and_the_estimate_of_traffic_is_close(project):
    traces = generate_rollout(4000, pass_rate=lambda trace: 1)
    waiting = run_canary(project, traces[:200])
    assert (waiting.code, waiting.json["decision"]) == (10, "wait")
    needed_count = 200 + 2 * waiting.json["more_requests"]
    assert run_canary(project, traces[200 : needed_count // 2]).code == 10
    promoted = run_canary(project, traces[needed_count // 2 : 2 * needed_count])
    assert (promoted.code, promoted.json["decision"]) == (0, "promote")
    assert not (project.root / "baseline").exists()


def test_small_canary_is_sampled_at_its_own_rate_and_rolled_back(tmp_path):
    project = create_live_project(tmp_path, shadow={"sample_rate": 0.02})
    traces = generate_rollout(
        8000, share=0.05, pass_rate=lambda trace: 0.7 if trace["model"] == "new" else 0.9
    )
    outcome = run_canary(project, traces)
    metric = get_metric(outcome)
    assert (outcome.code, outcome.json["decision"]) == (20, "rollback")
    assert metric["ci"][0] < -0.2 < metric["ci"][1] < 0
    assert 350 < metric["candidate_n"] < metric["baseline_n"] < 1000
    query = "select count(*) as n from decisions where not is_oversampled"
    assert 120 < project.run_command("sql", query, "--json").json[0]["n"] < 200
    (page,) = tmp_path.glob("reports/canary-*/report.html")
    assert "<polygon" in page.read_text()


@pytest.mark.parametrize("confounder", ["slice", "time"])
def test_harder_mix_or_ramp_is_not_an_effect(project, confounder):
    def is_hard(trace):
        return trace["slice"] == "odd" if confounder == "slice" else trace["inputs"]["n"] >= 2000

    traces = generate_rollout(
        4000,
        share=lambda trace: 0.6 if is_hard(trace) else 0.05,
        pass_rate=lambda trace: 0.5 if is_hard(trace) else 0.95,
    )
    low, high = get_metric(run_canary(project, traces))["ci"]
    assert low < 0 < high


def test_requests_of_one_user_are_one_cluster(project):
    passes = np.random.default_rng(0).random(60) < 0.7
    traces = generate_rollout(
        3000,
        share=lambda trace: trace["inputs"]["n"] % 60 < 30,
        pass_rate=lambda trace: passes[trace["inputs"]["n"] % 60],
        fields=lambda n: {"cluster": f"user-{n % 60}@example.com", "slice": None},
    )
    low, high = get_metric(run_canary(project, traces))["ci"]
    assert high - low > 0.4


def test_arms_that_do_not_overlap_in_time_wait(project):
    outcome = run_canary(
        project, generate_rollout(1000, share=lambda trace: trace["inputs"]["n"] >= 500)
    )
    assert (outcome.code, "do not overlap in time" in outcome.json["message"]) == (10, True)


def test_misspelled_arm_waits_and_suggests_the_logged_value(project):
    append_to_log(project, generate_rollout(100))
    outcome = project.run_command("canary", "--baseline", "old", "--candidate", "neww")
    assert (outcome.code, 'Did you mean "new"' in outcome.out) == (10, True)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("latency_s", lambda n: {"latency_s": 1 + n % 3 + n % 2}),
        ("cost_usd", lambda n: {"cost_usd": 0.001 * (1 + n % 2)}),
        ("human_override_rate", lambda n: {"human_override": True} if n % 10 == 1 else {}),
        ("unscored_rate", lambda n: {"outputs": {}} if n % 10 == 1 else {}),
    ],
)
def test_each_logged_signal_can_roll_back(project, name, fields):
    traces = generate_rollout(
        1000,
        share=lambda trace: trace["inputs"]["n"] % 2,
        fields=lambda n: {"slice": None} | fields(n),
    )
    outcome = run_canary(project, [trace | fields(trace["inputs"]["n"]) for trace in traces])
    assert (outcome.code, get_metric(outcome, name)["decision"]) == (20, "rollback")


def test_job_alerts_once_when_the_decision_changes(tmp_path, monkeypatch):
    settings = {
        "canary": {"baseline": "old", "candidate": "new"},
        "notify": {"webhook_env": WEBHOOK_VARIABLE},
    }
    project = create_live_project(tmp_path, **settings)
    monkeypatch.setenv("UPGRADE_PIPELINE_CONFIG", str(project.config_path))
    traces = generate_rollout(900, pass_rate=lambda trace: 0.6 if trace["model"] == "new" else 0.9)
    decisions = []
    with serve_webhook() as messages, dg.DagsterInstance.ephemeral() as instance:
        for batch in (traces[:30], traces[30:800], traces[800:]):
            append_to_log(project, batch)
            result = defs.resolve_job_def("canary").execute_in_process(instance=instance)
            decisions.append(instance.get_run_by_id(result.run_id).tags["upgrade-pipeline/canary"])
    assert decisions == ["wait", "rollback", "rollback"]
    assert len(messages) == 1


def test_drift_names_a_new_and_worse_model_on_a_small_share(tmp_path):
    project = create_live_project(tmp_path, drift={"window_days": 1})
    traces = generate_rollout(
        12_000,
        share=lambda trace: 0.05 * (trace["inputs"]["n"] >= 3000),
        pass_rate=lambda trace: 0.78 if trace["model"] == "new" else 0.9,
    )
    append_to_log(project, traces)
    project.run_command("shadow")
    outcome = project.run_command("drift")
    assert (outcome.code, "The model new, new in the traffic" in outcome.out) == (10, True)
