"""The promoted release as a comparison's baseline arm."""

import polars as pl

from upgrade_pipeline.domain.case import compute_dataset_version
from upgrade_pipeline.domain.release import Release, ReleaseState
from upgrade_pipeline.domain.results import BASELINE, CALLS, SCORES, conform_to_schema
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.project import Project
from upgrade_pipeline.releases.snapshot import select_case_hashes
from upgrade_pipeline.storage.releases.directory import BASELINE_DIRECTORY
from upgrade_pipeline.storage.releases.files import RELEASE_FILENAME


def select_baseline_results(
    release_state: ReleaseState, cases: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the release's calls and scores for the `cases` unchanged since its promotion."""
    hashes, release = select_case_hashes(cases), release_state.release
    if (
        release
        and release.evaluator_dependencies is None
        and not release_state.scores["metadata_hash"].count()
    ):
        # Version 1 hashed no metadata. Only its dataset version shows that references are equal.
        has_expected = cases["metadata"].str.contains('"doc_ids"|"tool_calls"')
        is_unknown = has_expected & (release.dataset_version != compute_dataset_version(cases))
        hashes = hashes.with_columns(metadata_hash=pl.when(is_unknown).then("metadata_hash"))
    scores = release_state.scores.join(hashes, on=hashes.columns, how="semi", nulls_equal=True)
    calls = release_state.calls.join(scores, on="example_id", how="semi")
    arm = pl.lit(BASELINE)
    # No run uses session 0, so these latencies are never paired with the candidate's.
    calls = calls.with_columns(arm=arm, cached=True, session=0)
    return conform_to_schema(calls, CALLS), conform_to_schema(scores.with_columns(arm=arm), SCORES)


def find_release_commits(project: Project, release: Release) -> list[str]:
    """Return the commits that may contain the code of `release`, most likely first.

    The caller verifies the content. Code is often promoted before it is committed, and a squash
    merge drops a branch's commits. In both cases, the code is in the commit that adds release.json.
    """
    from upgrade_pipeline.user_code.git import run_git

    def list_commits(*arguments: str) -> list[str]:
        try:
            return run_git(project.root, "log", "--format=%H", *arguments).split()
        except UsageError:  # Not a repository, or the commit is not in this clone.
            return []

    recorded_commits = (
        list_commits("-1", "--end-of-options", release.arm.commit) if release.arm.commit else []
    )
    release_path = f"{BASELINE_DIRECTORY}/{RELEASE_FILENAME}"
    return recorded_commits + list_commits(
        "--reverse", f"-S{release.comparison_id}", "--", release_path
    )
