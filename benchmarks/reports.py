"""Measures the render time, load time and size of the HTML report. Requires Chromium.

The data is synthetic: two arms, three repeats, two metrics, 20 slices, and a unique 400-character
output per call. Render time covers the entire `report` command. Exits 1 if a target is missed.
"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measuring import (
    check_target,
    exit_with_status,
    get_median,
    print_header,
    print_row,
    time_command,
)


def generate_results(case_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    rows = (
        pl.DataFrame({"n": range(case_count), "chance": rng.beta(2, 0.5, case_count)})
        .join(pl.DataFrame({"model": ["old", "new"]}), how="cross")
        .join(pl.DataFrame({"repeat": range(3)}), how="cross")
    )
    name = pl.format("{} {} {} ", "model", "n", "repeat")
    return rows.select(
        "model",
        "repeat",
        example_id=pl.format("case-{}", "n"),
        tags=pl.format("topic-{}", pl.col("n") % 20),
        answer=(name + "The policy covers this. " * 17).str.head(400),
        correct=pl.Series(rng.random(rows.height)) < pl.col("chance"),
        tone=pl.Series(rng.random(rows.height)),
        latency_s=pl.Series(rng.lognormal(0, 0.5, rows.height)),
        cost_usd=0.002,
    )


def measure_page_load_s(page_path: Path) -> float:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start_time = time.perf_counter()
        page.goto(page_path.as_uri())
        page.locator(".case").first.wait_for()
        return time.perf_counter() - start_time


def main():
    print_header("HTML report", "Renders in", "Opens in", "Size")
    for case_count in (300, 20_000):
        with tempfile.TemporaryDirectory() as directory:
            generate_results(case_count).write_parquet(Path(directory, "results.parquet"))
            options = ["--baseline", "old", "--candidate", "new", "--primary", "correct"]
            time_command(directory, "compare", "results.parquet", *options)
            page = Path(directory, "page.html")
            render_arguments = ("report", "--format", "html", "--out", page)
            render_s = get_median(
                [time_command(directory, *render_arguments) for _ in range(3)]
            ).seconds
            load_s, megabytes = measure_page_load_s(page), page.stat().st_size / 1e6
        print_row(
            f"{case_count:,} examples",
            check_target(f"{render_s:.1f} s", render_s < 2),
            check_target(f"{load_s:.1f} s", load_s < 2),
            check_target(f"{megabytes:.1f} MB", megabytes < 10),
        )
    exit_with_status()


if __name__ == "__main__":
    main()
