"""Serializes concurrent runs on the arms that they share, so that no call is paid for twice."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager

from filelock import Timeout

from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.storage.layout import Store

_POLL_INTERVAL_S = 0.1


@asynccontextmanager
async def lock_scopes(
    store: Store, scopes: Iterable[str], on_wait: Callable[[], None]
) -> AsyncIterator[None]:
    """Hold the lock of each of `scopes`. They are taken in sorted order, to avoid a deadlock."""
    with ExitStack() as locks:
        for scope in sorted(scopes):
            lock = store.create_journal_lock(f"scope-{compute_content_hash(scope)}")
            while True:
                try:
                    locks.enter_context(lock.acquire(blocking=False))
                    break
                except Timeout:
                    on_wait()
                    await asyncio.sleep(_POLL_INTERVAL_S)
        yield
