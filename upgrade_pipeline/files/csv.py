"""Reads CSV and TSV files, including spreadsheet exports."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files import headers
from upgrade_pipeline.files.headers import Cells, Row
from upgrade_pipeline.files.limits import MAX_ROW_BYTES
from upgrade_pipeline.files.opening import format_path, read_text_lines

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


class DelimitedLayout(NamedTuple):
    separator: str
    header: Cells
    title_row_count: int

    @property
    def has_space_after_separator(self) -> bool:
        """Whether a space follows each separator in the header, as in `id, question`."""
        return not self.header[0].startswith(" ") and all(
            name.startswith(" ") for name in self.header[1:]
        )


def read_delimited_rows(path: Path) -> Iterator[Row]:
    layout = detect_layout(path)
    if layout is not None:
        records = islice(_read_records(path, layout), layout.title_row_count, None)
        location, header = next(records)
        yield from headers.parse_data_rows(header, location, records)


def read_delimited_frame(path: Path) -> pl.DataFrame | None:
    """Read `path` as string columns. Return None if it is irregular and must be read by row."""
    layout = detect_layout(path)
    if (
        layout is None
        or layout.has_space_after_separator
        or not all(map(str.strip, layout.header[1:]))
    ):
        return None
    frame = _parse_with_polars(path.read_bytes(), layout)
    if frame is None or frame.columns != list(layout.header) or frame.width < 2:
        return None
    empty = frame.select(pl.all_horizontal(pl.nth(range(1, frame.width)).str.strip_chars() == ""))
    first_column, is_remainder_empty = frame.to_series(), empty.to_series()
    if (first_column.filter(is_remainder_empty).str.strip_chars() != "").any() or (
        first_column == first_column.name
    ).any():
        return None  # A row of one cell, or a repeated header.
    names = headers.parse_column_names(layout.header, f"{format_path(path)}, header")
    named_columns = [pl.nth(index).alias(name) for index, name in enumerate(names) if name]
    return frame.filter(~is_remainder_empty).select(named_columns)


def _parse_with_polars(data: bytes, layout: DelimitedLayout) -> pl.DataFrame | None:
    # Polars silently merges rows at an unbalanced quote or a bare carriage return.
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    if b"\r" in data or (b'"' in data and data.count(b'"') % 2):
        return None
    try:
        return pl.read_csv(
            data, separator=layout.separator, skip_rows=layout.title_row_count, infer_schema=False
        ).fill_null("")
    except pl.exceptions.PolarsError:
        return None


def detect_layout(path: Path) -> DelimitedLayout | None:
    """Return the layout of `path` under the best-scoring separator, or None if it has no header."""
    separators = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    lines = list(islice(read_text_lines(path), 20 * headers.HEADER_SCAN_ROWS))
    scored_layouts = [
        scored_layout
        for separator in separators
        if (scored_layout := _score_separator(lines, separator))
    ]
    return (
        max(scored_layouts, key=lambda scored_layout: scored_layout[0])[1]
        if scored_layouts
        else None
    )


def _score_separator(
    lines: list[str], separator: str
) -> tuple[tuple[float, ...], DelimitedLayout] | None:
    try:
        leading_rows = list(
            islice(csv.reader(lines, delimiter=separator), headers.HEADER_SCAN_ROWS)
        )
    except csv.Error:  # A cell exceeds the size limit. The strict reader reports it later.
        leading_rows = [line.split(separator) for line in lines[:1]]
    header_index = headers.find_header_index(leading_rows)
    if header_index is None:
        return None
    header = leading_rows[header_index]
    regular_row_ratio = sum(
        headers.measure_row_width(cells) <= len(header) for cells in leading_rows[header_index:]
    ) / len(leading_rows)
    has_multiple_columns = headers.measure_row_width(header) > 1
    # A single-column file counts as comma-separated, so commas in its cells must be quoted.
    score = (
        headers.has_common_column_name(header),
        has_multiple_columns,
        regular_row_ratio * has_multiple_columns,
        len(header),
    )
    return score, DelimitedLayout(separator, header, header_index)


def _read_records(path: Path, layout: DelimitedLayout) -> Iterator[tuple[str, Cells]]:
    source_name, line_number = format_path(path), 1
    reader = csv.reader(
        read_text_lines(path),
        delimiter=layout.separator,
        skipinitialspace=layout.has_space_after_separator,
        strict=True,
    )
    try:
        for cells in reader:
            yield f"{source_name} line {line_number}", cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{source_name} line {line_number}: this row cannot be read ({error}). "
            'Close each quoted cell, and write a quote inside one as "".'
        ) from None
