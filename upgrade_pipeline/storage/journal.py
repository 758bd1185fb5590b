"""The SQLite journal, which commits each paid result on arrival and serves as the cache."""

import asyncio
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self
from zlib import crc32

from filelock import FileLock

from upgrade_pipeline.errors import NoVerdictError
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.versions import validate_format_version

JOURNAL_VERSION = 1
DEPENDENCY_SCOPE_SUFFIX = " dependencies"
"""Names the scope that records what the results in another scope depended on."""

# Entries are indexed only by scope. An index on the hashed keys would cause random writes on every
# commit, and a run reads each of its scopes in full anyway.
_SCHEMA = f"""
    pragma journal_mode = wal;
    create table if not exists scopes (id integer primary key, name text unique, used_at real);
    create table if not exists entries (
        id integer primary key,
        scope integer, key text, value blob, session integer, checksum integer
    );
    create index if not exists entries_by_scope on entries (scope);
    pragma user_version = {JOURNAL_VERSION};
"""


type IndexRow = tuple[int, str, int, bytes]
"""An entry's id, key and session, and the last byte of its value."""


class Journal:
    """An append-only log, partitioned into one scope per arm, evaluator or judge configuration."""

    def __init__(self, store: Store) -> None:
        store.ensure_directory()
        self.path = store.journal_path
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.session = time.time_ns() // 1000
        self._scope_ids: dict[str, int] = {}
        self._pending_entries: list[tuple[int, str, bytes, int, int]] = []
        self._commit_future: asyncio.Future[None] | None = None
        # SQLite's busy timeout does not cover two processes that both switch a new file to WAL
        # mode.
        with self._translate_sqlite_errors(), FileLock(self.path.with_suffix(".lock")):
            self._connection = sqlite3.connect(self.path, timeout=60)
            (version,) = self._connection.execute("pragma user_version").fetchone()
            validate_format_version(version, JOURNAL_VERSION, self.path)
            if version == 0:
                self._connection.executescript(_SCHEMA)
            self._connection.execute("pragma synchronous = normal")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.flush_entries()
        finally:
            self._connection.close()

    def read_entries(self, scope: str) -> Iterator[tuple[str, bytes, int]]:
        """Yield each (key, value, session) in `scope`, oldest first."""
        query = "select key, value, session, checksum from entries where scope = ? order by id"
        with self._translate_sqlite_errors():
            for row in self._connection.execute(query, (self._get_scope_id(scope),)):
                yield _verify_entry(*row)

    def has_foreign_entries(self, scope: str, after_id: int) -> bool:
        """Return whether another session has added to `scope` since the entry `after_id`."""
        query = "select 1 from entries where scope = ? and id > ? and session != ? limit 1"
        with self._translate_sqlite_errors():
            arguments = self._get_scope_id(scope), after_id, self.session
            return self._connection.execute(query, arguments).fetchone() is not None

    def index_entries(self, scope: str, after_id: int = 0) -> Iterator[IndexRow]:
        """Verify and yield each entry of `scope` after the entry `after_id`, oldest first."""
        query = """select id, key, value, session, checksum from entries
                   where scope = ? and id > ? order by id"""
        with self._translate_sqlite_errors():
            rows = self._connection.execute(query, (self._get_scope_id(scope), after_id))
            for entry_id, key, value, session, checksum in rows:
                _verify_entry(key, value, session, checksum)
                yield entry_id, key, session, value[-1:]

    def read_entry(self, entry_id: int) -> tuple[str, bytes, int] | None:
        """Return the (key, value, session) of `entry_id`, or None if it has been pruned."""
        query = "select key, value, session, checksum from entries where id = ?"
        try:
            row = self._connection.execute(query, (entry_id,)).fetchone()
            return row and _verify_entry(*row)
        except sqlite3.DatabaseError as error:
            raise self._translate_error(error) from error

    def queue_entry(self, scope: str, key: str, value: bytes) -> None:
        """Append `key` and `value` to `scope` with the next commit."""
        checksum = crc32(value, crc32(key.encode()))
        self._pending_entries.append(
            (self._get_scope_id(scope), key, value, self.session, checksum)
        )

    def append_entry(self, scope: str, key: str, value: bytes) -> asyncio.Future[None]:
        """Append `key` and `value` to `scope`, and return a future that resolves on commit.

        Entries appended in the same event loop iteration share one commit.
        """
        self.queue_entry(scope, key, value)
        if self._commit_future is None:
            loop = asyncio.get_running_loop()
            self._commit_future = loop.create_future()
            loop.call_soon(self._run_group_commit, self._commit_future)
        return self._commit_future

    def flush_entries(self) -> None:
        if self._pending_entries:
            with self._translate_sqlite_errors(), self._connection:
                self._connection.executemany(
                    "insert into entries values (null, ?, ?, ?, ?, ?)", self._pending_entries
                )
            self._pending_entries = []

    def count_stale_entries(self, cutoff_timestamp: float) -> dict[str, int]:
        """Return the entry count of each scope last opened before `cutoff_timestamp`."""
        query = """select name, count(*) from scopes join entries on scope = scopes.id
                   where used_at < ? group by name"""
        with self._translate_sqlite_errors():
            return dict(self._connection.execute(query, (cutoff_timestamp,)))

    def clear_scopes(self, scopes: list[str]) -> None:
        """Delete all entries in `scopes`. Scope ids are kept, as an active run may use them."""
        query = "delete from entries where scope = (select id from scopes where name = ?)"
        with self._translate_sqlite_errors():
            with self._connection:
                self._connection.executemany(query, [(scope,) for scope in scopes])
            if scopes:
                self._connection.execute("vacuum")

    def _run_group_commit(self, commit_future: asyncio.Future[None]) -> None:
        self._commit_future = None
        if commit_future.cancelled():
            return  # The run is shutting down; `__exit__` flushes the pending entries.
        try:
            self.flush_entries()
            commit_future.set_result(None)
        except NoVerdictError as error:
            commit_future.set_exception(error)

    def _get_scope_id(self, scope: str) -> int:
        if scope not in self._scope_ids:
            with self._translate_sqlite_errors(), self._connection:
                (self._scope_ids[scope],) = self._connection.execute(
                    "insert into scopes (name, used_at) values (?, ?) "
                    "on conflict (name) do update set used_at = excluded.used_at returning id",
                    (scope, time.time()),
                ).fetchone()
        return self._scope_ids[scope]

    @contextmanager
    def _translate_sqlite_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise self._translate_error(error) from error

    def _translate_error(self, error: sqlite3.DatabaseError) -> NoVerdictError:
        if isinstance(error, sqlite3.OperationalError):
            return NoVerdictError(
                f"Cannot use the journal {self.path}: {error}. Check the disk's free space and "
                "the directory's permissions, then run again."
            )
        return NoVerdictError(
            f"The journal {self.path} is corrupt: {error}. Restore it from a copy, or rename it "
            "to start an empty one. All calls will then be billed again."
        )


def _verify_entry(key: str, value: object, session: int, checksum: int) -> tuple[str, bytes, int]:
    # SQLite does not detect corrupt values, and a corrupt answer can change a verdict.
    if not isinstance(value, bytes) or crc32(value, crc32(key.encode())) != checksum:
        raise sqlite3.DatabaseError("an entry does not match its checksum")
    return key, value, session
