"""Public per-case results of real models, as arrays."""

import sys
from functools import cache
from itertools import permutations

import numpy as np
import polars as pl

from benchmarks.measuring import SHARED_DATA

CRUXEVAL, MMLU_PRO = "cruxeval_matrix", "mmlu_pro"
TITLES = {CRUXEVAL: "CRUXEval", MMLU_PRO: "MMLU-Pro"}


@cache
def load_models(dataset, min_repeats=1):
    """Return the scores of each model with `min_repeats` on every case, shaped (case, repeat)."""
    path = SHARED_DATA / dataset / "results.parquet"
    if not path.exists():
        sys.exit(f"This benchmark needs {path}.")
    rows = pl.read_parquet(path).sort("model", "example_id")
    by_case = rows.group_by("model", "example_id", maintain_order=True).agg("correct")
    models = {}
    for (name,), cases in by_case.partition_by("model", as_dict=True).items():
        if (repeats := cases["correct"].list.len().min()) >= min_repeats:
            scores = cases["correct"].list.head(repeats).list.to_array(repeats)
            models[name] = scores.to_numpy().astype(np.float64)
    return models


def select_pairs(models, min_delta, max_delta):
    """Return the (baseline, candidate) pairs whose full-set delta is within the given bounds."""
    pairs = permutations(models.values(), 2)
    return [pair for pair in pairs if min_delta <= pair[1].mean() - pair[0].mean() <= max_delta]


def shuffle_repeats(rng, scores):
    # Some models' first recorded repeats score higher than their last, which live calls would not.
    return rng.permuted(scores, axis=1)
