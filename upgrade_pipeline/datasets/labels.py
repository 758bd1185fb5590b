"""Parse a file of human labels: detect the role of each column and normalize its values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upgrade_pipeline.datasets.values import normalize_identifier
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.files.headers import normalize_column_name
from upgrade_pipeline.files.opening import format_path
from upgrade_pipeline.files.tables import Row, read_rows

Labels = list[str | None]

SWAPPED_SUFFIX = "_swapped"
PAIR_COLUMNS = (
    ("response_1", "response_2"),
    ("answer_1", "answer_2"),
    ("response_a", "response_b"),
    ("answer_a", "answer_b"),
)
_LABEL_COLUMNS = ("label", "majority", "human_label", "human")
_ANNOTATOR_COLUMN_PATTERN = re.compile(r"(human|person(?!a)|annotator|rater)\w+")
_JUDGE_COLUMN_PATTERN = re.compile(r"verdict|judge(_\w+)?")
_METADATA_SUFFIXES = (
    *(SWAPPED_SUFFIX, "_reason", "_reasoning", "_explanation", "_rationale", "_model", "_prompt"),
    *("_comment", "_comments", "_note", "_notes", "_id", "_name"),
)
_MAX_LABEL_CLASSES = 20
PASS_FAIL_ALIASES = {
    **dict.fromkeys(("pass", "true", "yes", "1", "correct"), "pass"),
    **dict.fromkeys(("fail", "false", "no", "0", "incorrect"), "fail"),
}
POSITION_ALIASES = {
    **dict.fromkeys(("first", "1", "a"), "first"),
    **dict.fromkeys(("second", "2", "b"), "second"),
    **dict.fromkeys(("tie", "0"), "tie"),
}


@dataclass(frozen=True)
class JudgeRatings:
    """One judge's grades, one per row."""

    judge: str
    grades: Labels
    reasoning: Labels
    swapped_grades: Labels | None = None
    """Grades with the two responses swapped. Each refers to a position in the swapped order."""


class LabelFile:
    """A table of human labels and, optionally, recorded judge grades."""

    def __init__(self, path: Path, label: str | None, *, pairwise: bool) -> None:
        self.name = format_path(path)
        self.rows = [_normalize_column_names(row) for row in read_rows(path)]
        self.columns = list(dict.fromkeys(name for row in self.rows for name in row.fields))
        self.row_ids = [
            self._get_row_id(row, row_number) for row_number, row in enumerate(self.rows, 1)
        ]
        self.clusters = [
            normalize_identifier(row.fields.get("cluster")) or row.location for row in self.rows
        ]
        arm_column = next((name for name in ("arm", "model") if name in self.columns), "")
        self.arms = [normalize_identifier(row.fields.get(arm_column)) for row in self.rows]
        self.pair_columns = next(
            (pair for pair in PAIR_COLUMNS if set(pair) <= set(self.columns)), None
        )
        has_swapped_column = any(name.endswith(SWAPPED_SUFFIX) for name in self.columns)
        self.is_pairwise = pairwise or has_swapped_column or self.pair_columns is not None

        column = (
            self.resolve_column(label, "--label") if label else self._find_default_label_column()
        )
        annotator_columns = [
            name
            for name in self.columns
            if _ANNOTATOR_COLUMN_PATTERN.fullmatch(name) and name != column
        ]
        annotator_columns = [
            name for name in annotator_columns if not name.endswith(_METADATA_SUFFIXES)
        ]
        self.label_aliases = self._detect_label_aliases([column] if column else annotator_columns)
        self.annotator_labels = {name: self._read_column(name) for name in annotator_columns}
        self.label_source = column or f"majority of {', '.join(annotator_columns)}"
        self.labels = (
            self._read_labels(column)
            if column
            else _compute_majority_labels(self.annotator_labels.values())
        )
        if not any(self.labels):
            raise UsageError(
                f"{self.name}: no row has a human label. Add a column `label`, or name the "
                "one that holds them with --label."
            )

    def resolve_column(self, name: str, option: str) -> str:
        """Return the normalized column `name`. Raise UsageError, citing `option`, if it
        is absent.
        """
        if normalize_column_name(name) not in self.columns:
            hint = suggest_closest_name(name, self.columns)
            raise UsageError(f'{self.name}: {option} names no column "{name}". {hint}')
        return normalize_column_name(name)

    def read_recorded_ratings(self, names: Iterable[str]) -> list[JudgeRatings]:
        """Return the grades in the columns `names`, or in all judge columns if `names` is empty."""
        columns = [self.resolve_column(name, "--judge") for name in names] or [
            name
            for name in self.columns
            if _JUDGE_COLUMN_PATTERN.fullmatch(name) and not name.endswith(_METADATA_SUFFIXES)
        ]
        return [self._read_ratings(name) for name in columns]

    def _read_ratings(self, name: str) -> JudgeRatings:
        swapped_grades = (
            self._read_column(name + SWAPPED_SUFFIX)
            if name + SWAPPED_SUFFIX in self.columns
            else None
        )
        reasoning = [row.fields.get(f"{name}_reasoning") for row in self.rows]
        return JudgeRatings(
            name,
            self._read_column(name),
            [cell and str(cell) for cell in reasoning],
            swapped_grades,
        )

    def _find_default_label_column(self) -> str | None:
        return next((name for name in _LABEL_COLUMNS if name in self.columns), None)

    def _detect_label_aliases(self, columns: list[str]) -> dict[str, str] | None:
        """Return the alias-to-label map for `columns`, or None for free classes such as 1 to 5."""
        if self.is_pairwise:
            return POSITION_ALIASES
        values = {
            value for name in columns for value in self._read_normalized_values(name) if value
        }
        return PASS_FAIL_ALIASES if values <= PASS_FAIL_ALIASES.keys() else None

    def _read_normalized_values(self, column: str) -> Labels:
        return [normalize_label(row.fields.get(column)) for row in self.rows]

    def _read_column(self, column: str) -> Labels:
        """Return the labels in `column`, with None for an empty or unrecognized cell."""
        values = self._read_normalized_values(column)
        if self.label_aliases:
            return [self.label_aliases.get(value or "") for value in values]
        if len(set(values)) > _MAX_LABEL_CLASSES:
            raise UsageError(
                f"{self.name}: {column} has over {_MAX_LABEL_CLASSES} different values. Agreement "
                "needs "
                "classes, such as pass and fail or 1 to 5: round the scores, or name other columns."
            )
        return values

    def _read_labels(self, column: str) -> Labels:
        labels = self._read_column(column)
        for row, value, label in zip(
            self.rows, self._read_normalized_values(column), labels, strict=True
        ):
            if value and not label:
                raise UsageError(f'{row.location}: {column} is "{value}". Write 1, 2 or tie.')
        return labels

    @staticmethod
    def _get_row_id(row: Row, row_number: int) -> str:
        return (
            normalize_identifier(row.fields.get("example_id", row.fields.get("id")))
            or f"row {row_number}"
        )


def normalize_label(cell: Any) -> str | None:
    """Return `cell` as lowercase text without a trailing ".0" or "."."""
    value = normalize_identifier(str(cell) if isinstance(cell, dict | list) else cell)
    return value and unicodedata.normalize("NFKC", value).lower().removesuffix(".0").removesuffix(
        "."
    )


def _normalize_column_names(row: Row) -> Row:
    return Row(
        row.location, {normalize_column_name(str(name)): cell for name, cell in row.fields.items()}
    )


def _compute_majority_labels(annotator_labels: Iterable[Labels]) -> Labels:
    """Return each row's strict majority among non-empty `annotator_labels`, or None."""
    majorities: Labels = []
    for labels in zip(*annotator_labels, strict=True):
        label_counts = Counter(filter(None, labels))
        majorities.append(
            next(
                (label for label in label_counts if 2 * label_counts[label] > label_counts.total()),
                None,
            )
        )
    return majorities
