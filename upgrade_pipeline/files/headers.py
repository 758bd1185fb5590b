"""Detects the header of a cell grid, skipping title rows, and converts the remainder to rows."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median_high
from typing import Any, NamedTuple

from upgrade_pipeline.errors import UsageError

Cells = Sequence[str]

HEADER_SCAN_ROWS = 50
"""The number of leading rows scanned for the header."""

SUMMARY_ROW_IDS = ("total", "grand total", "average")
_COMMON_COLUMN_NAMES = {
    "id",
    "example_id",
    "input",
    "inputs",
    "question",
    "expected",
    "answer",
    "ideal",
    "user_input",
}


class TextFields(dict[str, Any]):
    """The fields of a row whose format has no types, so that a list or an object is JSON text."""


class Row(NamedTuple):
    location: str
    """The location used in error messages, such as "cases.csv line 3"."""
    fields: dict[str, Any]


def normalize_column_name(name: str) -> str:
    """Normalize `name` for matching: `Example ID ` becomes `example_id`."""
    return "_".join(name.lower().replace("-", " ").split())


def has_common_column_name(cells: Cells) -> bool:
    return any(normalize_column_name(cell) in _COMMON_COLUMN_NAMES for cell in cells)


def measure_row_width(cells: Cells) -> int:
    """Return the length of `cells` without its trailing blank cells."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def find_header_index(leading_rows: Sequence[Cells]) -> int | None:
    """Return the index of the first of `leading_rows` with full width or a common column name."""
    row_widths = [measure_row_width(cells) for cells in leading_rows]
    if not any(row_widths):
        return None
    table_width = median_high(filter(None, row_widths))
    first_full_width_index = next(
        index for index, row_width in enumerate(row_widths) if row_width >= table_width
    )
    for index, cells in enumerate(leading_rows):
        # After `first_full_width_index`, a common name is data, unless it follows a blank row or
        # only narrower rows.
        if has_common_column_name(cells) and (
            index <= first_full_width_index
            or not row_widths[index - 1]
            or row_widths[index] > max(row_widths[:index])
        ):
            return index
    return first_full_width_index


def parse_column_names(header: Cells, location: str) -> list[str]:
    """Return the names in `header`: `Question` and `QUESTION` are lowercased, `userName` is not."""
    names = [name if name[:1].islower() else name.lower() for name in map(str.strip, header)]
    seen_names: set[str] = set()
    for name in filter(None, map(normalize_column_name, names)):
        if name in seen_names:
            raise UsageError(f'{location}: two columns are named "{name}". Rename or remove one.')
        seen_names.add(name)
    return names


def parse_data_rows(
    header: Cells, location: str, records: Iterable[tuple[str, Cells]]
) -> Iterator[Row]:
    """Yield `records` as rows, skipping blank rows, repeated headers and unnamed
    leading columns.
    """
    names = parse_column_names(header[: measure_row_width(header)], location)
    first_named_index = next(index for index, name in enumerate(names) if name)
    unnamed_indices = [
        index for index, name in enumerate(names) if not name and index > first_named_index
    ]
    for row_location, cells in records:
        if cells == header or not "".join(cells).strip():
            continue
        if len(cells) == 1 and len(names) > 2:
            raise UsageError(
                f"{row_location}: this row has one cell, and the header has {len(names)}. "
                "Check its separators, or remove it."
            )
        padded_cells = [*cells, *[""] * (len(names) - len(cells))]
        for unnamed_cell in (
            *(padded_cells[index] for index in unnamed_indices),
            *padded_cells[len(names) :],
        ):
            if unnamed_cell.strip():
                raise UsageError(
                    f'{row_location}: "{unnamed_cell[:40]}" is in a column with no name. Name the '
                    "column, "
                    "or put quotes around a cell that holds the separator."
                )
        fields = TextFields(zip(names, padded_cells, strict=False))
        fields.pop("", None)
        yield Row(row_location, fields)
