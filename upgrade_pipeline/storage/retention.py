"""Deletes old comparisons and cached calls, retaining what releases and active runs depend on."""

import shutil
import time
from collections.abc import Sequence

from filelock import Timeout

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.provenance import Provenance
from upgrade_pipeline.domain.release import Release
from upgrade_pipeline.storage import tables
from upgrade_pipeline.storage.comparisons import StoredComparison, list_comparisons
from upgrade_pipeline.storage.journal import DEPENDENCY_SCOPE_SUFFIX, Journal
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.releases.directory import ReleaseStore
from upgrade_pipeline.storage.text import get_text_owner

_SECONDS_PER_DAY = 86_400


class PruneResult(Record):
    comparisons: list[str]
    journal_entries: int


def prune_storage(
    store: Store,
    release_store: ReleaseStore,
    *,
    older_than_days: float,
    keep_count: int,
    dry_run: bool,
) -> PruneResult:
    """Delete data older than `older_than_days`, retaining the latest `keep_count` verdicts."""
    cutoff = time.time() - older_than_days * _SECONDS_PER_DAY
    releases, comparisons = release_store.load_history(), list_comparisons(store)
    active = [stored for stored in comparisons if _is_active(stored)]
    # Everything that an active run has opened or written is at least as new as that run.
    cutoff = min([cutoff, *(_get_start_time(stored) for stored in active)])
    decided_ids = [stored.id for stored in comparisons if stored.has_report]
    protected_ids = {
        *decided_ids[max(len(decided_ids) - keep_count, 0) :],
        *(stored.id for stored in active),
        *(release.comparison_id for release in releases),
        *(sign_off.comparison_id for sign_off in release_store.load_state().sign_offs),
    }
    expired = {
        stored.id: stored
        for stored in comparisons
        if stored.id not in protected_ids and stored.directory.stat().st_mtime < cutoff
    }
    retained = _load_provenances([stored for stored in comparisons if stored.id not in expired])
    entry_count = _prune_journal(store, cutoff, releases, retained, dry_run=dry_run)
    if not dry_run:
        for comparison in expired.values():
            comparison.delete_files()
        _prune_snapshots(store, cutoff, {record.dataset_version for record in releases + retained})
        _prune_call_text(store, cutoff, _load_provenances(active))
        if not active:
            _prune_checkouts(store, cutoff)
    return PruneResult(comparisons=list(expired), journal_entries=entry_count)


def _is_active(stored: StoredComparison) -> bool:
    """Return whether a run is working on `stored`, or may be queued between two of its steps."""
    age_s = time.time() - stored.directory.stat().st_mtime
    if not stored.has_report and age_s < _SECONDS_PER_DAY:
        return True
    try:
        with stored.create_lock().acquire(blocking=False):
            return False
    except Timeout:
        return True


def _get_start_time(stored: StoredComparison) -> float:
    return min(
        path.stat().st_mtime for path in [stored.directory, *stored.directory.glob("*.json")]
    )


def _load_provenances(comparisons: Sequence[StoredComparison]) -> list[Provenance]:
    return [
        stored.load_record(name, Provenance)
        for stored in comparisons
        if (name := next(filter(stored.has_record, ("provenance", "report")), None))
    ]


def _prune_journal(
    store: Store,
    cutoff: float,
    releases: list[Release],
    retained: list[Provenance],
    *,
    dry_run: bool,
) -> int:
    """Clear the scopes that nothing retained uses, and return their number of entries."""
    if not store.journal_path.exists():
        return 0
    # A scope name contains the version of its arm or evaluator.
    versions = {
        *(release.arm.fingerprint for release in releases),
        *(arm.fingerprint for provenance in retained for arm in provenance.arms),
        *(version for record in releases + retained for version in record.evaluators.values()),
    }
    with Journal(store) as journal:
        entry_counts = {
            scope: count
            for scope, count in journal.count_stale_entries(cutoff).items()
            if versions.isdisjoint(scope.split())
        }
        if not dry_run:
            journal.clear_scopes(list(entry_counts))
    return sum(
        count
        for scope, count in entry_counts.items()
        if not scope.endswith(DEPENDENCY_SCOPE_SUFFIX)
    )


def _prune_snapshots(store: Store, cutoff: float, retained_versions: set[str]) -> None:
    _delete_old_parts(
        store, tables.CASES, set(store.list_parts(tables.CASES)) - retained_versions, cutoff
    )
    versions = set(store.list_parts(tables.CASES))
    text_parts = store.list_parts(tables.CASE_TEXT)
    orphans = {name for name in text_parts if get_text_owner(name) not in versions}
    _delete_old_parts(store, tables.CASE_TEXT, orphans, cutoff)


def _prune_call_text(store: Store, cutoff: float, active: list[Provenance]) -> None:
    """Delete the text that no stored call refers to, and that no `active` run can be reusing."""
    active_owners = {arm.fingerprint for provenance in active for arm in provenance.arms}
    orphans = {
        name
        for name in store.list_parts(tables.CALL_TEXT)
        if get_text_owner(name) not in active_owners
    }
    for part_name in store.list_parts(tables.CALLS):
        orphans -= set(store.read_part(tables.CALLS, part_name)["text_part"].unique())
    _delete_old_parts(store, tables.CALL_TEXT, orphans, cutoff)


def _delete_old_parts(store: Store, table: tables.Table, names: set[str], cutoff: float) -> None:
    for name in names:
        if (path := store.get_part_path(table, name)).stat().st_mtime < cutoff:
            path.unlink()


def _prune_checkouts(store: Store, cutoff: float) -> None:
    for checkout in store.checkouts_directory.glob("*"):
        if checkout.stat().st_mtime < cutoff:
            # Rename before deleting, since a directory named after a commit is assumed complete.
            shutil.rmtree(checkout.rename(checkout.with_suffix(".deleting")))
