"""Opens input files with size limits, and translates I/O errors to `UsageError`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import BinaryIO

from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.files.limits import MAX_FILE_BYTES, MAX_ROW_BYTES, build_size_error

_SURROGATE_PATTERN = re.compile("[\udc80-\udcff]")


def format_path(path: Path) -> str:
    """Format `path` for messages, relative to the working directory if it is inside it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@contextmanager
def open_input_file(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> Iterator[BinaryIO]:
    """Open `path` for binary reading. Raise `UsageError` if unreadable or over `limit_bytes`."""
    try:
        if path.stat().st_size > limit_bytes:
            raise build_size_error(
                format_path(path), limit_bytes, "Split it, or leave out what is not needed."
            )
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise UsageError(
            f"{format_path(path)} does not exist. {_suggest_similar_file(path)}"
        ) from None
    except IsADirectoryError:
        raise UsageError(f"{format_path(path)} is a directory. Name a file.") from None
    except OSError as error:
        raise UsageError(
            f"{format_path(path)} cannot be read: {error.strerror or error}."
        ) from None


def _suggest_similar_file(path: Path) -> str:
    sibling_names = [sibling.name for sibling in path.parent.glob(f"*{path.suffix}")]
    return suggest_closest_name(path.name, sibling_names) if sibling_names else "Check the path."


def read_text_lines(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> Iterator[str]:
    """Yield the lines of `path` with LF endings, so that a Windows checkout hashes identically."""
    with open_input_file(path, limit_bytes) as file:
        text = TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
        for line_number, line in enumerate(text, start=1):
            if not line.isascii() and _SURROGATE_PATTERN.search(line):
                raise UsageError(
                    f"{format_path(path)} line {line_number}: this is not UTF-8 text. Save the "
                    "file as UTF-8."
                )
            yield line


def validate_line_lengths(path: Path) -> None:
    """Raise `UsageError` if a line of `path` exceeds `MAX_ROW_BYTES`, before a parser loads it."""
    with open_input_file(path) as file:
        while len(block := file.read(MAX_ROW_BYTES + 1)) > MAX_ROW_BYTES:
            last_newline_index = max(block.rfind(b"\n"), block.rfind(b"\r"))
            if last_newline_index < 0:
                block_offset = file.tell() - len(block)
                location = f"{format_path(path)} line {_find_line_number(file, block_offset)}"
                raise build_size_error(location, MAX_ROW_BYTES, "Put one row on each line.")
            file.seek(last_newline_index + 1 - len(block), 1)


def _find_line_number(file: BinaryIO, offset: int) -> int:
    file.seek(0)
    line_number = 1
    while file.tell() < offset:
        file.readline()
        line_number += 1
    return line_number
