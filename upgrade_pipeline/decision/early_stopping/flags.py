"""Projection of whether pending repeats could set or clear a behaviour or cost flag."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from upgrade_pipeline.config.schema.policy import BehaviorFlags, Policy
from upgrade_pipeline.decision.behavior import (
    LENGTH_QUANTILES,
    is_measure_flagged,
    select_call_measures,
)
from upgrade_pipeline.decision.cost import is_cost_increase_flagged
from upgrade_pipeline.decision.score_matrix import CaseIndex
from upgrade_pipeline.domain.results import BASELINE, Results
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.extrapolation import (
    ProjectedSample,
    ProjectionScenario,
    project_quantile,
)
from upgrade_pipeline.statistics.paired import PairedSample

_FLAGGED_MEASURES = (
    *("length", "cost_usd"),
    *("refusal_rate", "format_failure_rate", "error_rate", "cut_off_rate"),
)


def project_behavior_flags(
    results: Results, case_index: CaseIndex, arm: str, policy: Policy, scenario: ProjectionScenario
) -> list[set[bool]]:
    """Return the states in which each flag could end, within `scenario` and its opposite."""
    baseline, candidate = (
        _build_measure_arrays(results, case_index, arm_name) for arm_name in (BASELINE, arm)
    )
    outcomes: list[set[bool]] = []
    for measure in _FLAGGED_MEASURES:
        # No rate exceeds 1, and a cost is assumed not to exceed the highest observed.
        values = baseline[measure], candidate[measure]
        scale = float(np.nan_to_num(np.hstack(values)).max()) if measure == "cost_usd" else 1.0
        sample = PairedSample.from_scores(*values, bounds=(0, scale))
        if sample.n:
            outcomes += _generate_flag_outcomes(measure, sample, policy.behavior_flags, scenario)
    return outcomes


def _generate_flag_outcomes(
    measure: str, sample: PairedSample, limits: BehaviorFlags, scenario: ProjectionScenario
) -> Iterator[set[bool]]:
    """Yield the possible final states of each flag that depends on `measure`."""
    if measure == "length":
        for name, level in LENGTH_QUANTILES.items():
            length_bounds = _project_length_bounds(sample, level, scenario)
            yield {is_measure_flagged(name, *lengths, limits) for lengths in length_bounds}
        return
    baseline = float(sample.baseline_means.mean())
    projections = [
        baseline + ProjectedSample.from_observed(sample, variant).delta
        for variant in scenario.symmetric_pair
    ]
    if measure == "cost_usd":
        yield {is_cost_increase_flagged(baseline, cost, limits.cost_change) for cost in projections}
    else:
        yield {is_measure_flagged(measure, baseline, rate, limits) for rate in projections}


def _project_length_bounds(
    sample: PairedSample, level: float, scenario: ProjectionScenario
) -> list[tuple[float, float]]:
    # `z_offset` is split between the two arms. The flag is two-sided, so the central estimate is
    # needed as well as the bounds.
    arm_scenario = scenario._replace(z_offset=scenario.z_offset / math.sqrt(2))
    baseline = project_quantile(sample.baseline, level, arm_scenario)
    candidate = project_quantile(sample.candidate, level, arm_scenario)
    return list(zip(baseline, reversed(candidate), strict=True))


def _build_measure_arrays(results: Results, case_index: CaseIndex, arm: str) -> dict[str, Floats]:
    """Return one array per measure for `arm`, shaped (case, repeat)."""
    rows_by_case = case_index.ids.to_frame().lazy().with_row_index("row")
    calls = (
        select_call_measures(results, arm)
        .join(rows_by_case, on="example_id")
        .select("row", "repeat", pl.col(_FLAGGED_MEASURES).cast(pl.Float64))
        .collect()
    )
    rows, repeats = calls["row"].to_numpy(), calls["repeat"].to_numpy()
    arrays = np.full((len(_FLAGGED_MEASURES), len(case_index.ids), repeats.max() + 1), np.nan)
    arrays[:, rows, repeats] = calls.select(*_FLAGGED_MEASURES).to_numpy().T
    return dict(zip(_FLAGGED_MEASURES, arrays, strict=True))
