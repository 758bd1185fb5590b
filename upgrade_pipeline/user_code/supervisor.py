"""Keeps a process running, and charges each crash or hang to the one call that caused it.

When a process ends with several calls in flight, each is a suspect and is repeated alone. If none
crashes again, the last one fails: repeating it would let a random crash disappear from the results.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from upgrade_pipeline.user_code.process import JsonLinesProcess, Reply


class ProcessError(Exception):
    """The process ended during a call, or was not available for it."""


@dataclass
class _Incident:
    """A crash or a hang that any of several calls may have caused."""

    suspect_count: int
    is_attributed: bool


@dataclass(frozen=True)
class _Interruption:
    """Why a call got no reply, and so what `recover_call` does with it."""

    incident: _Incident | None = None
    is_cause: bool = False
    timed_out_on: tuple[JsonLinesProcess, str] | None = None


class _InterruptedError(ProcessError):
    def __init__(self, message: str, interruption: _Interruption) -> None:
        super().__init__(message)
        self.interruption = interruption


class Supervisor(ABC):
    def __init__(self) -> None:
        self._process: JsonLinesProcess | None = None
        self._exiting_request_id: str | None = None
        self._setup_error: Exception | None = None
        self._recovery_lock = asyncio.Lock()
        self._isolated_task: asyncio.Task[Any] | None = None
        self._interruptions: WeakKeyDictionary[Any, _Interruption] = WeakKeyDictionary()

    @abstractmethod
    async def _start_process(self) -> JsonLinesProcess: ...

    @abstractmethod
    async def _is_responsive(self, process: JsonLinesProcess, request_id: str) -> bool:
        """Return whether `process` still serves other calls after `request_id` timed out."""

    def _check_exit(self, status: str) -> Exception | None:
        """Return the error that ends the run if the exit with `status` shows a setup error."""
        return None

    async def start(self) -> None:
        """Wait until the process runs and takes any call."""
        if self._process is None or self._recovery_lock.locked():
            async with self._recovery_lock:
                await self._ensure_started()

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            await process.close()

    async def send_request(self, fields: bytes) -> Reply:
        """Return the reply to the JSON `fields`. Pass any failure on to `recover_call`."""
        process = self._process
        if process is None or (
            self._isolated_task and self._isolated_task is not asyncio.current_task()
        ):
            self._interruptions[asyncio.current_task()] = _Interruption()
            raise ProcessError("the process is restarting")
        reply = process.send_request(fields)
        try:
            return await reply
        except _InterruptedError as error:
            self._interruptions[asyncio.current_task()] = error.interruption
            raise ProcessError(str(error)) from None
        except asyncio.CancelledError:
            if request_id := process.find_request_id(reply):
                timeout = _Interruption(timed_out_on=(process, request_id))
                self._interruptions[asyncio.current_task()] = timeout
            raise

    async def recover_call[T](self, error: Exception, retry: Callable[[], Awaitable[T]]) -> T:
        """Raise `error` if the current task's call caused it, and otherwise await `retry`.

        The caller's timeout and budget apply inside `retry`, so waiting here costs neither.
        """
        while interruption := self._interruptions.pop(asyncio.current_task(), None):
            if interruption.timed_out_on:
                interruption = await self._diagnose_timeout(*interruption.timed_out_on)
            if interruption.is_cause:
                break
            if interruption.incident:
                return await self._retry_in_isolation(interruption.incident, error, retry)
            await self.start()
            try:
                return await retry()
            except Exception as retry_error:
                error = retry_error
        raise error

    def _fail_permanently(self, error: Exception) -> None:
        self._setup_error = error
        if self._process:
            self._process.kill()

    async def _ensure_started(self) -> None:
        if self._setup_error:
            raise self._setup_error
        if self._process is None:
            self._exiting_request_id = None
            process = await self._start_process()
            process.on_exit = self._handle_exit
            self._process = process
            if process.exit_status.done():
                asyncio.get_running_loop().call_soon(self._handle_exit, process)

    async def _diagnose_timeout(self, process: JsonLinesProcess, request_id: str) -> _Interruption:
        if await self._is_responsive(process, request_id):
            return _Interruption(is_cause=True)
        was_alone = len(process.list_calls()) <= 1
        self._abandon_process(process)
        return _Interruption(_Incident(1, is_attributed=True), is_cause=was_alone)

    async def _retry_in_isolation[T](
        self, incident: _Incident, error: Exception, retry: Callable[[], Awaitable[T]]
    ) -> T:
        async with self._recovery_lock:
            incident.suspect_count -= 1
            if not incident.suspect_count and not incident.is_attributed:
                raise error
            self._isolated_task = task = asyncio.current_task()
            try:
                while replies := self._list_awaited_replies():
                    await asyncio.wait(replies)
                await self._ensure_started()
                return await retry()
            finally:
                self._isolated_task = None
                if interruption := self._interruptions.pop(task, None):
                    incident.is_attributed = True
                    if interruption.timed_out_on:
                        self._abandon_process(interruption.timed_out_on[0])

    def _list_awaited_replies(self) -> list[asyncio.Future[Reply]]:
        replies = self._process.list_calls() if self._process else ()
        return [reply for reply in replies if not reply.done()]

    def _abandon_process(self, process: JsonLinesProcess) -> None:
        """Kill a blocked `process`. Its calls are repeated alone, and each may time out itself."""
        if process is self._process:
            replies = self._list_awaited_replies()
            self._process = None
            process.kill()
            interruption = _Interruption(_Incident(len(replies), is_attributed=True))
            for reply in replies:
                reply.set_exception(_InterruptedError("the process was blocked", interruption))

    def _handle_exit(self, process: JsonLinesProcess) -> None:
        if process is not self._process:
            return
        replies = self._list_awaited_replies()
        self._process = None
        status = process.exit_status.result()
        message = f"its process {status}"
        cause = process.pending.get(self._exiting_request_id or "")
        if cause is None and len(replies) == 1:
            cause = replies[0]
        incident = None if cause else _Incident(len(replies), is_attributed=False)
        self._setup_error = self._setup_error or self._check_exit(status)
        for reply in replies:
            interruption = _Interruption(incident, is_cause=reply is cause)
            reply.set_exception(self._setup_error or _InterruptedError(message, interruption))
