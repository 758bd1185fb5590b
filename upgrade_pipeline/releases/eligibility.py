"""Preconditions for promoting an arm."""

import polars as pl

from upgrade_pipeline.domain.gates import CRITICAL
from upgrade_pipeline.domain.release import Release, ReleaseState
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.formatting import format_count
from upgrade_pipeline.releases.promotion_candidate import PromotionCandidate


class StoppedEarlyError(UsageError):
    def __init__(self, candidate: PromotionCandidate) -> None:
        super().__init__(
            f"Comparison {candidate.report.comparison_id} stopped early, and a baseline needs "
            "every "
            "case. Use `promote --finish` to make the remaining calls first, or `run --full`."
        )
        self.promotion_candidate = candidate


def validate_eligibility(
    candidate: PromotionCandidate, release_state: ReleaseState, releases: list[Release]
) -> None:
    """Raise UsageError if `candidate` is incomplete, stale, ungated or blocked."""
    _validate_complete_results(candidate)
    _validate_current_baseline(candidate, release_state)
    if candidate.candidate_result is None or candidate.report.kind == "aa":
        _validate_baseline_arm(candidate, releases)
    if blocks := candidate.list_blocking_reasons(release_state):
        block_lines = "".join(f"\n  {block.code}: {block.message}" for block in blocks)
        has_critical_block = any(block.code == CRITICAL for block in blocks)
        fix_hint = (
            "Fix it."
            if has_critical_block
            else "Fix it, or sign off with `upgrade-pipeline accept`."
        )
        raise UsageError(
            f"Arm {candidate.arm.arm} of comparison {candidate.report.comparison_id} is blocked. "
            f"{fix_hint}{block_lines}"
        )


def _validate_complete_results(candidate: PromotionCandidate) -> None:
    report, results = candidate.report, candidate.results
    if report.adaptation:
        raise UsageError(
            f"Comparison {report.comparison_id} has only the test split of `adapt`, and a baseline "
            "needs every case. Set the candidate's prompt, `run`, and promote that comparison."
        )
    if report.is_partial(candidate.candidate_result):
        raise StoppedEarlyError(candidate)
    completeness = (
        results.calls.filter(arm=candidate.arm.arm)
        .group_by("example_id")
        .agg(whole=(pl.col("status") != "missing").all())
    )
    if missing_count := results.cases.height - int(completeness["whole"].sum()):
        raise UsageError(
            f"Arm {candidate.arm.arm} of comparison {report.comparison_id} lacks results for "
            f"{format_count(missing_count, 'case')}, and a baseline needs them all. Run it again."
        )


def _validate_current_baseline(candidate: PromotionCandidate, release_state: ReleaseState) -> None:
    """Raise UsageError if `candidate` was gated against a release that has since been replaced."""
    baseline_release = candidate.report.baseline_arm.release
    if (
        baseline_release
        and release_state.release
        and baseline_release != release_state.release.name
    ):
        raise UsageError(
            f"Comparison {candidate.report.comparison_id} was made against release "
            f'"{baseline_release}", and '
            f'the baseline is now "{release_state.release.name}". Run it again: its calls are '
            "cached."
        )


def _validate_baseline_arm(candidate: PromotionCandidate, releases: list[Release]) -> None:
    """Raise UsageError if `candidate` is a baseline arm that is absent from a non-empty `releases`.

    A baseline arm has passed no gate, so promoting it would bypass the gates.
    """
    was_promoted = any(
        release.arm.fingerprint == candidate.arm.fingerprint
        or release.comparison_id == candidate.report.comparison_id
        for release in releases
    )
    if releases and not was_promoted:
        raise UsageError(
            f"{candidate.arm.model} was the baseline of comparison "
            f"{candidate.report.comparison_id}, so "
            "it has not passed the gates. Compare it as a candidate, then promote that."
        )
