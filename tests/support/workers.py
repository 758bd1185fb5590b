"""Runs a function in a real worker, outside a comparison."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import orjson
import pytest

from upgrade_pipeline.user_code.dependencies import describe_changes, find_changes
from upgrade_pipeline.user_code.fingerprint import SourceTree
from upgrade_pipeline.user_code.project_files import Exclusions
from upgrade_pipeline.user_code.python_worker import PythonWorker, WorkerModule
from upgrade_pipeline.user_code.runtime import Runtime

SETTINGS = {"model": "m", "prompt": "", "params": {}}


def find_python(version):
    """Return an interpreter of `version` from pyenv, or skip the test."""
    root = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    interpreters = sorted(root.glob(f"versions/{version}.*/bin/python"))
    if not interpreters:
        pytest.skip(f"needs Python {version} from pyenv")
    return interpreters[-1]


def create_venv(directory, python=sys.executable):
    """Create an empty virtual environment, and return its site-packages directory."""
    subprocess.run([python, "-m", "venv", "--without-pip", directory], check=True)
    return next(directory.glob("lib/*/site-packages"))


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(dedent(text))


def create_test_runtime(root, python=sys.executable, **variables):
    environment = os.environ | variables
    return Runtime(SourceTree.from_root(root), environment, Exclusions(), "target", Path(python))


def call_worker(runtime, all_inputs=({},)):
    """Return the replies of app:run to concurrent `all_inputs`, and the worker's dependencies."""
    record = {}

    def record_entries(entries):
        record.update({(kind, name): digest for kind, name, digest in entries})

    async def send_requests():
        module = WorkerModule(runtime, "app", ("run",))
        worker = PythonWorker(module, lambda: record_entries, 10, SETTINGS)
        await worker.start()
        try:
            fields = [b'"inputs":%b' % orjson.dumps(inputs) for inputs in all_inputs]
            return await asyncio.gather(*map(worker.send_request, fields))
        finally:
            await worker.close()

    replies = asyncio.run(send_requests())
    return replies, [(*key, digest) for key, digest in record.items() if digest is not None]


def describe_record_changes(runtime, record):
    (changes,) = find_changes(runtime, [record])
    return describe_changes(changes) if changes else None
