"""Detection rate, false alarms and speed of the pattern finder. Exits 1 on a missed target."""

import tempfile
from functools import partial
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
from tests.support.patterns import (
    PASS_FAIL,
    TOPIC_COUNT,
    build_pair_results,
    compute_overlap,
    find_pair_patterns,
    format_id,
    generate_questions,
    load_bbh_results,
)
from upgrade_pipeline.comparison.explanation.input_groups import build_input_groups
from upgrade_pipeline.comparison.explanation.outcomes import Outcomes
from upgrade_pipeline.comparison.explanation.output_groups import build_output_groups
from upgrade_pipeline.comparison.explanation.search import select_input_groups, select_output_groups

CASE_COUNT, LOSS, MIN_OVERLAP = 2000, 0.3, 0.5
DRAWS_PER_DATASET = 25
BBH_ARMS = ("--baseline", "direct", "--candidate", "cot")


def generate_cases(rng):
    """Return the topic of each synthetic case, and the columns of the cases."""
    topics = rng.permutation(CASE_COUNT) % TOPIC_COUNT
    inputs = [{"question": question} for question in generate_questions(rng, topics)]
    regions = rng.permutation(CASE_COUNT) % 20
    return topics, regions, {"inputs": inputs, "metadata": [{"region": f"r{n}"} for n in regions]}


def draw_scores(rng, losses, *, is_independent):
    """Return two arms that pass 80% of cases, with the candidate lower by `losses`.

    Unless `is_independent`, equal arms would disagree on 10% of the cases, not 32%.
    """
    baseline = rng.random(CASE_COUNT) < 0.8
    is_redrawn = rng.random(CASE_COUNT) < (1 if is_independent else 0.1 / 0.32)
    candidate = np.where(is_redrawn, rng.random(CASE_COUNT) < 0.8, baseline)
    return baseline, candidate & (rng.random(CASE_COUNT) >= losses / 0.8)


def measure_detection(options):
    print_header("Planted group", "Equal arms disagree on", "Found", "Its interval covers the loss")
    for group in ("topic", "metadata value"):
        for is_independent in (False, True):
            rng, intervals = np.random.default_rng(options.seed), []
            for _ in range(options.runs):
                topics, regions, columns = generate_cases(rng)
                is_planted = (topics if group == "topic" else regions) == 0
                scores = draw_scores(rng, LOSS * is_planted, is_independent=is_independent)
                ids = list(map(format_id, np.flatnonzero(is_planted)))
                intervals += [
                    pattern.ci
                    for pattern in find_pair_patterns(*scores, **columns)
                    if compute_overlap(pattern, ids) >= MIN_OVERLAP
                ][:1]
            rate = len(intervals) / options.runs
            print_row(
                group,
                "32%" if is_independent else "10%",
                check_target(f"{rate:.0%}", rate >= 0.9),
                f"{np.mean([low <= -LOSS <= high for low, high in intervals]):.0%}",
            )


def draw_random_losses(rng, topics):
    return *draw_scores(rng, 0.05, is_independent=False), {}


def draw_unequal_topics(rng, topics):
    """Topics pass 50% to 99% of cases, and every topic loses 3 points."""
    rates = np.linspace(0.5, 0.99, TOPIC_COUNT)[topics]
    return rng.random(CASE_COUNT) < rates, rng.random(CASE_COUNT) < rates - 0.03, {}


def draw_clustered_losses(rng, topics):
    """Clusters of 10 cases within a topic regress together."""
    clusters = np.argsort(np.argsort(topics, kind="stable")) // 10
    loss_rates = np.where(rng.random(clusters.max() + 1) < 0.1, 0.8, 0.02)[clusters]
    columns = {"cluster": clusters.astype(str)}
    return np.ones(CASE_COUNT), rng.random(CASE_COUNT) >= loss_rates, columns


def draw_graded_losses(rng, topics):
    means = rng.uniform(0.4, 0.8, (CASE_COUNT, 1))
    baseline, candidate = np.clip(means + rng.normal(0, 0.1, (2, CASE_COUNT, 3)), 0.05, 1)
    return baseline, candidate - 0.05, {}


def has_pattern(results, input_groups):
    outcomes = Outcomes.from_results(results, "candidate", PASS_FAIL)
    return bool(
        select_input_groups(input_groups, outcomes)
        or select_output_groups(build_output_groups(outcomes), outcomes)
    )


def search_inputs(case_count, columns):
    """Return the input groups, which no score affects, so that many draws can share them."""
    results = build_pair_results(np.ones(case_count), np.ones(case_count), **columns)
    return build_input_groups(Outcomes.from_results(results, "candidate", PASS_FAIL))


def count_synthetic_alarms(draw, rng):
    topics, _, columns = generate_cases(rng)
    groups, count = search_inputs(CASE_COUNT, columns), 0
    for _ in range(DRAWS_PER_DATASET):
        baseline, candidate, case_columns = draw(rng, topics)
        flags = {name: rng.random(CASE_COUNT) < 0.05 for name in ("cut_off", "refused")}
        count += has_pattern(
            build_pair_results(baseline, candidate, after=flags, **case_columns), groups
        )
    return count


def count_bbh_alarms(rng):
    """Swap the arms of each case at random, which keeps each task's real difficulty and noise."""
    rows = load_bbh_results(SHARED_DATA)[1].sort("example_id")
    direct, cot = (rows.filter(model=model) for model in ("direct", "cot"))
    groups = search_inputs(cot.height, {"inputs": [{"question": text} for text in cot["input"]]})
    scores = np.c_[direct["correct"].to_numpy(), cot["correct"].to_numpy()]
    return sum(
        has_pattern(build_pair_results(*rng.permuted(scores, axis=1).T), groups)
        for _ in range(DRAWS_PER_DATASET)
    )


def measure_false_alarms(options):
    scenarios = {
        "Random losses": partial(count_synthetic_alarms, draw_random_losses),
        "Topics of unequal difficulty": partial(count_synthetic_alarms, draw_unequal_topics),
        "Clusters that regress together": partial(count_synthetic_alarms, draw_clustered_losses),
        "Graded scores, 3 repeats": partial(count_synthetic_alarms, draw_graded_losses),
        "BIG-Bench Hard, arms swapped at random": count_bbh_alarms,
    }
    dataset_count = max(options.null_runs // DRAWS_PER_DATASET, 1)
    print_header("No real pattern", "Any pattern reported")
    for name, count_alarms in scenarios.items():
        rng = np.random.default_rng(options.seed)
        rate = np.mean([count_alarms(rng) for _ in range(dataset_count)]) / DRAWS_PER_DATASET
        print_row(name, check_target(f"{rate:.1%}", rate <= 0.05))


def time_explain(results):
    with tempfile.TemporaryDirectory() as directory:
        results.write_parquet(Path(directory, "results.parquet"))
        time_command(directory, "compare", "results.parquet", *BBH_ARMS)
        return time_command(directory, "explain", "--json")


def measure_bbh(options):
    examples, results = load_bbh_results(SHARED_DATA)
    word_sorting = set(examples.filter(category="word_sorting")["id"])
    patterns = time_explain(results).json["patterns"]
    print_header("Pattern", "Cases", "Of them `word_sorting`", "Regressed", "Delta", "Interval")
    for pattern in patterns:
        print_row(
            pattern["description"],
            pattern["size"],
            len(word_sorting.intersection(pattern["example_ids"])),
            pattern["regressed_count"],
            f"{pattern['delta']:+.1%}",
            "{:+.1%} to {:+.1%}".format(*pattern["ci"]),
        )
    is_met = any(set(pattern["example_ids"]) == word_sorting for pattern in patterns) and any(
        (pattern["kind"], pattern["regressed_count"]) == ("no_final_answer", 62)
        for pattern in patterns
    )
    print(check_target("\nBoth known causes", is_met))


def measure_speed(options):
    results = load_bbh_results(SHARED_DATA)[1]
    copies = pl.concat(
        results.with_columns(pl.col("example_id", "input") + f" {copy}") for copy in range(6)
    )
    timing = time_explain(copies.sort("example_id").head(40_000))
    print_header("Cases", "`explain`", "Peak memory")
    print_row(
        f"{timing.json['case_count']:,}",
        check_target(f"{timing.seconds:.1f} s", timing.seconds < 15),
        f"{timing.megabytes:.0f} MB",
    )


if __name__ == "__main__":
    parts = {
        "bbh": measure_bbh,
        "detection": measure_detection,
        "false-alarms": measure_false_alarms,
        "speed": measure_speed,
    }
    run_parts(parts, __doc__, runs=100, null_runs=200, seed=0)
