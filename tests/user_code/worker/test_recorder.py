import shutil
import sqlite3
from contextlib import closing
from textwrap import dedent, indent

import pytest

from tests.support.workers import (
    call_worker,
    create_test_runtime,
    create_venv,
    describe_record_changes,
    find_python,
    write_files,
)

HEADER = """
import glob, importlib, os, sqlite3, subprocess, tempfile, urllib.request
from pathlib import Path

def run(inputs, model, prompt):
"""
FILES = {"index.txt": "a", "kb/a.txt": "a", "plugins/a.py": "", "README.md": "a"}


def record_app(root, body, files=FILES, **options):
    app = HEADER + indent(dedent(body).strip() + "\nreturn {}\n", "    ")
    write_files(root, {"app.py": app, **files})
    (reply,), record = call_worker(create_test_runtime(root, **options))
    assert reply.get("outputs") == {}, reply
    return record


def find_change(root, record, **options):
    return describe_record_changes(create_test_runtime(root, **options), record)


@pytest.mark.parametrize(
    ("body", "edited", "expected"),
    [
        ("open('index.txt').read()", "index.txt", "index.txt"),
        ("Path(__file__).resolve().with_name('index.txt').read_bytes()", "index.txt", "index.txt"),
        ("open('index.txt', 'r+').read()", "index.txt", "index.txt"),
        ("os.path.exists('override.json')", "override.json", "override.json"),
        ("Path('override.json').is_file()", "override.json", "override.json"),
        ("try: open('local.toml')\nexcept OSError: pass", "local.toml", "local.toml"),
        ("glob.glob('kb/*.txt')", "kb/b.txt", "the file list of kb"),
        ("list(Path('kb').iterdir())", "kb/b.txt", "the file list of kb"),
        ("importlib.import_module('plugins.' + 'a')", "plugins/a.py", "plugins/a.py"),
        ("try: import plugins.b\nexcept ImportError: pass", "plugins/b.py", "plugins/b.py"),
        ("try: import fast\nexcept ImportError: pass", "fast.py", "the module fast"),
        (
            "if not os.path.exists('built.txt'): Path('built.txt').write_text('a')",
            "built.txt",
            "built.txt",
        ),
    ],
)
def test_only_a_change_to_what_was_read_invalidates_the_record(tmp_path, body, edited, expected):
    root = tmp_path / "first"
    record = record_app(root, body)
    root = shutil.move(root, tmp_path / "moved")
    write_files(root, {"README.md": "edited", "unused.py": ""})
    assert find_change(root, record, GITHUB_RUN_ID="7", UNUSED="1") is None
    write_files(root, {edited: "VALUE = 2"})
    assert find_change(root, record) == f"{expected} changed"


@pytest.mark.parametrize(
    "body",
    [
        "open('calls.log', 'a').write('x'); os.listdir('.')",
        "os.listdir('.'); open('calls.log', 'a').write('x')",
        "Path('logs').exists() or os.mkdir('logs'); Path('logs/last').write_text('x')",
        "with tempfile.TemporaryDirectory() as d: Path(d, 'f').write_text('x'); open(d + '/f')",
        "with tempfile.NamedTemporaryFile() as f: open(f.name).read()",
    ],
)
def test_files_that_the_app_writes_are_not_dependencies(tmp_path, body):
    record = record_app(tmp_path, body)
    assert find_change(tmp_path, record) is None
    (tmp_path / "calls.log").unlink(missing_ok=True)
    assert find_change(tmp_path, record) is None


@pytest.mark.parametrize(
    ("body", "name", "is_dependency"),
    [
        ("os.getenv('TOP_K')", "TOP_K", True),
        ("'UNSET' in os.environ", "UNSET", True),
        ("os.environb.get(b'TOP_K')", "TOP_K", True),
        ("dict(os.environ)", "UNSET", True),
        ("os.environ.copy(); os.getenv('GITHUB_RUN_ID')", "GITHUB_RUN_ID", True),
        ("subprocess.run(['true'])", "TOP_K", True),
        ("dict(os.environ)", "GITHUB_RUN_ID", False),
        ("subprocess.run(['true'])", "BUILD_NUMBER", False),
        ("urllib.request.getproxies()", "TOP_K", False),
    ],
)
def test_variables_are_recorded_as_hashes(tmp_path, body, name, is_dependency):
    variables = {"TOP_K": "value-in-plain-text", "GITHUB_RUN_ID": "1"}
    record = [
        entry for entry in record_app(tmp_path, body, **variables) if entry[1] != "subprocess"
    ]
    assert "value-in-plain-text" not in repr(record)
    assert find_change(tmp_path, record, **variables) is None
    change = find_change(tmp_path, record, **variables | {name: "other"})
    assert change == (f"${name} changed" if is_dependency else None)


def test_sqlite_database_is_a_dependency(tmp_path):
    def execute(statement):
        with closing(sqlite3.connect(tmp_path / "kb.db", autocommit=True)) as connection:
            connection.execute(statement)

    execute("create table facts (text)")
    record = record_app(tmp_path, "sqlite3.connect('kb.db').execute('select * from facts')")
    assert find_change(tmp_path, record) is None
    execute("insert into facts values ('new')")
    assert find_change(tmp_path, record) == "kb.db changed"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("import platform, json; platform.platform(); platform.processor()", set()),
        ("import ctypes, pydantic", set()),
        ("import numpy", {"native_code"}),
        ("import ctypes; ctypes.CDLL(None)", {"native_code"}),
        ("os.system('true')", {"subprocess"}),
        ("import socket; socket.getaddrinfo('127.0.0.1', 1)", {"network"}),
    ],
)
def test_unobservable_access_is_recorded(tmp_path, body, expected):
    assert {name for kind, name, _ in record_app(tmp_path, body) if kind == "access"} == expected


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])
def test_each_supported_python_records_files_variables_and_packages(tmp_path, version):
    library = create_venv(tmp_path / "venv", find_python(version))
    write_files(library, {"ranker/__init__.py": "VERSION = 1"})
    python, root = tmp_path / "venv/bin/python", tmp_path / "app"
    body = "import ranker; Path('index.txt').read_text(); Path('flag').exists(); os.getenv('K')"
    record = record_app(root, body, python=python)
    assert find_change(root, record, python=python) is None
    write_files(library, {"ranker/__init__.py": "VERSION = 2"})
    assert find_change(root, record, python=python) == "the module ranker changed"
    write_files(library, {"ranker/__init__.py": "VERSION = 1"})
    write_files(root, {"index.txt": "b", "flag": ""})
    assert find_change(root, record, python=python, K="1") == "index.txt, flag, $K changed"


def test_search_path_that_selects_another_library_version_is_a_change(tmp_path):
    write_files(tmp_path, {"v1/ranker.py": "VERSION = 1", "v2/ranker.py": "VERSION = 2"})
    record = record_app(tmp_path / "app", "import ranker", PYTHONPATH=str(tmp_path / "v1"))
    change = find_change(tmp_path / "app", record, PYTHONPATH=str(tmp_path / "v2"))
    assert change == "the module ranker changed"


def test_retargeted_link_is_a_change_when_the_app_resolves_it(tmp_path):
    (tmp_path / "current").symlink_to("index.txt")
    record = record_app(tmp_path, "Path('current').resolve().read_text()")
    assert find_change(tmp_path, record) is None
    (tmp_path / "current").unlink()
    (tmp_path / "current").symlink_to("kb/a.txt")
    assert find_change(tmp_path, record) == "current changed"
