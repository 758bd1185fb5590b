import math

import polars as pl
import pytest

from tests.support import reports
from upgrade_pipeline import formatting
from upgrade_pipeline.domain.findings import Cost
from upgrade_pipeline.reporting import charts


@pytest.mark.parametrize("span", [0, 1e-16, 1e-4, 0.3])
def test_score_axis_stays_in_range_and_has_distinct_tick_labels(span):
    for high in (index / 200 for index in range(201)):
        low = max(high - span, 0)
        axis = charts.build_score_axis([low, high], reports.build_metric())
        labels = [formatting.format_score(tick) for tick in axis.ticks]
        assert len(set(labels)) == len(labels) > 1
        assert 0 <= axis.to_x_percent(low) <= axis.to_x_percent(high) <= 100
        assert axis.low >= 0
        assert axis.high <= 1 or math.isclose(axis.high, 1)


def test_minimal_lengths_and_latencies_get_distinct_ticks():
    report = reports.build_report()
    calls = reports.build_results(report).calls.with_columns(
        length=pl.lit(1), latency_s=pl.lit(0.0004)
    )
    length, latency = charts.build_distributions(report, calls)
    assert (length.axis.ticks, latency.axis.ticks) == ([0, 1], [0, 0.001])


def test_zero_cost_models_have_no_cost_quality_scatter():
    zero_cost_candidate = reports.build_candidate(
        cost=Cost(baseline_per_query=0, candidate_per_query=0)
    )
    assert charts.build_cost_quality_scatter(reports.build_report(zero_cost_candidate)) is None
