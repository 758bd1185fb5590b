"""Simulate the verdict's error rates. Exits 1 if a rate misses its target."""

import sys

from benchmarks.calibration_checks import (
    ADVICE_CHECKS,
    FALSE_SHIP_CHECKS,
    HEADLINE_CHECKS,
    REPEAT_COUNTS,
    SAMPLE_SIZES,
)
from benchmarks.calibration_real import CRUXEVAL_RESULTS_PATH, REAL_DATA_CHECKS
from benchmarks.calibration_worlds import SIMULATIONS
from benchmarks.measuring import check_target, print_header, print_row, run_parts


def format_required_rate(check):
    min_percent, max_percent = f"{check.min_rate * 100:g}", f"{check.max_rate * 100:g}"
    if check.min_rate and check.max_rate < 1:
        return f"{min_percent}–{max_percent}%"
    return f"≥ {min_percent}%" if check.min_rate else f"≤ {max_percent}%"


def measure_and_format_rate(check, runs):
    rate = check.measure_rate(runs)
    return check_target(f"{rate:.2%}", check.is_within_target(rate))


def print_check_table(checks, runs):
    print_header("Property", "Measured", "Required")
    for check in checks:
        print_row(check.name, measure_and_format_rate(check, runs), format_required_rate(check))


def print_real_data_table(options):
    if not CRUXEVAL_RESULTS_PATH.exists():
        sys.exit(f"The CRUXEval rows need {CRUXEVAL_RESULTS_PATH}.")
    print_check_table(REAL_DATA_CHECKS, options.runs)


def print_false_ship_grid(options):
    print("\nPlain Ship when the true drop equals the margin. Required: ≤ 3% in every cell.")
    print_header("Scores", "Repeats", *(f"n = {n}" for n in SAMPLE_SIZES))
    for kind in SIMULATIONS:
        for repeats in REPEAT_COUNTS:
            print_row(
                kind,
                repeats,
                *(
                    measure_and_format_rate(FALSE_SHIP_CHECKS[kind, repeats, n], options.runs)
                    for n in SAMPLE_SIZES
                ),
            )


PARTS = {
    "headline": lambda options: print_check_table(HEADLINE_CHECKS, options.runs),
    "advice": lambda options: print_check_table(ADVICE_CHECKS, options.runs),
    "false-ships": print_false_ship_grid,
    "real": print_real_data_table,
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__, runs=2000)
