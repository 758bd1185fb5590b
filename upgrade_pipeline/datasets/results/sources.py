"""Opens recorded results from a DataFrame, a tabular file or a third-party log."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from upgrade_pipeline.datasets.results import inspect_logs, promptfoo
from upgrade_pipeline.files.headers import normalize_column_name
from upgrade_pipeline.files.json import extract_document_rows
from upgrade_pipeline.files.opening import format_path
from upgrade_pipeline.files.reading import read_document
from upgrade_pipeline.files.tables import Row, build_frame, get_row_location, read_frame

_DEEPEVAL_RUN_FIELDS = ("order", "runDuration", "evaluationCost", "conversational", "multimodal")


@dataclass(frozen=True)
class ResultSource:
    name: str
    frame: pl.DataFrame
    get_location: Callable[[int], str]
    """Maps a row index to its location, for error messages."""
    notes: Sequence[str] = ()
    baseline_first: bool = False
    """Whether the user chose the model order, so that two models need no explicit names."""
    opt_in_metrics: Sequence[str] = ()
    """Columns that are treated as metrics only when requested."""


def open_source(source: Path | pl.DataFrame, frame_name: str) -> ResultSource:
    if isinstance(source, pl.DataFrame):
        return ResultSource(frame_name, source, lambda index: f"{frame_name} row {index + 1}")
    source_name, suffix = format_path(source), source.suffix.lower()
    if suffix == ".eval":
        return _build_source_from_rows(source_name, *inspect_logs.read_archive_rows(source))
    if suffix not in (".json", ".yaml", ".yml"):
        return ResultSource(source_name, read_frame(source), partial(get_row_location, source))
    document = read_document(source)
    if inspect_logs.is_inspect_log(document):
        return _build_source_from_rows(
            source_name,
            *inspect_logs.parse_log_rows(document, document.get("samples") or [], source_name),
        )
    if promptfoo.is_promptfoo_output(document):
        table = _build_source_from_rows(
            source_name, *promptfoo.parse_result_rows(document, source_name)
        )
        # `success` is promptfoo's main metric, and `score` usually duplicates it.
        return replace(table, baseline_first=True, opt_in_metrics=["score"])
    rows = list(map(_flatten_deepeval_metrics, extract_document_rows(document, source_name)))
    return _build_source_from_rows(source_name, rows, [])


def _flatten_deepeval_metrics(row: Row) -> Row:
    """Return `row` with one field for each metric that deepeval lists in it."""
    metrics = row.fields.get("metricsData") or row.fields.get("metrics_data")
    if not isinstance(metrics, list):
        return row
    scores = {
        normalize_column_name(str(metric.get("name"))): math.nan
        if metric.get("error")
        else metric.get("score")
        for metric in metrics
        if isinstance(metric, dict)
    }
    fields = {key: value for key, value in row.fields.items() if key not in _DEEPEVAL_RUN_FIELDS}
    return Row(row.location, fields | scores)


def _build_source_from_rows(source_name: str, rows: list[Row], notes: list[str]) -> ResultSource:
    frame = build_frame(row.fields for row in rows)
    return ResultSource(source_name, frame, lambda index: rows[index].location, notes)
