import asyncio
from contextlib import suppress

import pytest

from upgrade_pipeline.adaptation.thread_bridge import run_in_thread


def test_error_ends_a_function_that_suppresses_exceptions():
    attempts = []

    async def raise_error():
        attempts.append(1)
        raise KeyError("cap")

    def retry_calls(await_in_caller):
        for _ in range(5):
            with suppress(Exception):
                await_in_caller(raise_error)

    with pytest.raises(KeyError):
        asyncio.run(run_in_thread(retry_calls))
    assert len(attempts) == 1


def test_cancellation_ends_the_thread():
    async def run_with_timeout():
        async with asyncio.timeout(0.05):
            await run_in_thread(lambda await_in_caller: await_in_caller(asyncio.Event().wait))

    with pytest.raises(TimeoutError):  # asyncio.run would hang on a thread that still waits.
        asyncio.run(run_with_timeout())
