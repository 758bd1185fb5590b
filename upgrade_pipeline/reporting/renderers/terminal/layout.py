"""Layout of text and tables within the terminal width, without truncating a number."""

import re
from collections.abc import Iterable

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from upgrade_pipeline.reporting.escaping import replace_control_characters
from upgrade_pipeline.reporting.views.messages import Label, Tone
from upgrade_pipeline.reporting.views.tables import Row, Table

TONE_STYLES: dict[Tone, str] = {"good": "green", "warn": "yellow", "bad": "red", "plain": ""}
_OPTIONAL_COLUMNS = (
    "Noise",
    "Role",
    "Model and prompt",
    "Latency p50",
    "Examples",
)  # Dropped in this order when a table is too wide.
_MIN_NAME_WIDTH = 14
_COLUMN_GAP = 2
# A line break in an id or an error must not start a line that looks like the report's own.
_INNER_LINE_BREAKS = re.compile(r"(?<=.)[\n\u2028\u2029]+(?=.)")


def style_text(value: str | Label, style: str = "") -> Text:
    return Text(
        _INNER_LINE_BREAKS.sub(" ", replace_control_characters(str(value))),
        TONE_STYLES[value.tone] if isinstance(value, Label) else style,
    )


def add_indent(renderable: RenderableType) -> Padding:
    return Padding(renderable, (0, 0, 0, _COLUMN_GAP), expand=False)


def layout_pairs(pairs: Iterable[tuple[Text, Text]], gap: int = _COLUMN_GAP) -> Padding:
    """Lay out (name, value) `pairs` in two columns, wrapping each value in its own column."""
    grid = Grid.grid(padding=(0, gap))
    grid.add_column(overflow="fold")
    grid.add_column(overflow="fold")
    for pair in pairs:
        grid.add_row(*pair)
    return add_indent(grid)


def fit_table(table: Table, width: int) -> Padding:
    """Fit `table` to `width`: drop optional columns, then wrap names, then use paragraphs."""
    columns = zip(table.headers, *table.rows, strict=True)
    column_widths = {
        column[0]: max(style_text(cell).cell_len for cell in column) + _COLUMN_GAP
        for column in columns
    }
    for optional_header in _OPTIONAL_COLUMNS:
        if sum(column_widths.values()) > width:
            column_widths.pop(optional_header, None)
    name_width, *other_widths = column_widths.values()
    available_width = width - sum(other_widths)
    if available_width < min(name_width, _MIN_NAME_WIDTH):
        return add_indent(
            Text("\n").join(_format_row_as_paragraph(table, row) for row in table.rows)
        )
    grid = Grid(box=None, pad_edge=False, header_style="dim")
    grid.add_column(table.headers[0], max_width=available_width - _COLUMN_GAP, overflow="fold")
    column_indexes = [
        index for index, header in enumerate(table.headers) if header in column_widths
    ]
    for index in column_indexes[1:]:
        grid.add_column(
            table.headers[index], justify="right" if index in table.numeric_columns else "left"
        )
    for row in table.rows:
        grid.add_row(*(style_text(row[index]) for index in column_indexes))
    return add_indent(grid)


def _format_row_as_paragraph(table: Table, row: Row) -> Text:
    lines = [
        Text.assemble((f"  {header}: ", "dim"), style_text(cell))
        for header, cell in zip(table.headers[1:], row[1:], strict=True)
        if str(cell) and header not in _OPTIONAL_COLUMNS
    ]
    return Text("\n").join([style_text(row[0], "bold"), *lines])
