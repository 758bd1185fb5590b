"""Accumulates everything that this process has read, as (kind, name, digest) entries.

The record covers the process and not one call, because an app keeps what it has read in memory.
A later entry replaces an earlier one of the same kind and name, and a null digest removes it.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from . import digests
from .digests import Inspector, get_path_type, list_directory
from .paths import is_inside


class Recorder:
    def __init__(self, inspector: Inspector) -> None:
        self.paths = inspector.paths
        self.pending_entries: deque[tuple[str, str, str | None]] = deque()
        self.is_enabled = True
        self._inspector = inspector
        self._digests: dict[tuple[str, str], str] = {}
        self._observed: set[tuple[Any, ...]] = set()
        self._listings: dict[str, list[str] | None] = {}
        self._outputs: set[str] = set()
        self._overwritten: set[str] = set()
        """Files and directories whose whole content comes from this process."""
        self._generated: set[str] = set()
        self._lock = threading.Lock()
        self._lock_owner: int | None = None

    @property
    def is_recording_thread(self) -> bool:
        """Whether the current thread is inside the recorder, whose own reads do not count."""
        return self._lock_owner == threading.get_ident()

    def observe(self, handler: Callable[..., None], *arguments: Any) -> None:
        """Call `handler` once for each distinct `arguments`, before the app's operation runs."""
        key = (handler, *arguments)
        if key in self._observed or not self.is_enabled or self.is_recording_thread:
            return
        with self._lock:
            self._lock_owner = threading.get_ident()
            try:
                handler(*arguments)
            finally:
                self._lock_owner = None
            self._observed.add(key)

    def record(self, kind: str, name: str) -> None:
        if (kind, name) not in self._digests:
            self._set_digest(kind, name, self._inspector.compute_digest(kind, name))

    def record_environment(self) -> None:
        for name in self._inspector.list_inherited_variables():
            self.record(digests.INHERITED_VARIABLE, name)
        self.record(digests.ENVIRONMENT, "")

    def record_read(self, path: str, kind: str = digests.FILE) -> None:
        entry = self.paths.find_library_entry(path)
        if entry is not None:
            if not entry.endswith(("-info", ".pth")):
                module = entry.partition(".")[0]
                if module.isidentifier() and module != "__pycache__":
                    self.record(digests.MODULE, module)
            elif path.endswith(("METADATA", "PKG-INFO")):
                self.record(digests.DISTRIBUTION, entry)
        elif path in self._generated:
            self.record(digests.GENERATED_FILE, self.paths.encode_path(path))
        elif self._is_input(path):
            self.record(kind, self.paths.encode_path(path))

    def record_read_write(self, path: str) -> None:
        if get_path_type(path) == digests.MISSING:
            self.record_write(path, True)
            if is_inside(path, self.paths.top):
                self._generated.add(path)
        else:
            self.record_read(path, digests.WRITABLE_FILE)

    def record_database(self, path: str) -> None:
        self.record_read_write(path)
        # An empty or missing write-ahead log depends only on whether a connection is open.
        if os.path.isfile(f"{path}-wal") and os.path.getsize(f"{path}-wal"):
            self.record_read(f"{path}-wal", digests.WRITABLE_FILE)

    def record_existence(self, path: str) -> None:
        if path not in self._outputs and self._is_input(path):
            self.record(digests.PATH, self.paths.encode_path(path))

    def record_link(self, path: str) -> None:
        """Record a link that the app resolves, since it then opens only the link's target."""
        is_above_project = is_inside(self.paths.top, os.path.realpath(path))
        is_shared = self.paths.map_to_checkout(os.path.realpath(path)) == path
        if self._is_input(path) and not (is_above_project or is_shared):
            self.record(digests.LINK, self.paths.encode_path(path))

    def record_listing(self, path: str) -> None:
        if path not in self._listings and self._is_input(path):
            self._listings[path] = list_directory(path)
            for name in self._listings[path] or ():
                self._exclude_from_listing(os.path.join(path, name))
            self._update_listing(path)

    def record_write(self, path: str, replaces_content: bool) -> None:
        if not self._is_input(path):
            return
        name = self.paths.encode_path(path)
        # The app creates this path itself, so a later run may find it either present or missing.
        for kind in (digests.PATH, digests.FILE):
            digest = self._digests.get((kind, name))
            if digest == digests.MISSING or (digest and kind == digests.PATH):
                self.pending_entries.append((kind, name, None))
            if digest == digests.MISSING and replaces_content:
                self._generated.add(path)
        if replaces_content:
            self._overwritten.add(path)
        if not {(digests.FILE, name), (digests.WRITABLE_FILE, name)} & self._digests.keys() or (
            get_path_type(path) == digests.MISSING
        ):
            self._outputs.add(path)
        if os.path.dirname(path) in self._listings:
            self._exclude_from_listing(path)
            self._update_listing(os.path.dirname(path))

    def record_new_directory(self, path: str) -> None:
        if get_path_type(path) == digests.MISSING:
            # Only a temporary directory is private. Another may be filled and read by a later run.
            is_temporary = not is_inside(path, self.paths.top)
            self.record_write(path, is_temporary)

    def record_generated_files(self) -> None:
        """Record the files that a later process would read in place of generating them."""
        for path in self._generated:
            if get_path_type(path) == digests.FILE:
                self.record(digests.GENERATED_FILE, self.paths.encode_path(path))

    def _is_input(self, path: str) -> bool:
        if not self.paths.is_app_path(path) or "__pycache__" in path:
            return False
        while path not in self._overwritten:
            path, name = os.path.split(path)
            if not name:
                return True
        return False

    def _exclude_from_listing(self, path: str) -> None:
        if path in self._outputs:
            self.record(digests.OUTPUT, self.paths.encode_path(path))

    def _update_listing(self, path: str) -> None:
        digest = self._inspector.hash_listing(path, self._listings[path], self._outputs)
        self._set_digest(digests.DIRECTORY, self.paths.encode_path(path), digest)

    def _set_digest(self, kind: str, name: str, digest: str) -> None:
        if self._digests.get((kind, name)) != digest:
            self._digests[kind, name] = digest
            if digest != digests.STANDARD_LIBRARY:
                self.pending_entries.append((kind, name, digest))
