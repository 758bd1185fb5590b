"""Derives cases from rows of recorded results."""

import polars as pl

from upgrade_pipeline.datasets.results.table import ResultTable
from upgrade_pipeline.datasets.values import (
    is_conversation,
    parse_answer_cell,
    parse_json_container,
    parse_tags,
    unify_slice_names,
)
from upgrade_pipeline.domain.case import Case, Json, build_cases_frame
from upgrade_pipeline.domain.results import CASES, conform_to_schema
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.parquet import drop_null_fields

_SEPARATOR = "\x1f"  # Joins a row's slices: strings group much faster than lists.
_CONTENT_COLUMNS = ("inputs", "reference", "metadata")


def extract_case_rows(table: ResultTable, calls: pl.DataFrame) -> pl.DataFrame:
    """Return the case columns of `table`, one row per row of `calls`."""
    slice_expressions = [
        _build_slices_expression(table, role)
        for role in ("tags", "slice", "category")
        if role in table.columns
    ]
    slices = (
        pl.concat_str(slice_expressions, separator=_SEPARATOR, ignore_nulls=True)
        if slice_expressions
        else pl.lit("")
    )
    return calls.select(
        "example_id",
        slices.alias("slices"),
        table.get_identifier_column("cluster"),
        _build_json_column(
            table, "inputs", "input", table.columns.get("input", "").strip().lower()
        ),
        _build_json_column(table, "reference", "expected", "answer"),
        table.get_text_column("metadata"),
    )


def _build_json_column(table: ResultTable, role: str, scalar_role: str, key: str) -> pl.Series:
    """Return JSON from the `role` column, or else from the `scalar_role` column nested under `key`.

    A scalar value stays a string, even if it is valid JSON.
    """
    if role in table.columns or scalar_role not in table.columns:
        return table.get_text_column(role)
    values = table.frame[table.columns[scalar_role]]
    if values.dtype == pl.Struct:
        return table.get_text_column(scalar_role).alias(role)
    return values.alias(key).to_frame().to_struct(role).struct.json_encode()


def _build_slices_expression(table: ResultTable, role: str) -> pl.Expr:
    cells = table.get_identifier_column(role)
    distinct_cells = cells.drop_nulls().unique().to_list()
    try:
        joined = [_SEPARATOR.join(parse_tags(cell)) or None for cell in distinct_cells]
    except UsageError as error:
        raise UsageError(f"{table.source.name}, {role}: {error}") from None
    return pl.lit(cells).replace_strict(
        distinct_cells, joined, default=None, return_dtype=pl.String
    )


def merge_cases(rows: pl.DataFrame) -> pl.DataFrame:
    """Merge `rows` by id, taking the union of slices so that no arm can remove a case from one."""
    populated_columns = [
        name for name in ("cluster", *_CONTENT_COLUMNS) if rows[name].null_count() < rows.height
    ]
    cases = rows.group_by("example_id").agg(
        pl.col("slices").first(), pl.col(populated_columns).first(ignore_nulls=True)
    )
    if rows.select("example_id", "slices").hash_rows().n_unique() > cases.height:
        union = pl.col("slices").filter(pl.col("slices") != "").unique().str.join(_SEPARATOR)
        cases = cases.update(rows.group_by("example_id").agg(union), on="example_id")
    distinct_slice_sets = cases["slices"].unique().to_list()
    name_sets = [set(slice_set.split(_SEPARATOR)) - {""} for slice_set in distinct_slice_sets]
    spellings = unify_slice_names(name_sets)
    slice_lists = [sorted({spellings.get(name, name) for name in names}) for names in name_sets]
    slice_series = pl.Series(slice_lists, dtype=CASES["slices"])
    indices = cases["slices"].replace_strict(distinct_slice_sets, range(len(distinct_slice_sets)))
    cases = cases.with_columns(slices=slice_series.gather(indices), case_hash=pl.lit(""))
    if {"inputs", "reference"} & set(populated_columns):
        return build_cases_frame([_build_case(row) for row in cases.iter_rows(named=True)])
    return conform_to_schema(cases.drop("metadata", strict=False), CASES).sort("example_id")


def _build_case(row: Json) -> Case:
    inputs = _parse_object_cell(row.get("inputs"), "input")
    if is_conversation(inputs.get("input")):
        inputs["messages"] = inputs.pop("input")
    reference = _parse_object_cell(row.get("reference"), "answer")
    if "answer" in reference:
        reference["answer"] = parse_answer_cell(reference["answer"])
    return Case(
        row["example_id"],
        inputs,
        reference,
        slices=row["slices"],
        cluster=row.get("cluster"),
        metadata=_parse_object_cell(row.get("metadata"), "metadata"),
    )


def _parse_object_cell(cell: str | None, key: str) -> Json:
    value = parse_json_container(cell)
    fields = value if isinstance(value, dict) else {key: value if is_conversation(value) else cell}
    return {name: item for name, item in drop_null_fields(fields).items() if item != ""}
