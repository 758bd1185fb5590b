"""One child process that answers JSON-line requests, in any order."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import orjson

from upgrade_pipeline.domain.json_values import replace_surrogate_escapes
from upgrade_pipeline.files.limits import MAX_OUTPUT_BYTES

type Reply = dict[str, Any]

MAX_LINE_BYTES = 4 * MAX_OUTPUT_BYTES
_STDOUT = 1
_EXIT_TIMEOUT_S = 6
_DRAIN_TIMEOUT_S = 0.5


@dataclass(frozen=True)
class Launch:
    arguments: Sequence[str]
    directory: Path
    environment: Mapping[str, str]


def parse_line(line: bytes) -> Any:
    """Parse `line`, accepting the NaN and lone surrogates that `orjson` rejects."""
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        return json.loads(replace_surrogate_escapes(line).decode(errors="replace"))


def format_exit_status(return_code: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-return_code).name}"
    return f"exited with status {return_code}"


class JsonLinesProcess(asyncio.SubprocessProtocol):
    def __init__(self, on_message: Callable[[Reply], None] | None = None) -> None:
        """`on_message` receives each JSON object that has no `id`."""
        self._loop = asyncio.get_running_loop()
        self.pending: dict[str, asyncio.Future[Reply]] = {}
        """The unanswered requests by id, including those that were cancelled."""
        self.exit_status: asyncio.Future[str] = self._loop.create_future()
        self.on_exit: Callable[[JsonLinesProcess], None] = lambda _: None
        self.on_invalid_line: Callable[[str], None] = lambda _: None
        self.last_reply_time: float | None = None
        self._on_message = on_message
        self._request_count = 0
        self._control_ids: set[str] = set()
        self._unsent: list[bytes] = []
        self._partial_line = bytearray()
        self._is_stdout_closed = False

    async def start(self, launch: Launch) -> None:
        await self._loop.subprocess_exec(
            lambda: self,
            *launch.arguments,
            cwd=launch.directory,
            env=launch.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None,
            start_new_session=True,  # Ctrl-C goes to the run, which then closes this process.
        )

    def send_request(self, fields: bytes, *, is_call: bool = True) -> asyncio.Future[Reply]:
        """Send the JSON `fields` under a new id. Requests of one loop iteration share a write."""
        self._request_count = number = self._request_count + 1
        if not self._unsent:
            self._loop.call_soon(self._write_requests)
        self._unsent.append(b'{"id":"%d",%b}\n' % (number, fields))
        self.pending[str(number)] = reply = self._loop.create_future()
        if not is_call:
            self._control_ids.add(str(number))
        return reply

    def list_calls(self) -> list[asyncio.Future[Reply]]:
        """Return the reply of each unanswered call. That of a call that timed out is cancelled."""
        return [reply for key, reply in self.pending.items() if key not in self._control_ids]

    def find_request_id(self, reply: asyncio.Future[Reply]) -> str | None:
        return next((key for key, future in self.pending.items() if future is reply), None)

    def kill(self) -> None:
        """Kill the process and its descendants."""
        with suppress(OSError):
            if sys.platform == "win32":
                self._transport.kill()
            else:
                os.killpg(self._transport.get_pid(), signal.SIGKILL)

    async def close(self) -> None:
        """Close standard input, and kill the process unless it is idle and exits by itself."""
        try:
            self._stdin.close()
            timeout_s = _DRAIN_TIMEOUT_S if self.pending else _EXIT_TIMEOUT_S
            await asyncio.wait([self.exit_status], timeout=timeout_s)
        finally:
            if not self.exit_status.done():
                self.kill()
        await asyncio.shield(self.exit_status)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        *lines, remainder = data.split(b"\n")
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line + lines[0])
            self._partial_line.clear()
        if len(self._partial_line) > MAX_LINE_BYTES:
            self.kill()
        else:
            self._partial_line += remainder
        pending, has_reply = self.pending, False
        for line in lines:
            try:
                message = parse_line(line)
                reply = pending.pop(str(message["id"]))
            except ValueError, TypeError, KeyError, RecursionError:
                self._handle_other_line(line)
                continue
            has_reply = True
            if not reply.done():
                reply.set_result(message)
        if has_reply:
            self.last_reply_time = self._loop.time()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDOUT:
            self._is_stdout_closed = True
            if self._transport.get_returncode() is not None:
                self._publish_exit_status()

    def process_exited(self) -> None:
        self.kill()  # A descendant would hold the pipes open.
        self._loop.call_later(
            0 if self._is_stdout_closed else _DRAIN_TIMEOUT_S, self._publish_exit_status
        )

    def _write_requests(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        if not self._stdin.is_closing():
            self._stdin.write(data)

    def _handle_other_line(self, line: bytes) -> None:
        message = None
        with suppress(ValueError, RecursionError):
            message = parse_line(line)
        if self._on_message and isinstance(message, dict) and "id" not in message:
            self._on_message(message)
        elif line.strip():
            self.on_invalid_line(line.decode(errors="replace").rstrip())

    def _publish_exit_status(self) -> None:
        if self.exit_status.done():
            return
        if len(self._partial_line) > MAX_LINE_BYTES:
            self.exit_status.set_result(f"wrote a line of over {MAX_LINE_BYTES >> 20} MB")
        else:
            self.pipe_data_received(_STDOUT, b"\n")
            self.exit_status.set_result(format_exit_status(self._transport.get_returncode() or 0))
        self._transport.close()
        self.on_exit(self)
