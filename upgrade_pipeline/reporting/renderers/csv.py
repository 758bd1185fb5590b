"""The report as CSV: one row per case and arm, with its answer and scores."""

import polars as pl
import polars.selectors as cs

from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import TEXT_REFERENCE, Results
from upgrade_pipeline.reporting.escaping import escape_formulas

_KEY_COLUMNS = ["example_id", "arm"]


def render_csv(report: Report, results: Results) -> str:
    """Render `results` as CSV, with the first non-null answer of each case and arm.

    Scores, cost and latency are means over repeats.
    """
    calls = results.calls.sort("repeat").group_by(_KEY_COLUMNS)
    rows = calls.agg(
        pl.col("answer", "error", *TEXT_REFERENCE).drop_nulls().first(),
        pl.col("cost_usd", "latency_s").mean().round(9),
        repeats=pl.len(),
        failed_repeats=pl.col("status").ne("ok").sum(),
    )
    rows = results.load_call_text(rows).drop(*TEXT_REFERENCE)
    arms = pl.DataFrame([{"arm": arm.arm, "model": arm.model} for arm in report.arms])
    cases = results.load_case_text(results.cases).select(
        "example_id", pl.col("slices").list.join("|"), "inputs", "reference"
    )
    rows = (
        cases.join(arms.with_row_index("order"), how="cross")
        .join(rows, on=_KEY_COLUMNS)
        .join(_build_flips_frame(report), on=_KEY_COLUMNS, how="left")
        .sort("example_id", "order")
    )
    leading_columns = (
        pl.lit(report.comparison_id).alias("comparison_id"),
        pl.col(*_KEY_COLUMNS, "model"),
    )
    rows = _join_scores(
        rows.select(*leading_columns, pl.exclude(*_KEY_COLUMNS, "model", "order")), results.scores
    )
    headers = pl.DataFrame({"name": rows.columns}).select(escape_formulas(pl.col("name")))
    rows.columns = headers["name"].to_list()
    return rows.with_columns(escape_formulas(cs.string().as_expr())).write_csv()


def _build_flips_frame(report: Report) -> pl.DataFrame:
    flips = [
        (flip.example_id, candidate.arm, flip.direction)
        for candidate in report.candidates
        for flip in candidate.flips
    ]
    schema = dict.fromkeys([*_KEY_COLUMNS, "flip"], pl.String)
    return pl.DataFrame(flips, schema, orient="row")


def _join_scores(rows: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    for metric in scores["metric"].unique().sort():
        means = scores.filter(metric=metric).group_by(_KEY_COLUMNS).agg(pl.mean("score").round(9))
        column = f"{metric}_score" if metric in rows.columns else metric
        rows = rows.join(
            means.rename({"score": column}), _KEY_COLUMNS, "left", maintain_order="left"
        )
    return rows
