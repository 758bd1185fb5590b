"""Oversized inputs are rejected by size checks before they exhaust memory."""

import json
import struct
import subprocess
import sys
import zipfile

import pytest
import xlsxwriter

from tests.support.data_files import capture_usage_error, write_file
from upgrade_pipeline.files.limits import MAX_DEPTH, MB
from upgrade_pipeline.files.tables import read_frame

# Limit RLIMIT_DATA, not RLIMIT_AS, which also counts address space mapped by shared libraries.
READER_SCRIPT = """
import json, resource, sys
from pathlib import Path
from upgrade_pipeline.datasets.results.loading import read_recorded_results
from upgrade_pipeline.errors import UsageError

resource.setrlimit(resource.RLIMIT_DATA, (1000 << 20, 1000 << 20))
messages = {}
for path in map(Path, sys.argv[1:]):
    try:
        read_recorded_results([path], baseline="a", candidates=["b"])
    except UsageError as error:
        messages[path.name] = str(error)
print(json.dumps(messages))
"""
EXPECTED_ERRORS = {
    "line.jsonl": "line 2 is over the limit of 16 MB",
    "line.csv": "line 2 is over the limit of 16 MB",
    "line.json": "is over the limit of 256 MB",
    "aliases.yaml": "with its aliases expanded, is over the limit of 64 MB",
    "loop.yaml": "with its aliases expanded, is over the limit",
    "deep.yaml": "nesting is over the limit",
    "deep.json": "nesting is over the limit",
    "deep.jsonl": "line 2: nesting is over the limit",
    "member.eval": "uncompressed, is over the limit of 256 MB",
    "member.xlsx": "uncompressed, is over the limit of 256 MB",
    "corner.xlsx": "reaches cell XFD1048576, over the limit",
    "total.eval": "over the limit of 200 times its size",
    "wrong_size.eval": "is corrupt",
}


def write_zip_bomb(path, declared_bytes):
    """Write to `path` a zip of 100 MB of spaces whose central directory states `declared_bytes`."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=4) as archive:
        archive.writestr("header.json", b" " * (100 * MB))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, declared_bytes)
    path.write_bytes(data)


@pytest.fixture(scope="module")
def error_messages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bombs")
    for file_name in ("line.jsonl", "line.csv", "line.json"):
        with write_file(directory / file_name, '{"id": 1}\n').open("r+b") as sparse_file:
            sparse_file.truncate(1024 * MB)
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(12)]
    write_file(directory / "aliases.yaml", "\n".join(["a0: &a0 [x]", *levels]))
    write_file(directory / "loop.yaml", "&a [*a]")
    nested_json = "[" * 100_000 + "]" * 100_000
    write_file(directory / "deep.yaml", nested_json)
    write_file(directory / "deep.json", nested_json)
    write_file(directory / "deep.jsonl", f'{{"id": 1}}\n{{"id": 2, "x": {nested_json}}}\n')
    write_zip_bomb(directory / "member.eval", 4000 * MB)
    write_file(directory / "member.xlsx", (directory / "member.eval").read_bytes())
    with xlsxwriter.Workbook(directory / "corner.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "id")
        sheet.write("XFD1048576", "stray")
    write_zip_bomb(directory / "total.eval", 100 * MB)
    write_zip_bomb(directory / "wrong_size.eval", 100)
    command = [
        sys.executable,
        "-c",
        READER_SCRIPT,
        *(directory / file_name for file_name in EXPECTED_ERRORS),
    ]
    return json.loads(subprocess.check_output(command, timeout=120))


@pytest.mark.parametrize("file_name", EXPECTED_ERRORS)
def test_oversized_input_is_rejected_under_memory_limit(error_messages, file_name):
    assert EXPECTED_ERRORS[file_name] in error_messages[file_name]


def test_alias_chain_over_depth_limit_is_rejected(tmp_path):
    chain = [f"a{n + 1}: &a{n + 1} [*a{n}]" for n in range(MAX_DEPTH + 1)]
    path = write_file(tmp_path / "t.yaml", "\n".join(["a0: &a0 [x]", *chain]))
    assert "nesting is over the limit" in capture_usage_error(read_frame, path)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_5_mb_cell_is_within_limits(tmp_path, suffix):
    text = "word " * MB
    content = f"id,question\n1,{text}\n" if suffix == "csv" else [{"id": 1, "question": text}]
    assert read_frame(write_file(tmp_path / f"t.{suffix}", content))["question"][0] == text
