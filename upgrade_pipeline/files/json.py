"""Reads rows from JSONL, JSON and YAML files."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.headers import Row
from upgrade_pipeline.files.limits import MAX_ROW_BYTES
from upgrade_pipeline.files.opening import format_path, read_text_lines
from upgrade_pipeline.files.reading import parse_json, read_document, read_yaml

_LIST_KEYS = (
    "cases",
    "examples",
    "samples",
    "tests",
    "results",
    "rows",
    "data",
    "testCases",
    "test_results",
)
_CASE_KEYS = {"input", "inputs", "question"}


def read_jsonl_rows(path: Path) -> Iterator[Row]:
    source_name = format_path(path)
    for line_number, line in enumerate(read_text_lines(path), start=1):
        if not line.isspace():
            yield _build_row(
                f"{source_name} line {line_number}",
                parse_json(line.rstrip(), source_name, line_number),
            )


def read_jsonl_frame(path: Path) -> pl.DataFrame | None:
    """Read `path` with Arrow. Return None if NaN or mixed column types require reading by row."""
    import pyarrow as pa  # type: ignore[import-untyped]
    from pyarrow import json

    first_row = next(read_jsonl_rows(path), Row("", {}))
    # Without an explicit schema, Arrow infers timestamps from date-like ids and answers.
    string_fields = [
        (name, pa.string()) for name, value in first_row.fields.items() if isinstance(value, str)
    ]
    try:
        table = json.read_json(
            path,
            json.ReadOptions(block_size=MAX_ROW_BYTES + 1),
            json.ParseOptions(explicit_schema=pa.schema(string_fields)),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    return None if "timestamp[" in str(table.schema) else pl.DataFrame(table)


def read_json_rows(path: Path) -> Iterator[Row]:
    return extract_document_rows(read_document(path), format_path(path))


def extract_document_rows(document: Any, source_name: str) -> Iterator[Row]:
    def get_location(keys: list[str | int]) -> str:
        return f"{source_name} item {int(keys[-1]) + 1}" if keys else source_name

    return _iterate_rows(document, get_location)


def read_yaml_rows(path: Path) -> Iterator[Row]:
    document = read_yaml(path)
    return _iterate_rows(document.value, document.get_location)


def find_rows_key(document: dict[str, Any]) -> str | None:
    """Return the key of the row list in `document`, or None if `document` is a single row."""
    if document.keys() & _CASE_KEYS:
        return None
    for key in _LIST_KEYS:
        items = document.get(key)
        if isinstance(items, list) and all(isinstance(item, dict) for item in items[:1]):
            return key
    return None


def _iterate_rows(document: Any, get_location: Callable[[list[str | int]], str]) -> Iterator[Row]:
    keys: list[str | int] = []
    if isinstance(document, dict) and not document.keys() & _CASE_KEYS:
        _reject_promptfoo_settings(document, get_location)
    if isinstance(document, dict) and (key := find_rows_key(document)):
        document, keys = document[key], [key]
    if isinstance(document, list):
        yield from (
            _build_row(get_location([*keys, index]), item) for index, item in enumerate(document)
        )
    elif document is not None:
        yield _build_row(get_location([]), document)


def _reject_promptfoo_settings(
    document: dict[str, Any], get_location: Callable[[list[str | int]], str]
) -> None:
    """Raise `UsageError` if `document` has settings outside its rows that would change them."""
    keys = [key for key in ("defaultTest", "scenarios", "extensions") if document.get(key)]
    if "prompts" in document and "tests" in document and find_rows_key(document) is None:
        keys.append("tests")
    if keys:
        raise UsageError(
            f"{get_location([])}: promptfoo's {keys[0]} cannot be applied here. Write each test in "
            "full under `tests`, or name the file that holds the tests."
        )


def _build_row(location: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise UsageError(f'{location}: a row must be an object of fields, as in {{"id": "q1", …}}.')
    return Row(location, value)
