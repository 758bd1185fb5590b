"""Awaiting many billable calls concurrently."""

import asyncio
from collections.abc import Awaitable, Iterable


async def gather_and_drain[T](awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Gather `awaitables`, raising only after all complete so that their results are cached."""
    results: list[T] = []
    for outcome in await asyncio.gather(*awaitables, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results
