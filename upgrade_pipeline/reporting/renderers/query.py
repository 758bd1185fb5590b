"""Output of a SQL query result as a terminal table, JSON or CSV."""

import math
import sys
from decimal import Decimal

import polars as pl
from rich.console import Console
from rich.table import Table
from rich.text import Text

from upgrade_pipeline.reporting.escaping import escape_formulas, replace_control_characters

Rows = list[tuple[object, ...]]


def convert_rows_to_dicts(columns: list[str], rows: Rows) -> list[dict[str, object]]:
    return [dict(zip(columns, map(_convert_to_json_value, row), strict=True)) for row in rows]


def _convert_to_json_value(value: object) -> object:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(name): _convert_to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_value(item) for item in value]
    return value


def print_csv(columns: list[str], rows: Rows) -> None:
    def convert_cell(value: object) -> object:
        return value if value is None or isinstance(value, int | float | Decimal) else str(value)

    cells = [tuple(map(convert_cell, row)) for row in rows]
    # Name the columns by index, because a query may return duplicate column names.
    frame = pl.DataFrame(
        cells, [str(index) for index in range(len(columns))], orient="row", infer_schema_length=None
    )
    for part in (pl.DataFrame([columns], orient="row"), frame):
        escaped_columns = [
            escape_formulas(pl.col(name)).alias(name)
            for name in part.select(pl.col(pl.String)).columns
        ]
        sys.stdout.write(part.with_columns(escaped_columns).write_csv(include_header=False))


def print_table(columns: list[str], rows: Rows) -> None:
    def format_cell(value: object) -> Text:
        if isinstance(value, float):
            return Text(f"{value:.6g}")
        return Text("" if value is None else replace_control_characters(str(value)))

    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(format_cell, row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
