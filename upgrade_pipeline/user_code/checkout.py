"""Prepares another commit to run: its files, its dependencies and its build outputs."""

import os
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from upgrade_pipeline.errors import NoVerdictError
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.user_code import git, installation
from upgrade_pipeline.user_code.fingerprint import SourceTree
from upgrade_pipeline.user_code.project_files import SOURCE_SUFFIXES

_MARKER_PATH = ".git/upgrade-pipeline-complete"
_BUILD_DIRECTORIES = {"dist", "build", "out", "target", "bin", ".next", ".output"}
_UNLINKED_NAMES = {"__pycache__", ".upgrade-pipeline", "reports"}


@dataclass(frozen=True)
class Setup:
    """What a target needs in a checkout, beyond the commit's files."""

    python: Path
    environment: Mapping[str, str]
    directories: Sequence[Path]
    """Where the app's code and interpreter are, to find the manifests that apply to it."""
    is_python_only: bool
    installs_dependencies: bool
    install: str | None
    build: str | None


class Checkouts:
    def __init__(self, working_root: Path, store: Store, shared_paths: Sequence[str]) -> None:
        """`shared_paths` are linked into every checkout if git ignores them."""
        self._working_root = working_root.resolve()
        self._store = store
        self._shared_paths = shared_paths
        self._trees: dict[str, SourceTree] = {}

    def check_out(self, ref: str) -> SourceTree:
        """Return the tree of `ref`, with links to the working tree's ignored files."""
        if ref not in self._trees:
            tree = self._locate_tree(git.resolve_commit(self._working_root, ref))
            with self._store.create_lock("checkouts"):
                if not (tree.top / _MARKER_PATH).exists():
                    self._export_tree(tree)
                    (tree.top / _MARKER_PATH).touch()
                self._trees[ref] = self._link_ignored_files(tree)
        return self._trees[ref]

    def prepare_tree(self, tree: SourceTree, setup: Setup) -> SourceTree:
        """Return `tree`, or a second checkout if its commit needs an install or a build."""
        directories = [
            path.relative_to(tree.working_top)
            for path in (self._working_root, *setup.directories)
            if path.is_relative_to(tree.working_top)
        ]
        manifests = (
            installation.find_changed_manifests(
                tree.top, tree.working_top, directories, is_python_only=setup.is_python_only
            )
            if setup.installs_dependencies
            else []
        )
        if not manifests and not setup.build:
            return tree
        names = [path.relative_to(tree.top) for path in manifests]
        # A virtual environment holds absolute paths, so a moved store needs a new one.
        variant = compute_content_hash(names, setup.install, setup.build, setup.python, tree.top)
        prepared = self._locate_tree(str(tree.commit), suffix=f"-{variant[:8]}")
        if any(map(installation.is_python_manifest, manifests)):
            prepared = replace(prepared, venv=prepared.top / installation.VENV_NAME)
        with self._store.create_lock("checkouts"):
            if not (prepared.top / _MARKER_PATH).exists():
                self._export_tree(prepared)
                self._run_setup(prepared, setup, [prepared.top / name for name in names])
                (prepared.top / _MARKER_PATH).touch()
            return self._link_ignored_files(prepared)

    def _locate_tree(self, commit: str, suffix: str = "") -> SourceTree:
        working_top = git.get_repository_root(self._working_root)
        top = self._store.checkouts_directory.resolve() / f"{commit}{suffix}"
        root = top / self._working_root.relative_to(working_top)
        return SourceTree(root, top, working_top, commit)

    def _export_tree(self, tree: SourceTree) -> None:
        shutil.rmtree(tree.top, ignore_errors=True)
        git.export_commit(tree.working_top, str(tree.commit), tree.top)
        tree.root.mkdir(parents=True, exist_ok=True)

    def _run_setup(self, tree: SourceTree, setup: Setup, manifests: Sequence[Path]) -> None:
        commit, environment = f"commit {str(tree.commit)[:10]}", setup.environment
        if manifests:
            name = manifests[0].relative_to(tree.top)
            commands = (
                [(tree.root, setup.install)]
                if setup.install
                else installation.find_install_commands(manifests)
            )
            if commands is None:
                raise NoVerdictError(
                    f"{name} declares other dependencies at {commit}, and no installer for it was "
                    "found. Set target.install to a command that installs them, or give the "
                    "baseline its own target.python."
                )
            if tree.venv:
                command = shlex.join([str(setup.python), "-m", "venv", str(tree.venv)])
                commands.insert(0, (tree.root, command))
                environment = installation.build_venv_environment(tree.venv, environment)
            for directory, command in commands:
                description = f"Installing the dependencies of {name} at {commit}"
                installation.run_setup_command(command, directory, environment, description)
        if setup.build:
            # A build would write through any other link, into the working tree.
            ignored = git.list_ignored_paths(tree.working_top)
            _link_paths(tree, filter(lambda name: _is_dependency(tree.working_top / name), ignored))
            installation.run_setup_command(
                setup.build, tree.root, environment, f"Building {commit}"
            )

    def _link_ignored_files(self, tree: SourceTree) -> SourceTree:
        """Link what is in no commit, such as an index or .env, but never the branch's own code."""
        ignored = git.list_ignored_paths(tree.working_top)
        shared = [
            path.relative_to(tree.working_top).as_posix()
            for name in self._shared_paths
            if (path := Path(os.path.normpath(self._working_root / name))).exists()
            and any(path.is_relative_to(tree.working_top / entry) for entry in ignored)
        ]
        data = [name for name in ignored if self._is_shareable(tree.working_top / name)]
        linked = _link_paths(tree, [*data, *shared])
        return replace(tree, shared_files=tuple(filter(_is_worth_reporting, linked)))

    def _is_shareable(self, path: Path) -> bool:
        if path.name in _UNLINKED_NAMES or self._store.root.resolve().is_relative_to(path):
            return False
        if _UNLINKED_NAMES.intersection(path.relative_to(path.anchor).parts[-2:]):
            return False
        if path.is_dir():
            return path.name not in _BUILD_DIRECTORIES
        is_executable = (
            path.suffix in ("", ".exe") and path.name[0] != "." and os.access(path, os.X_OK)
        )
        return not is_executable and path.suffix not in (*SOURCE_SUFFIXES, ".so", ".pyd", ".pyc")


def _link_paths(tree: SourceTree, names: Iterable[str]) -> list[str]:
    """Link each of `names` that `tree` lacks to the working tree. Return those that are links."""
    linked = []
    for name in dict.fromkeys(names):
        link, source = tree.top / name, tree.working_top / name
        if not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(source, link.parent.resolve()))
        if link.is_symlink() and not _is_dependency(source):
            linked.append(name)
    return linked


def _is_dependency(path: Path) -> bool:
    return path.name == "node_modules" or (path / "pyvenv.cfg").exists()


def _is_worth_reporting(name: str) -> bool:
    is_hidden = any(part.startswith(".") for part in name.split("/"))
    return not is_hidden and not name.endswith((".log", ".egg-info"))
