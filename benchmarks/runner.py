"""Measures the runner's time and memory with the journal enabled. Exits 1 if a target is missed."""

import shutil
import sys
import tempfile
from contextlib import contextmanager
from importlib.metadata import version
from itertools import product
from pathlib import Path

from benchmarks.measuring import (
    check_target,
    get_median,
    print_header,
    print_row,
    run_parts,
    time_command,
    time_process,
)
from tests.support.projects import Workspace

CALLS_PER_CASE = 6
ZERO_LATENCY_APP = """
def run(inputs, model, prompt):
    return {"answer": str(inputs["n"] * 2)}
"""
APPS = {"sync": ZERO_LATENCY_APP, "async": ZERO_LATENCY_APP.replace("def", "async def")}
PEER_SCRIPT = Path(__file__).with_name("runner_peer.py")
MIN_SPEEDUP = {2_000: 1, 20_000: 3}


@contextmanager
def create_temporary_project(case_count, app=ZERO_LATENCY_APP, **config):
    with tempfile.TemporaryDirectory() as directory:
        yield Workspace(Path(directory), case_count, app, **config)


def time_uncached_run(workspace):
    shutil.rmtree(workspace.root / ".upgrade-pipeline", ignore_errors=True)
    timing = time_command(workspace.root, "run", "--full", "--json")
    assert timing.json["calls"]["target"] == timing.json["calls"]["planned"]
    return timing


def benchmark_against_peer(options):
    print(f"\nBeside pydantic-evals {version('pydantic-evals')}, at concurrency {options.width}.")
    print_header("Examples", "Target", "Ours", "Peer", "Faster by", "Our memory", "Peer's memory")
    for (case_count, min_speedup), (kind, app) in product(MIN_SPEEDUP.items(), APPS.items()):
        with create_temporary_project(case_count, app, concurrency=options.width) as workspace:
            peer_command = [sys.executable, PEER_SCRIPT, options.width]
            rounds = [
                (time_uncached_run(workspace), time_process(peer_command, workspace.root))
                for _ in range(options.rounds)
            ]
        our_timing, peer_timing = map(get_median, zip(*rounds, strict=True))
        assert peer_timing.json == case_count * CALLS_PER_CASE
        ratio, uses_less_memory = (
            peer_timing.seconds / our_timing.seconds,
            our_timing.megabytes < peer_timing.megabytes,
        )
        print_row(
            *(
                f"{case_count:,}",
                kind,
                f"{our_timing.seconds:.1f} s",
                f"{peer_timing.seconds:.1f} s",
            ),
            check_target(f"{ratio:.1f}×", ratio >= min_speedup),
            check_target(f"{our_timing.megabytes:.0f} MB", uses_less_memory or min_speedup == 1),
            f"{peer_timing.megabytes:.0f} MB",
        )


def benchmark_scaling(options):
    print_header("Target", "20,000 examples", "200,000 examples", "Ratio", "Memory")
    for kind, app in APPS.items():
        timings = []
        for case_count in (20_000, 200_000):
            with create_temporary_project(case_count, app, concurrency=options.width) as workspace:
                timings.append(time_uncached_run(workspace))
        small, large = timings
        ratio = large.seconds / small.seconds
        print_row(
            *(kind, f"{small.seconds:.1f} s", f"{large.seconds:.1f} s"),
            check_target(f"{ratio:.1f}×", ratio <= 12),
            check_target(f"{large.megabytes:,.0f} MB", large.megabytes < 2000),
        )


PARTS = {"peer": benchmark_against_peer, "scale": benchmark_scaling}

if __name__ == "__main__":
    run_parts(PARTS, __doc__, rounds=1, width=64)
