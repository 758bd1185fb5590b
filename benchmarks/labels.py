"""Coverage and width of the label-corrected interval, and error rates when labelling until clear.

    python -m benchmarks.labels [evouna|sequential]

`evouna` needs EVOUNA (Wang et al., NeurIPS 2023): five systems' answers to 3,018 questions, each
labelled by a person. The automatic metric is its lexical match.
"""

import re
import string
import sys
from itertools import combinations

import numpy as np
import polars as pl

from benchmarks.measuring import SHARED_DATA
from upgrade_pipeline.decision.criteria import DEFAULT_CRITERIA
from upgrade_pipeline.decision.label_correction import LabelCorrection
from upgrade_pipeline.decision.label_sampling import LabelledPairs
from upgrade_pipeline.decision.score_matrix import ArmScores, CaseIndex, MetricScores
from upgrade_pipeline.domain.metric import MetricSpec
from upgrade_pipeline.formatting import format_plain_table
from upgrade_pipeline.statistics.paired import Z_INTERVAL, PairedSample

SPEC = MetricSpec("correct", "primary", margin=0.02)
LABEL_COUNTS = (50, 100, 300)
EVOUNA_TRIALS, SEQUENTIAL_TRIALS = 150, 400


class Population:
    """Automatic `scores` and `human` scores, shaped (case, 2), to draw labels from."""

    def __init__(self, scores, human, is_equal):
        self.human, self.is_equal = human, is_equal
        self.scores = MetricScores(SPEC, *(ArmScores.from_values(arm[:, None]) for arm in scores.T))
        self.case_index = CaseIndex(pl.int_range(len(scores), eager=True).alias("example_id"))
        self.uncorrected = PairedSample.from_scores(*scores.T).estimate_effect()

    def label_cases(self, draws, rows=(), *, is_user_sampled=False):
        labels = np.full(self.human.shape, np.nan)
        labels[list(rows)] = self.human[list(rows)]
        pairs = self.case_index.ids.to_frame().with_columns(
            draw=draws,
            is_equal=self.is_equal,
            is_drawn=False,
            is_skipped=False,
            is_user_sampled=is_user_sampled,
            baseline_label=labels[:, 0],
            candidate_label=labels[:, 1],
        )
        return LabelledPairs(self.scores, self.case_index, pairs)


def normalize_answer(text):
    text = text.lower().translate(str.maketrans("", "", string.punctuation))
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text).split())


def load_evouna():
    """Return the results, with the person's label in `correct` and the metric in `lexical`."""
    directory = SHARED_DATA / "evouna"
    if not directory.exists():
        sys.exit(f"This benchmark needs {directory}.")
    examples = pl.read_parquet(directory / "examples.parquet").rename({"id": "example_id"})
    rows = pl.read_parquet(directory / "results.parquet").join(examples, "example_id")
    matches = [
        any(normalize_answer(reference) in normalize_answer(answer) for reference in references)
        for answer, references in rows["answer", "expected"].iter_rows()
    ]
    return rows.with_columns(lexical=pl.Series(matches)).sort("model", "example_id")


def measure_trial(population, rng, count):
    """Return the interval of each method on `count` labelled pairs."""
    draws = rng.random(len(population.human))
    random_rows = np.argsort(draws)[:count]
    chosen_rows = population.label_cases(draws).list_pending_cases()[:count]
    alone = PairedSample.from_scores(*population.human[random_rows].T)
    margin_of_error = Z_INTERVAL * alone.standard_error
    corrected = (
        population.label_cases(draws, random_rows, is_user_sampled=True),
        population.label_cases(draws, chosen_rows),
    )
    return [
        alone.compute_interval(),
        (alone.delta - margin_of_error, alone.delta + margin_of_error),
        *(pairs.build_sample().estimate_effect().interval for pairs in corrected),
    ]


def run_evouna():
    models = load_evouna().partition_by("model", maintain_order=True)
    populations = [
        Population(
            *(np.c_[first[name], second[name]].astype(float) for name in ("lexical", "correct")),
            (first["answer"].str.strip_chars() == second["answer"].str.strip_chars()).to_numpy(),
        )
        for first, second in combinations(models, 2)
    ]
    truths = np.array([np.diff(population.human).mean() for population in populations])
    covered_count = sum(
        population.uncorrected.low <= truth <= population.uncorrected.high
        for population, truth in zip(populations, truths, strict=True)
    )
    print(f"The uncorrected interval covers the people's delta in {covered_count} pairs of 10.")
    rng = np.random.default_rng(1)
    methods = "labels alone", "labels alone, normal", "corrected, random", "corrected, our sample"
    rows = [("Labels", "Method", "Coverage", "Worst pair", "Width", "Saving", "Against normal")]
    for count in LABEL_COUNTS:
        intervals = np.array(
            [
                [measure_trial(population, rng, count) for _ in range(EVOUNA_TRIALS)]
                for population in populations
            ]
        )
        low, high, truth = intervals[..., 0], intervals[..., 1], truths[:, None, None]
        coverage, widths = (
            ((low <= truth) & (truth <= high)).mean(axis=1),
            (high - low).mean(axis=1),
        )
        for index, method in enumerate(methods):
            # Labels alone need this many times the labels for the same width.
            savings = np.mean((widths[:, :2] / widths[:, [index]]) ** 2, axis=0)
            figures = coverage[:, index].mean(), coverage[:, index].min(), widths[:, index].mean()
            cells = [f"{figure:.1%}" for figure in figures] + [f"{ratio:.2f}×" for ratio in savings]
            rows.append((str(count), method, *cells))
    print(format_plain_table(rows, "><>>>>>"))


def label_until_clear(rng, true_delta, case_count=1000):
    """Return the severity of the first settled reason, and whether labels were left.

    The verdict is read every 20 labels up to 200, and then every 100.
    The metric passes 30% of the candidate's wrong answers and 5% of the baseline's.
    """
    changes = rng.choice([-1, 1, 0], case_count, p=[0.06 - true_delta, 0.06, 0.88 + true_delta])
    shared = rng.random(case_count) < 0.8
    human = np.c_[np.where(changes, changes < 0, shared), np.where(changes, changes > 0, shared)]
    scores = human | (rng.random(human.shape) < [0.05, 0.3])
    population = Population(scores.astype(float), human.astype(float), np.zeros(case_count, bool))
    draws = rng.random(case_count)
    order = population.label_cases(draws).list_pending_cases()
    for count in (*range(20, 200, 20), *range(200, case_count + 1, 100)):
        pairs = population.label_cases(draws, order[:count])
        reason = LabelCorrection(pairs, population.uncorrected, DEFAULT_CRITERIA).reason
        if reason.severity != "caveat":
            break
    return reason.severity, count < case_count


def run_sequential():
    rng = np.random.default_rng(0)
    rows = [("True delta", "Wrong verdict", "Rate", "Before the last label")]
    for true_delta, name, wrong_severity in ((-0.02, "Ship", "info"), (0, "Don't ship", "block")):
        outcomes = [label_until_clear(rng, true_delta) for _ in range(SEQUENTIAL_TRIALS)]
        wrong = [is_early for severity, is_early in outcomes if severity == wrong_severity]
        rates = (f"{count / SEQUENTIAL_TRIALS:.1%}" for count in (len(wrong), sum(wrong)))
        rows.append((f"{true_delta:g}", name, *rates))
    print(format_plain_table(rows, "><>>"))


if __name__ == "__main__":
    benchmarks = {"evouna": run_evouna, "sequential": run_sequential}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
