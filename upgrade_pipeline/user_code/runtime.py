"""Where user code runs: its source tree, interpreter and environment."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.limits import MAX_OUTPUT_BYTES
from upgrade_pipeline.redaction import register_secrets
from upgrade_pipeline.user_code import worker
from upgrade_pipeline.user_code.fingerprint import SourceTree
from upgrade_pipeline.user_code.process import Launch, format_exit_status, parse_line
from upgrade_pipeline.user_code.project_files import (
    Exclusions,
    build_exclusions,
    hash_project_files,
)
from upgrade_pipeline.user_code.variables import substitute_variables
from upgrade_pipeline.user_code.worker.digests import Inspector

type Entry = tuple[str, str, str]
"""One dependency: its kind, name and digest."""
type Change = tuple[str, str]
"""The kind and name of a dependency whose digest has changed."""

_WORKER_SCRIPT = Path(worker.__file__).with_name("__main__.py")
_VENV_INTERPRETERS = ("bin/python", "Scripts/python.exe")


@dataclass(frozen=True)
class Runtime:
    tree: SourceTree
    environment: Mapping[str, str]
    exclusions: Exclusions
    location: str
    """The config file and key that errors name."""
    python: Path | None = None
    """The interpreter of the worker. None where no worker runs."""

    @cached_property
    def project_files(self) -> dict[str, str]:
        return hash_project_files(self.tree.root, self.tree.top, self.exclusions)

    @cached_property
    def inspector(self) -> Inspector:
        """Reads files and variables. Only the worker's own inspector can read modules."""
        return Inspector(self.tree.paths, self.environment, self.exclusions.ignored_variables)

    def build_launch(self, arguments: Sequence[str]) -> Launch:
        return Launch(arguments, self.tree.root, self.environment)

    def build_worker_launch(self) -> Launch:
        return self.build_launch([str(self.python), str(_WORKER_SCRIPT)])

    def encode_setup(self, operation: str, **fields: Any) -> bytes:
        """Return the worker's first message."""
        paths = self.tree.paths
        return orjson.dumps(
            {
                "operation": operation,
                "root": paths.root,
                "top": paths.top,
                "working_top": paths.working_top,
                "ignored_variables": self.exclusions.ignored_variables,
                "max_output_bytes": MAX_OUTPUT_BYTES,
                **fields,
            },
            default=str,
            option=orjson.OPT_NON_STR_KEYS,
        )

    def query_worker(self, operation: str, **fields: Any) -> Any:
        """Run a worker for the single `operation`, and return its `outputs`."""
        launch = self.build_worker_launch()
        try:
            process = subprocess.run(
                launch.arguments,
                cwd=launch.directory,
                env=launch.environment,
                input=self.encode_setup(operation, **fields) + b"\n",
                stdout=subprocess.PIPE,
            )
        except OSError as error:
            raise self.build_start_error(f"cannot be started ({error.strerror})") from None
        for line in process.stdout.splitlines():
            if line.startswith(b'{"id"'):
                return parse_line(line)["outputs"]
        raise self.build_start_error(format_exit_status(process.returncode))

    def find_changes(self, records: Sequence[Sequence[Entry]]) -> list[list[Change]]:
        """Return what has changed in each of `records`."""
        if self.python is None or not records:
            return [self.inspector.find_changes(record) for record in records]
        results = self.query_worker("validate", records=records)
        return [[(kind, name) for kind, name in changes] for changes in results]

    def build_start_error(self, problem: str) -> UsageError:
        return UsageError(
            f"{self.location}: {self.python} {problem} before the module was loaded. Check that it "
            "is Python 3.9 or later, and that importing the module does not end the process."
        )


def create_runtime(
    config_file: ConfigFile[Config],
    config_key: str,
    tree: SourceTree,
    variables: Mapping[str, str] | None = None,
    python: Path | None = None,
) -> Runtime:
    """Return the runtime of `tree`, with `variables` added to this process's environment."""
    location = f"{config_file.config_path.name}, {config_key}"
    added = {
        name: substitute_variables(value, location) for name, value in (variables or {}).items()
    }
    register_secrets(added)
    environment = {
        name: _redirect_to_checkout(value, tree) for name, value in (os.environ | added).items()
    }
    return Runtime(tree, environment, build_exclusions(config_file), location, python)


def _redirect_to_checkout(value: str, tree: SourceTree) -> str:
    """Return `value` with each path into the working tree replaced by the checkout's."""
    if tree.commit is None or str(tree.working_top) not in value:
        return value
    pairs = ((path, tree.paths.map_to_checkout(path)) for path in value.split(os.pathsep))
    return os.pathsep.join(mapped if Path(mapped).exists() else path for path, mapped in pairs)


def find_interpreter(python: str | None, root: Path, location: str) -> Path:
    """Return the interpreter that `python` names: a file, a virtual environment or a command."""
    if python is None:
        return Path(sys.executable)
    # A virtual environment's interpreter is a symbolic link, which must not be resolved.
    python = substitute_variables(python, location)
    path = Path(os.path.normpath(root / Path(python).expanduser()))
    for candidate in (path, *(path / name for name in _VENV_INTERPRETERS)):
        if candidate.is_file():
            return candidate
    if Path(python).name == python and (on_path := shutil.which(python)):
        return Path(on_path).absolute()
    raise UsageError(
        f'{location}: there is no interpreter at "{python}". Create that environment, or give the '
        "path of the app's Python, as in `python: .venv/bin/python`."
    )
