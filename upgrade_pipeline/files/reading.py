"""Reads an entire file as text or as one document. `tables` reads tabular files."""

import re
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from upgrade_pipeline.domain.json_values import replace_surrogate_escapes
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.limits import MAX_DOCUMENT_BYTES, MAX_YAML_BYTES, build_depth_error
from upgrade_pipeline.files.opening import format_path, read_text_lines
from upgrade_pipeline.files.yaml import YamlDocument, parse_yaml

_ERROR_POSITION_PATTERN = re.compile(
    r"(?P<problem>.*) at line (?P<line>\d+) column (?P<column>\d+)"
)


def read_text(path: Path, limit_bytes: int = MAX_DOCUMENT_BYTES) -> str:
    return "".join(read_text_lines(path, limit_bytes))


def read_yaml(path: Path) -> YamlDocument:
    return parse_yaml(read_text(path, MAX_YAML_BYTES), format_path(path))


def read_document(path: Path) -> Any:
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yaml(path).value
    return parse_json(read_text(path), format_path(path))


def parse_json(text: str | bytes, source_name: str, first_line: int = 1) -> Any:
    """Parse `text` as JSON, accepting NaN because Python's `json` module writes it."""
    try:
        return load_json(text)
    except ValueError as error:
        match = _ERROR_POSITION_PATTERN.match(str(error))
        if match is None:
            raise UsageError(f"{source_name}: this is not valid JSON ({error}).") from None
        location = f"{source_name} line {first_line + int(match['line']) - 1}"
        if "recursion" in match["problem"]:
            raise build_depth_error(location) from None
        raise UsageError(
            f"{location}: this is not valid JSON ({match['problem']} at column {match['column']}). "
            "Check its quotes, commas and brackets. A .json file holds one value, "
            "and a .jsonl file one object on each line."
        ) from None


def load_json(text: str | bytes) -> Any:
    """Parse `text`, replacing unpaired surrogates. Raise ValueError if it is not JSON."""
    try:
        return from_json(text, cache_strings="keys")
    except ValueError:
        return from_json(
            replace_surrogate_escapes(text.encode() if isinstance(text, str) else text)
        )
