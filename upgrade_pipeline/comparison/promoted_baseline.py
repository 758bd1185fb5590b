"""Decides whether a release's recorded scores are what today's evaluators would give."""

from upgrade_pipeline.domain.release import Release
from upgrade_pipeline.evaluators.registry import Evaluators
from upgrade_pipeline.evaluators.user_functions import create_evaluator_runtime
from upgrade_pipeline.project import Project
from upgrade_pipeline.redaction import is_secret_field
from upgrade_pipeline.user_code.dependencies import find_changes
from upgrade_pipeline.user_code.runtime import Entry
from upgrade_pipeline.user_code.worker import digests
from upgrade_pipeline.user_code.worker.paths import get_display_path

_PORTABLE_KINDS = {
    *(digests.FILE, digests.PATH, digests.DIRECTORY, digests.OUTPUT),
    *(digests.VARIABLE, digests.MODULE, digests.ACCESS),
}


def list_evaluator_dependencies(evaluators: Evaluators) -> list[Entry] | None:
    """Return what the user's evaluators read, for a release to keep. None if that is unknown.

    A release is committed, so this omits secrets and paths outside the repository.
    """
    entries: set[Entry] = set()
    for function in evaluators.list_cached_functions():
        if (dependencies := function.list_dependencies()) is None:
            return None
        entries.update(dependencies)
    return sorted(
        (kind, name, digest)
        for kind, name, digest in entries
        if kind in _PORTABLE_KINDS
        and get_display_path(name) == name
        and not (kind == digests.VARIABLE and is_secret_field(name))
    )


def has_current_scores(project: Project, release: Release, evaluators: Evaluators) -> bool:
    if release.evaluators != evaluators.versions:
        return False
    entries = release.evaluator_dependencies or []
    if (digests.ACCESS, digests.SUBPROCESS, digests.PRESENT) in entries:
        return False  # What the subprocess read is unknown.
    observed = [entry for entry in entries if entry[0] != digests.ACCESS]
    if not observed:
        return True
    return not find_changes(create_evaluator_runtime(project, "evaluators"), [observed])[0]
