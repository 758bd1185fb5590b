"""Verdict rates of both modes on small sets of real results. Exits 1 on a missed target."""

from collections import Counter

import numpy as np

from benchmarks.calibration_worlds import POLICY, build_case_index, build_metric_scores
from benchmarks.measuring import check_target, print_header, print_row, run_parts
from benchmarks.recorded_models import (
    CRUXEVAL,
    MMLU_PRO,
    load_models,
    select_pairs,
    shuffle_repeats,
)
from upgrade_pipeline.decision.criteria import Criteria
from upgrade_pipeline.decision.extra_repeats import is_close_to_margin
from upgrade_pipeline.decision.sensitivity import analyze_sensitivity

REPEATS = 3
MAX_REPEATS = REPEATS + POLICY.decision.extra_repeats
MIN_HARMLESS_SHIP_RATE = {60: 0.85, 150: 0.93}
MIN_DETECTION_RATE = {60: 0.75, 150: 0.85}
HARMLESS, EQUAL, WORSE = "None: fresh samples", "0 to 1.5 points better", "5 to 6.5 points worse"


def draw_arms(rng, pair, case_count):
    """Return `case_count` random cases of `pair`. A model paired with itself splits its repeats."""
    cases = rng.choice(len(pair[0]), case_count, replace=False)
    if pair[0] is pair[1]:
        return np.hsplit(shuffle_repeats(rng, pair[0][cases]), 2)
    return [shuffle_repeats(rng, model[cases]) for model in pair]


def analyze_repeats(arms, repeats, mode):
    scores = build_metric_scores("primary", *(arm[:, :repeats] for arm in arms))
    return analyze_sensitivity([scores], build_case_index(len(arms[0])), Criteria(mode))


def run_trial(arms):
    """Return the verdict in each mode, and then that with extra repeats and their number."""
    upgrade, regression = (
        analyze_repeats(arms, REPEATS, mode) for mode in ("upgrade", "regression")
    )
    extended, repeats = regression, REPEATS
    while repeats < MAX_REPEATS and is_close_to_margin(
        extended.primary_sample, extended.metrics[0].spec
    ):
        repeats += 1
        extended = analyze_repeats(arms, repeats, "regression")
    return upgrade.verdict, regression.verdict, extended.verdict, repeats


def format_verdict_rates(verdicts):
    counts = Counter(verdicts)
    rates = (counts[name] / len(verdicts) for name in ("ship", "ship_with_caveats", "dont_ship"))
    return " / ".join(f"{100 * rate:.0f}" for rate in rates)


def check_regression_target(change, case_count, verdicts):
    ship_rate = verdicts.count("ship") / len(verdicts)
    is_met = {
        HARMLESS: ship_rate >= MIN_HARMLESS_SHIP_RATE[case_count],
        WORSE: 1 - ship_rate >= MIN_DETECTION_RATE[case_count],
    }
    return check_target(format_verdict_rates(verdicts), is_met.get(change, True))


def generate_trials(options, models, *, has_repeats):
    pairs_by_change = {
        HARMLESS: [(model, model) for model in models.values() if has_repeats],
        EQUAL: select_pairs(models, 0, 0.015),
        WORSE: select_pairs(models, -0.065, -0.05),
    }
    for index, (change, pairs) in enumerate(pairs_by_change.items()):
        for case_count in MIN_DETECTION_RATE if pairs else ():
            rng = np.random.default_rng([options.seed, index, case_count])
            draws = (
                draw_arms(rng, pairs[run % len(pairs)], case_count) for run in range(options.runs)
            )
            yield change, case_count, list(zip(*map(run_trial, draws), strict=True))


def benchmark_cruxeval(options):
    print(f"\nPercent Ship / caveat / Don't ship, {options.runs:,} runs each")
    print_header(
        "Change", "Cases", "`upgrade`", "`regression`", "With extra repeats", "Extra calls"
    )
    models = load_models(CRUXEVAL, min_repeats=2 * MAX_REPEATS)
    for change, case_count, trials in generate_trials(options, models, has_repeats=True):
        upgrade, regression, extended, repeats = trials
        print_row(
            change,
            case_count,
            format_verdict_rates(upgrade),
            format_verdict_rates(regression),
            check_regression_target(change, case_count, extended),
            f"{np.mean(repeats) / REPEATS - 1:.0%}",
        )


def benchmark_mmlu_pro(options):
    """It has one repeat, so there are neither fresh samples of a model nor extra repeats."""
    print_header("Change", "Cases", "`upgrade`", "`regression`")
    trials_by_row = generate_trials(options, load_models(MMLU_PRO), has_repeats=False)
    for change, case_count, (upgrade, regression, *_) in trials_by_row:
        regression_rates = check_regression_target(change, case_count, regression)
        print_row(change, case_count, format_verdict_rates(upgrade), regression_rates)


PARTS = {"cruxeval": benchmark_cruxeval, "mmlu-pro": benchmark_mmlu_pro}

if __name__ == "__main__":
    run_parts(PARTS, __doc__, runs=1000, seed=1)
