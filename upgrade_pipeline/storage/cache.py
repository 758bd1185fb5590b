"""A persistent result cache that also deduplicates concurrent computations of the same key."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import orjson

from upgrade_pipeline.storage.journal import Journal


class SessionFilter(Protocol):
    def is_reusable(self, session: int) -> bool: ...

    def reload_events(self) -> None:
        """Learn about the sessions of runs that have started since this one."""


class ResultCache:
    """JSON values by key, in one journal scope. Failures are not cached.

    It holds keys and entry ids, and reads each value from the journal on demand.
    """

    def __init__(self, journal: Journal, scope: str, sessions: SessionFilter | None = None) -> None:
        self._journal = journal
        self._scope = scope
        self._session_filter = sessions
        self._entry_ids: dict[str, int] = {}
        self._last_entry_id = 0
        self._sessions: set[int] = set()
        self._locks_by_key: dict[str, asyncio.Lock] = {}
        self._is_indexed = False
        self._index_new_entries()

    def __contains__(self, key: str) -> bool:
        return key in self._entry_ids

    async def get_or_compute(self, key: str, compute: Callable[[], Awaitable[Any]]) -> Any:
        """Return the value cached under `key`, awaiting `compute` on a cache miss."""
        return (await self.get_with_session(key, compute))[0]

    async def get_with_session(
        self, key: str, compute: Callable[[], Awaitable[Any]]
    ) -> tuple[Any, int]:
        """Return what `get_or_compute` does, and the session that computed it."""
        if cached := self._read_value(key):
            return cached
        async with self._locks_by_key.setdefault(key, asyncio.Lock()):
            # A duplicate in this run, or another run, may have computed it by now.
            self._index_new_entries()
            if not (cached := self._read_value(key)):
                value = orjson.dumps(await compute())
                await self._journal.append_entry(self._scope, key, value)
                cached = orjson.loads(value), self._journal.session
            self._locks_by_key.pop(key, None)
        return cached

    def remove_earlier_results(self) -> set[int]:
        """Forget every value, and return the earlier sessions, which the filter must now reject."""
        sessions, self._sessions = self._sessions, set()
        self._entry_ids, self._last_entry_id = {}, 0
        return sessions - {self._journal.session}

    def _read_value(self, key: str) -> tuple[Any, int] | None:
        if key not in self._entry_ids:
            return None
        entry = self._journal.read_entry(self._entry_ids[key])
        if entry is None or entry[0] != key:  # `prune` has deleted it since it was indexed.
            del self._entry_ids[key]
            return None
        return orjson.loads(entry[1]), entry[2]

    def _index_new_entries(self) -> None:
        rows = list(self._journal.index_entries(self._scope, self._last_entry_id))
        session_filter, own_session = self._session_filter, self._journal.session
        if session_filter and self._is_indexed and any(row[2] != own_session for row in rows):
            session_filter.reload_events()
        self._is_indexed = True
        for entry_id, key, session, _ in rows:
            self._last_entry_id = entry_id
            if session_filter is None or session_filter.is_reusable(session):
                self._entry_ids.setdefault(key, entry_id)
                self._sessions.add(session)
