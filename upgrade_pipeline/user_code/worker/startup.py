"""Reads the worker's setup message and runs the operation that it names.

`validate` compares dependency records with the present state, without importing the app.
`describe` imports the functions and reports their signatures. `serve` then also answers requests.
"""

from __future__ import annotations

import json
import os
import sys
from importlib import import_module
from typing import Any

from .digests import Inspector
from .imports import ModuleLocator
from .paths import ProjectPaths


def main() -> None:
    # The pipes move to private descriptors, so that the app's prints and reads cannot reach them.
    request_fd, reply_fd = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    with open(request_fd, "rb", closefd=False) as requests:
        setup: dict[str, Any] = json.loads(requests.readline() or "{}")
    if not setup:
        return
    # Imported before the app's directory is on sys.path, where a queue.py would replace a module.
    server = None if setup["operation"] == "validate" else import_module(".server", __package__)
    paths = ProjectPaths(setup["root"], setup["top"], setup["working_top"])
    sys.argv[:] = sys.argv[:1]
    sys.path[:] = [paths.root, *map(paths.map_to_checkout, sys.path)]
    locator = ModuleLocator(paths)
    inspector = Inspector(paths, dict(os.environ), setup["ignored_variables"], locator)
    if server is None:
        changes = [inspector.find_changes(record) for record in setup["records"]]
        with open(reply_fd, "w") as replies:
            replies.write(json.dumps({"id": None, "outputs": changes}) + "\n")
    else:
        server.run_server(setup, inspector, locator, request_fd, reply_fd)
