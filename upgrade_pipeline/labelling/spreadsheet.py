"""Labelling through a file: the rows to fill in, and the import of the filled-in rows."""

from collections.abc import Iterator
from pathlib import Path

import orjson
import polars as pl

from upgrade_pipeline.domain.json_values import convert_to_text
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.atomic import write_atomically
from upgrade_pipeline.files.headers import normalize_column_name
from upgrade_pipeline.files.opening import format_path
from upgrade_pipeline.files.tables import read_rows
from upgrade_pipeline.labelling.session import LabelSession, Task
from upgrade_pipeline.reporting.escaping import escape_formulas
from upgrade_pipeline.reporting.views.run_metadata import format_json_fields

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_OWN_COLUMNS = ("label_id", "example_id", "reference", "answer", "answer_1", "answer_2", "label")


def export_tasks(session: LabelSession, count: int, path: Path) -> tuple[int, int]:
    """Write the next `count` cases to `path`. Return the number of cases and of rows."""
    _validate_output_path(path, session)
    if not (tasks := session.list_tasks(count)):
        raise UsageError("There is nothing to label: every pair of answers is equal or labelled.")
    rows = [row for task in tasks for row in _generate_rows(task, session.pairs.is_pairwise)]
    columns = dict.fromkeys(name for row in rows for name in row)
    names = sorted(columns, key=lambda name: name in _OWN_COLUMNS[2:] and _OWN_COLUMNS.index(name))
    frame = pl.from_dicts(rows, dict.fromkeys(names, pl.String))
    # Recorded first, so that rows left blank or deleted do not break the sample.
    known_ids = {label.label_id for label in session.load_labels()}
    drawn_labels = {
        answer.label_id: session.pairs.create_label(answer.label_id, answer.arm, task.case_id)
        for task in tasks
        for answer in task.answers
        if answer.label_id not in known_ids
    }
    session.save_labels(list(drawn_labels.values()))
    with write_atomically(path) as temporary_path:
        if separator := _SEPARATORS.get(path.suffix.lower()):
            frame.columns = (
                frame.select(escape_formulas(pl.lit(pl.Series(names)))).to_series().to_list()
            )
            # Excel reads a file without a byte order mark in the system's legacy encoding.
            has_unicode = not all(str(cell).isascii() for row in frame.rows() for cell in row)
            frame.select(escape_formulas(pl.col(pl.String)).name.keep()).write_csv(
                temporary_path, separator=separator, include_bom=has_unicode
            )
        else:
            frame.write_ndjson(temporary_path)
    return len(tasks), len(rows)


def import_labels(session: LabelSession, path: Path) -> int:
    """Store the labels in `path`, or none if any row is invalid. Return how many are new."""
    known_labels = session.load_labels()
    current = {label.label_id: (label.label, label.population) for label in known_labels}
    new_labels = [
        label
        for label in session.pairs.read_labels(path, known_labels)
        if current.get(label.label_id) != (label.label, label.population)
    ]
    session.save_labels(new_labels)
    return len(new_labels)


def _generate_rows(task: Task, is_pairwise: bool) -> Iterator[dict[str, str | None]]:
    inputs = orjson.loads(task.inputs or "{}")
    fields = inputs if isinstance(inputs, dict) else {"input": inputs}
    shared: dict[str, str | None] = {"example_id": task.case_id}
    for name, value in fields.items():
        column = f"input_{name}" if normalize_column_name(name) in _OWN_COLUMNS else name
        shared[column] = convert_to_text(value)
    if reference := format_json_fields(task.reference):
        shared["reference"] = reference
    if is_pairwise:
        first, second = task.answers
        answers = {"answer_1": first.text, "answer_2": second.text}
        yield {"label_id": first.label_id, **shared, **answers, "label": None}
    else:
        for answer in task.answers:
            yield {"label_id": answer.label_id, **shared, "answer": answer.text, "label": None}


def _validate_output_path(path: Path, session: LabelSession) -> None:
    """Refuse an unknown format, and a file whose content an export would destroy."""
    if path.suffix.lower() not in (*_SEPARATORS, ".jsonl"):
        raise UsageError(f"--out is {format_path(path)}. Name a .csv, .tsv or .jsonl file.")
    if not (path.exists() and path.stat().st_size):
        return
    stored_ids = {label.label_id for label in session.load_labels() if label.status == "labelled"}
    for row in read_rows(path):
        label_id, label = row.fields.get("label_id"), row.fields.get("label")
        if label_id is None or (label not in (None, "") and label_id not in stored_ids):
            raise UsageError(
                f"{row.location} would be overwritten, and is not stored as a label. Import the "
                "file first, or give another --out."
            )
