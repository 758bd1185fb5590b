"""Flips: the cases whose result changed."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.gates.pass_rates import (
    FLOAT_TOLERANCE,
    build_pass_indicator,
    get_gate_metric,
)
from upgrade_pipeline.decision.metrics import classify_majority_changes
from upgrade_pipeline.decision.score_matrix import CaseIndex, MetricScores
from upgrade_pipeline.domain.findings import Flip, MetricResult
from upgrade_pipeline.domain.results import BASELINE, Results
from upgrade_pipeline.statistics.paired import compute_case_means

_FLIPS_ADAPTER = TypeAdapter(list[Flip])


def find_flips(
    scores: Sequence[MetricScores],
    metrics: Sequence[MetricResult],
    case_index: CaseIndex,
    results: Results,
    arm: str,
    policy: Policy,
) -> list[Flip]:
    """Return one flip per case for `arm`: regressions first, and hard flips first within those."""
    metric_flips = [
        _find_metric_flips(metric_scores, case_index)
        for metric_scores in _select_flip_metrics(scores, metrics, policy)
    ]
    if not metric_flips:
        return []
    flips = pl.concat(metric_flips).sort("regressed", descending=True, maintain_order=True)
    flips = flips.unique("example_id", keep="first")
    cases = results.cases.select("example_id", "slices")
    rows = (
        flips.join(cases, on="example_id")
        .join(
            _select_representative_repeat(flips, results, BASELINE),
            on="example_id",
            how="left",
        )
        .join(_select_representative_repeat(flips, results, arm), on="example_id", how="left")
        .sort("regressed", "hard", "example_id", descending=[True, True, False])
    )
    # Validating JSON builds thousands of records several times faster than a Python loop.
    return _FLIPS_ADAPTER.validate_json(_select_flip_fields(rows).write_json())


def _select_flip_metrics(
    scores: Sequence[MetricScores], metrics: Sequence[MetricResult], policy: Policy
) -> list[MetricScores]:
    """Return the gate metric (or the first pass/fail one), then the regressed guardrails."""
    gate_metric_name = get_gate_metric(policy)
    eligible_scores = [
        metric_scores
        for metric_scores in sorted(
            scores, key=lambda metric_scores: metric_scores.name != gate_metric_name
        )
        if metric_scores.pass_fail or metric_scores.spec.pass_threshold is not None
    ]
    regressed_metrics = {
        metric.name for metric in metrics if metric.role != "tracked" and metric.status == "worse"
    }
    return eligible_scores[:1] + [
        metric_scores
        for metric_scores in eligible_scores[1:]
        if metric_scores.name in regressed_metrics
    ]


def _find_metric_flips(scores: MetricScores, case_index: CaseIndex) -> pl.DataFrame:
    pass_indicator = build_pass_indicator(scores.spec, pass_fail=scores.pass_fail)
    assert pass_indicator, "_select_flip_metrics selects only metrics that can pass or fail"
    baseline_rates, candidate_rates = (
        compute_case_means(pass_indicator(arm.values))
        for arm in (scores.baseline, scores.candidate)
    )
    improved, regressed = classify_majority_changes(baseline_rates, candidate_rates)
    columns = {
        "example_id": case_index.ids,
        "baseline_pass_rate": baseline_rates,
        "candidate_pass_rate": candidate_rates,
        "regressed": regressed,
        "hard": np.abs(candidate_rates - baseline_rates) >= 1 - FLOAT_TOLERANCE,
    }
    flipped = pl.DataFrame(columns).filter(improved | regressed)
    return flipped.with_columns(metric=pl.lit(scores.name), sign=scores.spec.sign)


def _select_representative_repeat(flips: pl.DataFrame, results: Results, arm: str) -> pl.DataFrame:
    """Return one repeat of `arm` per flip: its worst repeat if it failed, otherwise its best."""
    passed = pl.col("regressed") == (arm == BASELINE)
    oriented_score = pl.col("sign") * pl.col("score")
    prefix = "baseline" if arm == BASELINE else "candidate"
    return (
        results.scores.lazy()
        .filter(pl.col("score").is_not_null(), arm=arm)
        .join(flips.lazy(), on=["example_id", "metric"])
        .sort(pl.when(passed).then(-oriented_score).otherwise(oriented_score), "repeat")
        .unique("example_id", keep="first")
        .select("example_id", pl.col("repeat", "comment").name.prefix(f"{prefix}_"))
        .collect()
    )


def _select_flip_fields(rows: pl.DataFrame) -> pl.DataFrame:
    regressed = pl.when("regressed")
    annotated_rows = rows.with_columns(
        direction=regressed.then(pl.lit("regressed")).otherwise(pl.lit("improved")),
        comment=regressed.then("candidate_comment").otherwise("baseline_comment"),
        slices=pl.col("slices").fill_null([]),
    )
    return annotated_rows.select(
        name for name in annotated_rows.columns if name in Flip.model_fields
    )
