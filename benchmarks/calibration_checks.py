"""The required error rates of the verdict. A trial is one simulated comparison."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

import numpy as np

from benchmarks.calibration_worlds import (
    GRADED,
    MARGIN,
    MOSTLY_PASSING,
    SIMULATIONS,
    TENTH_DIFFERS,
    analyze_standard_simulation,
    draw_bernoulli_scores,
)
from upgrade_pipeline.decision.advice import build_advice
from upgrade_pipeline.statistics.paired import PairedSample

SAMPLE_SIZES = (20, 50, 100, 150, 250, 400, 2000)
REPEAT_COUNTS = (1, 3)


@dataclass(frozen=True)
class RateCheck:
    name: str
    run_trial: Callable
    """Takes a random generator. Returns whether the event occurred, or None if not applicable."""
    min_rate: float = 0.0
    max_rate: float = 1.0

    def measure_rate(self, runs):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        outcomes = (self.run_trial(rng) for _ in range(100 * runs))
        return float(
            np.mean(list(islice((outcome for outcome in outcomes if outcome is not None), runs)))
        )

    def is_within_target(self, rate):
        return self.min_rate <= rate <= self.max_rate


def run_coverage_trial(rng, effect):
    low, high = PairedSample.from_scores(*GRADED.draw_arms(rng, 200, 3, effect)).compute_interval()
    return low <= effect <= high


def run_mcnemar_trial(rng, n):
    probabilities = rng.uniform(0.4, 0.9, n)
    arms = [draw_bernoulli_scores(rng, probabilities, 1) for _ in range(2)]
    return MOSTLY_PASSING.analyze_arms(*arms).metrics[0].p_value < 0.05


def run_detection_trial(rng):
    """Return whether the minimum detectable effect of a separate A/A run is detected."""
    effect = round(PairedSample.from_scores(*GRADED.draw_arms(rng, 300, 3)).mde, 4)
    return GRADED.analyze_arms(*GRADED.draw_arms(rng, 300, 3, effect)).metrics[0].status == "better"


def run_standard_trial(rng, verdict, **conditions):
    return analyze_standard_simulation(rng, **conditions).verdict == verdict


def run_false_ship_trial(rng, simulation, n, repeats):
    arms = simulation.draw_arms(rng, n, repeats, -MARGIN)
    clusters = simulation.assign_clusters(n) if simulation.cluster_sizes else None
    sample = PairedSample.from_scores(*arms, clusters=clusters)
    # A Ship needs both of the first conditions, which are far cheaper than the rules.
    return (
        sample.delta > -MARGIN
        and sample.compute_interval()[0] >= -MARGIN
        and simulation.analyze_arms(*arms).verdict == "ship"
    )


def run_advice_trial(rng, simulation, n, repeats):
    """Return whether equivalent arms ship once the advised data is added to the existing data."""
    true_scores = simulation.draw_true_scores(rng, n, 0.0)
    arms = [
        simulation.draw_observed_scores(rng, arm_true_scores, repeats)
        for arm_true_scores in true_scores
    ]
    advice = build_advice(simulation.analyze_arms(*arms), repeats)
    if advice is None:
        return None
    if advice.helps == "repeats":
        additional_scores, stack_arrays = (
            [
                simulation.draw_observed_scores(rng, arm_true_scores, advice.more_repeats)
                for arm_true_scores in true_scores
            ],
            np.hstack,
        )
    else:
        additional_scores, stack_arrays = (
            simulation.draw_arms(rng, advice.more_examples, repeats),
            np.vstack,
        )
    return (
        simulation.analyze_arms(
            *map(stack_arrays, zip(arms, additional_scores, strict=True))
        ).verdict
        == "ship"
    )


_run_ship_trial = partial(run_standard_trial, verdict="ship")
_run_block_trial = partial(run_standard_trial, verdict="dont_ship")

HEADLINE_CHECKS = [
    *(
        RateCheck(
            f"Interval covers an effect of {effect} (n = 200)",
            partial(run_coverage_trial, effect=effect),
            0.94,
            0.985,
        )
        for effect in (0, 0.05, 0.3)
    ),
    *(
        RateCheck(f"McNemar false alarms (n = {n})", partial(run_mcnemar_trial, n=n), max_rate=0.06)
        for n in (50, 300)
    ),
    RateCheck("Detection at the minimum detectable effect", run_detection_trial, 0.72, 0.88),
    RateCheck("Standard A/A: Ship", _run_ship_trial, 0.97),
    RateCheck("Standard A/A with 40 slices: Ship", partial(_run_ship_trial, slice_count=40), 0.97),
    RateCheck(
        "Standard, drop of 1 margin: Don't ship", partial(_run_block_trial, effect=-MARGIN), 0.9
    ),
    *(
        RateCheck(
            f"Standard, drop of {multiple} margins: Don't ship",
            partial(_run_block_trial, effect=-multiple * MARGIN),
            0.995,
        )
        for multiple in (1.5, 2)
    ),
    RateCheck(
        "Candidate fails a fixed 10%: Don't ship", partial(_run_block_trial, failure_rate=0.1), 1.0
    ),
]

FALSE_SHIP_CHECKS = {
    (kind, repeats, n): RateCheck(
        f"Plain Ship on a drop of the margin: {kind}, {n} × {repeats}",
        partial(run_false_ship_trial, simulation=SIMULATIONS[kind], n=n, repeats=repeats),
        max_rate=0.03,
    )
    for kind, repeats, n in product(SIMULATIONS, REPEAT_COUNTS, SAMPLE_SIZES)
}

ADVICE_CHECKS = [
    RateCheck(
        f"Advice settles it: {kind}, {n} × {repeats}",
        partial(run_advice_trial, simulation=simulation, n=n, repeats=repeats),
        0.72,
        0.9,
    )
    for kind, simulation, n, repeats in [
        ("graded", GRADED, 50, 3),
        ("graded", GRADED, 200, 2),
        ("pass/fail", MOSTLY_PASSING, 100, 1),
        ("pass/fail", MOSTLY_PASSING, 300, 3),
        ("a tenth differs", TENTH_DIFFERS, 200, 3),
        ("graded clusters", SIMULATIONS["graded clusters"], 200, 3),
    ]
]
