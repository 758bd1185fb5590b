"""Installs the dependencies of another commit, if they differ from the working tree's."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from upgrade_pipeline.errors import NoVerdictError

VENV_NAME = ".upgrade-pipeline-venv"

_PYTHON_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml")
_PYTHON_MANIFESTS = (
    *_PYTHON_LOCK_FILES,
    *("pyproject.toml", "setup.cfg", "environment.y*ml", "*requirements*.txt", "constraints*.txt"),
)
_OTHER_MANIFESTS = (
    *("package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"),
    *("Gemfile.lock", "composer.lock"),
)
"""Go, Cargo, Maven and Gradle are absent, because their builds fetch what the checkout declares."""


def find_changed_manifests(
    checkout: Path, working_top: Path, directories: Iterable[Path], *, is_python_only: bool
) -> list[Path]:
    """Return the manifests of `checkout` that declare other dependencies than the working tree's.

    `directories` are relative to the top of the repository. Their ancestors are searched too.
    """
    patterns = _PYTHON_MANIFESTS if is_python_only else _PYTHON_MANIFESTS + _OTHER_MANIFESTS
    searched = {
        checkout / path for directory in directories for path in (directory, *directory.parents)
    }
    manifests = [
        path
        for directory in sorted(searched)
        for pattern in (*patterns, "requirements/*.txt")
        for path in sorted(directory.glob(pattern))
    ]
    return [
        path
        for path in manifests
        if _read_declarations(path) != _read_declarations(working_top / path.relative_to(checkout))
        or _links_workspaces(path)
    ]


def is_python_manifest(path: Path) -> bool:
    return path.suffix == ".txt" or any(fnmatchcase(path.name, name) for name in _PYTHON_MANIFESTS)


def build_venv_environment(venv: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` with the virtual environment at `venv` activated."""
    scripts = venv / ("Scripts" if sys.platform == "win32" else "bin")
    return {
        **environment,
        "PATH": f"{scripts}{os.pathsep}{environment.get('PATH', '')}",
        "VIRTUAL_ENV": str(venv),
    }


def find_install_commands(manifests: Sequence[Path]) -> list[tuple[Path, str]] | None:
    """Return each directory and shell command that installs `manifests`, or None if unknown."""
    commands = []
    for manifest in manifests:
        directory = (
            manifest.parent.parent if manifest.parent.name == "requirements" else manifest.parent
        )
        find_command = _find_python_command if is_python_manifest(manifest) else _find_node_command
        if (command := find_command(directory, manifest)) is None:
            return None
        commands.append((directory, command))
    return list(dict.fromkeys(commands))


def run_setup_command(
    command: str, directory: Path, environment: Mapping[str, str], description: str
) -> None:
    process = subprocess.run(
        command,
        shell=True,
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if process.returncode:
        output = " ".join(process.stdout.split())[-400:]
        raise NoVerdictError(
            f"{description} failed. Set target.install or target.build to a command that works at "
            f"that commit, or give the baseline its own target: `{command}` printed {output!r}"
        )


def _find_python_command(directory: Path, manifest: Path) -> str | None:
    if (directory / "uv.lock").exists() and shutil.which("uv"):
        return "uv sync --frozen --active"
    if (directory / "pylock.toml").exists() and shutil.which("uv"):
        return "uv pip install -r pylock.toml"
    if any((directory / name).exists() for name in _PYTHON_LOCK_FILES):
        return None
    requirements = {*directory.glob("requirements.txt")}
    if manifest.suffix == ".txt" and not manifest.name.startswith("constraints"):
        requirements.add(manifest)
    arguments = [f"--requirement={path}" for path in sorted(requirements)]
    arguments += [f"--constraint={path}" for path in directory.glob("constraints.txt")]
    project = _read_toml(directory / "pyproject.toml")
    if "build-system" in project or (directory / "setup.py").exists():
        arguments.append("--editable=.")
    else:
        arguments += project.get("project", {}).get("dependencies", [])
    if not arguments and manifest.name != "pyproject.toml":
        return None
    return f"python -m pip install {shlex.join(arguments or ['pip'])}"


def _find_node_command(directory: Path, manifest: Path) -> str | None:
    if manifest.name in ("Gemfile.lock", "composer.lock"):
        return None
    commands = {
        "package-lock.json": "npm ci",
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "bun.lock": "bun install --frozen-lockfile",
    }
    return next((commands[name] for name in commands if (directory / name).exists()), "npm install")


def _read_declarations(path: Path) -> object:
    """Return the part of the manifest at `path` that decides what is installed."""
    if not path.is_file():
        return None
    if path.name == "pyproject.toml":
        document = _read_toml(path)
        project, tools = document.get("project", {}), document.get("tool", {})
        return (
            project.get("dependencies") or None,
            project.get("optional-dependencies"),
            tools.get("poetry", {}).get("dependencies"),
            tools.get("uv", {}).get("sources"),
        )
    if path.name == "package.json":
        package = _read_json(path)
        return {key: package[key] for key in package if key.lower().endswith("dependencies")}
    lines = path.read_text(errors="replace").splitlines()
    if path.suffix == ".txt":
        return sorted({re.sub(r"(^|\s)#.*", "", line).strip() for line in lines} - {""})
    return lines


def _links_workspaces(path: Path) -> bool:
    """Return whether node_modules links to the repository's packages, and so cannot be shared."""
    return path.name == "package.json" and (
        "workspaces" in _read_json(path) or path.with_name("pnpm-workspace.yaml").exists()
    )


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text())
    except OSError, ValueError:
        return {}


def _read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}
