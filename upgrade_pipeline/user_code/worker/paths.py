"""Names paths independently of the checkout's location, and tells library files from the app's."""

from __future__ import annotations

import os
import sys

_LIBRARY_DIRECTORY_NAMES = ("site-packages", "dist-packages")
_SYSTEM_PREFIXES = (
    *("/proc/", "/sys/", "/etc/ssl/", "/etc/pki/"),
    *("/etc/os-release", "/usr/lib/os-release", "/etc/lsb-release", "/etc/debian_version"),
)
_SEPARATOR = "\0"


def is_inside(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip(os.sep) + os.sep)


class ProjectPaths:
    def __init__(self, root: str, top: str, working_top: str) -> None:
        """`root` holds the config, and `top` is its repository's top directory.

        `working_top` differs from `top` when `top` is a checkout of another commit.
        """
        self.root = root
        self.top = top
        self.working_top = working_top
        self.library_directories = [
            entry for entry in sys.path if os.path.basename(entry) in _LIBRARY_DIRECTORY_NAMES
        ]
        self._stdlib = os.path.dirname(os.__file__)
        self._worker = os.path.dirname(__file__)

    def is_system_path(self, path: str) -> bool:
        """Return whether `path` belongs to the interpreter, the worker or the operating system."""
        if is_inside(path, self._stdlib):
            return not any(name in path for name in _LIBRARY_DIRECTORY_NAMES)
        is_device = path.startswith("/dev/") and not path.startswith("/dev/shm/")
        is_runtime = path == sys.executable or is_inside(path, self._worker)
        return is_device or is_runtime or path.startswith(_SYSTEM_PREFIXES)

    def find_library_entry(self, path: str) -> str | None:
        """Return the name of the entry of site-packages that contains `path`, if any."""
        for directory in self.library_directories:
            if is_inside(path, directory):
                return path[len(directory) + 1 :].partition(os.sep)[0]
        return None

    def is_app_path(self, path: str) -> bool:
        return not self.is_system_path(path) and self.find_library_entry(path) is None

    def map_to_checkout(self, path: str) -> str:
        """Return the checkout's counterpart of a working tree `path`, or else `path`."""
        if is_inside(path, self.top) or not is_inside(path, self.working_top):
            return path
        if self.find_library_entry(path) is not None or self.is_system_path(path):
            return path
        return self.top + path[len(self.working_top) :]

    def encode_path(self, path: str) -> str:
        """Return a name for the absolute `path` that stays valid when the project moves."""
        counterpart = self.map_to_checkout(path)
        if counterpart != path and os.path.realpath(counterpart) == path:
            path = counterpart  # An ignored file that the checkout links to.
        if os.path.splitdrive(path)[0] != os.path.splitdrive(self.root)[0]:
            return f"{path}{_SEPARATOR}{path}"
        relative = os.path.relpath(path, self.root).replace(os.sep, "/")
        # A path outside the repository may or may not move with it, so both forms are kept.
        return relative if is_inside(path, self.top) else f"{relative}{_SEPARATOR}{path}"

    def decode_path(self, name: str) -> str:
        relative, _, absolute = name.partition(_SEPARATOR)
        path = os.path.normpath(os.path.join(self.root, relative))
        return absolute if absolute and not os.path.lexists(path) else path


def get_display_path(name: str) -> str:
    """Return the path to show for a `name` from `encode_path`."""
    return name.rpartition(_SEPARATOR)[2]
