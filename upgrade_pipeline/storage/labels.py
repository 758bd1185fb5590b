"""labels/human_labels.jsonl: the project's human labels, append-only and kept in git."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from upgrade_pipeline.domain.label import LABEL_FORMAT_VERSION, HumanLabel
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.storage import tables
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.versions import parse_versioned_json

LABELS_DIRECTORY = "labels"
LABELS_FILENAME = "human_labels.jsonl"
_PROJECT_PART = "project"


@dataclass(frozen=True)
class LabelStore:
    """The labels of the project at `project_root`. Reading writes nothing."""

    project_root: Path
    store: Store

    @cached_property
    def path(self) -> Path:
        return self.project_root / LABELS_DIRECTORY / LABELS_FILENAME

    def load_labels(self, comparison_id: str | None = None) -> list[HumanLabel]:
        """Return the current record of each answer, with those given to `comparison_id` alone."""
        labels = self._read_records()
        if comparison_id and self.store.get_part_path(tables.LABELS, comparison_id).exists():
            rows = self.store.read_part(tables.LABELS, comparison_id).iter_rows(named=True)
            labels += map(HumanLabel.model_validate, rows)
        return _select_current_labels(labels)

    def append_labels(self, labels: Sequence[HumanLabel]) -> None:
        """Add `labels` to the file, and return once they are on disk."""
        if not labels:
            return
        text = "".join(label.model_dump_json(exclude_none=True) + "\n" for label in labels)
        with self.store.create_lock("labels"):
            if not (attributes_path := self.path.with_name(".gitattributes")).exists():
                write_text(attributes_path, f"{LABELS_FILENAME} merge=union\n")
            content = self._read_complete_lines()
            separator = "\n" if content and not content.endswith(b"\n") else ""
            with self.path.open("ab") as file:
                file.truncate(len(content))
                file.write((separator + text).encode())
                file.flush()
                os.fsync(file.fileno())

    def save_comparison_labels(self, comparison_id: str, labels: Sequence[HumanLabel]) -> None:
        """Store `labels` with the comparison `comparison_id`, and not for later ones."""
        self._write_part(comparison_id, labels)

    def sync_table(self) -> None:
        """Rebuild the project's rows of the `labels` table from the file, the source of truth."""
        if labels := self.load_labels():
            self._write_part(_PROJECT_PART, labels)
        else:
            self.store.get_part_path(tables.LABELS, _PROJECT_PART).unlink(missing_ok=True)

    def _write_part(self, part_name: str, labels: Sequence[HumanLabel]) -> None:
        frame = pl.from_dicts(list(map(vars, labels)), schema=tables.LABELS.schema)
        self.store.write_part(tables.LABELS, part_name, frame)

    def _read_complete_lines(self) -> bytes:
        """Return the file's content without a last record that a kill cut short."""
        content = self.path.read_bytes() if self.path.exists() else b""
        last_line = content.rpartition(b"\n")[2]
        return content if last_line.rstrip().endswith(b"}") else content.removesuffix(last_line)

    def _read_records(self) -> list[HumanLabel]:
        labels = []
        for line_number, line in enumerate(self._read_complete_lines().splitlines(), start=1):
            if not line.strip():
                continue
            try:
                labels.append(
                    parse_versioned_json(line, HumanLabel, LABEL_FORMAT_VERSION, self.path)
                )
            except ValueError:
                raise UsageError(
                    f"{self.path} line {line_number}: this is not a label record. Delete the "
                    "line, or restore the file from git."
                ) from None
        return labels


def _select_current_labels(labels: Iterable[HumanLabel]) -> list[HumanLabel]:
    """Return each id's latest record. An export never replaces a label, even after a merge."""
    ordered = sorted(labels, key=lambda label: (label.status != "drawn", label.created_at))
    return list({label.label_id: label for label in ordered}.values())
