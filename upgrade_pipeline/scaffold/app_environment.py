"""Finds the app's virtual environment, and points a new project's config and workflows at it."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from upgrade_pipeline.user_code.fingerprint import SourceTree

_VENV_NAMES = (".venv", "venv", "env", ".env")
_MIN_VERSION = (3, 9)
_TARGET_LINE = re.compile(r"^target: app:run.*$", re.MULTILINE)
_NEXT_STEP = re.compile(r"(?:^ +#.*\n)*^      - name: Restore the cache$", re.MULTILINE)
_WORKFLOW_STEPS = """\
      - uses: actions/setup-python@v7
        id: app-python
        with:
          python-version: "{version}"
          update-environment: false

      - name: Create the app's environment
        id: app-environment
        env:
          APP_PYTHON: ${{{{ steps.app-python.outputs.python-path }}}}
        run: |
          cd {parent}
          "$APP_PYTHON" -m venv {name}
          if [ -f requirements.txt ]; then
            {name}/bin/pip install -r requirements.txt
          elif [ -f pyproject.toml ]; then
            {name}/bin/pip install -e .
          fi

"""


class AppEnvironment(NamedTuple):
    path: Path
    """Relative to the project's directory."""
    version: str

    def apply_to_config(self, config: str) -> str:
        line = f'target: {{function: "app:run", python: {json.dumps(self.path.as_posix())}}}'
        return _TARGET_LINE.sub(lambda _: line, config)

    def apply_to_workflow(self, workflow: str) -> str:
        parent = shlex.quote(self.path.parent.as_posix())
        steps = _WORKFLOW_STEPS.format(version=self.version, parent=parent, name=self.path.name)
        return _NEXT_STEP.sub(lambda match: steps + match[0], workflow)


def find_app_environment(directory: Path) -> AppEnvironment | None:
    """Return the nearest virtual environment in or above `directory`, unless it is our own.

    The search ends at the top of the repository, or outside one, at the parent of `directory`.
    """
    directory = directory.resolve()
    top = SourceTree.from_root(directory).top
    top = top if (top / ".git").exists() else directory.parent
    for parent in (directory, *directory.parents):
        for venv in (parent / name for name in _VENV_NAMES):
            if parent.is_relative_to(top) and (version := _read_version(venv)) >= _MIN_VERSION:
                if venv.resolve() == Path(sys.prefix).resolve():
                    return None
                path = Path(os.path.relpath(venv, directory))
                return AppEnvironment(path, ".".join(map(str, version)))
    return None


def _read_version(venv: Path) -> tuple[int, ...]:
    config = venv / "pyvenv.cfg"
    text = config.read_text(errors="replace") if config.is_file() else ""
    match = re.search(r"^version(?:_info)? *= *(\d+)\.(\d+)", text, re.MULTILINE)
    return tuple(map(int, match.groups())) if match else ()
