"""Time the statistics, and `compare` on a million rows. Exits 1 on a missed target."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

import upgrade_pipeline
from benchmarks.measuring import (
    check_target,
    get_median,
    measure_min_time,
    print_header,
    print_row,
    run_parts,
    time_command,
)
from upgrade_pipeline.statistics.bootstrap import bootstrap_mean


def build_recorded_rows(case_count, repeats, slice_count, graded):
    """Build rows for two equivalent models. Pass/fail results flip on about 10% of the cases."""
    rng = np.random.default_rng(0)
    true_scores = rng.uniform(0.4, 0.9, case_count) if graded else rng.beta(0.4, 0.15, case_count)
    case_indices = pl.int_range(case_count).cast(pl.String)

    def draw_scores():
        return (
            rng.normal(true_scores, 0.1).clip(0, 1)
            if graded
            else rng.random(case_count) < true_scores
        )

    return pl.concat(
        pl.select(
            example_id="case-" + case_indices,
            model=pl.lit(model),
            repeat=repeat,
            tags="slice-" + (pl.int_range(case_count) % slice_count).cast(pl.String),
            score=draw_scores(),
            cost_usd=rng.uniform(0.001, 0.002, case_count),
            latency_s=rng.exponential(1, case_count),
        )
        for model in ("baseline", "candidate")
        for repeat in range(repeats)
    )


def benchmark_million_rows(options):
    print_header("`compare`, a million rows, 50 slices", "Command", "Memory", "Python function")
    for graded, repeats in product((False, True), (5, 1)):
        rows = build_recorded_rows(500_000 // repeats, repeats, 50, graded)
        with tempfile.TemporaryDirectory() as directory:
            rows.write_parquet(Path(directory) / "results.parquet")
            runs = [time_command(directory, "compare", "results.parquet") for _ in range(3)]
        seconds, megabytes, _ = get_median(runs)
        print_row(
            f"{'Graded' if graded else 'Pass/fail'}, {500_000 // repeats:,} examples × {repeats}",
            check_target(f"{seconds:.1f} s", seconds < 5),
            f"{megabytes:,.0f} MB",
            f"{measure_min_time(partial(upgrade_pipeline.compare, rows), run_count=2):.1f} s",
        )


def benchmark_bootstrap(options):
    print_header("Bootstrap interval", "Ours", "SciPy, 10,000 resamples")
    for case_count in (300, 20_000):
        values = np.random.default_rng(0).normal(0, 0.1, case_count)
        settings = {"n_resamples": 10_000, "method": "percentile", "batch": 500}
        scipy_duration_s = measure_min_time(
            partial(stats.bootstrap, (values,), np.mean, **settings), run_count=2
        )
        duration_s = measure_min_time(
            lambda values=values: bootstrap_mean(values).compute_quantile(0.025)
        )
        print_row(
            f"{case_count:,} examples",
            f"{duration_s * 1000:.2f} ms",
            f"{scipy_duration_s * 1000:,.0f} ms",
        )


if __name__ == "__main__":
    run_parts({"compare": benchmark_million_rows, "bootstrap": benchmark_bootstrap}, __doc__)
