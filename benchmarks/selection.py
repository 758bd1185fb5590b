"""Call savings and error rates of selection among many candidates. Exits 1 on a missed target.

Every run is replayed round by round through the real scheduler and verdict rules.
"""

import numpy as np

from benchmarks.calibration_worlds import (
    GRADED,
    MARGIN,
    build_case_index,
    build_metric_scores,
)
from benchmarks.measuring import check_target, print_header, print_row, run_parts
from benchmarks.recorded_models import CRUXEVAL, MMLU_PRO, TITLES, load_models, shuffle_repeats
from tests.support.replay import (
    build_cases,
    build_full_results,
    build_replay_report,
    replay_with_selection,
)
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.criteria import Criteria
from upgrade_pipeline.decision.sensitivity import analyze_sensitivity

REPEATS = {CRUXEVAL: 3, MMLU_PRO: 1}
MIN_SAVING, MIN_AGREEMENT = 7, 0.98
QUALITY_TOLERANCE, MAX_QUALITY_CALL_FRACTION = 0.02, 0.15
MAX_FALSE_SHIP_RATE = 0.03


def build_policy(objective, seed):
    return Policy(
        metrics={"primary": "primary"}, selection={"objective": objective}, decision={"seed": seed}
    )


def draw_costs(rng, arms):
    """Return per-call costs, which the data sets lack: better models tend to cost more.

    The price doubles every 10 points, times a random factor of about 2, and calls vary by 30%.
    The baseline, which is the first of `arms`, costs twice as much as any candidate.
    """
    prices = 1e-5 * 2 ** (10 * arms.mean(axis=(1, 2)) + rng.normal(size=len(arms)))
    prices[0] = 2 * prices.max()
    return prices[:, None, None] * rng.lognormal(0, 0.3, arms.shape)


def build_grid(rng, arms):
    names = ["baseline", *(f"arm-{index}" for index in range(1, len(arms)))]
    cases = build_cases(arms.shape[1])
    return build_full_results(cases, {"primary": arms}, names, cost_usd=draw_costs(rng, arms))


def draw_real_arms(rng, dataset, run):
    """Return every model of `dataset`, taking them in turn as the baseline."""
    repeats = REPEATS[dataset]
    models = list(load_models(dataset, repeats).values())
    models.insert(0, models.pop(run % len(models)))
    return np.stack([shuffle_repeats(rng, model)[:, :repeats] for model in models])


def run_real_trial(rng, dataset, objective, run):
    """Return the call fraction, whether the choice was right, and whether the grid has a Ship."""
    arms = draw_real_arms(rng, dataset, run)
    grid, policy = build_grid(rng, arms), build_policy(objective, int(rng.integers(1 << 30)))
    replay, grid_report = replay_with_selection(grid, policy), build_replay_report(grid, policy)
    report = replay.report
    if objective == "cost":
        is_same_arm = report.recommended == grid_report.recommended or report.verdict == "dont_ship"
        is_right = is_same_arm and report.verdict == grid_report.verdict
    else:
        means = arms.mean(axis=(1, 2))
        chosen_mean = means[int(report.recommended.removeprefix("arm-"))]
        is_right = chosen_mean >= means[1:].max() - QUALITY_TOLERANCE
    return replay.call_fraction, is_right, grid_report.verdict == "ship"


def run_real_trials(options, dataset, objective):
    rng = np.random.default_rng([options.seed, len(dataset), len(objective)])
    model_count = len(load_models(dataset, REPEATS[dataset]))
    runs = range(options.draws * model_count)
    trials = np.array([run_real_trial(rng, dataset, objective, run) for run in runs])
    return (TITLES[dataset], model_count - 1, len(trials)), *trials.T


def benchmark_cost(options):
    print_header("Data", "Candidates", "Runs", "Fewer calls", "Where an arm ships", "Grid's choice")
    for dataset in REPEATS:
        label, fractions, is_right, has_ship = run_real_trials(options, dataset, "cost")
        saving = 1 / fractions.mean()
        print_row(
            *label,
            check_target(f"{saving:.1f}×", saving >= MIN_SAVING),
            f"{1 / fractions[has_ship == 1].mean():.1f}×",
            check_target(f"{is_right.mean():.1%}", is_right.mean() >= MIN_AGREEMENT),
        )


def benchmark_quality(options):
    print_header("Data", "Candidates", "Runs", "Share of the calls", "Within 2 points of the best")
    for dataset in REPEATS:
        label, fractions, is_right, _ = run_real_trials(options, dataset, "quality")
        share = fractions.mean()
        is_met = share <= MAX_QUALITY_CALL_FRACTION
        print_row(*label, check_target(f"{share:.1%}", is_met), f"{is_right.mean():.1%}")


def draw_inferior_arms(rng, candidate_count):
    """Every candidate is worse by exactly the margin, on a set where a Ship is within reach."""
    baseline, candidate = GRADED.draw_true_scores(rng, 400, -MARGIN)
    truths = [baseline, *[candidate] * candidate_count]
    return np.stack([GRADED.draw_observed_scores(rng, truth, 1) for truth in truths])


def has_ship_in_grid(arms):
    baseline, *candidates = arms
    criteria, case_index = (
        Criteria(candidate_count=len(candidates)),
        build_case_index(len(baseline)),
    )
    # An arm that is not ahead of the margin by 1 point, or 1.4 standard errors, cannot clear it.
    contenders = (arm for arm in candidates if arm.mean() - baseline.mean() > 0.01 - MARGIN)
    return any(
        analyze_sensitivity(
            [build_metric_scores("primary", baseline, arm)], case_index, criteria
        ).verdict
        == "ship"
        for arm in contenders
    )


def benchmark_false_ships(options):
    print_header("Candidates", "Full grid", "With the scheduler", "The same runs in full")
    for candidate_count in (1, 5, 50):
        rng = np.random.default_rng([options.seed, candidate_count])
        grid_rate = np.mean(
            [
                has_ship_in_grid(draw_inferior_arms(rng, candidate_count))
                for _ in range(options.runs)
            ]
        )
        outcomes = []
        for _ in range(options.replayed_arms // candidate_count):
            arms = draw_inferior_arms(rng, candidate_count)
            replay = replay_with_selection(build_grid(rng, arms), build_policy("cost", 0))
            outcomes.append((replay.report.verdict == "ship", has_ship_in_grid(arms)))
        scheduled_count, grid_count = np.sum(outcomes, axis=0)
        # Too few runs are replayed to bound a rate, so require no more Ships than the grid gives.
        print_row(
            candidate_count,
            check_target(f"{grid_rate:.1%}", grid_rate <= MAX_FALSE_SHIP_RATE),
            check_target(f"{scheduled_count} of {len(outcomes)}", scheduled_count <= grid_count),
            grid_count,
        )


PARTS = {
    "cost": benchmark_cost,
    "quality": benchmark_quality,
    "false-ships": benchmark_false_ships,
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__, draws=5, runs=2000, replayed_arms=500, seed=1)
