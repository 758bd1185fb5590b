"""--max-spend and --batch, checked against the loopback provider's simulated billing."""

import asyncio
import subprocess
import time

import pytest

from tests.support.judging import build_judge_config, grade_by_reference
from tests.support.projects import APP, Workspace, build_command_line, run_command_in_subprocess
from tests.support.provider import Fault, MockResponse, ProviderServer
from tests.support.runs import run_workspace
from tests.targets.test_chat import create_judged_workspace, create_workspace
from upgrade_pipeline.execution.batch import provider

pytestmark = pytest.mark.slow

ARM_MODELS = ("old", "new", "adapted")
TOKEN_LIMITS = {"anthropic": {"max_tokens": 1000}, "openai": {"max_completion_tokens": 1000}}
PRICE = "{input: 0, output: 100}"  # A call that reaches its token limit costs $0.10.


@pytest.fixture(autouse=True)
def short_batch_intervals(monkeypatch):
    monkeypatch.setattr(provider, "DEBOUNCE_S", 0.1)
    monkeypatch.setattr(provider, "POLL_INTERVAL_RANGE_S", (0.01, 0.2))


class BillingServer(ProviderServer):
    """A provider that doubles numbers and grades them. It bills even if the response is unread."""

    def __init__(self):
        super().__init__(self._respond_to_call)
        self.billed_usd = 0
        self.get_output_tokens = lambda call: 10
        self.get_delay_s = lambda call, output_tokens: 0
        self.get_fault = lambda call: None

    async def _respond_to_call(self, call):
        if fault := self.get_fault(call):
            return fault
        output_tokens = self.get_output_tokens(call)
        self.billed_usd += output_tokens / 10_000 / (2 if call.batched else 1)
        await asyncio.sleep(self.get_delay_s(call, output_tokens))
        text = str(int(call.text) * 2) if call.model in ARM_MODELS else grade_by_reference(call)
        return MockResponse(text, usage=(20, 0, output_tokens))

    @property
    def batch_sizes(self):
        return [len(submitted_batch.results) for submitted_batch in self.batches]


@pytest.fixture
def server():
    with BillingServer() as billing_server:
        yield billing_server


def configure_pricing(project, vendor):
    models = list(ARM_MODELS)
    for name in ("baseline", "candidate", "adapted_candidate", "judge"):
        if section := project.config.get(name):
            project.update_config(**{name: section | {"params": TOKEN_LIMITS[vendor]}})
            models += [section["model"]] * (name == "judge")
    project.write_file("pricing.yaml", "".join(f"{model}: {PRICE}\n" for model in models))
    return project


def test_first_built_in_target_call_cannot_exceed_cap(tmp_path, server, vendor):
    server.get_output_tokens = lambda call: 1000
    project = configure_pricing(create_workspace(tmp_path, server, vendor), vendor)
    outcome = project.run_command("run", "--max-spend", 0.09)
    assert (outcome.code, server.calls) == (3, [])
    assert "could cost $0.10" in outcome.err


def test_first_judge_call_cannot_exceed_cap(tmp_path, server):
    server.get_output_tokens = lambda call: 4096  # Anthropic's requests have this limit by default.
    project = Workspace(tmp_path, 3, evaluators=["correctness"], metrics={"primary": "correctness"})
    project.update_config(judge=build_judge_config(server, "anthropic"))
    zero_prices = "old: {input: 0, output: 0}\nnew: {input: 0, output: 0}\n"
    project.write_file("pricing.yaml", f"{zero_prices}{project.config['judge']['model']}: {PRICE}")
    assert (run_workspace(project, max_spend=0.4).exit_code, server.calls) == (3, [])


def test_resumed_runs_respect_cap_when_costs_vary_100x(tmp_path, server, vendor):
    server.get_output_tokens = lambda call: 1000 if len(server.calls) % 30 > 20 else 10
    server.get_delay_s = lambda call, output_tokens: output_tokens / 20_000
    adapted_arm = {"model": "adapted", "base_url": server.get_base_url(vendor)}
    project = create_judged_workspace(
        tmp_path, server, vendor, concurrency=64, adapted_candidate=adapted_arm
    )
    configure_pricing(project, vendor)
    bills = []
    while not bills or bills[-1][0] == 3:
        server.billed_usd = 0
        bills.append(
            (run_workspace(project, max_spend=1.05, full=False).exit_code, server.billed_usd)
        )
    assert len(bills) > 2
    assert all(0.95 < billed_usd <= 1.05 for _, billed_usd in bills[:-1])
    assert bills[-1][1] <= 1.05
    assert len(server.calls) == 90 + 30


def test_timed_out_request_counts_as_billed(tmp_path, server):
    server.get_output_tokens = lambda call: 1000
    server.get_delay_s = lambda call, output_tokens: 5 * (len(server.calls) % 2)
    project = configure_pricing(
        create_workspace(tmp_path, server, "openai", timeout_s=0.3), "openai"
    )
    assert run_workspace(project, max_spend=0.85).exit_code == 3
    assert 0.5 < server.billed_usd <= 0.85


def test_timed_out_and_throttled_calls_do_not_deadlock(tmp_path, server):
    server.get_delay_s = lambda call, output_tokens: 5 * (len(server.calls) == 1)
    server.get_fault = lambda call: len(server.calls) in (2, 3) and Fault(429, retry_after=0.6)
    config = {"cases": 2, "timeout_s": 0.4, "retries": 1, "concurrency": 2}
    project = configure_pricing(create_workspace(tmp_path, server, "openai", **config), "openai")
    options = ("--max-spend", 0.25, "--config", project.config_path)
    assert run_command_in_subprocess("run", *options, timeout=40).code == 10


def test_timeout_without_retry_reserves_no_additional_budget(tmp_path, server):
    server.get_output_tokens = lambda call: 1000
    server.get_delay_s = lambda call, output_tokens: 5 * (len(server.calls) == 6)
    config = {"cases": 3, "timeout_s": 0.4, "retries": 0, "concurrency": 1}
    project = configure_pricing(create_workspace(tmp_path, server, "openai", **config), "openai")
    assert run_workspace(project, max_spend=0.65).halted is None


def test_infinite_cap_is_usage_error(tmp_path):
    outcome = Workspace(tmp_path).run_command("run", "--max-spend", "inf")
    assert (outcome.code, "--max-spend" in outcome.err) == (2, True)


VARIABLE_USAGE_APP = """
import itertools, time
from pathlib import Path

call_counter = itertools.count()

def run(inputs, model, prompt):
    tokens = 1000 if next(call_counter) >= 20 else 10
    with (Path(__file__).parent / "calls.log").open("a") as log:
        log.write(f"{tokens}\\n")
    time.sleep(tokens / 50_000)
    return {"answer": str(inputs["n"] * 2), "usage": {"input_tokens": 5, "output_tokens": tokens}}
"""


def test_function_target_respects_cap_when_usage_grows_100x(tmp_path):
    project = Workspace(tmp_path, 30, VARIABLE_USAGE_APP, concurrency=64)
    project.write_file("pricing.yaml", f"old: {PRICE}\nnew: {PRICE}")
    assert run_workspace(project, max_spend=3).exit_code == 3
    assert 2.9 <= sum(map(int, project.drain_call_log())) / 10_000 <= 3


def test_resumed_run_estimates_new_model_cost_from_cached_usage(tmp_path):
    project = Workspace(tmp_path, 10)
    project.write_file("pricing.yaml", "old: {input: 1000, output: 0}")  # $0.10 a call
    run_workspace(project, max_calls=1)
    assert len(project.drain_call_log()) == 1
    assert (run_workspace(project, max_spend=0.09).exit_code, project.drain_call_log()) == (3, [])


@pytest.mark.parametrize(
    ("cap_usd", "exit_code", "batch_sizes"),
    [(0.5, 3, [10, 5, 2]), (1.6, 10, [32, 16, 8, 4]), (3, 10, [60])],
)
def test_cap_splits_run_into_expected_batch_sizes(
    tmp_path, server, vendor, cap_usd, exit_code, batch_sizes
):
    server.get_output_tokens = lambda call: 500
    project = configure_pricing(create_workspace(tmp_path, server, vendor, ("old", "old")), vendor)
    assert run_workspace(project, batch=True, max_spend=cap_usd).exit_code == exit_code
    assert server.batch_sizes == batch_sizes
    assert server.billed_usd <= cap_usd


def test_batch_run_completes_when_token_limit_far_exceeds_usage(tmp_path, server):
    project = configure_pricing(
        create_workspace(tmp_path, server, "anthropic", ("old", "old")), "anthropic"
    )
    assert run_workspace(project, batch=True, max_spend=0.65).halted is None
    assert len(server.batches) == 5


def test_batch_run_just_under_cap_completes_in_at_most_five_batches(tmp_path, server):
    server.get_output_tokens = lambda call: 700
    project = configure_pricing(create_judged_workspace(tmp_path, server, "anthropic"), "anthropic")
    assert run_workspace(project, batch=True, max_spend=3.3).halted is None
    assert server.billed_usd == pytest.approx(3.15)
    assert server.batch_sizes[:2] == [30, 30]
    assert len(server.batch_sizes) <= 5


def test_insufficient_cap_halts_without_submitting_small_batches(tmp_path, server):
    server.get_output_tokens = lambda call: 300
    project = configure_pricing(
        create_workspace(tmp_path, server, "anthropic", ("old", "old")), "anthropic"
    )
    assert run_workspace(project, batch=True, max_spend=0.8).exit_code == 3
    assert len(server.batches) == 3


@pytest.mark.parametrize(("output_tokens", "cap_usd"), [(300, 1.05), (50, 0.3)])
def test_sufficient_cap_completes_batch_run(tmp_path, server, output_tokens, cap_usd):
    server.get_output_tokens = lambda call: output_tokens
    project = configure_pricing(
        create_workspace(tmp_path, server, "anthropic", ("old", "old")), "anthropic"
    )
    assert run_workspace(project, batch=True, max_spend=cap_usd).halted is None
    assert 3 < len(server.batches) < 20


def test_judge_usage_is_not_projected_from_target_usage(tmp_path, server):
    server.get_output_tokens = lambda call: 900 if call.model in ARM_MODELS else 10
    project = configure_pricing(create_judged_workspace(tmp_path, server, "anthropic"), "anthropic")
    project.update_config(judge=project.config["judge"] | {"params": {"max_tokens": 4000}})
    assert run_workspace(project, batch=True, max_spend=3.5).halted is None


def test_dry_run_batch_cap_yields_single_batch(tmp_path, server):
    project = configure_pricing(
        create_workspace(tmp_path, server, "anthropic", ("old", "old")), "anthropic"
    )
    project.write_file("pricing.yaml", "old: {input: 0, output: 100.1}")  # $3.003 in all
    stdout = project.run_command("run", "--dry-run", "--batch").out
    run_workspace(project, batch=True, max_spend=float(stdout.split("About $")[1].split()[0]))
    assert server.batch_sizes == [60]


def test_slow_target_and_evaluator_yield_single_judge_batch(tmp_path, server):
    app = "import time" + APP.replace("    wrong =", "    time.sleep(0.25)\n    wrong =")
    app += "def slow(outputs): return time.sleep(0.25) or True"
    config = {"evaluators": ["correctness", "app:slow"], "metrics": {"primary": "correctness"}}
    project = Workspace(tmp_path, 3, app, repeats=1, concurrency=2, **config)
    project.update_config(judge=build_judge_config(server))
    run_workspace(project, batch=True)
    assert server.batch_sizes == [3]


@pytest.mark.parametrize("status", [429, 500])
def test_failing_batch_items_are_retried_together_up_to_limit(tmp_path, server, status):
    def select_fault(call):
        n = int(call.text)
        is_first = sum(previous_call.text == call.text for previous_call in server.calls) <= 2
        return Fault(status) if n == 0 or (n < 4 and is_first) else None

    server.get_fault = select_fault
    run_workspace(create_workspace(tmp_path, server, "openai", ("old", "old")), batch=True)
    assert server.batch_sizes == [60, 8, 2]


@pytest.mark.parametrize("reply", [Fault(400, "too long"), MockResponse("{", "cut_off")])
def test_minority_of_judge_batch_failures_does_not_halt_run(tmp_path, server, reply):
    server.get_fault = lambda call: len(server.calls) > 200 + 70 and reply
    project = create_judged_workspace(tmp_path, server, "openai", cases=100)
    assert "The judge gives no" not in (run_workspace(project, batch=True).halted or "")


def test_halted_run_submits_no_judge_batch(tmp_path, server):
    server.get_fault = lambda call: call.model == "new" and Fault(503)
    assert (
        run_workspace(
            create_judged_workspace(tmp_path, server, "openai", retries=1), batch=True
        ).exit_code
        == 3
    )
    assert server.batch_sizes == [30, 30, 30]


def test_batch_submission_with_lost_response_counts_against_cap(tmp_path, server):
    server.get_output_tokens, server.on_batch = lambda call: 1000, lambda accepted: Fault(504)
    project = configure_pricing(create_workspace(tmp_path, server, "openai", retries=0), "openai")
    assert run_workspace(project, batch=True, max_spend=0.2).exit_code == 3
    assert 0 < server.billed_usd <= 0.2


def kill_during_batch_polling(project, server, *options):
    server.hold_batches = True
    process = subprocess.Popen(build_command_line("run", *options, "--config", project.config_path))
    while process.poll() is None:
        if any("batch-0" in path for path in server.paths):
            process.kill()
        time.sleep(0.02)
    server.hold_batches = False


def test_restart_collects_batch_under_any_cap_and_resubmits_only_within_cap(tmp_path, server):
    project = configure_pricing(
        create_workspace(tmp_path, server, "anthropic", ("old", "old")), "anthropic"
    )
    kill_during_batch_polling(project, server, "--batch")
    for item in server.batches[0].results[:10]:
        item["result"] = {"type": "expired"}
    report = run_workspace(project, batch=True, max_spend=0)
    assert (report.exit_code, report.calls.target, server.batch_sizes) == (3, 50, [60])
    report = run_workspace(project, batch=True)
    assert (report.halted, report.calls.cached, server.batch_sizes) == (None, 50, [60, 10])
