"""Reads per-answer human labels: a labels file, or a filled-in file from `label export`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from upgrade_pipeline.config.schema.policy import PAIRWISE_METRIC
from upgrade_pipeline.datasets.labels import (
    PASS_FAIL_ALIASES,
    POSITION_ALIASES,
    normalize_label,
)
from upgrade_pipeline.datasets.results.numbers import NumberParseError, parse_numbers
from upgrade_pipeline.datasets.values import normalize_identifier
from upgrade_pipeline.domain.metric import MetricSpec
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.headers import SUMMARY_ROW_IDS, Row, normalize_column_name
from upgrade_pipeline.files.opening import format_path
from upgrade_pipeline.files.tables import read_rows

type LabelSource = Path | pl.DataFrame

PREFERENCE_VALUES = {"first": 1.0, "tie": 0.5, "second": 0.0}
_PASS_FAIL_ALIASES = PASS_FAIL_ALIASES | {
    "y": "pass",
    "right": "pass",
    "n": "fail",
    "wrong": "fail",
}


class LabelRow(NamedTuple):
    """A label for `label_id`, or else for the answer of `model` to `example_id`."""

    location: str
    label: float
    label_id: str | None
    example_id: str | None
    model: str | None
    repeat: str | None


def get_source_name(source: LabelSource) -> str:
    return format_path(source) if isinstance(source, Path) else "labels"


def read_label_rows(source: LabelSource, spec: MetricSpec) -> list[LabelRow]:
    """Return the rows of `source` that have a label, on the scale of `spec`."""
    rows = list(_iterate_rows(source))
    columns = {name for row in rows for name in row.fields}
    has_key = "label_id" in columns or ("model" in columns and columns & {"example_id", "id"})
    if "label" not in columns or not has_key:
        raise UsageError(
            f"{get_source_name(source)} needs the columns example_id, model and label, or "
            f"label_id and label. It has: {', '.join(sorted(columns)[:20]) or 'no rows'}."
        )
    label_rows = [label_row for row in rows if (label_row := _parse_row(row, spec))]
    if not label_rows:
        raise UsageError(f"{get_source_name(source)}: no row has a label. Fill in that column.")
    return label_rows


def _iterate_rows(source: LabelSource) -> Iterator[Row]:
    rows = (
        read_rows(source)
        if isinstance(source, Path)
        else (
            Row(f"labels row {number}", fields)
            for number, fields in enumerate(source.iter_rows(named=True), start=1)
        )
    )
    for location, fields in rows:
        yield Row(location, {normalize_column_name(str(name)): fields[name] for name in fields})


def _parse_row(row: Row, spec: MetricSpec) -> LabelRow | None:
    fields = {"example_id": row.fields.get("id")} | row.fields
    label_id, example_id, model, repeat = (
        normalize_identifier(fields.get(name))
        for name in ("label_id", "example_id", "model", "repeat")
    )
    if (label_id or example_id or "").lower() in SUMMARY_ROW_IDS and not model:
        return None
    is_preference = spec.name == PAIRWISE_METRIC and label_id is not None
    parse_cell = _parse_preference if is_preference else _parse_score
    if (label := parse_cell(fields.get("label"), spec, row.location)) is None:
        return None
    if not (label_id or (example_id and model)):
        raise UsageError(
            f"{row.location}: this label belongs to no answer. Restore its label_id, or give its "
            "example_id and model."
        )
    return LabelRow(row.location, label, label_id and label_id.lower(), example_id, model, repeat)


def _parse_preference(cell: Any, _: MetricSpec, location: str) -> float | None:
    if not (text := normalize_label(cell)):
        return None
    if text not in POSITION_ALIASES:
        raise UsageError(f'{location}: label is "{text[:40]}". Write 1, 2 or tie.')
    return PREFERENCE_VALUES[POSITION_ALIASES[text]]


def _parse_score(cell: Any, spec: MetricSpec, location: str) -> float | None:
    if not (text := normalize_label(cell)):
        return None
    if spec.unit_range and text in _PASS_FAIL_ALIASES:
        if text in ("pass", "fail") and spec.lower_is_better:
            return spec.best_score if text == "pass" else spec.worst_score
        return float(_PASS_FAIL_ALIASES[text] == "pass")
    try:
        score: float | None = parse_numbers(pl.Series([text]))[0]
    except NumberParseError:
        score = math.nan
    if score is None or spec.is_in_range(score):
        return score
    choices = "pass or fail, or a number" if spec.unit_range else "a number"
    raise UsageError(
        f'{location}: label is "{text[:40]}". Write {choices} from {spec.bounds[0]:g} to '
        f"{spec.bounds[1]:g}, the range of {spec.name}, or leave the cell empty."
    )
