"""Computes the digest of each kind of dependency, both to record it and to validate it later."""

from __future__ import annotations

import hashlib
import os
import stat
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from .imports import ModuleLocator
from .paths import ProjectPaths, is_inside
from .variables import is_volatile_variable

# These kinds are stored in the journal.
FILE = "file"
WRITABLE_FILE = "writable_file"
"""A file that the app opens to read and write, such as a database."""
GENERATED_FILE = "generated_file"
"""A file that the app created after finding it missing, such as an index."""
OUTPUT = "output"
"""A path that the app writes, which directory listings exclude."""
PATH = "path"
"""Whether a path is a file, a directory or missing."""
LINK = "link"
DIRECTORY = "directory"
VARIABLE = "variable"
INHERITED_VARIABLE = "inherited_variable"
"""A variable that was copied with the whole environment, or inherited by a subprocess."""
ENVIRONMENT = "environment"
"""Marks a record whose inherited variables are complete, so that an added one is a change."""
MODULE = "module"
DISTRIBUTION = "distribution"
INTERPRETER = "interpreter"
ACCESS = "access"
"""A way to read state that cannot be observed: one of the three names below."""
NETWORK = "network"
SUBPROCESS = "subprocess"
NATIVE_CODE = "native_code"

MISSING = "missing"
STANDARD_LIBRARY = "stdlib"
PRESENT = "present"

_BLOCK_BYTES = 1 << 20
_GENERATED_NAMES = {"__pycache__", ".git", ".upgrade-pipeline", ".DS_Store"}
_UNUSED_PACKAGE_DIRECTORIES = {"__pycache__", "tests", "include", "node_modules"}
_CODE_SUFFIXES = (".py", ".so", ".pyd")


def hash_text(*parts: str) -> str:
    text = "\0".join(parts).encode("utf-8", "surrogatepass")
    return hashlib.sha256(text).hexdigest()[:24]


def hash_file(path: str, *, sample_large_files: bool = False) -> str:
    """Return a digest of the content of `path`, or its type if it is not a readable file.

    With `sample_large_files`, read only the size and the first and last megabyte.
    """
    path_type = get_path_type(path)
    if path_type != FILE:
        return path_type
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256(b"%d\0%b" % (size, file.read(_BLOCK_BYTES)))
            if sample_large_files and size > 2 * _BLOCK_BYTES:
                file.seek(-_BLOCK_BYTES, os.SEEK_END)
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
    except OSError:
        return "unreadable"
    return digest.hexdigest()[:24]


def get_path_type(path: str) -> str:
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return MISSING
    return FILE if stat.S_ISREG(mode) else DIRECTORY if stat.S_ISDIR(mode) else "special"


def list_directory(path: str) -> list[str] | None:
    try:
        return os.listdir(path)
    except OSError:
        return None


class Inspector:
    """Reads the present state of dependencies, as one interpreter and environment see them."""

    def __init__(
        self,
        paths: ProjectPaths,
        environment: Mapping[str, str],
        ignored_variables: Sequence[str],
        locator: ModuleLocator | None = None,
    ) -> None:
        self.paths = paths
        self._environment = environment
        self._ignored_variables = ignored_variables
        self._locator = locator
        self._digests: dict[tuple[str, str], str] = {}

    def find_changes(self, record: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
        """Return the (kind, name) of each (kind, name, digest) in `record` that has changed."""
        outputs = {self.paths.decode_path(name) for kind, name, _ in record if kind == OUTPUT}
        changes = []
        for kind, name, recorded in record:
            if kind == ENVIRONMENT:
                known = {entry[1] for entry in record if entry[0] == INHERITED_VARIABLE}
                added = sorted(set(self.list_inherited_variables()) - known)
                changes += [(INHERITED_VARIABLE, variable) for variable in added]
            elif kind == DIRECTORY:
                path = self.paths.decode_path(name)
                if self.hash_listing(path, list_directory(path), outputs) != recorded:
                    changes.append((kind, name))
            elif kind not in (OUTPUT, ACCESS) and self._has_changed(kind, name, recorded):
                changes.append((kind, name))
        return changes

    def compute_digest(self, kind: str, name: str) -> str:
        if kind in (FILE, WRITABLE_FILE, GENERATED_FILE):
            return hash_file(self.paths.decode_path(name))
        if kind == PATH:
            return get_path_type(self.paths.decode_path(name))
        if kind == DIRECTORY:
            path = self.paths.decode_path(name)
            return self.hash_listing(path, list_directory(path), ())
        if kind == LINK:
            path = self.paths.decode_path(name)
            is_link = os.path.islink(path)
            return hash_text(self._remove_location(os.readlink(path))) if is_link else MISSING
        if kind in (VARIABLE, INHERITED_VARIABLE):
            value = self._environment.get(name)
            return MISSING if value is None else hash_text(name, self._remove_location(value))
        if kind == MODULE:
            return self._hash_module(name)
        if kind == DISTRIBUTION:
            directories = self.paths.library_directories
            is_installed = any(os.path.exists(os.path.join(path, name)) for path in directories)
            return PRESENT if is_installed else MISSING
        if kind == INTERPRETER:
            return hash_text(sys.implementation.name, str(sys.version_info[:3]))
        return PRESENT

    def hash_listing(self, path: str, names: list[str] | None, outputs: Collection[str]) -> str:
        """Return a digest of the `names` in the directory `path`, without the app's `outputs`."""
        excluded = _GENERATED_NAMES | ({"reports"} if path == self.paths.root else set())
        included = (name for name in names or () if os.path.join(path, name) not in outputs)
        return hash_text(*sorted(set(included) - excluded))

    def list_inherited_variables(self) -> list[str]:
        return [
            name
            for name in self._environment
            if not is_volatile_variable(name) and not self._is_ignored_variable(name)
        ]

    def _is_ignored_variable(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._ignored_variables)

    def _has_changed(self, kind: str, name: str, recorded: str) -> bool:
        if kind in (VARIABLE, INHERITED_VARIABLE) and self._is_ignored_variable(name):
            return False
        if (kind, name) not in self._digests:
            self._digests[kind, name] = self.compute_digest(kind, name)
        current = self._digests[kind, name]
        return current != recorded and (kind, current) != (GENERATED_FILE, MISSING)

    def _remove_location(self, value: str) -> str:
        for top in (self.paths.top, self.paths.working_top):
            value = "<top>" if value == top else value.replace(top + os.sep, "<top>" + os.sep)
        return value

    def _hash_module(self, name: str) -> str:
        locations = self._locator.find_locations(name) if self._locator else None
        if locations is None:
            return MISSING
        if all(map(self.paths.is_system_path, locations)):
            return STANDARD_LIBRARY
        return hash_text(*(part for path in locations for part in self._describe_location(path)))

    def _describe_location(self, location: str) -> Iterator[str]:
        is_library = self.paths.find_library_entry(location) is not None
        if not is_library and is_inside(location, self.paths.top):
            yield self.paths.encode_path(location)  # Its files are recorded as they are imported.
            return
        yield hash_file(location, sample_large_files=True)
        for directory, subdirectories, files in os.walk(location):
            subdirectories[:] = sorted(set(subdirectories) - _UNUSED_PACKAGE_DIRECTORIES)
            for file in sorted(files):
                if is_library or file.endswith(_CODE_SUFFIXES):
                    path = os.path.join(directory, file)
                    yield path[len(location) :]
                    yield hash_file(path, sample_large_files=True)
