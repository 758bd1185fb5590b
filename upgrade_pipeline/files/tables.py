"""The entry point for reading tabular files: datasets, results, labels and decision logs."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from pydantic_core import to_json

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.csv import read_delimited_frame, read_delimited_rows
from upgrade_pipeline.files.excel import read_workbook_rows
from upgrade_pipeline.files.headers import Row
from upgrade_pipeline.files.json import (
    read_json_rows,
    read_jsonl_frame,
    read_jsonl_rows,
    read_yaml_rows,
)
from upgrade_pipeline.files.opening import format_path, open_input_file, validate_line_lengths
from upgrade_pipeline.files.parquet import read_parquet_frame, read_parquet_rows

__all__ = ["READERS_BY_SUFFIX", "Row", "build_frame", "get_row_location", "read_frame", "read_rows"]


class FormatReader(NamedTuple):
    read_rows: Callable[[Path], Iterator[Row]]
    read_frame: Callable[[Path], pl.DataFrame | None] = lambda _: None
    """A faster columnar reader for the same rows. Returns None if the file does not allow it."""
    is_line_based: bool = False


READERS_BY_SUFFIX = {
    **dict.fromkeys(
        (".jsonl", ".ndjson"), FormatReader(read_jsonl_rows, read_jsonl_frame, is_line_based=True)
    ),
    ".json": FormatReader(read_json_rows),
    **dict.fromkeys((".yaml", ".yml"), FormatReader(read_yaml_rows)),
    **dict.fromkeys(
        (".csv", ".tsv"),
        FormatReader(read_delimited_rows, read_delimited_frame, is_line_based=True),
    ),
    ".parquet": FormatReader(read_parquet_rows, read_parquet_frame),
    ".xlsx": FormatReader(read_workbook_rows),
}


def read_rows(path: Path) -> Iterator[Row]:
    """Read the rows of `path`. CSV, TSV and Excel cells are strings; other formats keep types."""
    return _select_reader(path).read_rows(path)


def read_frame(path: Path) -> pl.DataFrame:
    """Read `path` as a DataFrame in `read_rows` order. Mixed-type columns become strings."""
    reader = _select_reader(path)
    frame = reader.read_frame(path)
    return build_frame(row.fields for row in reader.read_rows(path)) if frame is None else frame


def get_row_location(path: Path, index: int) -> str:
    """Return the location of row `index` in `path`. This rereads the file: use it only
    for errors.
    """
    if path.suffix.lower() == ".parquet":
        return f"{format_path(path)} row {index + 1}"
    return next(islice(read_rows(path), index, None), Row(format_path(path), {})).location


def build_frame(rows: Iterable[dict[str, Any]]) -> pl.DataFrame:
    row_list = list(rows)
    names = dict.fromkeys(name for fields in row_list for name in fields)
    return pl.DataFrame(
        {name: _build_series([fields.get(name) for fields in row_list]) for name in names}
    )


def _build_series(values: list[Any]) -> pl.Series:
    value_types = set(map(type, values)) - {type(None)}
    if value_types == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if value_types == {float}:
        return pl.Series(values, dtype=pl.Float64)
    if value_types == {int} and all(abs(value) < 2**63 for value in filter(None, values)):
        return pl.Series(values, dtype=pl.Int64)
    if value_types == {list} and all(
        isinstance(item, str) for value in values for item in value or ()
    ):
        return pl.Series(values, dtype=pl.List(pl.String))
    texts = [
        value if value is None or isinstance(value, str) else to_json(value).decode()
        for value in values
    ]
    return pl.Series(texts, dtype=pl.String)


def _select_reader(path: Path) -> FormatReader:
    with open_input_file(path):
        reader = READERS_BY_SUFFIX.get(path.suffix.lower())
    if reader is None:
        raise UsageError(
            f"{format_path(path)}: the format is not known from this name. "
            f"Save the file as one of {', '.join(READERS_BY_SUFFIX)}."
        )
    if reader.is_line_based:
        validate_line_lengths(path)
    return reader
