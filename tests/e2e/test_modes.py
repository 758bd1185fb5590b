"""`--mode`, and advice that holds when it is followed."""

import pytest

from tests.support.projects import Workspace, build_doubling_cases

pytestmark = pytest.mark.slow

NOISY_APP = """
import random
from pathlib import Path

def run(inputs, model, prompt):
    is_right = random.random() < float(Path("pass_rate.txt").read_text())
    return {"answer": str(inputs["n"] * 2) if is_right else "-"}
"""
# The first call fails on 8 cases against the baseline's 4: a delta just beyond the margin.
BORDERLINE_APP = """
called = set()

async def run(inputs, model, prompt):
    is_first_call = (model, inputs["n"]) not in called
    called.add((model, inputs["n"]))
    is_wrong = is_first_call and inputs["n"] in (range(8) if model == "new" else range(8, 12))
    return {"answer": "-" if is_wrong else str(inputs["n"] * 2)}
"""


def get_codes(report):
    return [reason["code"] for reason in report["candidates"][0]["reasons"]]


@pytest.mark.parametrize(
    ("model", "mode", "exit_code"), [("new", "upgrade", 10), ("old", "regression", 0)]
)
def test_auto_mode_depends_on_whether_the_models_differ(tmp_path, model, mode, exit_code):
    workspace = Workspace(tmp_path, candidate={"model": model, "prompt": "prompt.txt"})
    workspace.write_file("prompt.txt", "Double it.")
    result = workspace.run_command("run", "--mode", "auto", "--json")
    assert (result.json["mode"], result.code) == (mode, exit_code)


def test_unrelated_change_is_no_change_and_a_data_change_is_compared(tmp_path):
    workspace = Workspace(tmp_path, app=NOISY_APP, candidate={"model": "old"})
    workspace.write_file("pass_rate.txt", "0.7")
    base = workspace.commit_all()
    options = ("run", "--mode", "auto", "--baseline-ref", base, "--json")
    workspace.write_file("README.md", "Documentation only.")
    workspace.commit_all()
    report = workspace.run_command(*options).json
    assert (report["verdict"], get_codes(report)) == ("ship", ["no_change"])
    workspace.update_config(gates={"min_pass": 0.99, "max_drop": 0})
    assert get_codes(workspace.run_command(*options).json) == ["gate_min_pass", "no_change"]
    workspace.update_config(gates={})
    workspace.write_file("pass_rate.txt", "0")
    assert workspace.run_command(*options).code == 20


@pytest.mark.parametrize(("extra_repeats", "verdict"), [(0, "ship_with_caveats"), (2, "ship")])
def test_regression_mode_adds_repeats_close_to_the_margin(tmp_path, extra_repeats, verdict):
    decision = {"mode": "regression", "extra_repeats": extra_repeats}
    workspace = Workspace(tmp_path, cases=60, app=BORDERLINE_APP, decision=decision)
    report = workspace.run_command("run", "--json").json
    assert (report["verdict"], report["calls"]["target"]) == (verdict, 120 * (3 + extra_repeats))


@pytest.mark.parametrize("case_count", [100, 400])
def test_advised_margin_gives_a_ship(tmp_path, case_count):
    arms = {"baseline": {"model": "wrong-41"}, "candidate": {"model": "wrong-37"}}
    workspace = Workspace(tmp_path, cases=case_count, repeats=2, **arms)
    advice = workspace.run_command("run", "--json").json["candidates"][0]["advice"]
    workspace.update_config(decision={"primary_margin": advice["supported_margin"]})
    assert workspace.run_command("run").code == 0


def test_advised_case_count_gives_a_ship_and_no_absurd_margin_is_advised(tmp_path):
    workspace = Workspace(tmp_path, cases=5)
    advice = workspace.run_command("run", "--json").json["candidates"][0]["advice"]
    assert advice["supported_margin"] is None
    workspace.write_cases(build_doubling_cases(5 + advice["more_examples"]))
    assert workspace.run_command("run").code == 0
