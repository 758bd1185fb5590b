"""The project's files that code may read without the worker seeing it.

They stand in for the dependencies of a command, of a subprocess and of a compiled extension.
"""

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.user_code.git import hash_working_files, run_git
from upgrade_pipeline.user_code.worker.digests import hash_file

SOURCE_SUFFIXES = frozenset(
    """.py .pyi .ipynb .js .mjs .cjs .jsx .ts .mts .cts .tsx .sh .bash .rb .go .rs .java .kt .jar
    .php .pl .lua .r .cs .c .cpp .h .swift .ex .exs""".split()  # noqa: SIM905
)
# Untracked files of any other type are as likely to be logs and saved reports as inputs.
_UNTRACKED_SUFFIXES = SOURCE_SUFFIXES | frozenset(
    """.toml .yaml .yml .ini .cfg .env .parquet .arrow .feather .faiss .index .npy .npz .h5 .onnx
    .gguf .safetensors .pt .bin .duckdb""".split()  # noqa: SIM905
)
_SKIPPED_DIRECTORIES = {"node_modules", "__pycache__", "site-packages", "build", "target"}
_DOCUMENT_PREFIXES = ("readme", "changelog", "license", "licence", "contributing")
_DOCUMENT_SUFFIXES = (".md", ".rst", ".png", ".svg")
_REPOSITORY_FILES = (".gitignore", ".gitattributes", "CODEOWNERS", ".gitlab-ci.yml")


@dataclass(frozen=True)
class Exclusions:
    """What does not version the results, as glob patterns. Paths are relative to the config."""

    product_files: Sequence[str] = ()
    ignored_files: Sequence[str] = ()
    ignored_variables: Sequence[str] = ()

    def is_ignored(self, name: str) -> bool:
        return _matches_any(name, self.ignored_files)

    def is_product_file(self, name: str) -> bool:
        return _matches_any(name, self.product_files)

    def is_exempt(self, name: str) -> bool:
        return _is_documentation(name) or self.is_product_file(name) or self.is_ignored(name)


def build_exclusions(config_file: ConfigFile[Config]) -> Exclusions:
    """Return the user's exclusions, and the files that version the results in another way."""
    config = config_file.config
    prompts = [arm.prompt for arm in config.arm_configs if arm.prompt]
    evaluators = [*config.evaluators, *config.shadow.evaluators, config.behavior.refusal_classifier]
    modules = [spec.partition(":")[0] for spec in evaluators if spec and ":" in spec]
    rubrics = config.judge.rubrics.values() if config.judge else ()
    paths = [
        *(config_file.config_path.name, config.dataset, config.pricing_file, config.shadow.source),
        *("baseline", "reports", ".upgrade-pipeline"),
        *("labels/human_labels.jsonl", "labels/.gitattributes"),
        *(rubric.criteria for rubric in rubrics),
        *(f"{module.removesuffix('.py').replace('.', '/')}.py" for module in modules),
        *(pattern for prompt in prompts for pattern in _list_prompt_patterns(prompt)),
    ]
    return Exclusions(
        [posixpath.normpath(path) for path in paths if path],
        [posixpath.normpath(pattern) for pattern in config.target_ignore],
        config.target_ignore_env,
    )


def _list_prompt_patterns(prompt: str) -> list[str]:
    name, separator, _ = prompt.rpartition("@")
    return [f"{name}@*", name] if separator else [prompt, f"{prompt}.*"]


def hash_project_files(root: Path, top: Path, exclusions: Exclusions) -> dict[str, str]:
    """Return a digest of each file that is not exempt, by its path relative to `root`.

    These are the files that git tracks in the repository at `top`, and the untracked source,
    config and binary data files under `root`.
    """
    digests = _hash_tracked_files(root, top)
    for path in _walk_untracked_files(root):
        name = _get_relative_name(path, root)
        if name not in digests and not exclusions.is_exempt(name):
            digests[name] = hash_file(str(path), sample_large_files=True)
    return {name: digest for name, digest in digests.items() if not exclusions.is_exempt(name)}


def hash_documents(root: Path, top: Path, exclusions: Exclusions) -> dict[str, str]:
    """Return the digests of the tracked files that are exempt although an app may read them."""
    return {
        name: digest
        for name, digest in _hash_tracked_files(root, top).items()
        if exclusions.is_exempt(name)
        and not exclusions.is_product_file(name)
        and not PurePosixPath(name).name.lower().startswith(_DOCUMENT_PREFIXES)
    }


def list_changed_files(root: Path, top: Path, commit: str) -> list[str]:
    """Return the tracked files that differ between `commit` and the working tree at `top`."""
    paths = run_git(top, "diff", "--name-only", "--no-renames", "-z", commit, "--").split("\0")
    return [_get_relative_name(top / path, root) for path in paths if path]


def _hash_tracked_files(root: Path, top: Path) -> dict[str, str]:
    try:
        tracked = hash_working_files(top)
    except UsageError:  # The project is in no repository.
        return {}
    return {_get_relative_name(top / name, root): digest for name, digest in tracked.items()}


def _get_relative_name(path: Path, root: Path) -> str:
    return os.path.relpath(path, root).replace(os.sep, "/")


def _walk_untracked_files(root: Path) -> Iterator[Path]:
    visited = set()
    for directory, subdirectories, files in root.walk(follow_symlinks=True):
        if (
            directory.resolve() in visited
            or "pyvenv.cfg" in files
            or "conda-meta" in subdirectories
        ):
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        if (installed_packages := directory / "node_modules/.package-lock.json").is_file():
            yield installed_packages
        subdirectories[:] = [
            name for name in subdirectories if name[0] != "." and name not in _SKIPPED_DIRECTORIES
        ]
        for name in files:
            if f".{name.rpartition('.')[2].lower()}" in _UNTRACKED_SUFFIXES:
                yield directory / name


def _matches_any(name: str, patterns: Sequence[str]) -> bool:
    """Return whether `name` matches one of `patterns`, or is inside a directory that does."""
    return any(
        fnmatchcase(name, glob)
        for pattern in patterns
        for stem in {pattern, pattern.replace("**/", "")}
        for glob in (stem, f"{stem}/*")
    )


def _is_documentation(name: str) -> bool:
    """Return whether `name` is documentation or repository setup. Other Markdown may be data."""
    path = PurePosixPath(name.replace("../", ""))
    if path.name in _REPOSITORY_FILES or ".github" in path.parts:
        return True
    if path.name.lower().startswith(_DOCUMENT_PREFIXES):
        return path.suffix in ("", ".txt", *_DOCUMENT_SUFFIXES)
    return path.suffix in _DOCUMENT_SUFFIXES and (len(path.parts) == 1 or path.parts[0] == "docs")
