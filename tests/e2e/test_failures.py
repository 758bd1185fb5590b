"""Target exceptions and timeouts, provider outages, and spend caps."""

import textwrap

import pytest

from tests.support.projects import APP, Workspace
from tests.support.runs import load_run_results, run_workspace
from upgrade_pipeline.errors import UsageError

PRICES = "old: {input: 1000, output: 0}\nnew: {input: 1000, output: 0}\n"  # $0.10 a call
APP_PREAMBLE = """
import asyncio, os, sys, time
from pathlib import Path

def build_http_error(code, message="no"):
    error = Exception(message)
    error.status_code = code
    return error

def is_fixed():
    # Stands for a remote service: unlike os.stat, os.statvfs records no dependency.
    try:
        return bool(os.statvfs("fixed"))
    except FileNotFoundError:
        return False
"""


def build_faulty_app(fault, def_keyword="def"):
    """Return the doubling app's source with `fault` inserted after the call is logged."""
    lines = textwrap.indent(textwrap.dedent(fault).strip(), "    ")
    body = APP.replace("    wrong =", f"    n = inputs['n']\n{lines}\n    wrong =")
    return APP_PREAMBLE + body.replace("def run", f"{def_keyword} run")


def collect_errors(project, report):
    calls = load_run_results(project, report).calls.drop_nulls("error")
    return set(calls.select("arm", "example_id", "status", "error").rows())


def test_candidate_exceptions_on_subset_of_cases_block_release(tmp_path):
    app = build_faulty_app("if model == 'new' and n % 10 == 0: raise KeyError('too hard')")
    project = Workspace(tmp_path, cases=100, app=app)
    report = run_workspace(project)
    assert report.verdict == "dont_ship"
    assert report.best.metrics[0].candidate == pytest.approx(0.9)
    assert "too hard" in report.best.flips[0].comment


@pytest.mark.parametrize(
    ("def_keyword", "fault", "message"),
    [
        ("def", "time.sleep(30)", "timed out"),
        ("async def", "await asyncio.sleep(30)", "timed out"),
        ("def", "sys.exit(3)", "SystemExit: 3"),
        ("async def", "sys.exit(3)", "SystemExit: 3"),
        ("async def", "raise asyncio.CancelledError", "CancelledError"),
        ("def", "next(iter([]))", "StopIteration"),
        ("def", "raise ValueError('cut at ' + chr(0xD83D))", "ValueError: cut at ?"),
        ("def", "raise type('Unprintable', (Exception,), {'__str__': None})()", "Unprintable"),
        ("def", "raise type('Panic', (BaseException,), {})('at lib.rs')", "Panic: at lib.rs"),
        ("def", "return 'text'", "returned str, not a dict"),
        ("def", "return {'answer': 'x' * 100_000_000}", "the limit is 8 MB"),
    ],
)
def test_target_fault_fails_only_its_call_and_run_completes(tmp_path, def_keyword, fault, message):
    app = build_faulty_app(f"if (model, n) == ('new', 1): {fault}", def_keyword)
    timeout = 0.5 if "sleep" in fault else 60
    project = Workspace(tmp_path, cases=5, app=app, timeout_s=timeout, repeats=1)
    [(arm, case_id, status, error)] = collect_errors(project, run_workspace(project))
    assert (arm, case_id, status) == ("candidate", "q1", "failed")
    assert message in error


def test_async_target_blocking_event_loop_times_out_only_its_call(tmp_path):
    fault = "await asyncio.sleep(0.02 * n)\nif (model, n) == ('new', 1): time.sleep(30)"
    project = Workspace(tmp_path, 5, build_faulty_app(fault, "async def"), timeout_s=0.5, repeats=1)
    assert [error[:3] for error in collect_errors(project, run_workspace(project))] == [
        ("candidate", "q1", "failed")
    ]


def test_failed_call_stands_on_rerun_for_the_verdict_and_gates(tmp_path):
    app = build_faulty_app("if (model, n) == ('new', 1) and not is_fixed(): raise ValueError")
    project = Workspace(tmp_path, cases=10, app=app, gates={"critical": ["odd"]})
    run_workspace(project)
    project.write_file("fixed", "")
    report = run_workspace(project)
    assert report.calls.target == 0
    assert report.best.metrics[0].candidate == pytest.approx(0.9)
    assert report.best.gates[0].cases == ["q1"]


def test_gates_ignore_prior_exceptions_when_every_arm_call_failed(tmp_path):
    app = build_faulty_app("if model == 'new' and not is_fixed(): raise ValueError")
    project = Workspace(tmp_path, cases=10, app=app, gates={"critical": ["odd"]})
    assert run_workspace(project).verdict == "dont_ship"
    project.write_file("fixed", "")
    assert run_workspace(project).best.gates[0].passed


def test_outage_yields_no_verdict_and_rerun_executes_only_missing_calls(tmp_path):
    app = build_faulty_app(
        "if model == 'new' and n % 2 and not is_fixed(): raise build_http_error(503)"
    )
    project = Workspace(tmp_path, cases=40, app=app, retries=0)
    report = run_workspace(project)
    assert (report.verdict, report.exit_code) == ("incomplete", 3)
    answered = load_run_results(project, report).calls.filter(status="ok").height
    project.write_file("fixed", "")
    assert run_workspace(project).calls.target == 240 - answered


def test_chained_server_error_is_classified_as_transient(tmp_path):
    fault = "if (model, n) == ('new', 1): raise RuntimeError('lookup') from build_http_error(500)"
    project = Workspace(tmp_path, cases=5, app=build_faulty_app(fault), retries=1, repeats=1)
    assert [error[2] for error in collect_errors(project, run_workspace(project))] == ["missing"]
    assert project.drain_call_log().count("new 1") == 2


def test_failing_baseline_halts_run_and_reports_first_error(tmp_path):
    project = Workspace(
        tmp_path, 500, build_faulty_app("if model == 'old': raise OSError('no index')")
    )
    report = run_workspace(project)
    assert report.verdict == "incomplete"
    assert "no index" in report.halted
    assert len(project.drain_call_log()) < 50


def test_rejected_parameter_halts_run_within_first_calls(tmp_path):
    fault = "if model == 'new': raise build_http_error(400, 'temperature is not supported')"
    project = Workspace(tmp_path, cases=500, app=build_faulty_app(fault))
    with pytest.raises(UsageError, match="temperature"):
        run_workspace(project)
    assert len(project.drain_call_log()) < 30


@pytest.mark.parametrize(
    "error", ["build_http_error(401)", "build_http_error(429, 'insufficient_quota')"]
)
def test_auth_or_quota_error_halts_run_without_retry(tmp_path, error):
    project = Workspace(tmp_path, cases=100, app=build_faulty_app(f"raise {error}"), concurrency=4)
    assert run_workspace(project).verdict == "incomplete"
    assert len(project.drain_call_log()) <= 4


@pytest.mark.parametrize("cap_usd", [0, 1.0, 3.33])
def test_spend_cap_is_not_exceeded_and_rerun_completes(tmp_path, cap_usd):
    project = Workspace(tmp_path, cases=10, app=APP.replace('": 100', '": 5'))
    project.write_file("pricing.yaml", PRICES.replace("1000", "20000"))
    report = run_workspace(project, max_spend=cap_usd)
    call_count = len(project.drain_call_log())
    assert report.verdict == "incomplete"
    assert cap_usd - 0.1 < call_count * 0.1 + 1e-9 < cap_usd + 1e-6
    assert run_workspace(project).calls.target == 60 - call_count


def test_only_first_call_with_unknown_cost_can_exceed_spend_cap(tmp_path):
    project = Workspace(tmp_path, cases=10)
    project.write_file("pricing.yaml", PRICES)
    assert run_workspace(project, max_spend=0.004).verdict == "incomplete"
    assert len(project.drain_call_log()) == 1


def test_spend_cap_equal_to_run_cost_does_not_halt(tmp_path):
    project = Workspace(tmp_path, cases=10)
    project.write_file("pricing.yaml", PRICES)
    assert run_workspace(project, max_spend=6).halted is None


def test_unpriced_model_is_budgeted_at_highest_known_price(tmp_path):
    project = Workspace(tmp_path, cases=10)
    project.write_file(
        "pricing.yaml", "old: {input: 1000, output: 0}\nexpensive: {input: 9000, output: 0}"
    )
    report = run_workspace(project, max_spend=5)
    calls = [call.split()[0] for call in project.drain_call_log()]
    assert 4 < calls.count("old") * 0.1 + calls.count("new") * 0.9 <= 5.001
    assert report.spend.target_usd is None


def test_max_calls_limits_call_count(tmp_path):
    project = Workspace(tmp_path, cases=10, max_calls=7)
    assert run_workspace(project).verdict == "incomplete"
    assert len(project.drain_call_log()) == 7


def test_arms_are_interleaved_in_alternating_order(tmp_path):
    project = Workspace(tmp_path, cases=4, concurrency=1, repeats=1)
    run_workspace(project)
    models, numbers = zip(*map(str.split, project.drain_call_log()), strict=True)
    assert models == ("old", "new", "new", "old") * 2
    assert numbers[::2] == numbers[1::2]


def test_slow_call_does_not_block_other_calls(tmp_path):
    # The slow call returns only after all other calls have started.
    fault = """
    log = Path(__file__).parent / "calls.log"
    while len(log.read_text().splitlines()) < 40 and log.read_text().startswith(f"{model} {n}\\n"):
        time.sleep(0.01)
    """
    project = Workspace(
        tmp_path, 20, build_faulty_app(fault), concurrency=2, repeats=1, timeout_s=20
    )
    assert collect_errors(project, run_workspace(project)) == set()


def test_duplicate_evaluator_key_raises_usage_error(tmp_path):
    project = Workspace(tmp_path, cases=100, evaluators=["exact_match", "checks:strict"])
    project.write_file(
        "checks.py", "def strict(outputs): return {'key': 'exact_match', 'score': 0}"
    )
    with pytest.raises(UsageError, match='two evaluators return a score named "exact_match"'):
        run_workspace(project)
    assert len(project.drain_call_log()) < 100
