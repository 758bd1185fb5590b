"""Parquet files that carry a checksum of their own bytes.

Parquet notices a truncated file but not a changed value, and a changed score changes a verdict. The
CRC-32 is stored in the footer's key-value metadata, so one atomic rename writes both, and any
Parquet reader opens the file. It covers the whole file, with its own digits set to zero.
"""

from io import BytesIO
from pathlib import Path
from zlib import crc32

import polars as pl

from upgrade_pipeline.errors import NoVerdictError
from upgrade_pipeline.files.atomic import write_atomically

_MARKER = b"upgrade-pipeline-crc32:"
_ZERO_DIGITS = b"00000000"


class CorruptPartError(NoVerdictError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"{path} is missing or corrupt ({cause}). Restore it, or delete it and run the "
            "comparison again: the journal still holds every paid call."
        )
        self.path = path


def write_parquet(path: Path, frame: pl.DataFrame) -> None:
    """Write `frame` to `path` atomically, with its checksum."""
    buffer = BytesIO()
    metadata = {"checksum": (_MARKER + _ZERO_DIGITS).decode()}
    frame.write_parquet(buffer, compression_level=1, metadata=metadata)
    content = bytearray(buffer.getbuffer())
    offset = content.rindex(_MARKER) + len(_MARKER)
    content[offset : offset + len(_ZERO_DIGITS)] = b"%08x" % crc32(content)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_parquet(path: Path, columns: list[str] | None = None) -> pl.DataFrame:
    """Return `columns` of the file at `path`, or raise `CorruptPartError`."""
    try:
        return pl.read_parquet(read_verified_bytes(path), columns=columns)
    except pl.exceptions.PolarsError as error:
        raise CorruptPartError(path, error) from error


def read_verified_bytes(path: Path) -> bytes:
    """Return the content of `path`, or raise `CorruptPartError` if its checksum differs."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CorruptPartError(path, error.strerror) from error
    if not content.endswith(b"PAR1"):
        raise CorruptPartError(path, "it is truncated")
    if (marker_offset := content.rfind(_MARKER)) < 0:
        return content  # Format version 1 stored no checksum.
    start = marker_offset + len(_MARKER)
    end, view = start + len(_ZERO_DIGITS), memoryview(content)
    checksum = crc32(view[end:], crc32(_ZERO_DIGITS, crc32(view[:start])))
    if content[start:end] != b"%08x" % checksum:
        raise CorruptPartError(path, "its checksum differs")
    return content
