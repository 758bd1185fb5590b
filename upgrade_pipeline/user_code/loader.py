"""Importing the user's functions, and redirecting their output away from stdout."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from importlib import import_module, invalidate_caches
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.errors import suggest_closest_name
from upgrade_pipeline.redaction import describe_error
from upgrade_pipeline.user_code.fingerprint import SourceTree, compute_blob_hashes


class _ModuleTracker:
    """Tracks imported project modules, so that the running code always matches its hash."""

    def __init__(self) -> None:
        self.root: Path | None = None
        self.hashes: dict[str, str] = {}

    def refresh_modules(self, root: Path, entry_module: str) -> None:
        if root != self.root:
            with suppress(ValueError):
                sys.path.remove(str(self.root))
            sys.path.insert(0, str(root))
            self.root = root
            self._unload_modules()
        invalidate_caches()
        files = SourceTree.from_root(root).find_modules(entry_module)
        hashes = compute_blob_hashes(files)
        if any(
            self.hashes.get(name, current_hash) != current_hash
            for name, current_hash in hashes.items()
        ):
            self._unload_modules()
        for name in files.keys() - sys.modules.keys():
            # Python reuses stale bytecode if the source's size and mtime in seconds are unchanged.
            with suppress(OSError):
                Path(cache_from_source(str(files[name]))).unlink()
        self.hashes |= hashes

    def _unload_modules(self) -> None:
        for name in self.hashes:
            sys.modules.pop(name, None)
            sys.modules.pop(name.partition(".")[0], None)
        self.hashes = {}


_module_tracker = _ModuleTracker()


def parse_function_spec(
    config_file: ConfigFile[object], spec: str, config_key: str
) -> tuple[str, str]:
    module, _, function = spec.partition(":")
    module = module.removesuffix(".py").replace("/", ".")
    if not all(part.isidentifier() for part in (*module.split("."), function)):
        raise config_file.build_config_error(
            config_key, f'"{spec}" names no function. Write module:function, as in app:run.'
        )
    return module, function


def load_function(
    config_file: ConfigFile[object], spec: str, config_key: str
) -> Callable[..., Any]:
    """Import `spec`, a `module:function` string. Error messages cite `config_key`."""
    module_name, name = parse_function_spec(config_file, spec, config_key)
    _module_tracker.refresh_modules(config_file.root, module_name)
    try:
        with enter_project_directory(config_file.root):
            module = import_module(module_name)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        project_frames = [
            frame for frame in frames if Path(frame.filename).is_relative_to(config_file.root)
        ]
        location = (
            f" at {Path(project_frames[-1].filename).name} line {project_frames[-1].lineno}"
            if project_frames
            else ""
        )
        raise config_file.build_config_error(
            config_key,
            f'importing "{module_name}" from {config_file.root} failed{location}: '
            f"{describe_error(error)}. Fix the module, or the name.",
        ) from None
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        public_names = (
            attribute_name
            for attribute_name, value in vars(module).items()
            if callable(value) and attribute_name[0] != "_"
        )
        raise config_file.build_config_error(
            config_key,
            f'{module_name} has no function "{name}". {suggest_closest_name(name, public_names)}',
        )
    return function


@contextmanager
def redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect stdout, which is reserved for results, including for C code and subprocesses."""
    original_stdout_fd = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if sys.__stdout__:
            sys.__stdout__.flush()
        os.dup2(original_stdout_fd, 1)
        os.close(original_stdout_fd)


@contextmanager
def enter_project_directory(root: Path) -> Iterator[None]:
    """Run user code with `root` as the working directory and stdout redirected to stderr."""
    with chdir(root), redirect_stdout_to_stderr():
        yield
