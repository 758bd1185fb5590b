"""The client of the worker that runs a module's functions."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.redaction import describe_error
from upgrade_pipeline.user_code.process import JsonLinesProcess, Reply
from upgrade_pipeline.user_code.remote_errors import rebuild_exception
from upgrade_pipeline.user_code.runtime import Runtime
from upgrade_pipeline.user_code.supervisor import Supervisor

type RecordEntries = Callable[[Sequence[tuple[str, str, str | None]]], None]
"""Receives the dependencies of one process as it reports them."""

_PROBE_TIMEOUT_S = 2.0


@dataclass(frozen=True)
class WorkerModule:
    """A module, the functions to load from it, and where they run."""

    runtime: Runtime
    name: str
    function_names: tuple[str, ...]

    def inspect_signatures(self) -> dict[str, Signature]:
        """Import the module in a short-lived worker. Raise `UsageError` if that fails."""
        fields = {"module": self.name, "functions": self.function_names}
        return self.read_signatures(self.runtime.query_worker("describe", **fields))

    def read_signatures(self, handshake: dict[str, Any]) -> dict[str, Signature]:
        if "import_error" in handshake:
            raise self._build_import_error(handshake)
        for name in self.function_names:
            if name not in handshake["signatures"]:
                raise UsageError(
                    f'{self.runtime.location}: {self.name} has no function "{name}". '
                    + suggest_closest_name(name, handshake["public_names"])
                )
        return {
            name: _build_signature(parameters)
            for name, parameters in handshake["signatures"].items()
        }

    def _build_import_error(self, handshake: dict[str, Any]) -> UsageError:
        error, tree = rebuild_exception(handshake["import_error"]), self.runtime.tree
        source = f"commit {tree.commit[:10]}" if tree.commit else tree.root
        line = ""
        if location := handshake["location"]:
            line = f" at {Path(location[0]).name} line {location[1]}"
        fix = "Fix the module, or the name."
        if location and type(error).__name__ == "ModuleNotFoundError":
            fix = f"Install it for {self.runtime.python}, or set target.python to the app's own."
        return UsageError(
            f'{self.runtime.location}: importing "{self.name}" from {source} failed{line}: '
            f"{describe_error(error)}. {fix}{tree.ignored_files_hint}"
        )


class PythonWorker(Supervisor):
    def __init__(
        self,
        module: WorkerModule,
        open_record: Callable[[], RecordEntries],
        timeout_s: float,
        settings: object = None,
    ) -> None:
        """`open_record` is called for each process. `settings` makes the function a target."""
        super().__init__()
        self.signatures: dict[str, Signature] = {}
        self._module = module
        self._open_record = open_record
        self._probe_timeout_s = min(timeout_s, _PROBE_TIMEOUT_S)
        self._setup = module.runtime.encode_setup(
            "serve", module=module.name, functions=module.function_names, settings=settings
        )

    async def _start_process(self) -> JsonLinesProcess:
        runtime, record_entries = self._module.runtime, self._open_record()

        def handle_message(message: Reply) -> None:
            if "exiting" in message:
                self._exiting_request_id = message["exiting"]
            else:
                record_entries(message["dependencies"])

        process = JsonLinesProcess(handle_message)
        try:
            await process.start(runtime.build_worker_launch())
        except OSError as error:
            raise runtime.build_start_error(f"cannot be started ({error.strerror})") from None
        try:
            handshake = process.send_request(self._setup[1:-1])
            if not await _wait_for_reply(process, handshake):
                raise runtime.build_start_error(process.exit_status.result())
            self.signatures = self._module.read_signatures(handshake.result()["outputs"])
        except BaseException:
            await process.close()
            raise
        return process

    async def _is_responsive(self, process: JsonLinesProcess, request_id: str) -> bool:
        reply = process.send_request(b'"cancel":"%b"' % request_id.encode(), is_call=False)
        return await _wait_for_reply(process, reply, self._probe_timeout_s)


async def _wait_for_reply(
    process: JsonLinesProcess, reply: asyncio.Future[Reply], timeout_s: float | None = None
) -> bool:
    events: list[asyncio.Future[Any]] = [reply, process.exit_status]
    await asyncio.wait(events, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    return reply.done()


def _build_signature(parameters: Sequence[tuple[str, str, bool]]) -> Signature:
    return Signature(
        [
            Parameter(
                name, getattr(Parameter, kind), default=None if has_default else Parameter.empty
            )
            for name, kind, has_default in parameters
        ]
    )
