"""Records sign-offs in baseline/, where they appear in pull request diffs."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from upgrade_pipeline.decision.sign_offs import NOT_WAIVABLE, get_case_hashes
from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.findings import Reason
from upgrade_pipeline.domain.gates import CRITICAL, FLIPS
from upgrade_pipeline.domain.release import ReleaseState, SignOff
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.project import Project
from upgrade_pipeline.releases.promotion_candidate import (
    PromotionCandidate,
    normalize_required_text,
)


class SignOffResult(Record):
    added: list[SignOff]
    """Excludes sign-offs that already existed."""
    still_blocking: list[Reason]


def record_sign_offs(
    project: Project,
    case_ids: Sequence[str] = (),
    *,
    waive: Sequence[str] = (),
    by: str,
    reason: str,
    comparison_id: str | None = None,
    arm: str | None = None,
) -> SignOffResult:
    """Sign off the flips in `case_ids` and waive the blocks in `waive`; record none if any is
    invalid.
    """
    if not case_ids and not waive:
        raise UsageError("Name the cases whose flips you accept, or a block with --waive CODE.")
    by, reason = normalize_required_text(by, "--by"), normalize_required_text(reason, "--reason")
    candidate = PromotionCandidate.from_comparison(project, comparison_id, arm)
    build_sign_off = partial(
        SignOff,
        by=by,
        reason=reason,
        at=datetime.now(UTC).replace(microsecond=0),
        model=candidate.arm.model,
        candidate=candidate.arm.fingerprint,
        comparison_id=candidate.report.comparison_id,
    )
    with project.releases.lock_baseline() as directory:
        release_state = directory.read_release_state()
        active_sign_offs = candidate.get_active_sign_offs(release_state)
        new_case_ids = sorted(set(case_ids) - set(active_sign_offs.flips))
        new_codes = sorted(set(waive) - set(active_sign_offs.waivers))
        _validate_flips(candidate, release_state, new_case_ids)
        _validate_waivers(candidate, release_state, new_codes)
        hashes = get_case_hashes(candidate.results, new_case_ids)
        added = [
            build_sign_off(case_id=case_id, content=hashes[case_id]) for case_id in new_case_ids
        ]
        added += [
            build_sign_off(waive=code, content=candidate.report.dataset_version)
            for code in new_codes
        ]
        directory.add_sign_offs(added)
        return SignOffResult(
            added=added,
            still_blocking=candidate.list_blocking_reasons(directory.read_release_state()),
        )


def _validate_flips(
    candidate: PromotionCandidate, release_state: ReleaseState, case_ids: list[str]
) -> None:
    blocked_cases = {
        block.code: set(block.cases) for block in candidate.list_blocking_reasons(release_state)
    }
    flips = candidate.candidate_result.flips if candidate.candidate_result else []
    hard_flip_ids = {
        flip.example_id for flip in flips if flip.hard and flip.direction == "regressed"
    }
    hard_flip_ids |= blocked_cases.get(FLIPS, set())
    for case_id in case_ids:
        if case_id in blocked_cases.get(CRITICAL, ()):
            raise UsageError(f'Case "{case_id}" is critical. {NOT_WAIVABLE[CRITICAL]}')
        if case_id not in hard_flip_ids:
            raise UsageError(
                f'Case "{case_id}" did not go from always passing to always failing in '
                f"{_describe_candidate(candidate)}. {suggest_closest_name(case_id, hard_flip_ids)}"
            )


def _validate_waivers(
    candidate: PromotionCandidate, release_state: ReleaseState, codes: list[str]
) -> None:
    waivable_codes = {block.code for block in candidate.list_blocking_reasons(release_state)} - set(
        NOT_WAIVABLE
    )
    for code in codes:
        if explanation := NOT_WAIVABLE.get(code) or NOT_WAIVABLE.get(f"gate_{code}"):
            raise UsageError(f"--waive {code}: {explanation}")
        if code not in waivable_codes:
            raise UsageError(
                f'--waive: no block in {_describe_candidate(candidate)} has the code "{code}". '
                f"{suggest_closest_name(code, waivable_codes)}"
            )


def _describe_candidate(candidate: PromotionCandidate) -> str:
    return f"arm {candidate.arm.arm} of comparison {candidate.report.comparison_id}"
