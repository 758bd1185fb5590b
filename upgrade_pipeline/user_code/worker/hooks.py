"""Connects the recorder to audit events, imports, `os.environ` and `os.stat`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any
from urllib.parse import unquote

from . import digests
from .imports import ImportObserver, ModuleLocator, observe_source_files
from .native import list_extension_access
from .recorder import Recorder
from .variables import is_volatile_variable

_INTERPRETER_VARIABLES = ("PYTHONHASHSEED", "PYTHONOPTIMIZE", "PYTHONUTF8", "TZ")
_PROXY_VARIABLES = [f"{scheme}_proxy" for scheme in ("http", "https", "all", "no")]
_NETWORK_EVENTS = ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo")
_SUBPROCESS_EVENTS = (
    *("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn"),
    *("os.exec", "os.fork", "os.forkpty"),
)
_PLATFORM_PROBE_MODULES = {"platform", "uuid", "ctypes.util", "distro.distro"}
_IMPORT_SYSTEM_MODULES = ("importlib._bootstrap", "_frozen_importlib", "importlib.metadata")
_ENVIRON_MODULES = {"os", "collections.abc", "_collections_abc"}


def install_hooks(recorder: Recorder, locator: ModuleLocator) -> None:
    """Start to record. The hooks stay for the life of the process."""
    recorder.record(digests.INTERPRETER, "")
    for name in _INTERPRETER_VARIABLES:
        recorder.record(digests.VARIABLE, name)
    events = _EventHandlers(recorder)
    sys.meta_path.insert(0, ImportObserver(locator, events.on_import))
    observe_source_files(
        recorder.paths, lambda path: events.observe_path(Recorder.record_read, path)
    )
    _observe_environment(recorder)
    _observe_existence_checks(events)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: setattr(recorder, "is_enabled", False))
    find_handler = events.build_audit_table().get

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        handler = find_handler(event)
        if handler is not None:
            handler(*arguments)

    sys.addaudithook(handle_event)


def _iterate_callers() -> Iterator[FrameType]:
    """Yield the frames of the current thread, innermost first, without the worker's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__package__") != __package__:
            yield frame
        frame = frame.f_back


def _get_module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


class _EventHandlers:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def build_audit_table(self) -> dict[str, Callable[..., None]]:
        return {
            "open": self.on_open,
            "os.listdir": self.on_listing,
            "os.scandir": self.on_listing,
            "os.mkdir": lambda path, *_: self.observe_path(Recorder.record_new_directory, path),
            "os.rename": lambda _, path, *__: self.observe_path(Recorder.record_write, path, True),
            "sqlite3.connect": self.on_sqlite_connect,
            "import": self.on_extension_import,
            "ctypes.dlopen": self.on_dlopen,
            **dict.fromkeys(_NETWORK_EVENTS, lambda *_: self.observe_access(digests.NETWORK)),
            **dict.fromkeys(_SUBPROCESS_EVENTS, self.on_subprocess),
        }

    def observe_path(self, method: Callable[..., None], path: Any, *arguments: Any) -> None:
        try:
            absolute = os.path.abspath(os.fsdecode(path))
        except (TypeError, ValueError, OSError):  # A file descriptor, or an invalid path.
            return
        if "\0" not in absolute:
            self._recorder.observe(method, self._recorder, absolute, *arguments)

    def observe_access(self, access: str) -> None:
        self._recorder.observe(self._recorder.record, digests.ACCESS, access)

    def on_open(self, path: Any, _mode: object, flags: int) -> None:
        if self._recorder.is_recording_thread:
            return
        if flags & (os.O_TRUNC | os.O_EXCL):
            self.observe_path(Recorder.record_write, path, True)
        elif flags & os.O_WRONLY:
            self.observe_path(Recorder.record_write, path, False)
        elif flags & os.O_RDWR:
            self.observe_path(Recorder.record_read_write, path)
        else:
            self.observe_path(Recorder.record_read, path)

    def on_listing(self, path: Any) -> None:
        caller = next(map(_get_module_name, _iterate_callers()), "")
        if not caller.startswith((*_IMPORT_SYSTEM_MODULES, "importlib_metadata")):
            self.observe_path(Recorder.record_listing, "." if path is None else path)

    def on_sqlite_connect(self, database: Any) -> None:
        path = os.fsdecode(database)
        if path.startswith("file:"):
            path = unquote(path[len("file:") :].partition("?")[0])
            path = path[2:] if path.startswith("///") else path
        if path not in ("", ":memory:"):
            self.observe_path(Recorder.record_database, path)

    def on_import(self, name: str, search_path: Sequence[str] | None) -> None:
        recorder = self._recorder
        recorder.observe(recorder.record, digests.MODULE, name.partition(".")[0])
        if name.startswith("multiprocessing.popen_"):  # Spawning raises no audit event.
            self.on_subprocess()
        for directory in search_path or ():
            if recorder.paths.is_app_path(directory):
                stem = os.path.join(directory, name.rpartition(".")[2])
                self.observe_path(Recorder.record_existence, stem)
                self.observe_path(Recorder.record_existence, f"{stem}.py")

    def on_extension_import(self, name: str, path: str | None, *_: object) -> None:
        if path is not None and not self._recorder.paths.is_system_path(path):
            self.observe_path(Recorder.record_read, path)
            package = self._recorder.paths.find_library_entry(path) or name
            for access in list_extension_access(package.partition(".")[0]):
                self.observe_access(access)

    def on_dlopen(self, path: Any) -> None:
        if hasattr(sys.modules.get("ctypes"), "pythonapi"):  # Otherwise ctypes is initializing.
            self.observe_access(digests.NATIVE_CODE)
            if path is not None and os.sep in str(path):
                self.observe_path(Recorder.record_read, path)

    def on_subprocess(self, *_: object) -> None:
        if _PLATFORM_PROBE_MODULES.isdisjoint(map(_get_module_name, _iterate_callers())):
            self.observe_access(digests.SUBPROCESS)
            self._recorder.observe(self._recorder.record_environment)


def _observe_environment(recorder: Recorder) -> None:
    environ_class: Any = type(os.environ)
    get_item, iterate = environ_class.__getitem__, environ_class.__iter__
    # A copy looks up the very objects that iteration yielded, which tells it from a named read.
    iterated_names: dict[Any, Any] = {}
    named_variables: set[Any] = set()

    def find_caller() -> FrameType | None:
        frames = _iterate_callers()
        return next((f for f in frames if _get_module_name(f) not in _ENVIRON_MODULES), None)

    def observe_variable(key: str | bytes) -> None:
        name = os.fsdecode(key)
        if is_volatile_variable(name):
            caller = find_caller()
            filename = caller.f_code.co_filename if caller else "<none>"
            if filename.startswith("<") or not recorder.paths.is_app_path(filename):
                return
        recorder.observe(recorder.record, digests.VARIABLE, name)
        named_variables.add(key)

    def get_observed_item(environ: Any, key: Any) -> Any:
        is_new = isinstance(key, (str, bytes)) and key not in named_variables
        if is_new and iterated_names.get(key) is not key and not recorder.is_recording_thread:
            observe_variable(key)
        return get_item(environ, key)

    def iterate_observed(environ: Any) -> Iterator[Any]:
        caller = find_caller()
        if caller and caller.f_code.co_name == "getproxies_environment":
            for name in _PROXY_VARIABLES:
                observe_variable(name)
                observe_variable(name.upper())
        else:
            recorder.observe(recorder.record_environment)
        return iter([iterated_names.setdefault(key, key) for key in iterate(environ)])

    environ_class.__getitem__ = get_observed_item
    environ_class.__iter__ = iterate_observed


class _ObservedCheck:
    """Wraps `os.stat` or a similar function. Unlike a function, it never binds as a method."""

    def __init__(self, function: Callable[..., Any], events: _EventHandlers) -> None:
        self.__wrapped__ = function
        self.__name__ = function.__name__
        self._events = events
        is_readlink = function.__name__ == "readlink"
        self._record = Recorder.record_link if is_readlink else Recorder.record_existence

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            self._events.observe_path(self._record, path)
        return self.__wrapped__(path, *arguments, **options)


def _observe_existence_checks(events: _EventHandlers) -> None:
    # These functions raise no audit event. Python 3.9 and 3.10 bind them in pathlib's accessor.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    for name in ("stat", "lstat", "access", "readlink"):
        function = getattr(os, name)
        wrapper = _ObservedCheck(function, events)
        for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if function in supported:
                supported.add(wrapper)
        for owner in (os, accessor):
            if hasattr(owner, name):
                setattr(owner, name, wrapper)
    if os.name == "nt":  # There, these do not call os.stat.
        for name in ("exists", "isfile", "isdir"):
            setattr(os.path, name, _ObservedCheck(getattr(os.path, name), events))
