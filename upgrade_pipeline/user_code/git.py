"""Git operations: resolving commits, checking files for changes, and exporting a commit."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from hashlib import file_digest, sha1
from pathlib import Path

from upgrade_pipeline.errors import UsageError

_SUBMODULE_MODE = "160000"
# A git hook sets these, and they would direct a command in an export at the working repository.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def run_git(root: Path, *arguments: str, environment: Mapping[str, str] | None = None) -> str:
    inherited = {key: value for key, value in os.environ.items() if key not in _LOCATION_VARIABLES}
    try:
        process = subprocess.run(
            ["git", *arguments],
            cwd=root,
            env={**inherited, **(environment or {})},
            capture_output=True,
            text=True,
            errors="replace",
        )
    except FileNotFoundError as error:
        raise UsageError("This needs git, which is not on the PATH. Install it.") from error
    if process.returncode:
        raise UsageError(f"git {arguments[0]} failed in {root}: {process.stderr.strip()}")
    return process.stdout.strip()


def get_repository_root(root: Path) -> Path:
    return Path(run_git(root, "rev-parse", "--show-toplevel"))


def resolve_commit(root: Path, ref: str) -> str:
    repository_root = get_repository_root(root)
    try:
        return run_git(
            repository_root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
        )
    except UsageError as error:
        raise UsageError(
            f'The repository at {repository_root} has no commit "{ref}". Check the name, or fetch '
            "it: a shallow clone contains only the newest commit."
        ) from error


def get_commit_if_clean(root: Path, files: Iterable[Path]) -> str | None:
    """Return the HEAD commit if `files` have no uncommitted changes, else None."""
    try:
        status_output = run_git(
            root, "status", "--porcelain", "--", *(f":(literal){file}" for file in files)
        )
        return None if status_output else run_git(root, "rev-parse", "HEAD")
    except UsageError:
        return None


def hash_blob(path: Path) -> str:
    """Return git's object id for the content of `path`."""
    header = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as content:
        return file_digest(content, lambda: sha1(header, usedforsecurity=False)).hexdigest()


def hash_working_files(repository_root: Path) -> dict[str, str]:
    """Return the object id of each tracked file as it is on disk, including those of submodules."""
    modified = set(run_git(repository_root, "ls-files", "--modified", "-z").split("\0"))
    object_ids: dict[str, str] = {}
    for mode, object_id, name in _list_index(repository_root):
        path = repository_root / name
        if mode == _SUBMODULE_MODE and (path / ".git").exists():
            object_ids |= {
                f"{name}/{key}": value for key, value in hash_working_files(path).items()
            }
        elif name not in modified:
            object_ids[name] = object_id
        elif path.is_file():
            object_ids[name] = hash_blob(path)
    return object_ids


def list_ignored_paths(repository_root: Path) -> list[str]:
    """Return the ignored files, with a wholly ignored directory in place of its content."""
    options = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
    names = run_git(repository_root, "ls-files", *options).split("\0")
    return [name.rstrip("/") for name in names if name]


def export_commit(repository_root: Path, commit: str, output_directory: Path) -> None:
    """Check out every file of `commit` into `output_directory`, as a repository of its own.

    Unlike `git archive`, this includes submodules and `export-ignore` paths. An app that looks for
    the top of its repository finds the export, and not the working tree around it.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    git_directory = output_directory / ".git"
    run_git(output_directory, "init", "--quiet", "--template=")
    run_git(
        repository_root,
        *("--work-tree", str(output_directory), "-c", "core.sparseCheckout=false"),
        *("read-tree", "--reset", "-u", "--no-recurse-submodules", commit),
        environment={"GIT_INDEX_FILE": str(git_directory / "index")},
    )
    objects = repository_root / run_git(repository_root, "rev-parse", "--git-path", "objects")
    alternates = os.path.relpath(objects, git_directory / "objects")
    (git_directory / "objects/info/alternates").write_text(f"{alternates}\n")
    (git_directory / "HEAD").write_text(f"{commit}\n")
    for mode, object_id, name in _list_index(output_directory):
        if mode == _SUBMODULE_MODE and (repository_root / name / ".git").exists():
            export_commit(repository_root / name, object_id, output_directory / name)


def _list_index(repository_root: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the mode, object id and path of each tracked file."""
    for line in filter(None, run_git(repository_root, "ls-files", "--stage", "-z").split("\0")):
        details, _, name = line.partition("\t")
        mode, object_id, _ = details.split()
        yield mode, object_id, name
