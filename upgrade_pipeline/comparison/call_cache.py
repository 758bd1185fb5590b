"""The index of one arm's journaled calls that this comparison may reuse."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from upgrade_pipeline.comparison.arms import PlannedArm
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.comparison.recorded_baseline import build_recorded_result
from upgrade_pipeline.decision.missing_data import MAX_BASELINE_FAILURE_RATE
from upgrade_pipeline.storage.journal import IndexRow, Journal
from upgrade_pipeline.targets.conversation import TURN_SEPARATOR
from upgrade_pipeline.targets.response import (
    CallFailure,
    TargetResponse,
    decode_failure,
    decode_response,
    is_response_entry,
)
from upgrade_pipeline.user_code.dependencies import DependencyLog

RECORDED_SESSION = 0
"""The session of a result that does not come from the journal."""


class CachedCall(NamedTuple):
    result: TargetResponse | CallFailure
    session: int


class CallCache:
    """Holds keys and entry ids, and reads each payload from the journal on demand.

    The first result of a key is final, even if it is a failure. If only failures were retried, any
    flaky candidate would ship after a few reruns.
    """

    def __init__(self, plan: Plan, arm: PlannedArm, journal: Journal, scope: str) -> None:
        self.scope = scope
        self.dependency_log = DependencyLog(journal, scope, arm.target.runtime)
        self.rejection: str | None = None
        """Why the newest session that cannot be reused was rejected."""
        self.retried_keys: set[str] = set()
        """The keys whose failure is retried, because the whole arm was failing."""
        self._plan = plan
        self._arm = arm
        self._journal = journal
        self._entry_ids: dict[str, int] = {}
        self._last_entry_id = 0
        self._sessions: list[int] = []
        self.rebuild_index()

    def __contains__(self, key: str) -> bool:
        return key in self._entry_ids

    def __len__(self) -> int:
        return len(self._entry_ids)

    def read_call(self, key: str) -> CachedCall | None:
        entry = key in self._entry_ids and self._journal.read_entry(self._entry_ids[key])
        if not entry or entry[0] != key:  # `prune` may have deleted it since it was indexed.
            return None
        _, value, session = entry
        result = decode_response(value) if is_response_entry(value) else decode_failure(value)
        return CachedCall(result, session)

    def iterate_responses(self) -> Iterator[TargetResponse]:
        for key in self._entry_ids:
            if (call := self.read_call(key)) and isinstance(call.result, TargetResponse):
                yield call.result

    def begin_session(self) -> None:
        """Record that new calls follow. With --no-cache, they permanently replace earlier ones."""
        plan, log = self._plan, self.dependency_log
        log.begin_session(plan.comparison_id, plan.project.config.timeout_s)
        if plan.request.no_cache:
            rejected = [session for session in self._sessions if not log.is_reusable(session)]
            log.discard_sessions(rejected, "--no-cache replaced them")

    def discard_sessions(self, sessions: Collection[int], reason: str) -> None:
        self.dependency_log.discard_sessions(sessions, reason)
        self.rebuild_index()

    def load_concurrent_entries(self) -> None:
        """Add the calls that another run has journaled since the index was built."""
        if self._journal.has_foreign_entries(self.scope, self._last_entry_id):
            self.dependency_log.reload_events()
            self.rebuild_index()

    def rebuild_index(self) -> None:
        log = self.dependency_log
        rows = list(self._journal.index_entries(self.scope))
        self._last_entry_id = rows[-1][0] if rows else 0
        failure_ids, response_counts = _summarize_entries(rows)
        self._sessions = sorted(failure_ids.keys() | response_counts.keys())
        for session in self._sessions:
            history = log.sessions[session]
            history.rejection = history.rejection or self._find_rejection(
                session, failure_ids[session]
            )
            self.rejection = history.rejection or self.rejection
        reusable = [session for session in self._sessions if log.is_reusable(session)]
        working = (
            session
            for session in reusable
            if self._has_valid_failures(response_counts[session], len(failure_ids[session]))
        )
        self._index_entries(rows, set(reusable), next(working, math.inf))

    def _find_rejection(self, session: int, failure_ids: list[int]) -> str | None:
        plan, history = self._plan, self.dependency_log.sessions[session]
        if plan.comparison_id and history.comparison_id == plan.comparison_id:
            return None
        if plan.request.no_cache:
            return "--no-cache is set"
        if history.has_verdict and not self._arm.target.capabilities.is_versioned:
            return "the endpoint has no `version`"
        has_longer_timeout = plan.project.config.timeout_s > (history.timeout_s or math.inf)
        if has_longer_timeout and any(map(self._is_timeout, failure_ids)):
            return "calls timed out, and timeout_s has been raised"
        return None

    def _is_timeout(self, entry_id: int) -> bool:
        entry = self._journal.read_entry(entry_id)
        return entry is not None and decode_failure(entry[1]).kind == "timeout"

    def _has_valid_failures(self, response_count: int, failure_count: int) -> bool:
        """Return whether a session's failures are results, and not signs of a misconfiguration."""
        if self._arm.record.role == "baseline":
            return failure_count <= MAX_BASELINE_FAILURE_RATE * (response_count + failure_count)
        return response_count > 0

    def _index_entries(
        self, rows: list[IndexRow], sessions: set[int], first_working_session: float
    ) -> None:
        self._entry_ids = entry_ids = {}
        # Only version 1, which wrote no session header, stored outputs that are now refused.
        version_1_sessions = {
            s for s in sessions if self.dependency_log.sessions[s].timeout_s is None
        }
        for entry_id, key, session, last_byte in rows:
            if session not in sessions or key in entry_ids:
                continue
            if is_response_entry(last_byte):
                if session not in version_1_sessions or not self._is_obsolete(entry_id):
                    entry_ids[key] = entry_id
            elif session >= first_working_session or session == self._journal.session:
                entry_ids[key] = entry_id
            else:
                self.retried_keys.add(key)

    def _is_obsolete(self, entry_id: int) -> bool:
        entry = self._journal.read_entry(entry_id)
        return entry is None or self._arm.target.is_obsolete_output(
            decode_response(entry[1]).output
        )


class ProductionCache(CallCache):
    """Serves each case's recorded output as its first repeat."""

    def rebuild_index(self) -> None:
        plan = self._plan
        self._entry_ids = {
            plan.format_cache_key(index, 0): index for index in range(len(plan.cases))
        }

    def read_call(self, key: str) -> CachedCall:
        case = self._plan.cases[self._entry_ids[key]]
        return CachedCall(build_recorded_result(case), RECORDED_SESSION)


def open_call_cache(plan: Plan, arm: PlannedArm, journal: Journal, scope: str) -> CallCache:
    cache_class = ProductionCache if arm.is_production_sample else CallCache
    return cache_class(plan, arm, journal, scope)


def _summarize_entries(rows: list[IndexRow]) -> tuple[dict[int, list[int]], Counter[int]]:
    """Return the entry ids of each session's failures, and its number of responses."""
    failure_ids: dict[int, list[int]] = defaultdict(list)
    response_counts: Counter[int] = Counter()
    for entry_id, key, session, last_byte in rows:
        if is_response_entry(last_byte):
            response_counts[session] += TURN_SEPARATOR not in key
        else:
            failure_ids[session].append(entry_id)
    return failure_ids, response_counts
