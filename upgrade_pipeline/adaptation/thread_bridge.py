"""Runs a synchronous library in a thread, while its callbacks run in the calling task."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Protocol


class AwaitInCaller(Protocol):
    def __call__[T](self, create_awaitable: Callable[[], Awaitable[T]], /) -> T: ...


class _CallerExited(BaseException):
    """Unwinds the thread. gepa catches every `Exception` from a proposer and continues."""


async def run_in_thread[R](function: Callable[[AwaitInCaller], R]) -> R:
    """Return the result of `function`, which receives a blocking way to await in this task.

    An exception or a cancellation in an awaitable propagates from here, and ends the thread.
    """
    loop = asyncio.get_running_loop()
    requests: asyncio.Queue[Callable[[], Awaitable[Any]]] = asyncio.Queue()
    replies: SimpleQueue[Any] = SimpleQueue()

    def await_in_caller(create_awaitable: Callable[[], Awaitable[Any]]) -> Any:
        loop.call_soon_threadsafe(requests.put_nowait, create_awaitable)
        if isinstance(reply := replies.get(), _CallerExited):
            raise reply
        return reply

    def run_function() -> Any:
        try:
            with suppress(_CallerExited):
                return function(await_in_caller)
        finally:
            loop.call_soon_threadsafe(requests.shutdown)

    result: asyncio.Future[R] = loop.run_in_executor(None, run_function)
    try:
        with suppress(asyncio.QueueShutDown):
            while True:
                create_awaitable = await requests.get()
                replies.put(await create_awaitable())
    finally:
        replies.put(_CallerExited())
    return await result
