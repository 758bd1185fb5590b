"""Completion of the scores to one row per call and metric, so that none is silently dropped."""

import polars as pl

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.domain.metric import RANGE_TOLERANCE, UNIT_RANGE, MetricSpec
from upgrade_pipeline.domain.results import CALL_KEY, SCORES, Results, conform_to_schema
from upgrade_pipeline.errors import UsageError

_STATUS = pl.col("status")


def complete_scores(
    results: Results, policy: Policy, *, marks_absent_calls: bool = True
) -> pl.DataFrame:
    """Return the scores plus rows for missing calls and failed ones (worst score). Idempotent.

    With `marks_absent_calls`, a case that only some arms have is missing in the others. Turn it
    off where a scheduler has skipped calls.
    """
    calls = results.calls.select(*CALL_KEY, "status", comment="error")
    answered = calls.filter(_STATUS == "ok")
    unanswered = calls.filter(_STATUS != "ok")
    if marks_absent_calls:
        unanswered = pl.concat([unanswered, _build_absent_calls(calls)])
    scores = _mark_non_finite_scores(results.scores)
    # These rows show that a metric does not apply to a case even if no arm answered it.
    inapplicable = scores.filter(_STATUS == "not_applicable")
    if not unanswered.is_empty():
        scores = scores.join(unanswered, on=CALL_KEY, how="anti", maintain_order="left")
    _validate_ranges(scores, policy)
    metrics = _build_metric_table(scores, policy)
    if scores.height != answered.height * metrics.height:
        scores = pl.concat([scores, _build_unscored_rows(answered, metrics, scores)])
    if unanswered.is_empty():
        return scores
    return pl.concat(
        [scores, _build_unanswered_rows(unanswered, metrics, pl.concat([scores, inapplicable]))]
    )


def _build_absent_calls(calls: pl.DataFrame) -> pl.DataFrame:
    """Return one missing call per case that is in `calls` for some arms but not for others."""
    # Fast path without a join: every arm has identical ids.
    checksums = calls.group_by("arm").agg(pl.col("example_id").hash().sum())
    if checksums["example_id"].n_unique() <= 1:
        return calls.clear()
    present = calls.select("arm", "example_id").unique()
    arms, case_ids = present.select("arm").unique(), present.select("example_id").unique()
    absent = arms.join(case_ids, how="cross").join(present, on=["arm", "example_id"], how="anti")
    rows = absent.sort("arm", "example_id").with_columns(
        repeat=0, status=pl.lit("missing"), comment=pl.lit("the results have no row for it")
    )
    return conform_to_schema(rows, calls.schema)


def _mark_non_finite_scores(scores: pl.DataFrame) -> pl.DataFrame:
    is_non_finite = (_STATUS == "scored") & ~pl.col("score").is_finite().fill_null(False)
    return scores.with_columns(
        score=pl.when((_STATUS == "scored") & ~is_non_finite).then("score"),
        status=pl.when(is_non_finite).then(pl.lit("error")).otherwise(_STATUS),
        comment=pl.when(is_non_finite)
        .then(pl.lit("the score is not a number"))
        .otherwise("comment"),
    )


def select_out_of_range_scores(scores: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Return the rows of `scores` that `MetricSpec.is_in_range` rejects, in one vectorized pass."""
    low, high = map(pl.lit, UNIT_RANGE)
    for spec in map(policy.resolve_metric, policy.metrics.ranges):
        low = pl.when(metric=spec.name).then(spec.bounds[0]).otherwise(low)
        high = pl.when(metric=spec.name).then(spec.bounds[1]).otherwise(high)
    score = pl.col("score")
    return scores.filter(
        score.is_finite() & ~score.is_between(low - RANGE_TOLERANCE, high + RANGE_TOLERANCE)
    )


def build_range_error(spec: MetricSpec, score: float, *, arm: str, case_id: str) -> UsageError:
    return UsageError(spec.describe_range_error(score, f'for example "{case_id}" ({arm})'))


def _validate_ranges(scores: pl.DataFrame, policy: Policy) -> None:
    out_of_range = select_out_of_range_scores(scores, policy)
    if not out_of_range.is_empty():
        row = out_of_range.sort("metric", *CALL_KEY).row(0, named=True)
        spec = policy.resolve_metric(row["metric"])
        raise build_range_error(spec, row["score"], arm=row["arm"], case_id=row["example_id"])


def _build_metric_table(scores: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    metric_table = scores.group_by("metric").agg(
        pass_fail=(pl.col("pass_fail") | (_STATUS != "scored")).all() & (_STATUS == "scored").any()
    )
    metric_table = metric_table.sort("metric")
    worst_scores = [policy.resolve_metric(name).worst_score for name in metric_table["metric"]]
    return metric_table.with_columns(worst=pl.Series(worst_scores, dtype=pl.Float64))


def _build_unscored_rows(
    answered: pl.DataFrame, metrics: pl.DataFrame, scores: pl.DataFrame
) -> pl.DataFrame:
    """Return rows for the `metrics` that are absent from `scores` for an `answered` call.

    An evaluator that raises records the error under its own name, not under the keys it would have
    returned. Those keys inherit the error. Any other absent key is not applicable.
    """
    errors = (
        scores.filter((_STATUS == "error") & (_STATUS != "scored").all().over("metric"))
        .group_by(CALL_KEY)
        .agg(pl.col("comment").min(), status=pl.lit("error"))
    )
    rows = (
        answered.select(CALL_KEY)
        .join(metrics, how="cross")
        .join(scores, on=[*CALL_KEY, "metric"], how="anti")
        .join(errors, on=CALL_KEY, how="left")
        .with_columns(_STATUS.fill_null("not_applicable"))
    )
    return conform_to_schema(rows, SCORES)


def _build_unanswered_rows(
    calls: pl.DataFrame, metrics: pl.DataFrame, scores: pl.DataFrame
) -> pl.DataFrame:
    """Return score rows for the failed and missing `calls`.

    A failed call gets the worst score, unless the metric applies to no output of its case.
    """
    exempt = (
        scores.join(calls, on="example_id", how="semi")
        .group_by("example_id", "metric")
        .agg(exempt=(_STATUS == "not_applicable").all())
    )
    rows = (
        calls.join(metrics, how="cross")
        .join(exempt, on=["example_id", "metric"], how="left")
        .with_columns(status=pl.when("exempt").then(pl.lit("not_applicable")).otherwise(_STATUS))
        .with_columns(score=pl.when(_STATUS == "failed").then("worst"))
    )
    return conform_to_schema(rows.sort(*CALL_KEY, "metric"), SCORES)
