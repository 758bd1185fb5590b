"""Error rates and speed of the canary's decision. Exits 1 on a missed target.

Each rollout is read every 100 requests an arm, up to 20,000, through the real estimator and rule.
"""

import json
import tempfile
from datetime import timedelta
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measuring import (
    SHARED_DATA,
    check_target,
    print_header,
    print_row,
    run_parts,
    time_command,
)
from tests.support.traces import START_TIME, build_trace, create_live_project
from upgrade_pipeline.statistics.sequential.two_sample import (
    Observations,
    SequentialTest,
    estimate_difference,
)

MARGIN, STEP, MAX_REQUESTS, STRATUM_SIZE = 0.02, 100, 20_000, 40
SETTINGS = (
    ("85% pass rate", 0.85, 1),
    ("85%, 10 requests a user", 0.85, 10),
    ("98% pass rate", 0.98, 1),
    ("100% pass rate", 1, 1),
)


def run_rollout(values, slices=None, clusters=None):
    """Return the first decision other than wait, and the requests an arm. Arms alternate."""
    positions = np.arange(len(values))
    slices = np.zeros(len(values), int) if slices is None else slices
    ranks = (
        pl.DataFrame({"slice": slices})
        .select(pl.int_range(pl.len()).over("slice"))
        .to_series()
        .to_numpy()
    )
    strata = ranks // STRATUM_SIZE * (slices.max() + 1) + slices
    observations = Observations(
        values.astype(float),
        positions % 2 == 1,
        strata,
        positions if clusters is None else clusters,
    )
    for count in range(STEP, MAX_REQUESTS + 1, STEP):
        if difference := estimate_difference(observations.select_rows(slice(2 * count)), 1):
            decision = SequentialTest(difference.delta, MARGIN).decide_at(
                difference.compute_variance()
            )
            if decision != "wait":
                return decision, count
    return "wait", np.inf


def simulate_rollout(rng, loss, pass_rate, requests_per_user):
    positions = np.arange(2 * MAX_REQUESTS)
    users = positions // (2 * requests_per_user) * 2 + positions % 2
    rates = pass_rate - loss * (positions % 2)
    if requests_per_user > 1:
        user_rates = rng.beta(3 * rates, 3 * (1 - rates))
        rates = user_rates[users]
    return run_rollout(rng.random(len(positions)) < rates, clusters=users)


def format_results(equal, at_margin, worse, *, has_speed_targets):
    def format_share(runs, decision):
        share = np.mean([run[0] == decision for run in runs])
        return check_target(f"{share:.1%} of {len(runs):,}", share <= 0.025)

    def format_median(runs, decision, limit):
        median = np.median([count if result == decision else np.inf for result, count in runs])
        return check_target(f"{median:,.0f}", median <= limit or not has_speed_targets)

    return (
        format_share(equal, "rollback"),
        format_share(at_margin, "promote"),
        format_median(worse, "rollback", 900),
        format_median(equal, "promote", 4500),
    )


def print_table_header():
    print_header(
        "Traffic",
        "Equal, rolled back",
        "Worse by the margin, promoted",
        "Requests to catch 5 points",
        "Requests to promote",
    )


def measure_simulation(options):
    rng = np.random.default_rng(options.seed)
    print_table_header()
    for label, *traffic in SETTINGS:
        runs = (
            [simulate_rollout(rng, loss, *traffic) for _ in range(options.runs)]
            for loss in (0, MARGIN, 0.05)
        )
        print_row(label, *format_results(*runs, has_speed_targets=traffic == [0.85, 1]))


def measure_replay(options):
    """Draw requests from real results. A loss of the margin is planted, since no pair has it."""
    results = pl.read_parquet(SHARED_DATA / "mmlu_pro" / "results.parquet")
    examples = pl.read_parquet(SHARED_DATA / "mmlu_pro" / "examples.parquet")
    table = (
        results.pivot("model", index="example_id", values="correct")
        .join(examples.select("category", example_id="id"), "example_id", maintain_order="left")
        .drop_nulls()
    )
    slices = (table["category"].rank("dense") - 1).cast(pl.Int64).to_numpy()
    scores = table.drop("example_id", "category").cast(pl.Float64).to_numpy().T
    pairs = [
        pair for pair in permutations(scores, 2) if 0.04 <= pair[0].mean() - pair[1].mean() <= 0.06
    ]
    rng = np.random.default_rng(options.seed)

    def replay_pair(baseline, candidate, planted_loss=0):
        rows = rng.integers(len(slices), size=2 * MAX_REQUESTS)
        is_spared = rng.random(len(rows)) >= planted_loss / candidate.mean()
        return run_rollout(
            np.where(np.arange(len(rows)) % 2, candidate[rows] * is_spared, baseline[rows]),
            slices[rows],
        )

    models = [scores[index % len(scores)] for index in range(options.runs)]
    print_table_header()
    print_row(
        "MMLU-Pro",
        *format_results(
            [replay_pair(model, model) for model in models],
            [replay_pair(model, model, MARGIN) for model in models],
            [replay_pair(*pairs[index % len(pairs)]) for index in range(options.runs)],
            has_speed_targets=False,
        ),
    )


def measure_speed(options):
    with tempfile.TemporaryDirectory() as directory:
        project = create_live_project(Path(directory))
        with (project.root / "logs" / "live.jsonl").open("w") as log:
            for n in range(options.decisions):
                fields = {"model": "new" if n % 20 == 1 else "old", "latency_s": 1 + n % 7}
                trace = build_trace(
                    n, is_correct=n % 9 > 0, time=START_TIME + timedelta(seconds=n), **fields
                )
                print(json.dumps(trace), file=log)
        time_command(directory, "shadow")
        timing = time_command(directory, "canary", "--baseline", "old", "--candidate", "new")
    print_header("Scored decisions", "`canary`", "Peak memory")
    print_row(
        f"{options.decisions:,}",
        check_target(f"{timing.seconds:.1f} s", timing.seconds < 10),
        f"{timing.megabytes:.0f} MB",
    )


if __name__ == "__main__":
    parts = {"simulation": measure_simulation, "replay": measure_replay, "speed": measure_speed}
    run_parts(parts, __doc__, runs=1000, seed=0, decisions=1_000_000)
