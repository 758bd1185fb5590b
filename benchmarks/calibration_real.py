"""Calibration checks on real data: CRUXEval results for 23 model settings."""

from functools import cache, partial

import numpy as np
import polars as pl

from benchmarks.calibration_checks import RateCheck
from benchmarks.measuring import SHARED_DATA
from upgrade_pipeline.statistics.paired import PairedSample

CRUXEVAL_RESULTS_PATH = SHARED_DATA / "cruxeval_matrix" / "results.parquet"


@cache
def _load_score_matrices():
    """Return each model's scores shaped (item, repeat), and each item's cluster index."""
    rows = pl.read_parquet(CRUXEVAL_RESULTS_PATH).with_columns(pl.col("correct").cast(pl.Float64))
    models = [
        model_rows.pivot("repeat", index="example_id", values="correct")
        .sort("example_id")
        .drop("example_id")
        .to_numpy()
        for model_rows in rows.sort("model").partition_by("model")
    ]
    clusters = rows.unique("example_id").sort("example_id")["cluster"].rank("dense")
    return models, clusters.to_numpy().astype(np.intp)


def run_subsample_coverage_trial(rng, n):
    models, clusters = _load_score_matrices()
    baseline, candidate = (models[index] for index in rng.choice(len(models), 2, replace=False))
    items = rng.choice(len(clusters), n, replace=False)
    low, high = PairedSample.from_scores(
        baseline[items], candidate[items], clusters=clusters[items]
    ).compute_interval()
    return low <= PairedSample.from_scores(baseline, candidate).delta <= high


def run_split_half_trial(rng, n):
    models, clusters = _load_score_matrices()
    model = models[rng.integers(len(models))]
    if model.shape[1] < 10:
        return None
    items = rng.choice(len(clusters), n, replace=False)
    # Some models' first repeats score higher than their last, so shuffle each item's repeats.
    halves = np.hsplit(rng.permuted(model[items], axis=1), 2)
    return PairedSample.from_scores(*halves, clusters=clusters[items]).compute_interval()[1] < 0


REAL_DATA_CHECKS = [
    *(
        RateCheck(
            f"CRUXEval, {n} items: interval covers the full-set difference",
            partial(run_subsample_coverage_trial, n=n),
            min_rate=0.94,
        )
        for n in (50, 200, 800)
    ),
    *(
        RateCheck(
            f"CRUXEval, {n} items: half of a model's repeats proven worse",
            partial(run_split_half_trial, n=n),
            max_rate=0.05,
        )
        for n in (50, 200, 800, 1600)
    ),
]
