"""Reads Excel workbooks. Cells are read as strings, so a sheet matches its CSV export."""

import fnmatch
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import fastexcel

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files import headers
from upgrade_pipeline.files.archive import open_archive
from upgrade_pipeline.files.headers import Cells, Row
from upgrade_pipeline.files.limits import MAX_SHEET_CELLS
from upgrade_pipeline.files.opening import format_path

_DIMENSION_PATTERN = re.compile(r'dimension ref="\w+:([A-Z]+)(\d+)"')


def read_workbook_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of the single visible table sheet in `path`, skipping sheets of notes."""
    sheets = _read_visible_sheets(path)
    header_indices = {
        name: index
        for name, cells in sheets.items()
        if (index := headers.find_header_index(cells[: headers.HEADER_SCAN_ROWS])) is not None
    }
    recognized_sheets = [
        name
        for name, header_index in header_indices.items()
        if headers.has_common_column_name(sheets[name][header_index])
    ]
    candidates = recognized_sheets or list(header_indices)
    if len(candidates) > 1:
        raise UsageError(
            f"{format_path(path)} has a table on each of the sheets {', '.join(candidates)}. "
            "Hide all but one, or save each as its own file."
        )
    for name in candidates:
        location_prefix = f"{format_path(path)}, sheet {name}, row"
        records = [
            (f"{location_prefix} {row_number}", cells)
            for row_number, cells in enumerate(sheets[name], 1)
        ]
        (location, header), *data_records = records[header_indices[name] :]
        yield from headers.parse_data_rows(header, location, data_records)


def _validate_sheet_dimensions(path: Path) -> None:
    """Raise `UsageError` if a sheet in `path` exceeds `MAX_SHEET_CELLS`.

    A sheet is loaded as a dense grid, so one distant cell can allocate gigabytes.
    """
    with open_archive(path) as archive:
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as sheet:
                last_cell = _DIMENSION_PATTERN.search(sheet.read(4096).decode(errors="replace"))
            if (
                last_cell
                and _parse_column_number(last_cell[1]) * int(last_cell[2]) > MAX_SHEET_CELLS
            ):
                raise UsageError(
                    f"{format_path(path)} has a sheet that reaches cell "
                    f"{last_cell[1]}{last_cell[2]}, over the "
                    f"limit of {MAX_SHEET_CELLS:,} cells. Delete the rows and columns not in use."
                )


def _parse_column_number(letters: str) -> int:
    return reduce(lambda number, letter: number * 26 + ord(letter) - ord("A") + 1, letters, 0)


def _read_visible_sheets(path: Path) -> dict[str, list[Cells]]:
    try:
        _validate_sheet_dimensions(path)
        workbook = fastexcel.read_excel(path)
        sheets = [
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in workbook.sheet_names
        ]
        return {
            sheet.name: list(sheet.to_polars().fill_null("").iter_rows())
            for sheet in sheets
            if sheet.visible == "visible"
        }
    except fastexcel.FastExcelError as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"{format_path(path)} cannot be read ({reason}). Save it again.") from None
