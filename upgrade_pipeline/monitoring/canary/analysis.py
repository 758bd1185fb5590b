"""From the stored traces of two arms to promote, wait or roll back. Performs no I/O."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import polars.selectors as cs

from upgrade_pipeline.domain.canary import (
    CanaryArms,
    CanaryCheckpoint,
    CanaryDecision,
    CanaryMetric,
)
from upgrade_pipeline.monitoring.canary.metrics import MetricRule
from upgrade_pipeline.statistics.sequential.two_sample import (
    ALPHA,
    Observations,
    SequentialTest,
    estimate_difference,
)

_ROWS_PER_STRATUM = 40
_MAIN_METRIC_ALPHA_SHARE = 0.8
_CHECKPOINT_COUNT = 24
_MIN_MARGIN = 1e-9
_TIMESTAMP = pl.col("timestamp")


def select_arm_traces(traces: pl.LazyFrame, arms: CanaryArms) -> pl.DataFrame:
    """Return the measurements of the `traces` that belong to `arms`, with `is_candidate`."""
    arm = pl.col(arms.by)
    return (
        traces.filter(arm.is_in([arms.baseline, arms.candidate]))
        .with_columns(is_candidate=arm == arms.candidate)
        .drop(cs.string() - cs.by_name("slice"))
        .collect()
    )


def select_concurrent_traces(traces: pl.DataFrame) -> pl.DataFrame:
    """Return the `traces` from the period in which both arms served, in time order."""
    periods = traces.group_by("is_candidate").agg(start=_TIMESTAMP.min(), end=_TIMESTAMP.max())
    if periods.height < 2:
        return traces.clear()
    start, end = periods.select(pl.col("start").max(), pl.col("end").min()).row(0)
    return traces.filter(_TIMESTAMP.is_between(start, end)).sort("timestamp")


def assign_strata(traces: pl.DataFrame) -> pl.DataFrame:
    """Number the `stratum` and `cluster` of `traces`, which are in time order.

    A stratum is up to `_ROWS_PER_STRATUM` consecutive requests of one slice on one day, so that it
    is short enough for the traffic share to be constant, whatever the volume.
    """
    group = pl.col("slice"), _TIMESTAMP.dt.date()
    # Requests with one timestamp stay together, since their order is unknown.
    block = (_TIMESTAMP.rank("min") - 1).over(*group) // _ROWS_PER_STRATUM
    return traces.with_columns(
        stratum=pl.struct(*group, block=block).hash().rank("dense") - 1,
        cluster=pl.coalesce("cluster", "key").rank("dense") - 1,
    )


def measure_metrics(traces: pl.DataFrame, rules: Sequence[MetricRule]) -> list[CanaryMetric]:
    """Measure each of `rules`. They share one false rollback rate."""
    return [
        _measure_metric(
            _select_observations(traces, rule), rule, _get_harm_alpha(index, len(rules))
        )
        for index, rule in enumerate(rules)
    ]


def compute_checkpoints(
    traces: pl.DataFrame, rules: Sequence[MetricRule]
) -> list[CanaryCheckpoint]:
    """Return the first metric at evenly spaced points of the traffic."""
    traces = traces.filter(rules[0].values.is_not_null())
    observations, alpha = _select_observations(traces, rules[0]), _get_harm_alpha(0, len(rules))
    checkpoints = []
    sizes = np.unique(np.linspace(0, traces.height, _CHECKPOINT_COUNT + 1, dtype=int))
    for size in sizes[1:].tolist():
        metric = _measure_metric(observations.select_rows(slice(size)), rules[0], alpha)
        if metric.ci:
            checkpoints.append(
                CanaryCheckpoint(timestamp=traces["timestamp"][size - 1], metric=metric)
            )
    return checkpoints


def combine_decisions(metrics: Sequence[CanaryMetric]) -> CanaryDecision:
    decisions = {metric.decision for metric in metrics}
    return (
        "rollback" if "rollback" in decisions else "promote" if decisions == {"promote"} else "wait"
    )


def _get_harm_alpha(index: int, metric_count: int) -> float:
    """Promotion needs every metric to pass, so only the rollback's alpha has to be divided."""
    if metric_count == 1:
        return ALPHA
    other_share = (1 - _MAIN_METRIC_ALPHA_SHARE) / (metric_count - 1)
    return ALPHA * (other_share if index else _MAIN_METRIC_ALPHA_SHARE)


def _select_observations(traces: pl.DataFrame, rule: MetricRule) -> Observations:
    rows = traces.select(
        rule.values.cast(pl.Float64).alias("value"),
        "is_candidate",
        pl.col("stratum", "cluster").cast(pl.Int64),
    ).drop_nulls()
    return Observations(*(column.to_numpy() for column in rows))


def _measure_metric(
    observations: Observations, rule: MetricRule, harm_alpha: float
) -> CanaryMetric:
    metric = CanaryMetric(
        name=rule.name, decision="wait", lower_is_better=rule.lower_is_better, is_rate=rule.is_rate
    )
    difference = estimate_difference(observations, unseen_change=float(rule.is_rate))
    if difference is None:
        candidate_count = int(observations.is_candidate.sum())
        counts = {
            "baseline_n": len(observations.values) - candidate_count,
            "candidate_n": candidate_count,
        }
        return metric.model_copy(update=counts)
    sign = -1 if rule.lower_is_better else 1
    margin = rule.margin * (abs(difference.baseline_mean) if rule.is_margin_relative else 1)
    test = SequentialTest(sign * difference.delta, max(margin, _MIN_MARGIN), harm_alpha)
    decision = test.decide_at(difference.compute_variance())
    bounds = test.compute_bounds(difference.compute_variance())
    measurements = {
        "decision": decision,
        "margin": margin,
        "baseline": difference.baseline_mean,
        "candidate": difference.baseline_mean + difference.delta,
        "delta": difference.delta,
        "ci": tuple(sorted(sign * bound for bound in bounds)),
        "baseline_n": difference.baseline_count,
        "candidate_n": difference.candidate_count,
        "more_requests": test.estimate_more_requests(difference) if decision == "wait" else None,
    }
    return metric.model_copy(update=measurements)
