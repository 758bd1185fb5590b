"""Latency of each arm, and whether both were measured in the same session."""

from collections import Counter

import polars as pl

from upgrade_pipeline.domain.findings import Latency
from upgrade_pipeline.domain.results import BASELINE, Results

# After a resume or a retry, a few calls have a different session than their paired calls.
_MIN_SESSION_OVERLAP = 0.9


def compare_latency(results: Results, arm: str) -> Latency:
    if results.latencies is None:
        latencies = results.calls.lazy().filter(status="ok").select("arm", "latency_s", "session")
    else:
        latencies = results.latencies.lazy().with_columns(session=0)
    latencies = latencies.drop_nulls("latency_s")
    baseline, candidate = pl.collect_all(
        latencies.filter(arm=arm_name) for arm_name in (BASELINE, arm)
    )
    return Latency(
        baseline_p50=_compute_latency_quantile(baseline, 0.5),
        baseline_p95=_compute_latency_quantile(baseline, 0.95),
        candidate_p50=_compute_latency_quantile(candidate, 0.5),
        candidate_p95=_compute_latency_quantile(candidate, 0.95),
        comparable=(
            _compute_session_fractions(baseline) & _compute_session_fractions(candidate)
        ).total()
        >= _MIN_SESSION_OVERLAP,
    )


def _compute_latency_quantile(latencies: pl.DataFrame, level: float) -> float | None:
    return latencies["latency_s"].quantile(level, "linear")


def _compute_session_fractions(latencies: pl.DataFrame) -> Counter[int | None]:
    """Return each session's fraction of the rows in `latencies`."""
    return Counter(dict(latencies["session"].value_counts(normalize=True).iter_rows()))
