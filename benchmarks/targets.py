"""Measures the worker, command and HTTP targets, and the fresh sample. Exits 1 on a miss."""

import asyncio
import json
import shutil
import sys
import time
from itertools import product

import numpy as np

from benchmarks.measuring import (
    VERDICT_CODES,
    check_target,
    get_median,
    print_header,
    print_row,
    run_parts,
    time_command,
    time_process,
)
from benchmarks.runner import APPS, create_temporary_project
from tests.support.app_server import double_number, serve_app
from upgrade_pipeline.statistics.cache_shift import (
    MetricSample,
    compute_sample_size,
    has_shifted,
    select_sample_cases,
)

CALL_LATENCY_S = 0.2
CONCURRENCY = 64
SLEEPING_COMMAND = """
import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

const timestamps = [];
createInterface({ input: process.stdin })
  .on("line", (line) => {
    const { id, inputs } = JSON.parse(line);
    timestamps.push(Date.now() / 1000);
    setTimeout(() => {
      timestamps.push(Date.now() / 1000);
      console.log(JSON.stringify({ id, outputs: { answer: String(inputs.n * 2) } }));
    }, 200);
  })
  .on("close", () => writeFileSync(`${process.pid}.timestamps`, JSON.stringify(timestamps)));
"""
PASS_CHANCES = {
    "92% of cases always pass": lambda generator, count: generator.random(count) < 0.92,
    "90% pass, and some cases are flaky": lambda generator, count: generator.beta(1.8, 0.2, count),
    "Every call passes with chance 90%": lambda generator, count: np.full(count, 0.9),
}


def benchmark_worker(options):
    """Compare with the release that --reference-python has installed, if one is given."""
    interpreters = [sys.executable, *filter(None, [options.reference_python])]
    print_header("20,000 cases", "This checkout", "Reference", "Ratio")
    for kind, app in APPS.items():
        durations = {python: [] for python in interpreters}
        with create_temporary_project(20_000, app, concurrency=CONCURRENCY) as project:
            for _, python in product(range(options.rounds), interpreters):
                shutil.rmtree(project.root / ".upgrade-pipeline", ignore_errors=True)
                command = [python, "-m", "upgrade_pipeline", "run", "--full"]
                durations[python].append(time_process(command, project.root, VERDICT_CODES)[0])
        own_s, *reference = map(get_median, durations.values())
        cells = [f"{reference_s:.1f} s" for reference_s in reference]
        cells += [check_target(f"{own_s / s:.2f}×", own_s / s <= 1.1) for s in reference]
        print_row(kind, f"{own_s:.1f} s", *cells)


def time_command_target():
    target = {"command": ["node", "serve.mjs"]}
    with create_temporary_project(1000, target=target, concurrency=CONCURRENCY) as project:
        project.write_file("serve.mjs", SLEEPING_COMMAND)
        time_command(project.root, "run", "--full")
        paths = project.root.glob("*.timestamps")
        return [timestamp for path in paths for timestamp in json.loads(path.read_text())]


def time_http_target():
    timestamps = []

    async def answer_slowly(body):
        timestamps.append(time.monotonic())
        await asyncio.sleep(CALL_LATENCY_S)
        timestamps.append(time.monotonic())
        return double_number(body)

    with (
        serve_app(answer_slowly) as server,
        create_temporary_project(1000, target=server.url, concurrency=CONCURRENCY) as project,
    ):
        time_command(project.root, "run", "--full")
    return timestamps


def benchmark_waiting(options):
    ideal_s = 6000 * CALL_LATENCY_S / CONCURRENCY
    print_header("6,000 calls of 200 ms at concurrency 64", "Time", f"Over the ideal {ideal_s} s")
    for name, measure in (("Command", time_command_target), ("HTTP", time_http_target)):
        timestamps = measure()
        assert len(timestamps) == 2 * 6000
        duration_s = max(timestamps) - min(timestamps)
        ratio = duration_s / ideal_s
        print_row(name, f"{duration_s:.2f} s", check_target(f"{ratio:.3f}×", ratio <= 1.05))


def simulate_check(generator, chances, repeats, broken_share):
    """Return whether a fresh sample discards the cache, once `broken_share` of cases fail."""
    count = len(chances)
    passes = generator.random((count, repeats)) < chances[:, None]
    cached = dict(zip(map(str, range(count)), passes.astype(float).tolist(), strict=True))
    chances = chances * (generator.permutation(count) >= broken_share * count)
    sample_size = compute_sample_size(count * repeats, count * repeats)
    cases = select_sample_cases(cached, sample_size, int(generator.integers(2**32)))
    fresh = [(case, float(generator.random() < chances[int(case)])) for case in cases]
    # As in a run, the second metric is whether the call gave an answer.
    answered = MetricSample(dict.fromkeys(cached, [1.0] * repeats), [(c, 1.0) for c in cases])
    return has_shifted([MetricSample(cached, fresh), answered])


def benchmark_sample(options):
    generator = np.random.default_rng(0)
    print_header(
        f"{options.trials:,} runs each", "Cases × repeats", "Caught", "Good cache discarded"
    )
    for (name, draw), (count, repeats) in product(
        PASS_CHANCES.items(), [(100, 3), (300, 3), (300, 1)]
    ):
        caught, discarded = (
            np.mean(
                [
                    simulate_check(generator, draw(generator, count) * 1.0, repeats, broken_share)
                    for _ in range(options.trials)
                ]
            )
            for broken_share in (1 / 3, 0)
        )
        print_row(
            name,
            f"{count} × {repeats}",
            check_target(f"{caught:.1%}", caught >= 0.95),
            check_target(f"{discarded:.1%}", discarded < 0.02),
        )


PARTS = {"worker": benchmark_worker, "waiting": benchmark_waiting, "sample": benchmark_sample}

if __name__ == "__main__":
    run_parts(PARTS, __doc__, rounds=3, trials=600, reference_python="")
