"""Several candidates through the command line."""

from collections import Counter

import polars as pl
import pytest

import upgrade_pipeline
from tests.support.projects import APP, Workspace, run_command

pytestmark = pytest.mark.slow

PRICES = {"old": 10, "wrong-2": 1, "rejected": 1, "cheap": 2, "costly": 8}
REJECTING_APP = APP.replace(
    "    wrong =",
    """    if model == "rejected":
        raise type("BadRequest", (Exception,), {"status_code": 400})("unknown parameter")
    wrong =""",
)


@pytest.fixture
def workspace(tmp_path):
    project = Workspace(tmp_path, cases=600, app=REJECTING_APP, repeats=1, candidate=None)
    lines = (f"{model}: {{input: {price}, output: 0}}\n" for model, price in PRICES.items())
    project.write_file("pricing.yaml", "".join(lines))
    return project


def get_verdicts(report):
    return {candidate["model"]: candidate["verdict"] for candidate in report["candidates"]}


def test_repeated_option_selects_the_cheapest_safe_model_and_skips_the_rest(workspace):
    options = [f"--candidate-model={model}" for model in ("costly", "cheap", "wrong-2")]
    estimate = workspace.run_command("run", *options, "--dry-run", "--json").json
    report = workspace.run_command("run", *options, "--json").json
    assert get_verdicts(report) == {"costly": "not_run", "cheap": "ship", "wrong-2": "dont_ship"}
    assert (report["recommended"], report["objective"]) == ("cheap", "cost")
    call_counts = Counter(line.split()[0] for line in workspace.drain_call_log())
    assert (call_counts["costly"], call_counts["wrong-2"]) == (8, 50)
    low_usd, high_usd = estimate["selection_cost_range_usd"]
    assert low_usd < estimate["cost_range_usd"][0] / 3 < high_usd
    query = "select count(*) as n from scores where status = 'missing'"
    assert workspace.run_command("sql", query, "--json").json == [{"n": 0}]
    refusal = workspace.run_command("promote", "--arm=costly", "--by=owner", "--reason=Cheaper")
    assert (refusal.code, "--full" in refusal.err) == (2, True)
    assert workspace.run_command("promote", "--finish", "--by=owner", "--reason=Cheaper").code == 0
    assert {line.split()[0] for line in workspace.drain_call_log()} == {"old", "cheap"}


@pytest.mark.parametrize("options", [[], ["--full"]])
def test_broken_arm_does_not_stop_the_others(workspace, options):
    workspace.update_config(candidates={"hosted": {"model": ["rejected", "cheap"]}})
    result = workspace.run_command("run", "--json", *options)
    assert (result.code, result.json["recommended"]) == (0, "hosted/cheap")
    assert get_verdicts(result.json)["rejected"] == "incomplete"
    assert "unknown parameter" in result.json["candidates"][0]["reasons"][0]["message"]
    assert result.json["stopped_early"] == (not options)
    assert sum(line.startswith("rejected") for line in workspace.drain_call_log()) < 20


def test_grid_combines_each_model_with_each_prompt(workspace):
    for name in ("a", "b"):
        workspace.write_file(f"prompts/{name}.txt", name)
    grid = {"model": ["cheap", "costly"], "prompt": ["prompts/a.txt", "prompts/b.txt"]}
    workspace.update_config(candidates={"grid": grid, "single": {"model": "wrong-2"}})
    lines = workspace.run_command("run", "--dry-run", "--json").json["lines"]
    assert [line["name"] for line in lines] == [
        "baseline",
        *(f"grid/{model}/{name}.txt" for model in ("cheap", "costly") for name in "ab"),
        "single",
    ]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"candidates": {"baseline": {"model": "cheap"}}}, "already in use"),
        ({"candidates": {"a": {"model": []}}}, "candidates.a.model"),
        (
            {"candidates": {"a": {"model": "b"}}, "candidate": {"model": "c"}},
            "replaces `candidate`",
        ),
    ],
)
def test_invalid_candidates_name_the_key(workspace, config, expected):
    workspace.update_config(**config)
    result = workspace.run_command("run")
    assert (result.code, expected in result.err) == (2, True)


def test_recorded_results_take_several_candidates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = {"old": (3, 0), "bad": (1, 100), "cheap": (2, 0), "costly": (3, 0)}
    frame = pl.DataFrame(
        {"id": index, "model": model, "cost_usd": cost, "correct": index >= failing_count}
        for model, (cost, failing_count) in models.items()
        for index in range(400)
    )
    frame.write_csv("results.csv")
    candidates = ["costly", "bad", "cheap"]
    options = [f"--candidate={model}" for model in candidates]
    printed = run_command("compare", "results.csv", "--baseline=old", *options, "--json").json
    returned = upgrade_pipeline.compare(frame, baseline="old", candidate=candidates)
    assert printed["recommended"] == returned.recommended == "cheap"
    assert get_verdicts(printed) == {"costly": "ship", "bad": "dont_ship", "cheap": "ship"}
