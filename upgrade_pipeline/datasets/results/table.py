"""A table of recorded results, with columns resolved by name and parsed as text or numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import polars as pl

from upgrade_pipeline.datasets.results.natural_keys import add_natural_key
from upgrade_pipeline.datasets.results.numbers import (
    NumberParseError,
    is_numeric_column,
    parse_numbers,
)
from upgrade_pipeline.datasets.results.sources import ResultSource
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.headers import normalize_column_name

# If a table has two aliases of one role, the one listed first takes precedence.
ALIASES_BY_ROLE = {
    "example_id": ("example_id", "id", "case_id"),
    "model": ("model", "arm"),
    "repeat": ("repeat", "epoch"),
    "inputs": ("inputs", "doc"),
    "input": ("input", "question", "user_input"),
    "reference": ("reference_outputs", "reference"),
    "expected": (
        "expected",
        "expected_output",
        "expected_answer",
        "target",
        "ideal",
        "expectedoutput",
        "ground_truth",
    ),
    "answer": ("answer", "response", "actual_output", "actualoutput"),
    **{name: (name,) for name in ("tags", "category", "slice", "cluster", "metadata")},
    **{name: (name,) for name in ("error", "outage", "cut_off", "refused", "valid")},
    **{name: (name,) for name in ("cost_usd", "latency_s")},
    **{name: (name,) for name in ("input_tokens", "cached_input_tokens", "output_tokens")},
    "cache_write_tokens": ("cache_write_tokens",),
}
_INDEX_COLUMNS = ("", "index", "unnamed:_0")  # Index column names written by pandas.


class MetricColumns(NamedTuple):
    columns: dict[str, pl.Series]
    parse_errors: list[str]
    """One message per unrequested numeric column that contains an unparsable cell."""


@dataclass(frozen=True)
class ResultTable:
    source: ResultSource
    frame: pl.DataFrame
    """All of the source's rows, or those of one model."""
    indices: pl.Series
    """Each row's index in the source."""
    columns: dict[str, str]
    """Column name by role."""
    requested_metrics: dict[str, str]
    """Requested metric names, keyed by normalized name."""

    @classmethod
    def from_source(cls, source: ResultSource, metrics: Iterable[str]) -> Self:
        frame = source.frame
        if frame.is_empty():
            raise UsageError(f"{source.name} is empty: it holds no results.")
        names: dict[str, str] = {}
        for name in frame.columns:
            if (existing_name := names.setdefault(normalize_column_name(name), name)) != name:
                raise UsageError(
                    f'{source.name} has both "{existing_name}" and "{name}". Use one spelling.'
                )
        columns = {
            role: column_name
            for role, aliases in ALIASES_BY_ROLE.items()
            if (column_name := next((names[alias] for alias in aliases if alias in names), None))
        }
        if (
            "example_id" not in columns
            and (keyed_frame := add_natural_key(frame, names, columns)) is not None
        ):
            return cls.from_source(replace(source, frame=keyed_frame), metrics)
        if "example_id" not in columns:
            raise UsageError(
                f"{source.name} has no example_id or id column, so its rows cannot be paired. "
                f"Add one. Its columns are: {', '.join(frame.columns[:20])}."
            )
        indices = pl.int_range(frame.height, eager=True)
        return cls(
            source, frame, indices, columns, {normalize_column_name(name): name for name in metrics}
        )

    def filter_rows(self, mask: pl.Series) -> Self:
        return replace(self, frame=self.frame.filter(mask), indices=self.indices.filter(mask))

    def get_location(self, row_index: int) -> str:
        return self.source.get_location(self.indices[row_index])

    def reject_rows(self, mask: pl.Series, message: str) -> None:
        """Raise `UsageError` with `message` at the first row where `mask` is true, if any."""
        if mask.any():
            raise UsageError(f"{self.get_location(mask.arg_true()[0])}: {message}")

    def get_text_column(self, role: str) -> pl.Series:
        """Return the `role` column as strings, with lists and objects encoded as JSON."""
        if role not in self.columns:
            return pl.repeat(None, self.frame.height, dtype=pl.String, eager=True).alias(role)
        column = self.frame[self.columns[role]].alias(role)
        if not column.dtype.is_nested():
            return column.cast(pl.String, strict=False)
        encoded = column.alias("v").to_frame().to_struct(role).struct.json_encode()
        return encoded.str.strip_prefix('{"v":').str.strip_suffix("}").replace("null", None)

    def get_identifier_column(self, role: str) -> pl.Series:
        """Return the `role` column as trimmed identifiers: 1.0 becomes "1", and "007"
        is unchanged.
        """
        identifiers = self.get_text_column(role)
        if role in self.columns and self.frame.schema[self.columns[role]].is_float():
            identifiers = identifiers.str.strip_suffix(".0").replace("NaN", None)
        if identifiers.str.len_bytes().sum() != identifiers.str.len_chars().sum():
            identifiers = identifiers.str.normalize(
                "NFC"
            )  # macOS writes é in decomposed form (NFD).
        return identifiers.str.strip_chars().replace("", None)

    def parse_numeric_column(self, column_name: str, *, is_integer: bool = False) -> pl.Series:
        column = self.frame[column_name]
        try:
            return parse_numbers(column, is_integer=is_integer)
        except NumberParseError as error:
            row_index = (column.cast(pl.String) == error.text).arg_true()[0] if error.text else 0
            cell = f' "{error.text[:40]}"' if error.text else ""
            raise UsageError(
                f"{self.get_location(row_index)}: {column_name}{cell} {error}"
            ) from None

    def extract_metrics(self) -> MetricColumns:
        """Return the requested metrics, in the requested spelling, and all other
        numeric columns.
        """
        metric_columns, parse_errors = {}, []
        excluded_columns = (*_INDEX_COLUMNS, *self.source.opt_in_metrics)
        for column_name in self.frame.columns:
            normalized_name = normalize_column_name(column_name)
            is_unassigned = (
                column_name not in self.columns.values() and normalized_name not in excluded_columns
            )
            if normalized_name in self.requested_metrics:
                metric_columns[self.requested_metrics[normalized_name]] = self.parse_numeric_column(
                    column_name
                )
            elif is_unassigned and is_numeric_column(self.frame[column_name]):
                try:
                    metric_columns[column_name.strip().lower()] = self.parse_numeric_column(
                        column_name
                    )
                except UsageError as error:
                    if not self.requested_metrics:
                        raise
                    parse_errors.append(str(error))
        return MetricColumns(metric_columns, parse_errors)
