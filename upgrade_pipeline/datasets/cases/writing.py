"""Appends a case to the dataset without rewriting existing lines, to keep the diff small."""

import csv
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent
from typing import NamedTuple

import yaml

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.data import LANGSMITH_PREFIX, Columns
from upgrade_pipeline.config.schema.root import DatasetConfig
from upgrade_pipeline.datasets.cases.loading import parse_cases, read_dataset_rows
from upgrade_pipeline.datasets.cases.parsing import build_cases
from upgrade_pipeline.datasets.columns import assign_roles
from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.files.csv import detect_layout
from upgrade_pipeline.files.headers import parse_column_names
from upgrade_pipeline.files.opening import format_path
from upgrade_pipeline.files.tables import Row, read_rows
from upgrade_pipeline.hashing import compute_content_hash

_USE_DIRECTORY_HINT = (
    "Move it into a directory and name that as `dataset`, so that new cases get files."
)


def add_case(config_file: ConfigFile[DatasetConfig], case: Json) -> Path:
    """Add `case`, a row in the native layout, to the dataset and return the path written."""
    dataset_name = config_file.require_setting(
        config_file.config.dataset, "dataset", "dataset: data/golden.jsonl"
    )
    if dataset_name.startswith(LANGSMITH_PREFIX):
        raise config_file.build_config_error(
            "dataset", "this dataset is stored in LangSmith. Add the case there."
        )
    path = config_file.root / dataset_name
    (new_case,) = build_cases([Row("the new case", case)], Columns())
    for existing_case in parse_cases(config_file, read_dataset_rows(path)):
        if existing_case.id == new_case.id:
            raise UsageError(
                f'The case "{new_case.id}" is already in the dataset, at {existing_case.location}.'
            )
    if path.is_dir():
        path = _find_unused_path(path, new_case)
        text = _dump_yaml(case)
    elif append := _APPENDERS.get(path.suffix.lower()):
        old_text = path.read_bytes().decode()
        line_ending = "\r\n" if "\r\n" in old_text else "\n"
        text = append(
            _AppendContext(path, old_text, line_ending, config_file.config.columns), case, new_case
        )
    else:
        raise UsageError(
            f"A change to {format_path(path)} cannot be reviewed as text. {_USE_DIRECTORY_HINT}"
        )
    _verify_round_trip_and_write(config_file, path, text, new_case)
    return path


class _AppendContext(NamedTuple):
    path: Path
    text: str
    line_ending: str
    columns: Columns

    def append_lines(self, lines: str) -> str:
        terminated_text = (
            self.text if self.text.endswith("\n") or not self.text else self.text + self.line_ending
        )
        return terminated_text + lines.replace("\n", self.line_ending)


def _find_unused_path(directory: Path, case: Case) -> Path:
    stem = re.sub(r"[^\w-]+", "-", case.id).strip("-")[:80]
    path = directory / f"{stem}.yaml"
    return (
        path
        if stem and not path.exists()
        else directory / f"{stem}{compute_content_hash(case)}.yaml"
    )


def _dump_yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True)


def _append_jsonl(context: _AppendContext, row: Json, _: Case) -> str:
    return context.append_lines(json.dumps(row, ensure_ascii=False) + "\n")


def _append_json(context: _AppendContext, row: Json, _: Case) -> str:
    body, bracket, tail = context.text.rpartition("]")
    comma = "" if body.rstrip().endswith("[") else ","
    lines = f"{comma}\n{indent(json.dumps(row, ensure_ascii=False, indent=2), '  ')}\n"
    return body.rstrip() + lines.replace("\n", context.line_ending) + bracket + tail


def _append_yaml(context: _AppendContext, row: Json, _: Case) -> str:
    first_item = re.search(r"(?m)^( *)- ", context.text)
    return context.append_lines(indent(_dump_yaml([row]), first_item[1] if first_item else ""))


def _append_delimited(context: _AppendContext, _: Json, case: Case) -> str:
    layout = detect_layout(context.path)
    if layout is None:
        raise UsageError(f"{format_path(context.path)} has no header. Add one.")
    names = tuple(parse_column_names(layout.header, format_path(context.path)))
    fields = assign_roles(names, context.columns, is_nested=False)
    slice_column = next((field for field in fields if field.role in ("tags", "slice")), None)
    cells = [
        "|".join(case.slices)
        if field == slice_column
        else _format_cell(case, field.role, field.key)
        for field in fields
    ]
    line = io.StringIO()
    csv.writer(line, delimiter=layout.separator, lineterminator="\n").writerow(cells)
    return context.append_lines(line.getvalue())


def _format_cell(case: Case, role: str, key: str) -> str:
    value = {
        "id": case.id,
        "cluster": case.cluster,
        "input": case.inputs.get(key),
        "inputs": case.inputs.get(key, case.inputs),
        "expected": case.reference.get("answer"),
        "output": case.reference.get(key),
        "outputs": case.reference or None,
        "expect": case.checks.get("expect"),
        "must_not": case.checks.get("must_not"),
        "expect_key": case.checks.get("expect", {}).get(key),
        "must_not_key": case.checks.get("must_not", {}).get(key),
        "metadata": case.metadata or None,
    }.get(role)
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # Prevent formula injection: `text` may come from the application's end users.
    if re.match(r"\s*[=@]|\s*[-+](?![\d.]+$)", text):
        raise UsageError(
            f'"{text[:40]}" would be a formula in a spreadsheet. {_USE_DIRECTORY_HINT}'
        )
    return text


_APPENDERS: dict[str, Callable[[_AppendContext, Json, Case], str]] = {
    **dict.fromkeys((".jsonl", ".ndjson"), _append_jsonl),
    ".json": _append_json,
    **dict.fromkeys((".yaml", ".yml"), _append_yaml),
    **dict.fromkeys((".csv", ".tsv"), _append_delimited),
}


def _verify_round_trip_and_write(
    config_file: ConfigFile[DatasetConfig], path: Path, text: str, new_case: Case
) -> None:
    with TemporaryDirectory() as directory:
        temporary_path = Path(directory) / path.name
        temporary_path.write_bytes(text.encode())
        columns = config_file.config.columns if path.exists() else Columns()
        try:
            *_, last_case = build_cases(read_rows(temporary_path), columns)
            is_preserved = _compute_round_trip_hash(last_case) == _compute_round_trip_hash(new_case)
        except UsageError:
            is_preserved = False
    if not is_preserved:
        raise UsageError(
            f"The layout of {format_path(path)} cannot hold this case. {_USE_DIRECTORY_HINT}"
        )
    write_text(path, text)


def _compute_round_trip_hash(case: Case) -> str:
    """Hash `case` without its empty inputs, because a table gives every case all of its columns."""
    inputs = {key: value for key, value in case.inputs.items() if value != ""}
    return compute_content_hash(inputs, case.reference, case.checks, sorted(case.slices))
