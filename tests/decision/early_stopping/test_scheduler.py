from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.support.replay import (
    build_cases,
    build_full_results,
    build_provenance,
    build_replay_report,
    replay_with_early_stopping,
)
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.early_stopping.scheduler import EarlyStoppingScheduler

pytestmark = pytest.mark.slow

CASE_COUNT = 600
SHAPE = (CASE_COUNT, 3)
CASES = build_cases(CASE_COUNT, ["a", "b", "c"] * (CASE_COUNT // 3))
POLICY = Policy(metrics={"primary": "right"})
GUARDRAIL_POLICY = Policy(metrics={"primary": "right", "guardrails": ["safe"]})
ONE_PASS_FRACTION = (CASE_COUNT + 2 * 16) / (3 * CASE_COUNT)


def draw_deterministic_scores(rate, seed=0):
    """Return an arm that passes the same cases on every repeat, with probability `rate`."""
    return np.random.default_rng(seed).random((CASE_COUNT, 1)).repeat(3, axis=1) < rate


def draw_stochastic_scores(rate, seed=0):
    return np.random.default_rng(seed).random(SHAPE) < rate


BETTER = {"right": [draw_deterministic_scores(0.6), draw_deterministic_scores(0.8)]}
WORSE = {"right": [draw_deterministic_scores(0.8), draw_deterministic_scores(0.5)]}


def build_statuses(status, baseline=False, candidate=False):
    return [np.where(np.broadcast_to(arm, SHAPE), status, "ok") for arm in (baseline, candidate)]


def restrict_to_repeat(repeat_index, mask):
    """Return `mask` restricted to the repeat `repeat_index`."""
    return mask & (np.arange(3) == repeat_index)


def replay_and_assert_same_verdicts(full_results, policy=POLICY):
    run = replay_with_early_stopping(full_results, policy)
    verdicts = [
        [candidate.verdict for candidate in report.candidates]
        for report in (run.report, build_replay_report(full_results, policy))
    ]
    assert verdicts[0] == verdicts[1]
    return run


def get_reason_codes(run):
    return {reason.code for reason in run.report.best.reasons}


def test_large_regression_is_blocked_on_fraction_of_cases():
    run = replay_and_assert_same_verdicts(build_full_results(CASES, WORSE))
    assert run.report.verdict == "dont_ship"
    assert run.report.early_stop.examples_seen <= CASE_COUNT / 4


@pytest.mark.parametrize(
    "arms", [BETTER["right"], [draw_deterministic_scores(1), draw_deterministic_scores(1)]]
)
def test_ship_requires_exactly_one_pass_over_cases(arms):
    run = replay_and_assert_same_verdicts(build_full_results(CASES, {"right": arms}))
    assert run.report.verdict == "ship"
    assert run.report.early_stop.examples_seen == CASE_COUNT
    assert run.call_fraction == pytest.approx(ONE_PASS_FRACTION)
    assert len(run.rounds) <= 3


def test_lower_is_better_inverts_projection():
    policy = Policy(metrics={"primary": "right", "lower_is_better": ["right"]})
    assert (
        replay_and_assert_same_verdicts(build_full_results(CASES, BETTER), policy).call_fraction
        < ONE_PASS_FRACTION
    )
    assert (
        replay_and_assert_same_verdicts(build_full_results(CASES, WORSE), policy).report.verdict
        == "ship"
    )


def test_a_single_repeat_stops_only_for_a_block():
    worse, better = (
        {"right": [arm[:, :1] for arm in scores["right"]]} for scores in (WORSE, BETTER)
    )
    assert replay_and_assert_same_verdicts(build_full_results(CASES, worse)).call_fraction <= 0.25
    assert replay_and_assert_same_verdicts(build_full_results(CASES, better)).call_fraction == 1


def test_a_delta_at_the_threshold_takes_more_repeats():
    baseline = draw_stochastic_scores(0.7)
    # The baseline's scores permuted, minus a few passes: only noise, and a loss near the noise
    # floor.
    candidate = np.roll(baseline, 1, axis=0) & ~draw_stochastic_scores(0.06, seed=1)
    assert (
        replay_and_assert_same_verdicts(
            build_full_results(CASES, {"right": [baseline, candidate]})
        ).call_fraction
        > 0.6
    )


def test_guardrail_regression_stops_run_despite_improved_primary():
    run = replay_and_assert_same_verdicts(
        build_full_results(
            CASES, BETTER | {"safe": [draw_deterministic_scores(1), draw_deterministic_scores(0.7)]}
        ),
        GUARDRAIL_POLICY,
    )
    assert "guardrail_regressed" in get_reason_codes(run)
    assert run.call_fraction < ONE_PASS_FRACTION


def test_inconclusive_guardrail_prevents_early_stop():
    full_results = build_full_results(
        CASES, BETTER | {"safe": [draw_deterministic_scores(1), draw_stochastic_scores(0.994)]}
    )
    assert replay_with_early_stopping(full_results, POLICY).call_fraction == pytest.approx(
        ONE_PASS_FRACTION
    )
    assert (
        replay_and_assert_same_verdicts(full_results, GUARDRAIL_POLICY).call_fraction
        > ONE_PASS_FRACTION
    )


def test_inconclusive_slice_prevents_early_stop():
    baseline, candidate = draw_deterministic_scores(0.6), draw_deterministic_scores(0.9)
    baseline[:60], candidate[:60] = True, draw_stochastic_scores(0.95)[:60]
    scores = {"right": [baseline, candidate]}
    sliced = build_cases(CASE_COUNT, ["shaky"] * 60 + [""] * (CASE_COUNT - 60))
    assert replay_with_early_stopping(
        build_full_results(build_cases(CASE_COUNT), scores), POLICY
    ).call_fraction == pytest.approx(ONE_PASS_FRACTION)
    assert (
        replay_and_assert_same_verdicts(build_full_results(sliced, scores)).call_fraction
        > ONE_PASS_FRACTION
    )


def draw_values_around(mean, seed):
    return np.random.default_rng(seed).uniform(0.5, 1.5, SHAPE) * mean


@pytest.mark.parametrize(
    ("column", "baseline", "near_limit", "beyond_limit", "code"),
    [
        (
            "refused",
            draw_stochastic_scores(0),
            draw_stochastic_scores(0.03),
            draw_stochastic_scores(0.2),
            "refusals_up",
        ),
        (
            "cut_off",
            draw_stochastic_scores(0),
            draw_stochastic_scores(0.01),
            draw_stochastic_scores(0.2),
            "cut_off_up",
        ),
        (
            "valid",
            draw_stochastic_scores(1),
            draw_stochastic_scores(0.98),
            draw_stochastic_scores(0.8),
            "format_failures_up",
        ),
        (
            "cost_usd",
            draw_values_around(1, 0),
            draw_values_around(1.15, 1),
            draw_values_around(2, 1),
            "cost_up",
        ),
        (
            "length",
            draw_values_around(400, 0),
            draw_values_around(500, 1),
            draw_values_around(900, 1),
            "length_changed",
        ),
    ],
)
def test_measure_near_flag_limit_prevents_early_stop(
    column, baseline, near_limit, beyond_limit, code
):
    assert (
        replay_and_assert_same_verdicts(
            build_full_results(CASES, BETTER, **{column: [baseline, near_limit]})
        ).call_fraction
        > ONE_PASS_FRACTION
    )
    flagged = replay_and_assert_same_verdicts(
        build_full_results(CASES, BETTER, **{column: [baseline, beyond_limit]})
    )
    assert code in get_reason_codes(flagged)
    assert flagged.call_fraction == pytest.approx(ONE_PASS_FRACTION)


def test_run_continues_until_every_candidate_is_conclusive():
    arms = [
        draw_deterministic_scores(0.7),
        draw_deterministic_scores(0.3),
        draw_deterministic_scores(0.9),
    ]
    run = replay_and_assert_same_verdicts(build_full_results(CASES, {"right": arms}))
    assert {candidate.verdict for candidate in run.report.candidates} == {"dont_ship", "ship"}
    assert run.call_fraction == pytest.approx(ONE_PASS_FRACTION)


def test_candidate_with_failed_calls_is_blocked_early():
    status = build_statuses("failed", candidate=draw_deterministic_scores(0.4, seed=1))
    run = replay_and_assert_same_verdicts(
        build_full_results(CASES, {"right": [draw_deterministic_scores(0.9)] * 2}, status=status)
    )
    assert run.report.verdict == "dont_ship"
    assert run.call_fraction < ONE_PASS_FRACTION


@pytest.mark.parametrize("arm", ["baseline", "candidate"])
def test_decisive_missing_calls_prevent_early_stop(arm):
    status = build_statuses(
        "missing", **{arm: restrict_to_repeat(0, draw_deterministic_scores(0.3, seed=1))}
    )
    run = replay_and_assert_same_verdicts(
        build_full_results(CASES, {"right": [draw_deterministic_scores(0.8)] * 2}, status=status)
    )
    assert (run.report.verdict, run.call_fraction) == ("incomplete", 1)


def test_non_decisive_missing_calls_allow_early_stop():
    status = build_statuses("missing", candidate=draw_stochastic_scores(0.005))
    assert replay_and_assert_same_verdicts(
        build_full_results(CASES, BETTER, status=status)
    ).call_fraction == pytest.approx(ONE_PASS_FRACTION)


def test_baseline_failure_rate_near_limit_prevents_early_stop():
    failing = restrict_to_repeat(0, draw_stochastic_scores(0.15)) | ~restrict_to_repeat(
        0, draw_stochastic_scores(1)
    ) & draw_stochastic_scores(0.3)
    run = replay_and_assert_same_verdicts(
        build_full_results(CASES, WORSE, status=build_statuses("failed", baseline=failing))
    )
    assert (run.report.verdict, run.call_fraction) == ("incomplete", 1)


def test_run_continues_until_sparse_guardrail_has_scores():
    full_results = build_full_results(CASES, WORSE | {"safe": [draw_deterministic_scores(1)] * 2})
    first_round_ids = (
        replay_with_early_stopping(full_results, GUARDRAIL_POLICY).rounds[0]["example_id"].implode()
    )
    is_first_round_guardrail = (pl.col("metric") == "safe") & pl.col("example_id").is_in(
        first_round_ids
    )
    run = replay_and_assert_same_verdicts(
        replace(full_results, scores=full_results.scores.filter(~is_first_round_guardrail)),
        GUARDRAIL_POLICY,
    )
    assert len(run.rounds) == 2


def test_delta_and_interval_are_unbiased_for_stochastic_candidate():
    """Guard against repeating only failed cases, which would report a third of this loss."""
    full_runs = [
        build_full_results(
            CASES, {"right": [draw_deterministic_scores(1), draw_stochastic_scores(0.9, seed)]}
        )
        for seed in range(10)
    ]
    metrics = [
        replay_with_early_stopping(full_results, POLICY).report.best.metrics[0]
        for full_results in full_runs
    ]
    assert np.mean([metric.delta for metric in metrics]) == pytest.approx(-0.1, abs=0.025)
    assert sum(metric.ci[0] <= -0.1 <= metric.ci[1] for metric in metrics) >= 9


def test_rounds_are_independent_of_row_order():
    full_results = build_full_results(
        CASES, {"right": [draw_stochastic_scores(0.7), draw_stochastic_scores(0.66, seed=1)]}
    )
    frames = {name: getattr(full_results, name).reverse() for name in ("cases", "calls", "scores")}
    first, second = (
        replay_with_early_stopping(results, POLICY)
        for results in (full_results, replace(full_results, **frames))
    )
    assert [round_calls.rows() for round_calls in first.rounds] == [
        round_calls.rows() for round_calls in second.rounds
    ]


@pytest.mark.parametrize(
    ("cases", "gates"),
    [
        (CASES, {"max_drop": 0.1}),
        (build_cases(199), {}),
        (build_cases(CASE_COUNT, clusters=np.arange(CASE_COUNT) % 30), {}),
        (build_cases(CASE_COUNT, clusters=np.maximum(np.arange(CASE_COUNT), CASE_COUNT // 2)), {}),
    ],
    ids=["gates", "few examples", "few clusters", "one huge cluster"],
)
def test_gates_and_small_datasets_disable_early_stopping(cases, gates):
    policy = Policy(metrics={"primary": "right"}, gates=gates)
    context = DecisionContext(policy, build_provenance(build_full_results(CASES, WORSE)))
    assert not EarlyStoppingScheduler(cases, context).is_applicable
