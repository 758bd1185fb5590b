"""Parses numeric columns in program and spreadsheet notation."""

import math
import re
import unicodedata

import polars as pl

_VALUES_BY_KEYWORD: dict[str, float | None] = {
    **dict.fromkeys(("true", "pass", "passed", "yes"), 1.0),
    **dict.fromkeys(("false", "fail", "failed", "no"), 0.0),
    **dict.fromkeys(("", "-", "na", "n/a", "null", "none"), None),
}
_SPREADSHEET_ERROR = re.compile(r"#(n/a|div/0!|value!|ref!|name\?|num!|null!)")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+(e[-+]?\d+)?%?")
_THOUSANDS_SEPARATED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_GROUPED_INTEGER = r"^[1-9]\d{0,2}([.,'\s]\d{3})+$"
_SAMPLE_SIZE = 200


class NumberParseError(ValueError):
    def __init__(self, text: str, message: str) -> None:
        super().__init__(message)
        self.text = text


def is_numeric_column(column: pl.Series) -> bool:
    """Return whether at least half of a sample of `column` is numbers or pass/fail keywords."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric() or column.dtype == pl.Boolean
    sample = [
        text
        for cell in column.filter(column != "").head(_SAMPLE_SIZE)
        if (text := _normalize_cell(cell))
    ]
    return 2 * sum(map(_is_number, sample)) >= max(len(sample), 1)


def parse_numbers(column: pl.Series, *, is_integer: bool = False) -> pl.Series:
    """Parse `column` as floats. Empty cells become null and spreadsheet errors become NaN.

    If `is_integer` is true, as for token counts, both 1,200 and 1.200 parse as 1200.
    """
    if column.dtype.is_nested():
        raise NumberParseError("", "is a list or an object. Give one number in each row.")
    if column.dtype.is_temporal():
        raise NumberParseError("", "is a date or a duration. Give one number in each row.")
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    column = column.cast(pl.String)
    if is_integer:
        digits = column.str.replace_all(r"\D", "")
        column = digits.zip_with(column.str.contains(_GROUPED_INTEGER).fill_null(False), column)
    numbers = column.cast(pl.Float64, strict=False)
    unparsed_cells = (
        column.filter(numbers.is_null()).drop_nulls().unique(maintain_order=True).to_list()
    )
    if not unparsed_cells:
        return numbers
    normalized_cells = list(map(_normalize_cell, unparsed_cells))
    decimal_comma = any(
        _DECIMAL_COMMA.fullmatch(text) and not _THOUSANDS_SEPARATED.fullmatch(text)
        for text in normalized_cells
    )
    values = [
        _parse_number(cell, text, decimal_comma)
        for cell, text in zip(unparsed_cells, normalized_cells, strict=True)
    ]
    parsed_column = column.replace_strict(
        unparsed_cells, values, default=None, return_dtype=pl.Float64
    )
    return numbers.fill_null(parsed_column)


def _normalize_cell(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).lower().replace("−", "-").strip(" \t$")


def _is_number(text: str) -> bool:
    try:
        _parse_number(text, text, decimal_comma=True)
    except NumberParseError:
        return False
    return True


def _parse_number(cell: str, text: str, decimal_comma: bool) -> float | None:
    if text in _VALUES_BY_KEYWORD:
        return _VALUES_BY_KEYWORD[text]
    if _SPREADSHEET_ERROR.fullmatch(text):
        return math.nan
    if _DECIMAL_COMMA.fullmatch(text) and decimal_comma:
        text = text.replace(",", ".")
    elif _THOUSANDS_SEPARATED.fullmatch(text):
        if _DECIMAL_COMMA.fullmatch(text):
            interpretations = f"{text.replace(',', '.')} or {text.replace(',', '')}"
            raise NumberParseError(cell, f"could be {interpretations}. Write it as one of these.")
        text = text.replace(",", "")
    try:
        return float(text[:-1] + "e-2" if text.endswith("%") else text)
    except ValueError:
        raise NumberParseError(
            cell, "is not a number. Give a number, true or false, or leave the cell empty."
        ) from None
