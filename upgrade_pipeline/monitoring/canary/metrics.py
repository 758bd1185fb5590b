"""The metrics of a canary: how each is read from a trace, its direction and its margin."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.domain.trace import FLAG_RATES
from upgrade_pipeline.monitoring.drift.signals import CONFIDENCE, PASS_RATE

_UNSCORED_RATE = "unscored_rate"
_DEFAULT_LATENCY_INCREASE = 0.2


class MetricRule(NamedTuple):
    name: str
    values: pl.Expr
    """Null where a trace does not have the metric."""
    margin: float
    lower_is_better: bool = True
    is_rate: bool = True
    is_margin_relative: bool = False


def select_metrics(traces: pl.DataFrame, config: Config) -> list[MetricRule]:
    """Return the metrics that `traces` hold, the quality metrics first."""
    margins = {str(name): margin for name, margin in config.canary.margins.items()}
    return [
        rule._replace(margin=margins.get(rule.name, rule.margin))
        for rule in _generate_rules(traces, config)
        if rule.name == PASS_RATE or traces.select(rule.values.count()).item()
    ]


def has_quality_metric(rules: list[MetricRule]) -> bool:
    return any(rule.name in (PASS_RATE, *FLAG_RATES) for rule in rules)


def _generate_rules(traces: pl.DataFrame, config: Config) -> Iterator[MetricRule]:
    get_margin, gates = config.drift.get_min_effect, config.gates
    if config.shadow.evaluators:
        yield MetricRule(PASS_RATE, pl.col("passed"), get_margin(PASS_RATE), lower_is_better=False)
    for name, column in FLAG_RATES.items():
        # If a flag is never logged as false, a missing flag is false.
        is_logged_only_when_true = traces[column].count() and traces[column].all()
        flags = pl.col(column).fill_null(False) if is_logged_only_when_true else pl.col(column)
        yield MetricRule(name, flags, get_margin(name))
    if config.shadow.evaluators and traces["passed"].has_nulls():
        # An arm must not pass because its bad outputs are the ones that cannot be scored.
        yield MetricRule(_UNSCORED_RATE, pl.col("passed").is_null(), get_margin(PASS_RATE))
    yield MetricRule(
        CONFIDENCE, pl.col(CONFIDENCE), get_margin(CONFIDENCE), lower_is_better=False, is_rate=False
    )
    for name, limit, default in (
        ("latency_s", gates.max_p95_increase, _DEFAULT_LATENCY_INCREASE),
        ("cost_usd", gates.max_cost_increase, config.behavior_flags.cost_change),
    ):
        margin = default if limit is None else limit
        yield MetricRule(name, pl.col(name), margin, is_rate=False, is_margin_relative=True)
