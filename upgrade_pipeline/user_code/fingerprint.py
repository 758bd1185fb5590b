"""The user's source files, in the working tree or at a commit, and their content hashes."""

import ast
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Self

from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.user_code.git import hash_blob
from upgrade_pipeline.user_code.worker.paths import ProjectPaths

_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class SourceTree:
    root: Path
    """The directory that contains the config file."""
    top: Path
    """The top of its repository, or `root` outside one."""
    working_top: Path
    """The top of the working tree. It differs from `top` in a checkout of another commit."""
    commit: str | None = None
    venv: Path | None = None
    """The virtual environment with the commit's own dependencies, if they differ."""
    shared_files: tuple[str, ...] = ()
    """The ignored data files that a checkout takes from the working tree."""

    @classmethod
    def from_root(cls, root: Path) -> Self:
        top = next((path for path in (root, *root.parents) if (path / ".git").exists()), root)
        return cls(root, top, top)

    @property
    def working_root(self) -> Path:
        return self.working_top / self.root.relative_to(self.top)

    @property
    def paths(self) -> ProjectPaths:
        return ProjectPaths(str(self.root), str(self.top), str(self.working_top))

    @property
    def ignored_files_hint(self) -> str:
        """A sentence to append to an error that a file missing from a checkout may have caused."""
        if self.commit is None:
            return ""
        return (
            f" Commit {self.commit[:10]} lacks the code that git ignores: make it with "
            "target.build, or share it through target_paths."
        )

    def find_modules(self, entry_module: str) -> dict[str, Path]:
        """Return `entry_module` and its transitive project imports, including local ones."""
        module_paths: dict[str, Path] = {}
        pending_names, visited_names = [entry_module], set()
        while pending_names:
            name = pending_names.pop()
            if not name or name in visited_names:
                continue
            visited_names.add(name)
            parent = name.rpartition(".")[0]
            pending_names.append(parent)
            if path := self._find_module_file(name):
                module_paths[name] = path
                package = name if path.name == "__init__.py" else parent
                pending_names += _parse_imported_names(path.read_bytes(), package)
        return dict(sorted(module_paths.items()))

    def find_files(self, paths: Sequence[str]) -> dict[str, Path]:
        """Return the files matched by `paths`: files, directories or glob patterns."""
        matches = (
            match
            for path in paths
            for match in (
                [self.root / path] if (self.root / path).exists() else self.root.glob(path)
            )
        )
        return {
            file.relative_to(self.root).as_posix()
            if file.is_relative_to(self.root)
            else str(file): file
            for match in matches
            for file in (sorted(match.rglob("*")) if match.is_dir() else [match])
            if file.is_file() and "__pycache__" not in file.parts
        }

    def _find_module_file(self, name: str) -> Path | None:
        if directory := self._find_import_directory(name.partition(".")[0]):
            stem = directory.joinpath(*name.split("."))
            for path in (stem / "__init__.py", stem.with_suffix(".py")):
                if path.is_file():
                    return path
        return None

    def _find_import_directory(self, top_level_name: str) -> Path | None:
        local_path = self.root / top_level_name
        if (local_path / "__init__.py").is_file() or local_path.with_suffix(".py").is_file():
            return self.root
        directory = _find_editable_directory(top_level_name)
        if directory is None:
            return self.root if local_path.is_dir() else None
        return Path(self.paths.map_to_checkout(str(directory)))


def compute_blob_hashes(files: dict[str, Path]) -> dict[str, str]:
    """Return the git blob hash of each of `files`, identical for a commit and its checkout."""
    return {name: hash_blob(path) for name, path in files.items()}


def compute_code_version(files: dict[str, Path]) -> str:
    return compute_content_hash(compute_blob_hashes(files))


def _find_editable_directory(top_level_name: str) -> Path | None:
    """Return the import directory that contains `top_level_name`, or None for a library."""
    if top_level_name in sys.stdlib_module_names or top_level_name in (
        "upgrade_pipeline",
        "__main__",
    ):
        return None
    try:
        spec = find_spec(top_level_name)
    except ImportError, ValueError:
        return None
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not location:
        return None
    directory = Path(location).resolve().parent
    is_library = _LIBRARY_DIRECTORIES & set(directory.parts) or directory.is_relative_to(
        sysconfig.get_path("stdlib")
    )
    return None if is_library else directory


@cache
def _parse_imported_names(source: bytes, package: str) -> list[str]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return []  # Importing the file reports the error with its line number.
    return [name for node in nodes for name in _iter_imported_names(node, package)]


def _iter_imported_names(node: ast.AST, package: str) -> Iterator[str]:
    with suppress(ImportError):  # A relative import beyond the top-level package.
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                base = resolve_name("." * level + (module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Call(
                ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"),
                [ast.Constant(str(name)), *_],
            ):
                yield resolve_name(name, package)
