"""Notebook support: a report as unstyled HTML tables and as data frames."""

from typing import NamedTuple

import polars as pl

from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import build_schema, define_columns
from upgrade_pipeline.reporting.templating import render_html
from upgrade_pipeline.storage import tables
from upgrade_pipeline.storage.report_rows import build_report_frames

_MESSAGE_SCHEMA = build_schema(
    define_columns(pl.String, "message"), define_columns(pl.List(pl.String), "cases")
)
_REASONS_SCHEMA = build_schema(define_columns(pl.String, "arm code severity"), _MESSAGE_SCHEMA)
_GATES_SCHEMA = build_schema(
    define_columns(pl.String, "arm name"),
    define_columns(pl.Boolean, "passed waived"),
    _MESSAGE_SCHEMA,
)


class Frames(NamedTuple):
    """A report's data frames, each with an `arm` column.

    `metrics`, `slices` and `flips` have the columns of the stored tables.
    """

    metrics: pl.DataFrame
    slices: pl.DataFrame
    flips: pl.DataFrame
    reasons: pl.DataFrame
    gates: pl.DataFrame


def build_frames(report: Report) -> Frames:
    stored = {table.name: rows.drop("comparison_id") for table, rows in build_report_frames(report)}
    reasons = [
        vars(reason) | {"arm": candidate.arm}
        for candidate in report.candidates
        for reason in candidate.reasons
    ]
    gates = [
        vars(gate) | {"arm": candidate.arm}
        for candidate in report.candidates
        for gate in candidate.gates
    ]
    return Frames(
        metrics=stored[tables.METRIC_RESULTS.name],
        slices=stored[tables.SLICE_RESULTS.name],
        flips=stored[tables.FLIPS.name],
        reasons=pl.from_dicts(reasons, schema=_REASONS_SCHEMA),
        gates=pl.from_dicts(gates, schema=_GATES_SCHEMA),
    )


def render_notebook(report: Report) -> str:
    return render_html("notebook.html.j2", report=report)
