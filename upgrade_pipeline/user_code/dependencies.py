"""Decides which journaled results still come from the system that a fresh call would reach.

Each journal session that makes calls records what its processes read. A session's results are
reusable while every entry of its records is unchanged.
"""

import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import orjson

from upgrade_pipeline.formatting import format_list
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.storage.journal import DEPENDENCY_SCOPE_SUFFIX, Journal
from upgrade_pipeline.user_code.project_files import SOURCE_SUFFIXES, hash_documents
from upgrade_pipeline.user_code.python_worker import RecordEntries
from upgrade_pipeline.user_code.runtime import Change, Entry, Runtime
from upgrade_pipeline.user_code.worker import digests
from upgrade_pipeline.user_code.worker.paths import get_display_path

PROJECT_FILE = "project_file"
"""The kind of an entry that substitutes for reads that cannot be observed."""
RESUME_WINDOW_S = 3600
"""For this long, a rerun continues a comparison that has no verdict, without a fresh sample."""

_CHANGE_LABELS = {
    digests.DIRECTORY: "the file list of {}",
    digests.VARIABLE: "${}",
    digests.INHERITED_VARIABLE: "${}",
    digests.MODULE: "the module {}",
    digests.DISTRIBUTION: "the package {}",
    digests.INTERPRETER: "the Python version",
}


@dataclass
class SessionHistory:
    """What the journal knows about one session's calls in one scope."""

    comparison_id: str | None = None
    timeout_s: float | None = None
    records: dict[int, dict[tuple[str, str], str]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    """The digests by kind and name, for each process. Earlier releases wrote none."""
    has_verdict: bool = False
    rejection: str | None = None
    """Why its results cannot be reused."""

    @property
    def entries(self) -> list[Entry]:
        return [entry for record in self.records.values() for entry in _list_entries(record)]

    @property
    def has_remote_access(self) -> bool:
        names = (digests.NETWORK, digests.SUBPROCESS)
        return any(
            (digests.ACCESS, name) in record for record in self.records.values() for name in names
        )


class DependencyLog:
    """The dependencies of the results in one journal scope. It is stored in a scope beside it."""

    def __init__(self, journal: Journal, scope: str, runtime: Runtime | None) -> None:
        """`runtime` is None for a target that runs no local code and reads no variable."""
        self.sessions: dict[int, SessionHistory] = defaultdict(SessionHistory)
        self._journal = journal
        self._scope = scope + DEPENDENCY_SCOPE_SUFFIX
        self._runtime = runtime
        self._process_count = 0
        self.reload_events()

    @property
    def own_history(self) -> SessionHistory:
        return self.sessions[self._journal.session]

    def reload_events(self) -> None:
        self._journal.flush_entries()
        self.sessions.clear()
        for event, details, session in self._journal.read_entries(self._scope):
            self._apply_event(event, orjson.loads(zlib.decompress(details)), session)
        if self._runtime:
            self._reject_changed_sessions(self._runtime)

    def is_reusable(self, session: int) -> bool:
        return self.sessions[session].rejection is None

    def requires_fresh_sample(self, session: int, comparison_id: str | None) -> bool:
        """Return whether `session` may have depended on state that its records cannot show."""
        history = self.sessions[session]
        if self._runtime is None or session == self._journal.session:
            return False
        if not history.records:
            return True
        is_recent = time.time() - session / 1e6 < RESUME_WINDOW_S
        is_resumed = history.comparison_id is not None and (
            history.comparison_id == comparison_id or (is_recent and not history.has_verdict)
        )
        return history.has_remote_access and not is_resumed

    def list_entries(self, sessions: Iterable[int]) -> list[Entry] | None:
        """Return the sorted dependencies of `sessions`, or None if any has no record."""
        histories = [self.sessions[session] for session in sessions]
        if self._runtime and not all(history.records for history in histories):
            return None
        return sorted({entry for history in histories for entry in history.entries})

    def begin_session(self, comparison_id: str | None, timeout_s: float) -> None:
        self._append_event("began", [comparison_id, timeout_s])

    def open_record(self) -> RecordEntries:
        """Return the function that journals the dependencies of one new process."""
        self._process_count = process_number = self._process_count + 1
        runtime = self._runtime
        assert runtime

        def record_entries(entries: Sequence[tuple[str, str, str | None]]) -> None:
            access = {name for kind, name, _ in entries if kind == digests.ACCESS}
            self._append_event(
                "recorded", [process_number, [*entries, *_list_project_files(runtime, access)]]
            )

        return record_entries

    def discard_sessions(self, sessions: Collection[int], reason: str) -> None:
        """Exclude the results of `sessions` from this run and from every later one."""
        if sessions:
            self._append_event("discarded", [list(sessions), reason])

    def adopt_sessions(self, sessions: Collection[int], entries: Sequence[Entry]) -> None:
        """Give `entries`, those of a fresh sample that agreed, to `sessions` without a record."""
        unrecorded = [session for session in sessions if not self.sessions[session].records]
        if unrecorded and self._runtime:
            # The sample saw only some cases, and the others may read other files.
            access = (digests.ACCESS, digests.NATIVE_CODE, digests.PRESENT)
            files = _list_project_files(self._runtime, {digests.NATIVE_CODE})
            self._append_event("adopted", [unrecorded, [*entries, access, *files]])

    def _append_event(self, event: str, details: list[Any]) -> None:
        self._apply_event(event, details, self._journal.session)
        # No commit is awaited: it precedes, or is shared with, that of the next result.
        self._journal.queue_entry(self._scope, event, zlib.compress(orjson.dumps(details)))

    def _apply_event(self, event: str, details: list[Any], session: int) -> None:
        history = self.sessions[session]
        match event, details:
            case "began", [comparison_id, timeout_s]:
                history.comparison_id, history.timeout_s = comparison_id, timeout_s
            case "recorded", [process_number, entries]:
                _update_record(history.records[process_number], entries)
            case "adopted", [sessions, entries]:
                for adopted in sessions:
                    _update_record(self.sessions[adopted].records[0], entries)
            case "decided", []:
                for earlier in self.sessions.values():
                    earlier.has_verdict = True
            case "discarded", [sessions, reason]:
                for discarded in sessions:
                    self.sessions[discarded].rejection = reason

    def _reject_changed_sessions(self, runtime: Runtime) -> None:
        owned_records = [
            (history, _list_entries(record))
            for session, history in self.sessions.items()
            if history.rejection is None and session != self._journal.session
            for record in history.records.values()
        ]
        all_changes = find_changes(runtime, [entries for _, entries in owned_records])
        for (history, _), changes in zip(owned_records, all_changes, strict=True):
            if changes:
                history.rejection = describe_changes(changes)


def record_verdict(journal: Journal, scope: str) -> None:
    """Mark the results in `scope` as those of finished comparisons, which no rerun resumes."""
    journal.queue_entry(scope + DEPENDENCY_SCOPE_SUFFIX, "decided", zlib.compress(b"[]"))


def find_changes(runtime: Runtime, records: Sequence[Sequence[Entry]]) -> list[list[Change]]:
    """Return the dependencies of each of `records` that differ in `runtime`."""
    observed = [
        [
            (kind, name, digest)
            for kind, name, digest in record
            if kind != PROJECT_FILE
            and not (kind == digests.WRITABLE_FILE and runtime.exclusions.is_ignored(name))
        ]
        for record in records
    ]
    return [
        changes + _find_changed_project_files(runtime, record)
        for record, changes in zip(records, runtime.find_changes(observed), strict=True)
    ]


def describe_changes(changes: Iterable[Change]) -> str:
    """Return a phrase such as "rag.toml and $TOP_K changed"."""
    labels = (
        _CHANGE_LABELS.get(kind, "{}").format(get_display_path(name).removesuffix(".dist-info"))
        for kind, name in changes
    )
    return f"{format_list(list(dict.fromkeys(labels)), 3)} changed"


def compute_dependency_digest(entries: Sequence[Entry], runtime: Runtime | None) -> str:
    """Return a hash that is equal for two checkouts in which `entries` have the same content."""
    documents = {}
    if runtime and (digests.ACCESS, digests.SUBPROCESS, digests.PRESENT) in entries:
        # Equal digests skip the comparison, so no fresh sample would notice these being read.
        documents = hash_documents(runtime.tree.root, runtime.tree.top, runtime.exclusions)
    return compute_content_hash(
        documents,
        sorted(
            (kind, get_display_path(name), digest)
            for kind, name, digest in entries
            # Resolving a path visits each directory above the project, which differ by checkout.
            if kind != digests.PATH or get_display_path(name) == name
        ),
    )


def _list_project_files(runtime: Runtime, access: Collection[str]) -> list[Entry]:
    """Return the project's files whose use cannot be ruled out under `access`."""
    if digests.SUBPROCESS not in access and digests.NATIVE_CODE not in access:
        return []
    return [
        (PROJECT_FILE, name, digest)
        for name, digest in runtime.project_files.items()
        if digests.SUBPROCESS in access or PurePosixPath(name).suffix not in SOURCE_SUFFIXES
    ]


def _find_changed_project_files(runtime: Runtime, record: Sequence[Entry]) -> list[Change]:
    access = {name for kind, name, _ in record if kind == digests.ACCESS}
    recorded = {entry for entry in record if entry[0] == PROJECT_FILE}
    names = {name for _, name, _ in recorded ^ set(_list_project_files(runtime, access))}
    outputs = {name for kind, name, _ in record if kind == digests.OUTPUT}
    return [
        (PROJECT_FILE, name)
        for name in sorted(names - outputs)
        if not runtime.exclusions.is_exempt(name)
    ]


def _update_record(record: dict[tuple[str, str], str], entries: Iterable[Sequence[Any]]) -> None:
    for kind, name, digest in entries:
        if digest is None:
            record.pop((kind, name), None)
        else:
            record[kind, name] = digest


def _list_entries(record: dict[tuple[str, str], str]) -> list[Entry]:
    return [(kind, name, digest) for (kind, name), digest in record.items()]
