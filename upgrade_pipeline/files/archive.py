"""Opens zip archives (Inspect logs and workbooks) with limits on uncompressed size."""

import zipfile
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from pathlib import Path

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.limits import (
    MAX_COMPRESSION_RATIO,
    MAX_DOCUMENT_BYTES,
    MB,
    build_size_error,
)
from upgrade_pipeline.files.opening import format_path, open_input_file

_MIN_UNCOMPRESSED_LIMIT_BYTES = 64 * MB


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with open_input_file(path) as file, zipfile.ZipFile(file) as archive:
            _validate_uncompressed_sizes(archive, path)
            yield archive
    except (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, RuntimeError) as error:
        raise UsageError(
            f"{format_path(path)} is corrupt, or is not an {path.suffix} file ({error}). Save it "
            "again."
        ) from None


def read_member(archive: zipfile.ZipFile, member_name: str) -> bytes:
    with archive.open(member_name) as member:
        # An unbounded read would decompress the entire member, regardless of its declared
        # `file_size`.
        return member.read(archive.getinfo(member_name).file_size + 1)


def _validate_uncompressed_sizes(archive: zipfile.ZipFile, path: Path) -> None:
    members = archive.infolist()
    for member in members:
        if member.file_size > MAX_DOCUMENT_BYTES:
            subject = f"{format_path(path)}: {member.filename}, uncompressed,"
            raise build_size_error(subject, MAX_DOCUMENT_BYTES, "Export the rows as CSV or JSONL.")
    limit_bytes = max(_MIN_UNCOMPRESSED_LIMIT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    if sum(member.file_size for member in members) > limit_bytes:
        raise UsageError(
            f"{format_path(path)} decompresses to over the limit of {MAX_COMPRESSION_RATIO} times "
            "its size. "
            "Export the rows as CSV or JSONL."
        )
