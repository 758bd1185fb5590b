"""Atomic directory replacement: a killed process leaves either the old or the new version."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upgrade_pipeline.files.atomic import write_text

_CURRENT_DIRECTORY_FD = -100  # AT_FDCWD
_EXCHANGE_FLAG = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS


def get_staging_directory(directory: Path) -> Path:
    """Return the staging path for `directory`: a sibling, since a rename cannot cross
    filesystems.
    """
    return directory.with_name(f".{directory.name}.swap")


@contextmanager
def replace_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a copy of `directory`, which replaces it when the block exits without error."""
    staging_directory = get_staging_directory(directory)
    staged_copy = staging_directory / "new"
    write_text(staging_directory / ".gitignore", "*\n")
    try:
        if directory.exists():
            shutil.copytree(directory, staged_copy, symlinks=True)
        yield staged_copy
        if not directory.exists():
            staged_copy.rename(directory)
        elif not _exchange_directories(staged_copy, directory):
            directory.rename(staging_directory / "old")
            staged_copy.rename(directory)
    finally:
        recover_directory(directory)


def recover_directory(directory: Path) -> None:
    """Delete the staging files of `directory`, rolling back a swap interrupted between
    its renames.
    """
    staging_directory = get_staging_directory(directory)
    if (staging_directory / "old").exists() and not directory.exists():
        (staging_directory / "old").rename(directory)
    shutil.rmtree(staging_directory, ignore_errors=True)


def _exchange_directories(first: Path, second: Path) -> bool:
    """Swap `first` and `second` atomically. Return False where unsupported, as on
    Windows or NFS.
    """
    if sys.platform == "win32":
        return False
    libc = ctypes.CDLL(None)
    first_path, second_path = os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        directory_fd = _CURRENT_DIRECTORY_FD
        return bool(
            libc.renameat2(directory_fd, first_path, directory_fd, second_path, _EXCHANGE_FLAG) == 0
        )
    return hasattr(libc, "renamex_np") and bool(
        libc.renamex_np(first_path, second_path, _EXCHANGE_FLAG) == 0
    )
