"""The rounds of a run with early stopping. An interim analysis follows each round.

A round's calls never depend on a case's scores. Repeating only the cases on which the arms differ
would let only those regress to the mean, and bias the delta towards zero.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.early_stopping.order import compute_seeded_order
from upgrade_pipeline.decision.scheduler import interleave_arms
from upgrade_pipeline.domain.call import CallKey

MIN_CASE_COUNT = 200
MIN_CLUSTER_COUNT = 100
FIRST_ANALYSIS_UNITS = 50
"""In clusters, or in cases if there are no clusters."""
PILOT_CASE_COUNT = 16
PILOT_CLUSTER_COUNT = 8
PILOT_FRACTION = 0.01
_DENSE_ANALYSIS_COUNT, _DENSE_PASS_COUNT = 24, 3
"""Each interim analysis waits for the slowest call, so their count over these passes is limited."""


class CallSequence:
    """The seeded order of every (case, repeat) of a full run, and how far each arm has got."""

    def __init__(self, cases: pl.DataFrame, context: DecisionContext) -> None:
        order = compute_seeded_order(cases, context.policy.decision.seed)
        plan = plan_rounds(order, context.provenance.repeats)
        self._calls = plan.calls.select("example_id", "repeat")
        self._positions: Counter[str] = Counter()
        self.length = plan.calls.height
        self.allows_early_stop = _has_sufficient_sample_size(order)
        self.first_pass_end = int((plan.calls["round"] <= plan.first_pass_round).sum())
        round_ends = plan.calls["round"].unique_counts().cum_sum().to_list()
        self._round_ends: list[int] = round_ends if self.allows_early_stop else [self.length]

    def get_position(self, arm: str) -> int:
        return self._positions[arm]

    def is_complete(self, arm: str) -> bool:
        return self._positions[arm] == self.length

    def find_round_end(self, position: int) -> int:
        """Return the first position after `position` at which an interim analysis is allowed."""
        return self._round_ends[bisect_right(self._round_ends, position)]

    def advance_arms(self, arms: Sequence[str], end: int) -> list[CallKey]:
        """Return the interleaved calls that bring each of `arms` up to position `end`."""
        starts = sorted({self._positions[arm] for arm in arms if self._positions[arm] < end})
        call_keys = []
        for start, stop in pairwise([*starts, end]):
            due_arms = [arm for arm in arms if self._positions[arm] <= start]
            call_keys += interleave_arms(due_arms, self._calls[start:stop].iter_rows())
        self._positions |= Counter(dict.fromkeys(arms, end))
        return call_keys


class RoundPlan(NamedTuple):
    calls: pl.DataFrame
    """Every `example_id` and `repeat` of the full run, in order, with its `round`."""
    first_pass_round: int
    """The round that completes the first repeat."""


def plan_rounds(order: pl.DataFrame, repeats: int) -> RoundPlan:
    """Plan one pass over `order` per repeat, running all `repeats` of a pilot sample up front."""
    unit_count = order["unit"].n_unique()
    analysis_points = pl.Series(
        [round(passes * unit_count) for passes in _schedule_analyses(unit_count, repeats)],
        dtype=pl.Int64,
    )
    pilot_size = max(
        PILOT_CLUSTER_COUNT,
        PILOT_CASE_COUNT * unit_count / order.height,
        PILOT_FRACTION * unit_count,
    )
    repeat_indices = pl.DataFrame({"repeat": range(repeats)}, schema={"repeat": pl.Int32})
    unit, repeat = pl.col("unit").cast(pl.Int64), pl.col("repeat").cast(pl.Int64)
    calls = order.join(repeat_indices, how="cross").with_columns(
        due=pl.when(unit < pilot_size).then(unit).otherwise(repeat * unit_count + unit)
    )
    calls = calls.with_columns(round=analysis_points.search_sorted(calls["due"], side="right"))
    ordered = calls.sort("round", "repeat", "unit", "example_id")
    return RoundPlan(
        ordered.select("example_id", "repeat", "round"), int((analysis_points < unit_count).sum())
    )


def _schedule_analyses(unit_count: int, repeats: int) -> list[float]:
    """Return the interim analysis points in passes, evenly spaced in the square root of calls."""
    first_point = min(FIRST_ANALYSIS_UNITS / unit_count, 1)
    step_count = int(
        _DENSE_ANALYSIS_COUNT / (math.sqrt(_DENSE_PASS_COUNT) - math.sqrt(first_point))
    )
    first_step, last_step = (
        round(math.sqrt(first_point) * step_count) + 1,
        math.isqrt(_DENSE_PASS_COUNT * step_count**2),
    )
    dense_points = ((step / step_count) ** 2 for step in range(first_step, last_step + 1))
    doubling_points = (_DENSE_PASS_COUNT * 2**exponent for exponent in range(repeats.bit_length()))
    return [passes for passes in (first_point, *dense_points, *doubling_points) if passes < repeats]


def _has_sufficient_sample_size(order: pl.DataFrame) -> bool:
    cluster_sizes = order["unit"].unique_counts().cast(pl.Float64)
    # Effective cluster count: one cluster with half of the cases reduces it to about 4.
    return (
        order.height >= MIN_CASE_COUNT
        and order.height**2 >= MIN_CLUSTER_COUNT * (cluster_sizes**2).sum()
    )
