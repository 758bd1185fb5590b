"""Converts one arm's recorded rows to the calls and scores frames of a live run."""

import polars as pl

from upgrade_pipeline.datasets.results.table import ResultTable
from upgrade_pipeline.domain.results import CALLS, SCORES, conform_to_schema
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.headers import SUMMARY_ROW_IDS
from upgrade_pipeline.redaction import redact_text

_NO_ERROR_VALUES = ("false", "no", "0", "0.0", "none", "null", "nan", "na", "n/a", "-", "[]", "{}")


def build_calls_frame(table: ResultTable, arm: str) -> pl.DataFrame:
    ids = table.get_identifier_column("example_id")
    table.reject_rows(ids.is_null(), "this row has no id. Give it one, or remove the row.")
    if ids[-1].lower() in SUMMARY_ROW_IDS:
        raise UsageError(
            f'{table.get_location(len(ids) - 1)}: "{ids[-1]}" is not a case. Remove the row.'
        )
    rows = pl.DataFrame(
        [ids, _parse_repeat_indices(table), table.get_text_column("answer"), _parse_errors(table)]
    )
    _validate_unique_keys(table, rows)
    answer, failed = pl.col("answer"), pl.col("error").is_not_null()
    rows = rows.with_columns(pl.when(~failed | (answer != "")).then(answer)).with_columns(
        *_parse_measurements(table),
        arm=pl.lit(arm),
        status=pl.when(~failed)
        .then(pl.lit("ok"))
        .when(_parse_optional_column(table, "outage") == 1)
        .then(pl.lit("missing"))
        .otherwise(pl.lit("failed")),
        length=answer.str.len_chars(),
    )
    if "input_tokens" in rows.columns:
        # A call row cannot hold cache writes, and without them its cost would be too low.
        has_cache_writes = (_parse_optional_column(table, "cache_write_tokens") > 0).any()
        rows = rows.with_columns(pl.when(~has_cache_writes).then("input_tokens"))
    if "answer" in table.columns:
        output = pl.when(answer.is_not_null()).then(pl.struct(answer).struct.json_encode())
        rows = rows.with_columns(output=output)
    return conform_to_schema(rows, CALLS)


def _parse_optional_column(table: ResultTable, role: str) -> pl.Expr:
    if role not in table.columns:
        return pl.lit(0)
    return pl.lit(table.parse_numeric_column(table.columns[role], is_integer=True)).fill_null(0)


def _parse_repeat_indices(table: ResultTable) -> pl.Series:
    """Return zero-based repeat indices for `table`, whatever numbering the file uses."""
    if "repeat" not in table.columns:
        return pl.zeros(table.frame.height, pl.Int32, eager=True).alias("repeat")
    repeats = table.parse_numeric_column(table.columns["repeat"], is_integer=True).fill_null(0)
    table.reject_rows(repeats % 1 != 0, "repeat must be an integer, such as 0, 1 or 2.")
    return repeats.replace_strict(
        sorted_repeats := repeats.unique().sort(), range(len(sorted_repeats)), return_dtype=pl.Int32
    ).alias("repeat")


def _parse_errors(table: ResultTable) -> pl.Series:
    errors = table.get_identifier_column("error")
    if errors.is_null().all():
        return errors
    distinct_errors = errors.drop_nulls().unique().to_list()
    redacted_errors = [
        None if error.lower() in _NO_ERROR_VALUES else redact_text(error[:2000])
        for error in distinct_errors
    ]
    return errors.replace_strict(
        distinct_errors, redacted_errors, default=None, return_dtype=pl.String
    )


def _parse_measurements(table: ResultTable) -> list[pl.Series]:
    measurements = []
    for role, dtype in CALLS.items():
        if role in table.columns and role != "repeat" and dtype != pl.String:
            values = table.parse_numeric_column(
                table.columns[role], is_integer=dtype == pl.Int64
            ).fill_nan(None)
            table.reject_rows(
                (values < 0) | (values > 1e15), f"{role} is negative or infinite. Fix it."
            )
            measurements.append(values.alias(role))
    return measurements


def _validate_unique_keys(table: ResultTable, rows: pl.DataFrame) -> None:
    keys = rows.select("example_id", "repeat")
    if (
        keys.hash_rows().n_unique() == keys.height
        or not (is_duplicate := keys.is_duplicated()).any()
    ):
        return
    case_id, repeat = keys.row(is_duplicate.arg_true()[0])
    first_index, second_index, *_ = (
        (keys["example_id"] == case_id) & (keys["repeat"] == repeat)
    ).arg_true()
    raise UsageError(
        f'{table.get_location(second_index)}: the id "{case_id}" already has a result at '
        f"{table.get_location(first_index)}. "
        "Remove one, or tell them apart with a repeat or a model column."
    )


def build_scores_frame(
    calls: pl.DataFrame, metrics: dict[str, pl.Series], pass_fail: set[str]
) -> pl.DataFrame:
    """Return the score rows for `metrics`, omitting failed `calls`.

    A failed call counts as the worst score, regardless of the score in the file.
    """
    score = pl.col("score")
    status = (
        pl.when(score.is_finite())
        .then(pl.lit("scored"))
        .when(score.is_null())
        .then(pl.lit("not_applicable"))
        .otherwise(pl.lit("error"))
    )
    keys, succeeded = calls.select("arm", "example_id", "repeat"), calls["error"].is_null()
    parts = [
        keys.with_columns(score=values)
        .filter(succeeded)
        .with_columns(
            metric=pl.lit(name),
            score=pl.when(score.is_finite()).then(score),
            status=status,
            pass_fail=pl.lit(name in pass_fail),
        )
        for name, values in metrics.items()
    ]
    return pl.concat([SCORES.to_frame(), *(conform_to_schema(part, SCORES) for part in parts)])
