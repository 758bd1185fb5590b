"""Remote run requests: the options that a client sends, and their validation on the server.

The GraphQL API is unauthenticated, so a request can name no endpoint, no file except a prompt, and
no code except a commit on a branch of the server's git remote.
"""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from upgrade_pipeline.comparison.planning import compute_content_fingerprint
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.project import Project
from upgrade_pipeline.user_code.git import resolve_commit, run_git

_COMMIT_HASH_PATTERN = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SAFE_SEGMENT_PATTERN = re.compile(r"\w[\w@.+ -]*")


def build_remote_options(project: Project, request: RunRequest) -> dict[str, Any]:
    """Serialize `request` with a candidate commit, or else a content hash for the
    server to verify.
    """
    ref = request.candidate_ref or _infer_candidate_ref(project, request)
    request = request.model_copy(update={"candidate_ref": ref})
    commits = {key: resolve_commit(project.root, name) for key, name in _get_refs(request).items()}
    request = request.model_copy(update=commits)
    hash_option = {} if ref else {"expect_hash": compute_content_fingerprint(project, request)}
    return request.model_dump(exclude_defaults=True) | hash_option


def validate_remote_request(
    project: Project, request: RunRequest, expected_hash: str | None
) -> RunRequest:
    """Return `request` with its refs resolved to commits. Raise UsageError if it is not allowed."""
    for prompt in request.candidate_prompts:
        _validate_prompt_path(project, prompt)
    if refs := _get_refs(request):
        request = request.model_copy(update=_resolve_remote_commits(project, refs))
    if expected_hash and expected_hash != compute_content_fingerprint(project, request):
        raise UsageError(
            "The config, dataset, prompts or code differ from yours, so the verdict would not be "
            "about your change. Commit and push it, then add --candidate-ref HEAD."
        )
    return request


def _get_refs(request: RunRequest) -> dict[str, str]:
    return request.model_dump(include={"baseline_ref", "candidate_ref"}, exclude_none=True)


def _infer_candidate_ref(project: Project, request: RunRequest) -> str | None:
    """Return "HEAD" if `request` has a baseline ref and no tracked file is modified."""
    if request.baseline_ref and not run_git(project.root, "status", "--porcelain", "-uno", "."):
        return "HEAD"
    return None


def _validate_prompt_path(project: Project, name: str) -> None:
    configured_prompts = [arm.prompt for arm in project.config.arm_configs if arm.prompt]
    allowed_directories = {PurePosixPath(prompt).parent for prompt in configured_prompts} - {
        PurePosixPath()
    }
    allowed_directories = allowed_directories or {PurePosixPath("prompts")}
    path = PurePosixPath(name)
    is_safe_path = all(
        _SAFE_SEGMENT_PATTERN.fullmatch(segment) for segment in re.split("[/@]", name)
    )
    if name not in configured_prompts and not (
        is_safe_path and allowed_directories.intersection(path.parents)
    ):
        directory_list = " or ".join(sorted(f"{directory}/" for directory in allowed_directories))
        raise UsageError(
            f'candidate_prompt "{name}" is refused: name a prompt under {directory_list}.'
        )


def _resolve_remote_commits(project: Project, refs: dict[str, str]) -> dict[str, str]:
    remote = project.config.server.remote
    prefix = f"refs/remotes/{remote}/"
    with project.store.create_lock("fetch"):  # Concurrent fetches race on ref locks.
        run_git(
            project.root, "fetch", "--quiet", "--prune", "--", remote, f"+refs/heads/*:{prefix}*"
        )
        return {key: _resolve_branch_commit(project, prefix, key, ref) for key, ref in refs.items()}


def _resolve_branch_commit(project: Project, prefix: str, key: str, ref: str) -> str:
    remote = project.config.server.remote
    name = ref if _COMMIT_HASH_PATTERN.fullmatch(ref) else prefix + ref.removeprefix(f"{remote}/")
    with suppress(UsageError):
        commit = resolve_commit(project.root, name)
        if run_git(project.root, "for-each-ref", "--count=1", "--contains", commit, prefix):
            return commit
    raise UsageError(f'{key} "{ref}" is on no branch of the remote "{remote}". Push it first.')
