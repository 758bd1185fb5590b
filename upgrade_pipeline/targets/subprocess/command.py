"""The target that exchanges JSON lines with a long-lived command in any language."""

import os
import shutil
import sys
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path

import orjson

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.providers.bounds import UsageBound
from upgrade_pipeline.targets.base import (
    CallContext,
    Capabilities,
    GenerateOutput,
    Target,
    TargetDefinition,
    TargetRequest,
    estimate_app_usage,
)
from upgrade_pipeline.targets.subprocess.connection import connect_process
from upgrade_pipeline.targets.subprocess.environment import resolve_runtime
from upgrade_pipeline.user_code.command import CommandProcess
from upgrade_pipeline.user_code.fingerprint import SourceTree, compute_code_version
from upgrade_pipeline.user_code.project_files import SOURCE_SUFFIXES
from upgrade_pipeline.user_code.variables import list_referenced_variables, substitute_variables
from upgrade_pipeline.user_code.worker import digests


class CommandTarget(Target):
    def __init__(self, definition: TargetDefinition) -> None:
        spec, tree = definition.spec, definition.tree
        assert spec.command
        self._definition = definition
        scripts = {
            argument: tree.root / argument for argument in spec.command if _is_script(argument)
        }
        files = definition.find_versioned_files() | {
            argument: path for argument, path in scripts.items() if _is_source_of(path, tree)
        }
        self.label = " ".join(
            Path(argument).name for argument in dict.fromkeys((spec.command[0], *scripts))
        )
        self.fingerprint = compute_content_hash(
            spec.command, spec.env, vars(definition.settings), compute_code_version(files)
        )
        self.capabilities = Capabilities()
        self.source_files = list(files.values())
        arguments = [
            substitute_variables(argument, definition.location) for argument in spec.command
        ]
        working_paths = [_resolve_path(tree.working_root, argument) for argument in arguments]
        self._is_python = is_python = self.label.startswith("python")
        python = working_paths[0] if working_paths[0].is_file() else shutil.which(arguments[0])
        runtime = resolve_runtime(
            definition, Path(python if is_python and python else sys.executable), working_paths
        )
        self._arguments = [_locate_argument(argument, runtime.tree) for argument in arguments]
        if is_python and runtime.tree.venv:
            self._arguments[0] = str(runtime.python)
        self.runtime = self._runtime = replace(runtime, python=None)

    def check_setup(self) -> None:
        runtime, program = self._runtime, self._arguments[0]
        path = str(runtime.tree.root / program) if os.sep in program else program
        if not shutil.which(path, path=runtime.environment.get("PATH")):
            raise UsageError(
                f'{runtime.location}: "{program}" is not an executable file or on the PATH. '
                f"Install it, or correct its path.{runtime.tree.ignored_files_hint}"
            )

    def estimate_usage(self, request: TargetRequest) -> UsageBound:
        return estimate_app_usage(self._definition.settings, request)

    def open_connection(self, context: CallContext) -> AbstractAsyncContextManager[GenerateOutput]:
        self.check_setup()
        context.dependency_log.open_record()(self._list_dependencies())
        settings = self._definition.settings
        process = CommandProcess(
            self._runtime, self._arguments, self.label, context.executor.config.timeout_s
        )
        fields = orjson.dumps(settings, default=str, option=orjson.OPT_NON_STR_KEYS)[1:-1]
        return connect_process(process, context, settings, b",%b" % fields)

    def _list_dependencies(self) -> list[tuple[str, str, str]]:
        """Return all that the command may read, since none of its reads can be observed."""
        inspector, root = self._runtime.inspector, self._runtime.tree.root
        scripts = [
            _resolve_path(root, argument)
            for index, argument in enumerate(self._arguments)
            if _is_script(argument) or (index == 0 and os.sep in argument)
        ]
        program = shutil.which(self._arguments[0], path=self._runtime.environment.get("PATH"))
        prefix = _resolve_path(root, program or self._arguments[0]).parent.parent
        libraries = prefix.glob("lib/python*/site-packages") if self._is_python else ()
        referenced = list_referenced_variables(" ".join(self._definition.spec.command or ()))
        names = [
            (digests.ACCESS, digests.SUBPROCESS),
            (digests.ENVIRONMENT, ""),
            *((digests.INHERITED_VARIABLE, name) for name in inspector.list_inherited_variables()),
            *((digests.VARIABLE, name) for name in referenced),
            *((digests.FILE, inspector.paths.encode_path(str(path))) for path in scripts),
            *((digests.DIRECTORY, inspector.paths.encode_path(str(path))) for path in libraries),
        ]
        return [(kind, name, inspector.compute_digest(kind, name)) for kind, name in names]


def _is_script(argument: str) -> bool:
    return Path(argument).suffix in SOURCE_SUFFIXES


def _is_source_of(path: Path, tree: SourceTree) -> bool:
    return path.is_file() and path.resolve().is_relative_to(tree.top)


def _resolve_path(root: Path, argument: str) -> Path:
    return Path(os.path.normpath(root / argument))


def _locate_argument(argument: str, tree: SourceTree) -> str:
    """Return `argument`, or for a path, the one that reaches the same file from `tree`."""
    path = _resolve_path(tree.working_root, argument)
    if tree.commit is None or not os.path.exists(path):  # noqa: PTH110
        return argument
    if not path.is_relative_to(tree.working_top):
        return str(path)
    is_interpreter = (path.parent.parent / "pyvenv.cfg").exists()
    if is_interpreter:
        return str(path)
    return tree.paths.map_to_checkout(argument) if Path(argument).is_absolute() else argument
