"""Explains what a comparison took from the cache, and checks what its arms really read."""

import filecmp
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from upgrade_pipeline.comparison.arms import PlannedArm, format_cache_scope
from upgrade_pipeline.comparison.call_cache import CallCache
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.domain.provenance import Arm, ArmReuse, Provenance
from upgrade_pipeline.errors import HaltReason, NoVerdictError, PipelineError
from upgrade_pipeline.storage.comparisons import find_comparison
from upgrade_pipeline.storage.journal import Journal
from upgrade_pipeline.user_code.dependencies import DependencyLog
from upgrade_pipeline.user_code.runtime import Entry
from upgrade_pipeline.user_code.worker import digests
from upgrade_pipeline.user_code.worker.paths import get_display_path


def summarize_reuse(
    plan: Plan,
    arm: PlannedArm,
    cache: CallCache,
    journal: Journal,
    reused_sessions: Collection[int],
    *,
    has_new_calls: bool,
    checked_count: int = 0,
) -> ArmReuse:
    """Summarize `arm`'s cache. `reused_sessions` has the session of each reused call."""
    oldest = min(reused_sessions, default=None)
    reason = None
    if has_new_calls:
        reason = cache.rejection or (
            None if cache else _explain_new_fingerprint(plan, arm, journal)
        )
    return ArmReuse(
        arm=arm.name,
        reused_calls=len(reused_sessions),
        oldest_at=datetime.fromtimestamp(oldest / 1e6, UTC) if oldest else None,
        checked_calls=checked_count,
        reason=reason,
    )


def check_isolation(arm: PlannedArm, entries: Collection[Entry]) -> None:
    """Raise `NoVerdictError` if `arm`, at another commit, read a changed working tree file."""
    tree = arm.target.runtime.tree if arm.target.runtime else None
    if tree is None or tree.commit is None:
        return
    for kind, name, _ in entries:
        path = get_display_path(name)
        if kind not in (digests.FILE, digests.WRITABLE_FILE) or path == name:
            continue
        counterpart = Path(tree.paths.map_to_checkout(path))
        if counterpart.is_file() and not _has_same_content(counterpart, Path(path)):
            raise NoVerdictError(
                f'Arm "{arm.name}" runs at commit {tree.commit[:10]}, but read {path} from the '
                "working tree, where it differs. Make the app find it by a relative path, from "
                "__file__ or through an environment variable.",
                reason=HaltReason.TARGET_FAILURE,
                cause=path,
            )


def _has_same_content(first: Path, second: Path) -> bool:
    return second.is_file() and filecmp.cmp(first, second, shallow=False)


def _explain_new_fingerprint(plan: Plan, arm: PlannedArm, journal: Journal) -> str | None:
    """Return how `arm` differs from the arm of its name in the last comparison."""
    previous = _find_previous_arm(plan, arm.name)
    if previous is None or previous.fingerprint == arm.record.fingerprint:
        return None
    for field in ("model", "prompt", "params", "base_url"):
        if getattr(previous, field) != getattr(arm.record, field):
            return f"its {field} changed"
    log = DependencyLog(journal, format_cache_scope(previous.fingerprint), arm.target.runtime)
    rejections = [history.rejection for _, history in sorted(log.sessions.items())]
    return next(filter(None, reversed(rejections)), "its prompt text, target or code changed")


def _find_previous_arm(plan: Plan, name: str) -> Arm | None:
    with suppress(PipelineError):  # There may be no comparison yet.
        provenance = find_comparison(plan.project.store).load_record("provenance", Provenance)
        return next((arm for arm in provenance.arms if arm.arm == name), None)
    return None
