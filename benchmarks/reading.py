"""Measures the read time of datasets and recorded results against only parsing the same file."""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.measuring import measure_min_time, print_header, print_row
from benchmarks.verdict_speed import build_recorded_rows
from tests.support.projects import Workspace
from upgrade_pipeline.datasets.cases.loading import load_dataset
from upgrade_pipeline.datasets.results.loading import read_recorded_results
from upgrade_pipeline.project import load_project


def print_timing_row(name, read_validated, parse_only):
    print_row(
        name,
        *(
            f"{measure_min_time(function, run_count=3):.2f} s"
            for function in (read_validated, parse_only)
        ),
    )


def main(directory):
    print_header("File", "Read and checked", "Bare parse")
    project = load_project(Workspace(directory, cases=20_000).config_path)
    lines = (directory / "cases.jsonl").read_text().splitlines()
    print_timing_row(
        "20,000 cases, JSONL",
        lambda: load_dataset(project, project.store),
        lambda: list(map(json.loads, lines)),
    )
    rows = build_recorded_rows(100_000, 5, 8, graded=True)
    for suffix, write, read in (
        ("parquet", rows.write_parquet, pl.read_parquet),
        ("csv", rows.write_csv, pl.read_csv),
        ("jsonl", rows.write_ndjson, pl.read_ndjson),
    ):
        write(path := directory / f"results.{suffix}")
        read_validated = partial(
            read_recorded_results, [path], baseline="baseline", candidates=["candidate"]
        )
        print_timing_row(f"A million results, .{suffix}", read_validated, partial(read, path))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
