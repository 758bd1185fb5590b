"""Tail probabilities that allow for several candidates and for interim analyses."""

from upgrade_pipeline.statistics.paired import TAIL_PROBABILITY

# A run has up to about 15 analyses during its first pass over the cases. Those that follow only
# add repeats, so they are strongly correlated and cost less. benchmarks/early_stopping.py measures
# the resulting coverage.
_FIRST_PASS_TAIL = 0.001
_LATER_PASS_TAIL = 0.005
LABELLING_TAIL = 0.001
"""For a verdict on part of the labels, which may be read after every one (Haybittle-Peto)."""


def get_interim_tail(observed_fraction: float) -> float:
    """Return the tail probability per side for a run stopped after `observed_fraction` of cases."""
    return _FIRST_PASS_TAIL if observed_fraction < 1 else _LATER_PASS_TAIL


def adjust_tail(test_count: int, tail: float = TAIL_PROBABILITY) -> float:
    """Return the Bonferroni share of `tail` for each of `test_count` tests, however correlated."""
    return tail / max(test_count, 1)
