"""Compare --dry-run estimates with the actual cost of the subsequent run."""

import pytest

from tests.support.judging import JUDGE_MODELS, build_grade_json, grade_by_reference
from tests.support.projects import APP, Workspace, build_doubling_cases
from tests.support.provider import MockResponse, ProviderServer
from tests.support.runs import run_workspace
from tests.targets.test_chat import create_judged_workspace, create_workspace

PRICES = "".join(
    f"{model}: {{input: 2, output: 8}}\n" for model in ("old", "new", JUDGE_MODELS["openai"])
)


def respond_to_call(call):
    if call.model in ("old", "new"):
        is_incorrect = call.model == "new" and int(call.text) % 2
        return MockResponse(
            "no idea" if is_incorrect else str(int(call.text) * 2), usage=(10, 0, 12)
        )
    text = build_grade_json("tie") if "first_answer" in call.text else grade_by_reference(call)
    return MockResponse(text, usage=(250, 0, 30))


@pytest.fixture
def server():
    with ProviderServer(respond_to_call) as provider_server:
        yield provider_server


@pytest.fixture
def project(tmp_path, server):
    pairwise = {"pairwise": {"enabled": True, "sample": 10}}
    project = create_judged_workspace(tmp_path, server, "openai", repeats=3, behavior=pairwise)
    project.write_file("pricing.yaml", PRICES)
    return project


def execute_dry_run(project, *options):
    return project.run_command("run", "--dry-run", "--json", *options).json


def compute_total_usd(report):
    return report.spend.target_usd + (report.spend.judge_usd or 0)


def test_estimated_range_contains_actual_cost_and_is_zero_after_run(project):
    initial_estimate, text = execute_dry_run(project), project.run_command("run", "--dry-run").out
    report = run_workspace(project)
    low_usd, high_usd = initial_estimate["cost_range_usd"]
    assert low_usd < compute_total_usd(report) < high_usd
    assert report.calls.judge <= initial_estimate["calls"]["judge"]
    assert "guessed" in text
    assert " to $" in text.splitlines()[-1]
    final_estimate = execute_dry_run(project)
    assert (final_estimate["calls"]["judge"], final_estimate["cost_usd"]) == (0, 0)
    assert final_estimate["lines"][-1]["cached"] == report.calls.judge


def test_judge_estimate_is_exact_when_outputs_are_cached(project):
    run_workspace(project)
    cases = build_doubling_cases(30)
    for case in cases[:12]:
        case["outputs"]["answer"] += "!"
    del cases[12]["outputs"]
    project.write_cases(cases)
    estimate, report = execute_dry_run(project), run_workspace(project)
    assert estimate["calls"]["judge"] == report.calls.judge >= 18
    assert estimate["cost_range_usd"] == pytest.approx([compute_total_usd(report)] * 2)


def test_estimate_after_code_change_uses_previous_comparison(tmp_path):
    project = Workspace(tmp_path, 5)
    project.write_file("pricing.yaml", PRICES)
    run_workspace(project)
    project.write_file("app.py", APP + "# Changed.")
    assert execute_dry_run(project)["cost_usd"] == pytest.approx(
        compute_total_usd(run_workspace(project))
    )


def test_estimate_respects_max_tokens_and_batch_cap_avoids_splitting(tmp_path, server):
    project = create_workspace(tmp_path, server, "anthropic")
    token_limit = {"params": {"max_tokens": 12}}
    project.update_config(
        **{arm: project.config[arm] | token_limit for arm in ("baseline", "candidate")}
    )
    estimate = execute_dry_run(project, "--batch")
    report = run_workspace(project, batch=True, max_spend=estimate["batch_cap_usd"])
    assert (report.halted, len(server.batches)) == (None, 2)
    assert estimate["cost_range_usd"][1] == pytest.approx(compute_total_usd(report), rel=0.2)


@pytest.mark.parametrize(("extra_body", "exit_code"), [(None, 0), ("top_k", 2)])
def test_extra_body_accepts_null_and_rejects_string(tmp_path, server, extra_body, exit_code):
    project = create_workspace(tmp_path, server, "openai")
    params = {"params": {"extra_body": extra_body}}
    project.update_config(candidate=project.config["candidate"] | params)
    assert project.run_command("run", "--dry-run").code == exit_code
