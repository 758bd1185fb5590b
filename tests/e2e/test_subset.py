"""`run --only`."""

import pytest

from tests.support.projects import Workspace, build_doubling_cases
from tests.support.runs import run_workspace

pytestmark = pytest.mark.slow

SIGN_OFF = ("--by", "tester", "--reason", "a test")


def create_regressed_workspace(directory, **config):
    """Return a project in which every fifth of 40 cases has regressed."""
    workspace = Workspace(directory, 40, repeats=1, candidate={"model": "wrong-5"}, **config)
    assert run_workspace(workspace).verdict == "dont_ship"
    workspace.drain_call_log()
    return workspace


def test_fix_runs_on_the_regressed_cases_and_the_full_run_reuses_them(tmp_path):
    workspace = create_regressed_workspace(tmp_path, gates={"min_pass": 0.9})
    workspace.update_config(candidate={"model": "fixed"})
    estimate = workspace.run_command("run", "--only", "regressed", "--dry-run", "--json").json
    assert (estimate["examples"], estimate["calls"]["target"]) == (8, 8)

    result = workspace.run_command("run", "--only", "regressed")
    assert result.code == 3
    assert "Partial run" in result.out
    assert "8 recovered on exact_match and 0 did not" in " ".join(result.out.split())
    assert set(workspace.drain_call_log()) == {f"fixed {n}" for n in range(0, 40, 5)}
    for arguments in ((), ("--finish",), ("--arm", "baseline")):
        refusal = workspace.run_command("promote", *arguments, *SIGN_OFF)
        assert refusal.code == 2
        assert "--only" in refusal.err

    run_workspace(workspace)
    assert set(workspace.drain_call_log()) == {f"fixed {n}" for n in range(40) if n % 5}


def test_second_attempt_uses_the_cases_of_the_last_verdict(tmp_path):
    workspace = create_regressed_workspace(tmp_path)
    first = run_workspace(workspace, only="regressed", candidate_models=["wrong-10"])
    second = run_workspace(workspace, only="regressed", candidate_models=["fixed"])
    assert "4 recovered on exact_match and 4 did not" in first.best.reasons[0].message
    assert second.subset == first.subset


@pytest.mark.parametrize("options", [{"mode": "regression"}, {"candidate_models": ["a", "b"]}])
def test_slice_gives_no_ship_even_if_it_is_the_whole_dataset(tmp_path, options):
    cases = [case | {"tags": ["all"]} for case in build_doubling_cases(20)]
    report = run_workspace(Workspace(tmp_path, cases, repeats=1), only="ALL", **options)
    assert {candidate.verdict for candidate in report.candidates} == {"incomplete"}
    assert (report.exit_code, report.best.metrics[0].n) == (3, 20)


def test_slice_against_a_promoted_baseline_calls_only_its_cases(tmp_path):
    workspace = Workspace(tmp_path, 20, repeats=1, gates={"critical": ["even"]})
    run_workspace(workspace)
    assert workspace.run_command("promote", *SIGN_OFF).code == 0
    workspace.update_config(baseline="promoted", candidate={"model": "wrong-5"})
    workspace.drain_call_log()
    report = run_workspace(workspace, only="odd")
    assert set(workspace.drain_call_log()) == {f"wrong-5 {n}" for n in range(1, 20, 2)}
    assert (report.calls.planned, report.stopped_early, report.deleted_cases) == (20, False, [])
    assert '10 cases in the slice "odd", 2 regressed' in report.best.reasons[0].message


@pytest.mark.parametrize(
    ("selector", "message"), [("regressed", "earlier comparison"), ("evn", '"even"'), ("", "slice")]
)
def test_selector_without_cases_is_refused_before_any_call(tmp_path, selector, message):
    workspace = Workspace(tmp_path)
    result = workspace.run_command("run", "--only", selector)
    assert (result.code, workspace.drain_call_log()) == (2, [])
    assert message in result.err
