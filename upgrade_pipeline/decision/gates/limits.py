"""Gates on a candidate's aggregates: metric means, validation failures, cost and latency."""

import numpy as np
import polars as pl

from upgrade_pipeline import formatting
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.gates.outcome import build_gate_result, build_unmeasured_result
from upgrade_pipeline.decision.gates.pass_rates import FLOAT_TOLERANCE, CaseRates
from upgrade_pipeline.decision.score_matrix import CaseIndex, MetricScores
from upgrade_pipeline.domain.findings import Cost, Latency
from upgrade_pipeline.domain.gates import GateResult


def evaluate_min_mean_gate(
    scores: MetricScores, case_index: CaseIndex, policy: Policy
) -> GateResult:
    """Check the mean of `scores` against `gates.min`, which is a maximum if lower is better."""
    spec, limit = scores.spec, policy.gates.min[scores.name]
    rates = CaseRates.from_scores(scores, case_index, spec.normalize_scores)
    if np.isnan(rates.candidate_low).all():
        return build_unmeasured_result("min", f"no case has a score for {scores.name}")
    low, high = float(np.nanmean(rates.candidate_low)), float(np.nanmean(rates.candidate_high))
    threshold = spec.normalize_scores(limit) - FLOAT_TOLERANCE
    mean_text, limit_text = (
        formatting.format_score(value, unit_range=spec.unit_range)
        for value in (spec.worst_score + spec.sign * low * spec.span, limit)
    )
    return build_gate_result(
        "min",
        f"The mean of {scores.name} is {mean_text}, "
        f"and must be at {'most' if spec.lower_is_better else 'least'} {limit_text}.",
        fails=high < threshold,
        may_fail=low < threshold,
        cases=case_index.select_ids(rates.candidate_low < threshold),
    )


def evaluate_validation_gate(calls: pl.DataFrame, arm: str, limit: float) -> GateResult:
    gate_name = "max_validation_failures"
    columns = ("example_id", "status", "valid", "raised_before")
    calls = calls.lazy().filter(pl.col("arm") == arm).select(columns).collect()
    if calls["valid"].null_count() == calls.height:
        return build_unmeasured_result(
            gate_name, "no answer says whether it is `valid`. Return that from the target"
        )
    # A failed call counts as invalid, so that raising never scores better than an invalid output.
    has_failed = (pl.col("status") == "failed") | pl.col("raised_before").fill_null(False)
    is_invalid = has_failed | ~pl.col("valid")
    min_rate, max_rate = calls.select(
        least=is_invalid.fill_null(False).mean(), most=is_invalid.fill_null(True).mean()
    ).row(0)
    return build_gate_result(
        gate_name,
        f"{formatting.format_score(max_rate)} of answers did not pass the validator, "
        f"and at most {formatting.format_score(limit)} may fail.",
        fails=min_rate > limit + FLOAT_TOLERANCE,
        may_fail=max_rate > limit + FLOAT_TOLERANCE,
        cases=calls.filter(is_invalid.fill_null(True))["example_id"].unique().sort().to_list(),
    )


def evaluate_cost_gate(cost: Cost, limit: float) -> GateResult:
    gate_name, baseline, candidate = (
        "max_cost_increase",
        cost.baseline_per_query,
        cost.candidate_per_query,
    )
    if baseline is None or candidate is None:
        return build_unmeasured_result(
            gate_name, "a cost is unknown. Price both models, and return `usage`"
        )
    description = (
        f"Cost per query went from {formatting.format_usd(baseline)} to "
        f"{formatting.format_usd(candidate)}"
    )
    return _evaluate_increase(gate_name, description, baseline, candidate, limit)


def evaluate_latency_gate(latency: Latency, limit: float) -> GateResult:
    gate_name, baseline, candidate = "max_p95_increase", latency.baseline_p95, latency.candidate_p95
    if baseline is None or candidate is None or not latency.comparable:
        return build_unmeasured_result(gate_name, "the two arms were not timed side by side")
    description = (
        f"p95 latency went from {formatting.format_duration(baseline)} to "
        f"{formatting.format_duration(candidate)}"
    )
    return _evaluate_increase(gate_name, description, baseline, candidate, limit)


def _evaluate_increase(
    gate_name: str, description: str, baseline: float, candidate: float, limit: float
) -> GateResult:
    change = f" ({formatting.format_relative_change(candidate / baseline - 1)})" if baseline else ""
    return build_gate_result(
        gate_name,
        f"{description}{change}, and the limit is {formatting.format_relative_change(limit)}.",
        fails=candidate > baseline * (1 + limit + FLOAT_TOLERANCE),
    )
