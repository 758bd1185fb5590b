"""Runs the user's evaluators and classifier in workers, and caches what they return."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from operator import ne
from typing import Any

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.execution.concurrency import gather_and_drain
from upgrade_pipeline.execution.executor import Executor
from upgrade_pipeline.execution.retry import CallError
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.statistics.cache_shift import has_paired_shift
from upgrade_pipeline.storage.cache import ResultCache
from upgrade_pipeline.user_code.dependencies import DependencyLog
from upgrade_pipeline.user_code.fingerprint import SourceTree, compute_blob_hashes
from upgrade_pipeline.user_code.loader import parse_function_spec
from upgrade_pipeline.user_code.python_worker import PythonWorker, RecordEntries, WorkerModule
from upgrade_pipeline.user_code.remote_errors import read_failure
from upgrade_pipeline.user_code.runtime import Entry, Runtime, create_runtime, find_interpreter

_FRESH_SAMPLE_SIZE = 30


class UserModule:
    """A module's functions. They share one worker, which the first uncached call starts."""

    def __init__(self, module: WorkerModule) -> None:
        self.runtime = module.runtime
        self.signatures = module.inspect_signatures()
        files = module.runtime.tree.find_modules(module.name)
        self.hashes = compute_blob_hashes(files)
        self.source = b"".join(path.read_bytes() for path in files.values())
        self._module = module
        self._executor: Executor | None = None
        self._logs: list[DependencyLog] = []

    def start_session(self, executor: Executor, log: DependencyLog | None) -> None:
        """Run calls through `executor`, and add what the worker reads to `log`."""
        if executor is not self._executor:
            self._executor, self._logs = executor, []
            self._worker = PythonWorker(self._module, self._open_record, executor.config.timeout_s)
            executor.exit_stack.push_async_callback(self._worker.close)
        self._logs += filter(None, [log])

    async def call_function(self, name: str, arguments: bytes) -> Any:
        """Return what `name` returns for the JSON `arguments`, or raise `CallError`."""
        assert self._executor
        fields = b'"function":"%b","inputs":%b' % (name.encode(), arguments)
        call = partial(self._executor.call_evaluator, self._send_request, fields)
        await self._worker.start()
        try:
            return await call()
        except CallError as error:
            return await self._worker.recover_call(error, call)

    async def _send_request(self, fields: bytes) -> Any:
        reply = await self._worker.send_request(fields)
        if "outputs" not in reply:
            raise read_failure(reply)
        return reply["outputs"]

    def _open_record(self) -> RecordEntries:
        recorders = [log.open_record() for log in self._logs]

        def record_entries(entries: Sequence[tuple[str, str, str | None]]) -> None:
            for recorder in recorders:
                recorder(entries)

        return record_entries


@dataclass(frozen=True)
class UserFunction:
    name: str
    module: UserModule
    version: str
    """A hash of the function's module and of the project modules that it imports."""


def load_user_functions(
    config_file: ConfigFile[Config], specs: Sequence[str], config_key: str
) -> dict[str, UserFunction]:
    """Return the function that each of `specs` names. Raise `UsageError` if one cannot load."""
    names_by_module: dict[str, dict[str, str]] = defaultdict(dict)
    for spec in specs:
        module_name, name = parse_function_spec(config_file, spec, config_key)
        names_by_module[module_name][spec] = name
    functions = {}
    for module_name, names in names_by_module.items():
        runtime = create_evaluator_runtime(config_file, config_key)
        module = UserModule(WorkerModule(runtime, module_name, tuple(names.values())))
        for spec, name in names.items():
            functions[spec] = UserFunction(name, module, compute_content_hash(spec, module.hashes))
    return functions


def create_evaluator_runtime(config_file: ConfigFile[Config], config_key: str) -> Runtime:
    config, target = config_file.config, config_file.config.target
    python_key = "evaluator_python" if config.evaluator_python else "target.python"
    python = find_interpreter(
        config.evaluator_python or (target.python if target else None),
        config_file.root,
        f"{config_file.config_path.name}, {python_key}",
    )
    variables = target.env if target and target.function else None
    tree = SourceTree.from_root(config_file.root)
    return create_runtime(config_file, config_key, tree, variables, python)


class CachedFunction:
    """A user's function whose results are reused while its dependencies are unchanged."""

    def __init__(
        self,
        function: UserFunction,
        executor: Executor,
        scope: str,
        parse_result: Callable[[Any], Any],
        read_scores: Callable[[Any], Mapping[str, float]],
    ) -> None:
        """`parse_result` returns the JSON to cache, or raises. `read_scores` compares two."""
        self._function = function
        self._parse_result = parse_result
        self._read_scores = read_scores
        self._log = DependencyLog(executor.journal, scope, function.module.runtime)
        self._cache = ResultCache(executor.journal, scope, self._log)
        self._used_sessions: dict[int, bool] = {}
        """For each session whose results were used, whether they need a fresh sample."""
        self._sample: dict[str, tuple[bytes, Any]] = {}
        function.module.start_session(executor, self._log)

    @property
    def is_verified(self) -> bool:
        return not self._sample

    async def get_result(self, key: str, arguments: bytes) -> Any:
        compute = partial(self._compute_result, arguments)
        result, session = await self._cache.get_with_session(key, compute)
        if session not in self._used_sessions:
            self._used_sessions[session] = self._log.requires_fresh_sample(session, None)
        if self._used_sessions[session] and len(self._sample) < _FRESH_SAMPLE_SIZE:
            self._sample[key] = arguments, result
        return result

    def list_dependencies(self) -> list[Entry] | None:
        """Return what the results so far depended on, or None if that is unknown."""
        return self._log.list_entries(self._used_sessions)

    def discard_cache(self, reason: str) -> None:
        self._log.discard_sessions(self._cache.remove_earlier_results(), reason)
        self._used_sessions.clear()

    async def verify_cache(self) -> bool:
        """Recompute the sample. If it differs beyond chance, discard the cache and return False."""
        sample, self._sample = list(self._sample.values()), {}
        if not sample:
            return True
        fresh = await gather_and_drain(self._compute_scores(arguments) for arguments, _ in sample)
        pairs = list(zip((self._read_scores(cached) for _, cached in sample), fresh, strict=True))
        # Only a function that calls out, as to a model, may score one input in two ways.
        if (
            has_paired_shift(pairs)
            if self._log.own_history.has_remote_access
            else any(starmap(ne, pairs))
        ):
            self.discard_cache("a fresh sample scored differently")
            return False
        self._log.adopt_sessions(self._used_sessions, self._log.own_history.entries)
        self._used_sessions = dict.fromkeys(self._used_sessions, False)
        return True

    async def _compute_result(self, arguments: bytes) -> Any:
        function = self._function
        return self._parse_result(await function.module.call_function(function.name, arguments))

    async def _compute_scores(self, arguments: bytes) -> Mapping[str, float]:
        try:
            return self._read_scores(await self._compute_result(arguments))
        except CallError, ValueError:
            return {}
