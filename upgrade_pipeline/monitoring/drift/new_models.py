"""Finds a model that is new in the traffic and worse, which a small share hides in the total."""

from datetime import timedelta

import polars as pl

from upgrade_pipeline.domain.canary import CanaryArms, CanaryMetric
from upgrade_pipeline.domain.drift import Alert, DriftReport, Signal
from upgrade_pipeline.monitoring.canary import analysis
from upgrade_pipeline.monitoring.canary.metrics import select_metrics
from upgrade_pipeline.monitoring.drift.alerts import format_change
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.traces import DAY

_MAX_IDLE_TIME = timedelta(days=2)
"""A model with no traffic for longer has been rolled back."""
_MAX_MODEL_COUNT = 10


def detect_worse_models(project: Project, traces: pl.LazyFrame) -> DriftReport:
    """Compare each model that joined `traces` after their first day with that day's main model."""
    models = (
        traces.drop_nulls("model")
        .group_by("model")
        .agg(first_day=DAY.min(), last_day=DAY.max(), size=pl.len())
        .sort("first_day", -pl.col("size").cast(pl.Int64), "model")
        .collect()
    )
    first_day, last_day = pl.col("first_day"), pl.col("last_day")
    new_models = models.filter(
        first_day > first_day.min(), last_day >= last_day.max() - _MAX_IDLE_TIME
    )
    report = DriftReport()
    for model, since in new_models.top_k(_MAX_MODEL_COUNT, by="size")[
        "model", "first_day"
    ].iter_rows():
        arms = CanaryArms(by="model", baseline=models["model"][0], candidate=model)
        for metric in _find_worse_metrics(project, traces, arms):
            signal = Signal(
                metric=metric.name,
                slice=f"model={model}",
                source="live",
                status="drift",
                baseline=metric.baseline,
                current=metric.candidate,
                delta=metric.delta,
                z=None,
                baseline_n=metric.baseline_n,
                current_n=metric.candidate_n,
                since=since,
            )
            message = (
                f"The model {model}, new in the traffic since {since}, is worse than "
                f"{arms.baseline} "
                f"at the same time: {metric.name} {format_change(signal)}."
            )
            alert = Alert(
                metric=metric.name,
                source="live",
                slices=[f"model={model}"],
                since=since,
                changes=[f"model {model}"],
                message=message,
            )
            report += DriftReport(signals=[signal], alerts=[alert])
    return report


def _find_worse_metrics(
    project: Project, traces: pl.LazyFrame, arms: CanaryArms
) -> list[CanaryMetric]:
    concurrent = analysis.select_concurrent_traces(analysis.select_arm_traces(traces, arms))
    rules = [rule for rule in select_metrics(concurrent, project.config) if rule.is_rate]
    if concurrent.is_empty():
        return []
    metrics = analysis.measure_metrics(analysis.assign_strata(concurrent), rules)
    return [metric for metric in metrics if metric.decision == "rollback"]
