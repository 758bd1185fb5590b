"""Cases that pass on some repeats and fail on others."""

import polars as pl

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.gates.pass_rates import (
    FLOAT_TOLERANCE,
    CaseRates,
    build_pass_indicator,
    get_gate_metric,
)
from upgrade_pipeline.domain.gates import UnstableCase
from upgrade_pipeline.domain.release import ReleaseState
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.paired import Mask


def find_unstable_cases(
    rates: CaseRates, policy: Policy, release_state: ReleaseState
) -> list[UnstableCase]:
    """Return the cases whose pass rate is strictly between 0 and 1 in either arm."""
    unstable_in_candidate, unstable_in_baseline = (
        _is_unstable(rates.candidate_low, rates.candidate_high),
        _is_unstable(rates.baseline_low, rates.baseline_high),
    )
    # With no promoted release, the baseline arm represents the last release.
    unstable_in_release = unstable_in_baseline
    if release_state.release:
        ids = rates.case_index.ids
        unstable_in_release = ids.is_in(
            _find_unstable_in_release(release_state, policy, ids.filter(unstable_in_candidate))
        ).to_numpy()
    columns = {
        "example_id": rates.case_index.ids,
        "baseline_pass_rate": rates.baseline_low,
        "candidate_pass_rate": rates.candidate_low,
        "unstable_last_release": unstable_in_candidate & unstable_in_release,
    }
    unstable_rows = pl.DataFrame(columns, nan_to_null=True).filter(
        unstable_in_candidate | unstable_in_baseline
    )
    return [UnstableCase(**row) for row in unstable_rows.iter_rows(named=True)]


def _is_unstable(low: Floats, high: Floats) -> Mask:
    return (low > FLOAT_TOLERANCE) & (high < 1 - FLOAT_TOLERANCE)


def _find_unstable_in_release(
    release_state: ReleaseState, policy: Policy, case_ids: pl.Series
) -> list[str]:
    metric = get_gate_metric(policy)
    is_selected = pl.col("example_id").is_in(case_ids.implode()) & pl.col("score").is_not_null()
    rows = release_state.scores.filter(is_selected, metric=metric)
    pass_fail = (rows["pass_fail"] | rows["score"].is_in([0.0, 1.0])).all()
    if (
        pass_indicator := build_pass_indicator(
            policy.resolve_metric(get_gate_metric(policy)), pass_fail=pass_fail
        )
    ) is None:
        return []
    rows = rows.select("example_id", rate=pass_indicator(rows["score"].to_numpy()))
    cases = rows.group_by("example_id").mean()
    rates = cases["rate"].to_numpy()
    return cases["example_id"].filter(_is_unstable(rates, rates)).to_list()
