"""Measure early stopping's call savings and verdict agreement. Exits 1 on a missed target.

Every run is replayed round by round through the real stopping rule and verdict rules.
"""

import math
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.calibration_real import CRUXEVAL_RESULTS_PATH
from benchmarks.calibration_worlds import (
    GRADED,
    MARGIN,
    MOSTLY_PASSING,
    POLICY,
    SIMULATIONS,
    draw_standard_slices,
)
from benchmarks.measuring import check_target, print_header, print_row, run_parts
from benchmarks.recorded_models import CRUXEVAL, MMLU_PRO, TITLES, load_models, select_pairs
from tests.support.replay import (
    build_cases,
    build_full_results,
    build_replay_report,
    replay_with_early_stopping,
)
from upgrade_pipeline.config.schema.policy import Metrics, Policy

REPEATS = 3
PRIMARY_ONLY = Policy(metrics=Metrics(primary="primary"))
MIN_AGREEMENT = 0.99
MAX_FALSE_BLOCK_RATE = 0.001


class ReplayConfig(NamedTuple):
    name: str
    case_count: int
    draws_per_pair: int
    """Sufficient to estimate the verdict agreement to about 0.2 percentage points."""
    min_saving: float = 1
    min_saving_on_blocks: float = 1
    repeats: int = REPEATS
    one_task: bool = False
    """If False, each function gives one case per task, and the two cases form a cluster."""


TUNING_CONFIGS = [ReplayConfig("1,600", 1600, 15, 3, 4), ReplayConfig("400", 400, 60, 2)]
HOLDOUT_CONFIGS = [
    ReplayConfig("250 of one task", 250, 19, one_task=True),
    ReplayConfig("800 of one task, 5 repeats", 800, 40, repeats=5, one_task=True),
]


def load_similar_model_pairs(min_repeats=REPEATS):
    """Return the model pairs whose mean scores are within 10 points, in both orders."""
    rows = pl.read_parquet(CRUXEVAL_RESULTS_PATH).sort("model", "cluster", "tags", "repeat")
    repeats = pl.len().over("model", "example_id")
    models = [
        model_rows["correct"].to_numpy().astype(float).reshape(800, 2, -1)
        for model_rows in rows.filter(repeats.min().over("model") >= min_repeats).partition_by(
            "model"
        )
    ]
    similar_pairs = [(a, b) for a, b in combinations(models, 2) if abs(a.mean() - b.mean()) <= 0.1]
    return [*similar_pairs, *((b, a) for a, b in similar_pairs)]


def draw_run(rng, pair, config):
    case_count = config.case_count
    if config.one_task:
        cases, items = build_cases(case_count), (rng.permutation(800)[:case_count], rng.integers(2))
    else:
        cases = build_cases(
            case_count, ["input", "output"] * (case_count // 2), np.arange(case_count) // 2
        )
        items = rng.permutation(800)[: case_count // 2]
    # Some models' first recorded repeats score higher than their last, which live calls would not.
    arms = [rng.permuted(model[items].reshape(case_count, -1), axis=1) for model in pair]
    return build_full_results(cases, {"primary": [arm[:, : config.repeats] for arm in arms]})


def run_real_trial(full_results):
    early_run = replay_with_early_stopping(full_results, PRIMARY_ONLY)
    full_report = (
        build_replay_report(full_results, PRIMARY_ONLY)
        if early_run.call_fraction < 1
        else early_run.report
    )
    low, high = early_run.report.best.metrics[0].ci
    return {
        "share": early_run.call_fraction,
        "rounds": len(early_run.rounds),
        "early": early_run.report.verdict,
        "full": full_report.verdict,
        "covers": low <= full_report.best.metrics[0].delta <= high,
    }


def benchmark_real_data(options, settings=TUNING_CONFIGS):
    print_header(
        *("Examples", "Runs", "Fewer calls", "Where Don't ship", "Same verdict"),
        *("Ship for Don't ship", "Interval holds the full delta", "Mean rounds"),
    )
    for config in settings:
        rng = np.random.default_rng([options.seed, config.case_count])
        pairs = load_similar_model_pairs(config.repeats) * (options.draws or config.draws_per_pair)
        runs = pl.DataFrame([run_real_trial(draw_run(rng, pair, config)) for pair in pairs])
        blocks = runs.filter(full="dont_ship")
        saving, saving_on_blocks = 1 / runs["share"].mean(), 1 / blocks["share"].mean()
        agreement = (runs["early"] == runs["full"]).mean()
        agreement_error = math.sqrt(agreement * (1 - agreement) / runs.height)
        print_row(
            config.name,
            f"{runs.height:,}",
            check_target(f"{saving:.2f}×", saving >= config.min_saving),
            check_target(
                f"{saving_on_blocks:.2f}×", saving_on_blocks >= config.min_saving_on_blocks
            ),
            check_target(
                f"{agreement:.2%} ± {100 * agreement_error:.2f}", agreement >= MIN_AGREEMENT
            ),
            f"{(blocks['early'] == 'ship').sum()} plain, "
            f"{(blocks['early'] == 'ship_with_caveats').sum()} with caveats, of {blocks.height:,}",
            f"{runs['covers'].mean():.1%}",
            f"{runs['rounds'].mean():.1f}",
        )


def build_standard_results(rng, case_count=300, effect=0.0, slice_count=5, failure_rate=0.0):
    """Build results with a graded primary, a pass/fail guardrail, and `slice_count` slices."""
    tags = [""] * case_count
    for index, group in enumerate(draw_standard_slices(rng, case_count, slice_count)):
        for case_index in group:
            tags[case_index] += f" slice-{index}"
    primary = GRADED.draw_arms(rng, case_count, REPEATS, effect)
    primary[1][rng.permutation(case_count)[: round(failure_rate * case_count)]] = 0
    scores = {"primary": primary, "guardrail": MOSTLY_PASSING.draw_arms(rng, case_count, REPEATS)}
    return build_full_results(build_cases(case_count, tags), scores)


STANDARD_SCENARIOS = [
    ("Equal arms: Ship", {}, "ship", 0.97),
    ("Equal arms, 40 slices: Ship", {"slice_count": 40}, "ship", 0.97),
    ("Drop of 1 margin: Don't ship", {"effect": -MARGIN}, "dont_ship", 0.9),
    ("Drop of 1.5 margins: Don't ship", {"effect": -1.5 * MARGIN}, "dont_ship", 0.995),
    ("Drop of 2 margins: Don't ship", {"effect": -2 * MARGIN}, "dont_ship", 0.995),
    ("A fixed 10% fails: Don't ship", {"failure_rate": 0.1}, "dont_ship", 1),
]


def benchmark_error_rates(options):
    print_header(f"Simulated, {options.runs} runs each", "Measured", "Required", "Fewer calls")
    for index, (name, conditions, verdict, min_rate) in enumerate(STANDARD_SCENARIOS):
        rng = np.random.default_rng([options.seed, index])
        runs = (
            replay_with_early_stopping(build_standard_results(rng, **conditions), POLICY)
            for _ in range(options.runs)
        )
        rate, call_fraction = np.mean(
            [(run.report.verdict == verdict, run.call_fraction) for run in runs], axis=0
        )
        print_row(
            name,
            check_target(f"{rate:.1%}", rate >= min_rate),
            f"≥ {min_rate:.1%}",
            f"{1 / call_fraction:.1f}×",
        )


def benchmark_false_ships(options):
    """Print false Ship rates at a sample size where every score type can reach a plain Ship."""
    case_count, run_count = 2000, 5 * options.runs
    print(f"\nPlain Ship on a true drop of the margin, {run_count:,} runs each. Required: ≤ 3%.")
    print_header("Scores", "With early stopping", "The same runs in full", "Fewer calls")
    for index, (kind, simulation) in enumerate(SIMULATIONS.items()):
        rng = np.random.default_rng([options.seed, index, case_count])
        cases, outcomes = (
            build_cases(case_count, clusters=simulation.assign_clusters(case_count)),
            [],
        )
        for _ in range(run_count):
            arms = simulation.draw_arms(rng, case_count, REPEATS, -MARGIN)
            run = replay_with_early_stopping(
                build_full_results(cases, {"primary": arms}), PRIMARY_ONLY
            )
            verdicts = run.report.verdict, simulation.analyze_arms(*arms).verdict
            outcomes.append([*(verdict == "ship" for verdict in verdicts), run.call_fraction])
        rate, full_run_rate, call_fraction = np.mean(outcomes, axis=0)
        print_row(
            kind,
            check_target(f"{rate:.1%}", rate <= 0.03),
            f"{full_run_rate:.1%}",
            f"{1 / call_fraction:.1f}×",
        )


def benchmark_false_blocks(options):
    """Replay fixed results that barely ship in full, which is the hardest case, in many orders."""
    print_header("Full run: a plain Ship", "Runs", "Blocked early", "Interval holds the full delta")
    for dataset, repeats in ((CRUXEVAL, REPEATS), (MMLU_PRO, 1)):
        full_runs = list(generate_narrow_ships(dataset, repeats))
        outcomes = []
        for seed in range(5 * options.runs):
            full_results, delta = full_runs[seed % len(full_runs)]
            policy = Policy(metrics=PRIMARY_ONLY.metrics, decision={"seed": options.seed + seed})
            best = replay_with_early_stopping(full_results, policy).report.best
            low, high = best.metrics[0].ci
            outcomes.append((best.verdict == "dont_ship", low <= delta <= high))
        block_count, covered_count = np.sum(outcomes, axis=0)
        print_row(
            f"{TITLES[dataset]}, {len(full_runs)} pairs",
            f"{len(outcomes):,}",
            check_target(str(block_count), block_count <= MAX_FALSE_BLOCK_RATE * len(outcomes)),
            f"{covered_count / len(outcomes):.1%}",
        )


def generate_narrow_ships(dataset, repeats):
    """Yield the results and delta of each model pair within 2 points that ships in full."""
    for pair in select_pairs(load_models(dataset, repeats), -MARGIN, MARGIN):
        arms = [model[:, :repeats] for model in pair]
        full_results = build_full_results(build_cases(len(arms[0])), {"primary": arms})
        best = build_replay_report(full_results, PRIMARY_ONLY).best
        if best.verdict == "ship":
            yield full_results, best.metrics[0].delta


PARTS = {
    "real": benchmark_real_data,
    "not-tuned-on": partial(benchmark_real_data, settings=HOLDOUT_CONFIGS),
    "errors": benchmark_error_rates,
    "false-ships": benchmark_false_ships,
    "false-blocks": benchmark_false_blocks,
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__, draws=0, runs=200, seed=3)
