"""Promotion: the only operation that changes the baseline."""

from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypedDict

import polars as pl

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.cost import compute_cost_per_query
from upgrade_pipeline.decision.release_regression import (
    aggregate_case_means,
    classify_pass_fail_metrics,
    detect_release_regression,
    get_monitored_metrics,
    summarize_metrics,
)
from upgrade_pipeline.decision.score_matrix import CaseIndex
from upgrade_pipeline.domain.release import Release, ReleaseState
from upgrade_pipeline.domain.results import CASES
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.project import Project
from upgrade_pipeline.releases.comparison_choice import choose_comparison
from upgrade_pipeline.releases.eligibility import validate_eligibility
from upgrade_pipeline.releases.promotion_candidate import (
    PromotionCandidate,
    normalize_required_text,
)
from upgrade_pipeline.releases.snapshot import build_snapshot
from upgrade_pipeline.storage.comparisons import list_comparisons
from upgrade_pipeline.storage.releases.files import read_release, read_release_results

_UNCOMMITTED_WARNING = (
    "Its code and prompt are in no git commit. Commit them as they are, together with baseline/, "
    "so that new cases can still be run on this release after they have changed."
)


class _PromotionMetadata(TypedDict):
    number: int
    promoted_at: datetime
    promoted_by: str
    reason: str


class _Promotion(NamedTuple):
    release: Release
    scores: pl.DataFrame
    calls: pl.DataFrame
    cases: pl.DataFrame


def promote_arm(
    project: Project,
    comparison_id: str | None = None,
    *,
    by: str,
    reason: str,
    arm: str | None = None,
    release: str | None = None,
) -> Release:
    """Promote `arm` of `comparison_id` to baseline; the default is the latest recommended arm.

    If `comparison_id` is the name or comparison id of an earlier release, roll back to that
    release.
    """
    by, reason = normalize_required_text(by, "--by"), normalize_required_text(reason, "--reason")
    requested_id = comparison_id or choose_comparison(project.store, None).id
    with project.releases.lock_baseline() as directory:
        release_directories = directory.list_releases()
        releases = [existing_release for existing_release, _ in release_directories]
        earlier_directory = _find_release_directory(release_directories, requested_id, arm)
        if earlier_directory == directory.path and release in (None, releases[-1].name):
            return releases[-1]  # Already promoted, as when a job is retried.
        if earlier_directory and earlier_directory != directory.path and not comparison_id:
            _reject_implicit_rollback(read_release(earlier_directory))
        _validate_unique_name(release, releases)
        metadata = _PromotionMetadata(
            number=releases[-1].number + 1 if releases else 1,
            promoted_at=datetime.now(UTC),
            promoted_by=by,
            reason=reason,
        )
        if earlier_directory:
            promotion, warnings = _build_rollback(earlier_directory, release, metadata), []
        else:
            _validate_comparison_id(project, requested_id, releases)
            candidate, release_state = (
                PromotionCandidate.from_comparison(project, requested_id, arm),
                directory.read_release_state(),
            )
            validate_eligibility(candidate, release_state, releases)
            promotion = _build_promotion(
                candidate, release_state, release or _generate_release_name(releases), metadata
            )
            warnings = _list_baseline_mismatch_warnings(candidate, release_state.release)
        warnings += _collect_warnings(
            promotion, [path for _, path in release_directories], project.config
        )
        record = promotion.release.model_copy(update={"warnings": warnings})
        promoted = directory.replace_release(record, promotion.scores, promotion.calls)
    project.releases.sync_table()
    return promoted


def _reject_implicit_rollback(earlier_release: Release) -> None:
    """Raise UsageError: a rollback skips the gates, so it must be requested explicitly."""
    raise UsageError(
        f'The latest comparison was promoted as "{earlier_release.name}", which has since been '
        "replaced. "
        "Run a new one, or go back to that release with `upgrade-pipeline promote "
        f"{earlier_release.name}`."
    )


def _validate_unique_name(name: str | None, releases: list[Release]) -> None:
    if name in {release.name for release in releases}:
        raise UsageError(
            f'--release: there is already a release "{name}". Choose another name, or go back to '
            f"that one with `upgrade-pipeline promote {name}`."
        )


def _validate_comparison_id(project: Project, requested_id: str, releases: list[Release]) -> None:
    comparison_ids = {comparison.id for comparison in list_comparisons(project.store)}
    if requested_id not in comparison_ids:
        choices = comparison_ids | {release.name for release in releases}
        raise UsageError(
            f'No comparison or release "{requested_id}". '
            f"{suggest_closest_name(requested_id, choices)}"
        )


def _generate_release_name(releases: list[Release]) -> str:
    existing_names = {release.name for release in releases}
    return next(
        name for n in count(len(releases) + 1) if (name := f"release-{n}") not in existing_names
    )


def _find_release_directory(
    release_directories: list[tuple[Release, Path]], requested_id: str, arm: str | None
) -> Path | None:
    for release, path in reversed(release_directories):
        is_same_arm = arm == release.arm.arm if arm else release.arm.role == "candidate"
        if requested_id == release.name or (requested_id == release.comparison_id and is_same_arm):
            return path
    return None


def _build_rollback(directory: Path, name: str | None, metadata: _PromotionMetadata) -> _Promotion:
    """Build a rollback to the release in `directory`, without rerunning the gates it passed."""
    earlier_release, scores, calls = read_release_results(directory)
    changes = {**metadata, "name": name or earlier_release.name, "restores": earlier_release.number}
    return _Promotion(earlier_release.model_copy(update=changes), scores, calls, CASES.to_frame())


def _build_promotion(
    candidate: PromotionCandidate,
    release_state: ReleaseState,
    name: str,
    metadata: _PromotionMetadata,
) -> _Promotion:
    report, active_sign_offs = candidate.report, candidate.get_active_sign_offs(release_state)
    scores, calls = build_snapshot(candidate.results, candidate.arm.arm)
    release = Release(
        **metadata,
        name=name,
        comparison_id=report.comparison_id,
        dataset_version=report.dataset_version,
        repeats=report.repeats,
        arm=candidate.arm,
        evaluators=report.evaluators,
        evaluator_dependencies=report.evaluator_dependencies,
        judge=report.judge,
        metrics=summarize_metrics(scores),
        pass_fail=classify_pass_fail_metrics(scores),
        cost_per_query=compute_cost_per_query(calls),
        sign_offs=[*active_sign_offs.flips.values(), *active_sign_offs.waivers.values()],
    )
    return _Promotion(release, scores, calls, candidate.results.cases)


def _list_baseline_mismatch_warnings(
    candidate: PromotionCandidate, current: Release | None
) -> list[str]:
    """Return a warning if `candidate` was compared with a baseline other than `current`.

    Gates against an older baseline miss regressions on cases that only `current` passed.
    """
    baseline_arm = candidate.report.baseline_arm
    # Recorded arms may be named after their files, so their settings are not comparable.
    if current is None or candidate.report.kind == "recorded":
        return []
    if all(
        getattr(baseline_arm, setting) == getattr(current.arm, setting)
        for setting in ("model", "prompt", "params")
    ):
        return []
    return [
        f'It was compared with other settings than "{current.name}", so it was not gated on that '
        "release. Set `baseline: promoted` in the config."
    ]


def _collect_warnings(
    promotion: _Promotion, earlier_directories: list[Path], policy: Policy
) -> list[str]:
    release, case_index = promotion.release, CaseIndex.from_cases(promotion.cases)
    clusters = case_index.to_frame()
    current_means = {
        metric: aggregate_case_means(promotion.scores, metric).join(
            clusters, "example_id", how="left"
        )
        for metric in get_monitored_metrics(policy, release)
    }
    warnings = [
        detect_release_regression(
            metric, means, aggregate_case_means(scores, metric), reference, policy
        )
        for reference, scores, _ in map(read_release_results, earlier_directories)
        for metric, means in current_means.items()
    ]
    if release.arm.commit is None and release.evaluators and not release.restores:
        warnings.append(_UNCOMMITTED_WARNING)
    return [warning for warning in dict.fromkeys(warnings) if warning]
