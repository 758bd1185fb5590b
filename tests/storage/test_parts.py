"""Stored parts: checksums, shared text, revisions and corrupt records."""

import asyncio

import polars as pl
import pytest

from tests.support.projects import Workspace
from tests.support.runs import run_workspace
from upgrade_pipeline.comparison.stages import Comparison
from upgrade_pipeline.project import load_project
from upgrade_pipeline.storage.parquet import CorruptPartError, read_parquet, write_parquet

SIGNATURE = ("--by", "release-owner", "--reason", "Cheaper")


@pytest.fixture
def project(tmp_path):
    return Workspace(tmp_path, repeats=2)


def list_parts(project, table):
    return sorted(project.root.glob(f".upgrade-pipeline/tables/{table}/[!_]*.parquet"))


def count_rows(project, view):
    return project.run_command("sql", f"select count(*) as n from {view}", "--json").json[0]["n"]


def fill_partition(project, report, partition):
    comparison = Comparison(load_project(project.config_path), report.comparison_id)
    asyncio.run(comparison.run_missing_calls(partition))
    return comparison


def test_no_flipped_bit_changes_the_rows_that_are_read(tmp_path):
    path, frame = tmp_path / "part.parquet", pl.DataFrame({"score": [0.25, 1.0], "id": ["a", "b"]})
    write_parquet(path, frame)
    content, error_count = path.read_bytes(), 0
    for offset, byte in enumerate(content):
        path.write_bytes(content[:offset] + bytes([byte ^ 1]) + content[offset + 1 :])
        try:
            assert read_parquet(path).equals(frame)
        except CorruptPartError:
            error_count += 1
    assert error_count > 0.9 * len(content)


@pytest.mark.parametrize("command", [("promote", *SIGNATURE), ("sql", "from scores"), ("report",)])
def test_flipped_bit_is_an_error_that_names_the_part(project, command):
    run_workspace(project)
    (part,) = list_parts(project, "scores")
    content = bytearray(part.read_bytes())
    content[len(content) // 4] ^= 1
    part.write_bytes(content)
    outcome = project.run_command(*command)
    assert (outcome.code, part.name in outcome.err) == (3, True)
    assert not (project.root / "baseline" / "release.json").exists()


@pytest.mark.parametrize(
    ("pattern", "content"),
    [
        ("format_version", b"\xff\xfe"),
        ("comparisons/*/report.json", b"[]"),
        ("comparisons/*/report.json", b'{"schema_version": "one"}'),
    ],
)
def test_corrupt_record_is_an_error_that_names_it(project, pattern, content):
    run_workspace(project)
    (path,) = project.root.glob(f".upgrade-pipeline/{pattern}")
    path.write_bytes(content)
    outcome = project.run_command("report")
    assert (outcome.code, path.name in outcome.err) == (3, True)


def test_missing_release_record_is_an_error(project):
    run_workspace(project)
    assert project.run_command("promote", *SIGNATURE).code == 0
    (project.root / "baseline" / "release.json").unlink()
    outcome = project.run_command("run")
    assert (outcome.code, "release.json is missing" in outcome.err) == (2, True)


def test_rerun_stores_no_text_and_prune_keeps_the_shared_text(project):
    run_workspace(project)
    text_parts = list_parts(project, "*_text")
    run_workspace(project)
    assert list_parts(project, "*_text") == text_parts
    assert project.run_command("prune", "--older-than", 0, "--keep", 1).code == 0
    assert count_rows(project, "calls where answer is not null") == 120
    assert count_rows(project, "examples where inputs is not null") == 30
    assert project.run_command("prune", "--older-than", 0, "--keep", 0).code == 0
    assert list_parts(project, "*_text") == []


def test_filling_a_complete_partition_on_another_worker_changes_nothing(project, monkeypatch):
    report = run_workspace(project)
    project.drain_call_log()
    monkeypatch.setenv("UPGRADE_PIPELINE_JOURNAL", str(project.root / "other-worker"))
    fill_partition(project, report, ("candidate", 1))
    assert project.drain_call_log() == []
    assert count_rows(project, "calls") == 120
    assert project.run_command("report", "--json").json["verdict"] == report.verdict


def test_filled_partition_adds_rows_and_counts_when_the_comparison_is_finished(tmp_path):
    project = Workspace(tmp_path, 300, repeats=2, candidate={"model": "wrong-2"})
    report = run_workspace(project, full=False)
    (first_part,) = list_parts(project, "calls")
    first_content = first_part.read_bytes()
    csv_before = project.run_command("report", "--format", "csv").out
    fill_partition(project, report, ("candidate", 1))
    assert count_rows(project, "calls where arm = 'candidate' and repeat = 1") == 300
    assert count_rows(project, "calls") > max(report.calls.target, 300)
    assert first_part.read_bytes() == first_content
    assert project.run_command("report", "--format", "csv").out == csv_before
    finished = fill_partition(project, report, None).compute_verdict()
    assert (finished.verdict, finished.stopped_early) == ("dont_ship", False)
    assert len(project.drain_call_log()) == count_rows(project, "scores") == 1200


def test_failed_report_write_leaves_the_old_file(project, monkeypatch):
    run_workspace(project)
    path = project.root / "out.md"
    path.write_text("old")

    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    assert project.run_command("report", "--out", path).code == 3
    assert path.read_text() == "old"
