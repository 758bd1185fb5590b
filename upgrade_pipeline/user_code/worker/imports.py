"""Locates modules on the worker's initial search path, and observes the app's imports."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source
from types import CodeType

from .paths import ProjectPaths

_MTIME_RESOLUTION_S = 2


def list_locations(spec: ModuleSpec) -> list[str]:
    """Return the directories of a package, or the file of a module. A built-in one has none."""
    if spec.submodule_search_locations:
        return list(spec.submodule_search_locations)
    return [spec.origin] if spec.origin and spec.has_location else []


class ModuleLocator:
    def __init__(self, paths: ProjectPaths) -> None:
        self.search_path = list(sys.path)
        self._paths = paths
        self._finders = list(sys.meta_path)

    def find_locations(self, name: str) -> list[str] | None:
        """Return where the top-level module `name` resolves to, or None if it is not found."""
        for finder in self._finders:
            is_path_finder = getattr(finder, "__name__", None) == "PathFinder"
            try:
                spec = finder.find_spec(name, self.search_path if is_path_finder else None)
            except (ImportError, AttributeError, ValueError):
                continue
            if spec is not None:
                return [self._paths.map_to_checkout(path) for path in list_locations(spec)]
        return None

    def redirect_to_checkout(self, name: str) -> ModuleSpec | None:
        """Return the checkout's module where an editable install points at the working tree."""
        if self._paths.top == self._paths.working_top or "." in name:
            return None
        if PathFinder.find_spec(name, self.search_path) is not None:
            return None
        locations = self.find_locations(name) or []
        return PathFinder.find_spec(name, [os.path.dirname(path) for path in locations])


class ImportObserver:
    """A meta path finder that reports every import, including a computed or a failed one."""

    def __init__(
        self, locator: ModuleLocator, on_import: Callable[[str, Sequence[str] | None], None]
    ) -> None:
        self._locator = locator
        self._on_import = on_import

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        self._on_import(name, path)
        return self._locator.redirect_to_checkout(name)


def observe_source_files(paths: ProjectPaths, on_read: Callable[[str], None]) -> None:
    """Call `on_read` for each app module's source, which an import from bytecode never opens."""
    load_cached_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if paths.is_app_path(loader.path):
            on_read(loader.path)
            if _may_have_stale_bytecode(loader.path):
                source = loader.get_data(loader.path)
                return compile(source, loader.path, "exec", dont_inherit=True)
        return load_cached_code(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]


def _may_have_stale_bytecode(source: str) -> bool:
    # Python trusts bytecode if the source kept its size and its mtime in whole seconds.
    try:
        age_s = os.stat(cache_from_source(source)).st_mtime - os.stat(source).st_mtime
    except OSError:
        return False
    return abs(age_s) < _MTIME_RESOLUTION_S
