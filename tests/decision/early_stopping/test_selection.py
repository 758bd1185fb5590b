import numpy as np
import pytest

from tests.support.replay import (
    build_cases,
    build_full_results,
    build_replay_report,
    replay_with_selection,
)
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.reporting.renderers.markdown import GITHUB_COMMENT_LIMIT, render_markdown
from upgrade_pipeline.reporting.views import selection

CASE_COUNT = 1000
DIFFICULTY = np.random.default_rng(0).permutation(CASE_COUNT)[:, None] / CASE_COUNT


def build_grid(candidates, baseline_rate=0.7, cases=None, repeats=1):
    """`candidates` maps a name to its pass rate, cost and latency. Harder cases fail first."""
    arms = {"baseline": (baseline_rate, 0.01, 1.0), **candidates}
    rates, costs, latencies = (
        np.broadcast_to(np.array(values)[:, None, None], (len(arms), CASE_COUNT, repeats))
        for values in zip(*arms.values(), strict=True)
    )
    scores = {"right": rates > DIFFICULTY}
    cases = build_cases(CASE_COUNT) if cases is None else cases
    return build_full_results(cases, scores, list(arms), cost_usd=costs, latency_s=latencies)


def build_policy(objective="cost", **sections):
    return Policy(
        metrics={"primary": "right"},
        selection={"objective": objective},
        traffic={"monthly_queries": 100_000},
        **sections,
    )


def get_verdicts(report):
    return {candidate.arm: candidate.verdict for candidate in report.candidates}


CANDIDATES = {
    "bad": (0.3, 0.001, 0.1),
    "cheap": (0.75, 0.002, 0.9),
    "fast": (0.75, 0.003, 0.2),
    "strong": (0.95, 0.004, 0.8),
}


@pytest.mark.parametrize(
    ("objective", "expected"), [("cost", "cheap"), ("latency", "fast"), ("quality", "strong")]
)
def test_scheduler_makes_the_choice_of_the_grid_with_fewer_calls(objective, expected):
    grid, policy = build_grid(CANDIDATES), build_policy(objective)
    run = replay_with_selection(grid, policy)
    assert run.report.recommended == build_replay_report(grid, policy).recommended == expected
    assert run.report.verdict == "ship"
    assert run.call_fraction < 0.35


def test_cheaper_arm_is_blocked_and_costlier_arms_get_only_the_probe():
    run = replay_with_selection(build_grid(CANDIDATES), build_policy())
    assert get_verdicts(run.report) == {
        "bad": "dont_ship",
        "cheap": "ship",
        "fast": "not_run",
        "strong": "not_run",
    }
    assert run.results.calls.filter(arm="strong").height == 8
    assert all(candidate.metrics[0].missing == 0 for candidate in run.report.candidates)
    assert selection.describe_choice(run.report) == (
        "Choose cheap: the cheapest safe arm of 4 candidates. It saves $800 a month (−80%)."
    )


def test_report_says_when_no_candidate_is_safe():
    grid = build_grid({"a": (0.3, 0.001, 1), "b": (0.5, 0.002, 1)})
    report = replay_with_selection(grid, build_policy()).report
    assert get_verdicts(report) == {"a": "dont_ship", "b": "dont_ship"}
    assert selection.describe_choice(report).startswith("None of the 2 candidates is shown")


def test_winner_runs_every_case_of_a_small_slice():
    tags = ["rare" if index < 15 else "" for index in range(CASE_COUNT)]
    run = replay_with_selection(
        build_grid(CANDIDATES, cases=build_cases(CASE_COUNT, tags)), build_policy()
    )
    assert [(result.name, result.n) for result in run.report.best.slices] == [("rare", 15)]


def test_gate_is_checked_on_every_call_and_moves_the_choice_to_the_next_arm():
    policy = build_policy(gates={"min_pass": 0.9})
    run = replay_with_selection(build_grid(CANDIDATES), policy)
    assert (run.report.recommended, run.report.best.metrics[0].n) == ("strong", CASE_COUNT)
    assert get_verdicts(run.report)["cheap"] == "dont_ship"


def test_interval_is_adjusted_for_the_number_of_candidates():
    grid = build_grid(dict.fromkeys("abcde", (0.69, 0.001, 1)))
    adjusted = build_replay_report(grid, build_policy()).best
    single = build_replay_report(build_grid({"a": (0.69, 0.001, 1)}), build_policy()).best
    assert (single.metrics[0].confidence, single.verdict) == (0.95, "ship")
    assert (adjusted.metrics[0].confidence, adjusted.is_safe) == (0.99, False)


def test_thirty_arms_fit_a_comment_with_a_row_each():
    grid = build_grid(
        {f"m{index}": (0.4 + index / 60, (1 + index) / 5000, 1) for index in range(30)}
    )
    report = build_replay_report(grid, build_policy())
    text = render_markdown(report)
    assert len(text) < GITHUB_COMMENT_LIMIT / 3
    assert all(f"\n| m{index} |" in text for index in range(30))
    assert selection.find_pareto_front(report) == {f"m{index}" for index in range(30)}


def test_clearly_worse_arms_are_blocked_however_wide_the_adjusted_interval():
    grid = build_grid(
        {f"m{index}": (0.45, 0.001, 1) for index in range(9)} | {"safe": (0.8, 0.002, 1)}
    )
    verdicts = get_verdicts(replay_with_selection(grid, build_policy()).report)
    assert verdicts == {f"m{index}": "dont_ship" for index in range(9)} | {"safe": "ship"}
