"""Streams the records of an export, which is JSON lines or one JSON document of any size."""

import re
import sys
from codecs import BOM_UTF8
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import ijson  # type: ignore[import-untyped]
import orjson

from upgrade_pipeline.datasets.traces.base import SkipLog
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.files.limits import MAX_ROW_BYTES
from upgrade_pipeline.files.opening import format_path, open_input_file

_LIST_KEYS = ("resourceSpans", "resource_spans", "batches", "data", "runs", "traces")
_LIST_START = re.compile(rb'\s*(?:\[|\{\s*"(%b)"\s*:\s*\[)' % "|".join(_LIST_KEYS).encode())


def read_records(path: Path, skipped: SkipLog) -> Generator[tuple[str, Json]]:
    """Yield the location and fields of each record in `path`, taken out of any list around it."""
    name = format_path(path)
    with open_input_file(path, sys.maxsize) as file:
        start = len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0
        file.seek(start)
        head = file.read(MAX_ROW_BYTES)
        file.seek(start)
        values = (
            _read_lines(file, name, skipped)
            if _is_json_lines(head)
            else _read_document(file, head, name, skipped)
        )
        for location, value in values:
            for record in _unwrap_list(value):
                if isinstance(record, dict):
                    yield location, record
                else:
                    skipped.record_skip(location, "it is not a JSON object")


def _is_json_lines(head: bytes) -> bool:
    first_line, separator, _ = head.lstrip().partition(b"\n")
    return bool(separator) and first_line.rstrip().endswith(b"}") and first_line.startswith(b"{")


def _read_lines(file: BinaryIO, name: str, skipped: SkipLog) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(file, start=1):
        try:
            yield f"{name} line {number}", orjson.loads(line)
        except orjson.JSONDecodeError:
            if line.strip():
                skipped.record_skip(f"{name} line {number}", "it is not JSON in UTF-8")


def _read_document(
    file: BinaryIO, head: bytes, name: str, skipped: SkipLog
) -> Iterator[tuple[str, Any]]:
    prefix = ""
    if match := _LIST_START.match(head):
        prefix = f"{match[1].decode()}.item" if match[1] else "item"
    number = 0
    try:
        for number, value in enumerate(
            ijson.items(file, prefix, use_float=True, multiple_values=True), start=1
        ):
            yield f"{name} item {number}", value
    except ijson.JSONError, UnicodeDecodeError:
        skipped.record_skip(
            f"{name} item {number + 1}", "the rest of the file is not JSON in UTF-8"
        )


def _unwrap_list(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return next((value[key] for key in _LIST_KEYS if isinstance(value.get(key), list)), [value])
    return value if isinstance(value, list) else [value]
