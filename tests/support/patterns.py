"""Synthetic support questions with known topics, and results built from them."""

import json

import numpy as np
import polars as pl

from upgrade_pipeline.comparison.explanation.patterns import find_patterns
from upgrade_pipeline.domain.findings import MetricResult
from upgrade_pipeline.domain.results import CALLS, CASES, SCORES, Results, conform_to_schema

PASS_FAIL = MetricResult(name="correct", role="primary", n=0, pass_fail=True)
TOPIC_COUNT = 20
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprst" for vowel in "aeiou"]
_WORDS = [first + second + "x" for first in _SYLLABLES for second in _SYLLABLES]


def generate_questions(rng, topics):
    """Return a question for each of `topics`: 5 of its 25 own words, and 8 of 1,000 shared ones.

    No word is in more than about a fifth of a topic's questions.
    """
    weights = 1 / np.arange(1, 1001)
    shared = rng.choice(1000, (len(topics), 8), p=weights / weights.sum())
    own = 1000 + 25 * topics[:, None] + rng.integers(25, size=(len(topics), 5))
    return [" ".join(_WORDS[index] for index in row) for row in np.c_[own, shared]]


def format_id(index):
    return f"c{index:05}"


def build_pair_results(baseline, candidate, *, before=None, after=None, **case_columns):
    """Return results with the scores `baseline` and `candidate`, shaped (case,) or (case, repeat).

    `before` and `after` are each arm's call columns. Among `case_columns`, `inputs`, `reference`
    and `metadata` hold dicts.
    """
    ids = [format_id(index) for index in range(len(baseline))]
    for name in case_columns.keys() & {"inputs", "reference", "metadata"}:
        case_columns[name] = [json.dumps(value) for value in case_columns[name]]
    rows = pl.concat(
        (
            pl.DataFrame(
                {"example_id": ids, "score": scores, "status": "ok", **(columns or {})}
            ).with_columns(arm=pl.lit(arm), repeat=repeat, metric=pl.lit("correct"))
            for arm, matrix, columns in (
                ("baseline", baseline, before),
                ("candidate", candidate, after),
            )
            for repeat, scores in enumerate(np.c_[matrix].astype(float).T)
        ),
        how="diagonal_relaxed",
    )
    if "answer" in rows.columns:
        rows = rows.with_columns(length=pl.col("answer").str.len_chars())
    return Results(
        conform_to_schema(pl.DataFrame({"example_id": ids, **case_columns}), CASES),
        conform_to_schema(rows, CALLS),
        conform_to_schema(rows.with_columns(status=pl.lit("scored")), SCORES),
    )


def find_pair_patterns(baseline, candidate, metric=PASS_FAIL, **columns):
    return find_patterns(build_pair_results(baseline, candidate, **columns), "candidate", metric)


def compute_overlap(pattern, ids):
    """Return the Jaccard index of the cases of `pattern` and `ids`."""
    covered, expected = set(pattern.example_ids), set(ids)
    return len(covered & expected) / len(covered | expected)


def load_bbh_results(shared_data):
    """Return the examples, and the results joined with their questions but not their tasks."""
    examples = pl.read_parquet(shared_data / "bbh" / "examples.parquet")
    text = examples.select("expected", example_id="id", input="question")
    return examples, pl.read_parquet(shared_data / "bbh" / "results.parquet").join(
        text, "example_id"
    )
