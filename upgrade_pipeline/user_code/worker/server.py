"""Answers concurrent JSON-line requests with the user's functions.

A request is {"id", "inputs"}. A reply is {"id", "latency_us", "outputs"} or {"id", "exception"}.
A {"dependencies"} line precedes the first reply that depends on its entries.
"""

from __future__ import annotations

import asyncio
import atexit
import inspect
import json
import os
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from time import perf_counter_ns
from types import SimpleNamespace
from typing import Any, NoReturn

from .digests import Inspector
from .functions import load_functions
from .hooks import install_hooks
from .imports import ModuleLocator
from .recorder import Recorder
from .serialization import describe_exception, encode_json
from .thread_pool import ThreadPool

_READ_BYTES = 1 << 16
_QUICK_CALL_NS = 1_000_000
_EXIT_TIMEOUT_S = 5.0
_HUNG_EXIT_TIMEOUT_S = 0.2
_MAX_EXECUTOR_THREADS = 10_000
_exit_process = os._exit
_current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def run_server(
    setup: dict[str, Any],
    inspector: Inspector,
    locator: ModuleLocator,
    request_fd: int,
    reply_fd: int,
) -> None:
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    # With the default limit, a few calls that hang in asyncio.to_thread would block all others.
    loop.set_default_executor(ThreadPoolExecutor(_MAX_EXECUTOR_THREADS))
    recorder = Recorder(inspector)
    install_hooks(recorder, locator)
    server = Server(setup, loop, recorder, reply_fd)
    os._exit = server.exit_during_call
    if server.load_functions() and setup["operation"] == "serve":
        server.serve_requests(request_fd)
    server.shut_down()


def _exit_when_orphaned(parent_id: int) -> None:
    while os.getppid() == parent_id:
        time.sleep(0.5)
    _exit_process(1)


class Server:
    def __init__(
        self,
        setup: dict[str, Any],
        loop: asyncio.AbstractEventLoop,
        recorder: Recorder,
        reply_fd: int,
    ) -> None:
        self._setup = setup
        self._loop = loop
        self._recorder = recorder
        self._reply_fd = reply_fd
        self._process_id = os.getpid()
        self._functions: dict[str, tuple[Callable[[Any], Any], bool]] = {}
        """By name: the function applied to a request's inputs, and whether it is async."""
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._has_cancelled_call = False
        self._is_serving = True
        self._replies: deque[str] = deque()
        self._write_lock = threading.RLock()
        self._is_flush_scheduled = False
        self._partial_line: list[bytes] = []
        self._pool = ThreadPool(self._call_in_thread, self._flush_messages)

    def load_functions(self) -> bool:
        setup = self._setup
        functions, handshake = load_functions(
            setup["module"], setup["functions"], self._recorder.paths
        )
        for name, function in functions.items():
            is_async = inspect.iscoroutinefunction(function)
            self._functions[name] = _bind_arguments(function, name, setup, handshake), is_async
        self._replies.append(encode_json({"id": setup.get("id"), "outputs": handshake}))
        self._flush_messages()
        return bool(functions)

    def serve_requests(self, request_fd: int) -> None:
        read_chunk = partial(os.read, request_fd, _READ_BYTES)
        try:
            self._loop.add_reader(request_fd, lambda: self._receive_messages(read_chunk()))
        except NotImplementedError:  # Windows cannot poll a pipe.
            threading.Thread(target=self._forward_chunks, args=(read_chunk,), daemon=True).start()

        while self._is_serving:
            # sys.exit in a task that the app started propagates out of the loop.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def shut_down(self) -> None:
        """Return, so that the app flushes its logs and traces, and exit if that takes too long."""
        self._recorder.observe(self._recorder.record_generated_files)
        self._flush_messages()
        timeout_s = _EXIT_TIMEOUT_S
        if self._has_cancelled_call:
            # The interpreter would first wait for any call that hangs in asyncio.to_thread.
            atexit._run_exitfuncs()
            timeout_s = _HUNG_EXIT_TIMEOUT_S
        watchdog = threading.Timer(timeout_s, _exit_process, (0,))
        watchdog.daemon = True
        watchdog.start()

    def exit_during_call(self, status: int) -> NoReturn:
        """Replace `os._exit`, to report which call ended the process."""
        request_id = _current_request_id.get()
        if request_id is not None and os.getpid() == self._process_id:
            self._replies.append(encode_json({"exiting": request_id}))
            self._flush_messages()
        _exit_process(status)

    def _forward_chunks(self, read_chunk: Callable[[], bytes]) -> None:
        for chunk in iter(read_chunk, b""):
            self._loop.call_soon_threadsafe(self._receive_messages, chunk)
        self._loop.call_soon_threadsafe(self._receive_messages, b"")

    def _receive_messages(self, chunk: bytes) -> None:
        if not chunk:
            self._is_serving = False
            self._loop.stop()
            return
        lines, newline, remainder = chunk.rpartition(b"\n")
        if not newline:
            self._partial_line.append(chunk)
            return
        lines = b"".join([*self._partial_line, lines])
        self._partial_line = [remainder]
        jobs = []
        default_name = self._setup["functions"][0]
        for request in json.loads("[" + lines.replace(b"\n", b",").decode() + "]"):
            request_id = request["id"]
            if "inputs" not in request:
                self._handle_control(request_id, request.get("cancel"))
                continue
            function, is_async = self._functions[request.get("function", default_name)]
            if is_async:
                self._start_task(request_id, partial(function, request["inputs"]))
            else:
                jobs.append((request_id, function, request["inputs"]))
        if jobs:
            self._pool.submit_jobs(jobs)

    def _handle_control(self, request_id: str, cancelled_id: str | None) -> None:
        """Cancel a call that timed out. The reply shows that the event loop is not blocked."""
        self._has_cancelled_call = True
        if cancelled_id in self._tasks:
            self._tasks[cancelled_id].cancel()
        self._replies.append(encode_json({"id": request_id, "outputs": None}))
        self._flush_messages()

    def _call_in_thread(self, request_id: str, function: Callable[[Any], Any], inputs: Any) -> None:
        _current_request_id.set(request_id)
        started_ns = perf_counter_ns()
        try:
            result = function(inputs)
            # A decorator or a callable object can hide that a function is async.
            if type(result) is not dict and hasattr(result, "__await__"):
                self._loop.call_soon_threadsafe(self._start_task, request_id, lambda: result)
            else:
                self._add_result(request_id, result, started_ns)
        except BaseException as error:
            self._add_exception(request_id, error)

    def _start_task(self, request_id: str, start_call: Callable[[], Awaitable[Any]]) -> None:
        self._tasks[request_id] = self._loop.create_task(self._await_call(request_id, start_call))

    async def _await_call(self, request_id: str, start_call: Callable[[], Awaitable[Any]]) -> None:
        _current_request_id.set(request_id)
        started_ns = perf_counter_ns()
        try:
            self._add_result(request_id, await start_call(), started_ns)
        except BaseException as error:
            self._add_exception(request_id, error)
        del self._tasks[request_id]
        # The next task may block the loop, so only the replies of quick calls wait for each other.
        if perf_counter_ns() - started_ns > _QUICK_CALL_NS:
            self._flush_messages()
        elif not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            self._loop.call_soon(self._flush_messages)

    def _add_result(self, request_id: str, result: Any, started_ns: int) -> None:
        latency_us = (perf_counter_ns() - started_ns) // 1000 + 1
        try:
            if self._setup["settings"] and not isinstance(result, dict):
                kind = type(result).__name__
                raise _InvalidResultError(f'returned {kind}, not a dict like {{"answer": …}}')
            outputs = encode_json(result)
            # An escaped character takes up to three times its size in UTF-8.
            if len(outputs) > 3 * self._setup["max_output_bytes"]:
                limit_mb = self._setup["max_output_bytes"] >> 20
                raise _InvalidResultError(
                    f"returned {len(outputs) >> 20} MB, and the limit is {limit_mb} MB"
                )
        except Exception as error:
            is_known = isinstance(error, _InvalidResultError)
            problem = str(error) if is_known else f"returned a value that is not JSON: {error}"
            message = {"message": f"the function {problem}"}
            self._replies.append(encode_json({"id": request_id, "error": message}))
        else:
            self._replies.append(
                f'{{"id":"{request_id}","latency_us":{latency_us},"outputs":{outputs}}}'
            )

    def _add_exception(self, request_id: str, error: BaseException) -> None:
        reply = {"id": request_id, "exception": describe_exception(error)}
        self._replies.append(encode_json(reply))

    def _flush_messages(self) -> None:
        self._is_flush_scheduled = False
        with self._write_lock:
            # Replies are taken first, so that every entry that they depend on is already pending.
            lines = [self._replies.popleft() for _ in range(len(self._replies))]
            pending = self._recorder.pending_entries
            if pending:
                entries = [pending.popleft() for _ in range(len(pending))]
                lines.insert(0, encode_json({"dependencies": entries}))
            if not lines:
                return
            data = memoryview(("\n".join(lines) + "\n").encode())
            try:
                while data:
                    data = data[os.write(self._reply_fd, data) :]
            except OSError:  # The run has ended.
                _exit_process(1)


class _InvalidResultError(Exception):
    pass


def _bind_arguments(
    function: Callable[..., Any], name: str, setup: dict[str, Any], handshake: dict[str, Any]
) -> Callable[[Any], Any]:
    """Return a function of a request's inputs that calls `function` with its own arguments."""
    if not setup.get("settings"):
        return partial(_call_evaluator, function)
    model, prompt, params = (setup["settings"][key] for key in ("model", "prompt", "params"))
    parameters = handshake["signatures"][name]
    if not any(key == "params" or kind == "VAR_KEYWORD" for key, kind, _ in parameters):
        return lambda inputs: function(inputs, model, prompt)
    params_json = json.dumps(params)  # Each call gets a copy.
    return lambda inputs: function(inputs, model, prompt, params=json.loads(params_json))


def _call_evaluator(function: Callable[..., Any], arguments: Any) -> Any:
    if isinstance(arguments, list):
        return function(*arguments)
    for name in ("run", "example"):
        if name in arguments:
            arguments[name] = SimpleNamespace(**arguments[name])
    return function(**arguments)
