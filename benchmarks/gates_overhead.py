"""Measures the overhead of all gates on a comparison of 20,000 cases. The target is under 5%.

Run-to-run variance exceeds 5%, so the gates are timed within one comparison, relative to its
remaining time. Times are CPU seconds, excluding Python start-up.
"""

import contextlib
import io
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import polars as pl
import yaml

from benchmarks.measuring import check_target, exit_with_status, print_header, print_row
from upgrade_pipeline.cli.app import main as command
from upgrade_pipeline.decision import candidate
from upgrade_pipeline.project import load_project
from upgrade_pipeline.releases.promotion import promote_arm

CASE_COUNT, REPEAT_COUNT, SLICE_COUNT, ROUND_COUNT, MAX_OVERHEAD = 20_000, 3, 20, 5, 0.05
GATES = {
    "critical": ["slice-0"],
    "flips": "sign_off",
    "floors": {"*": 2},
    "max_drop": 0.02,
    "min_pass": 0.98,
    "slice_min_pass": {"*": 0.9},
    "min": {"correct": 0.8},
    "max_validation_failures": 0.02,
    "max_cost_increase": 0.2,
    "max_p95_increase": 0.2,
}
APP = """
import random

def run(inputs, model, prompt):
    right = inputs["n"] % 10 or random.random() < 0.7
    return {"answer": "yes" if right else "no", "valid": True}

def correct(outputs):
    return outputs["answer"] == "yes"
"""


def write_project(root: Path) -> None:
    """Write a project to `root` with 10% flaky cases, so that gates fail and list cases."""
    rng, number = np.random.default_rng(0), pl.int_range(CASE_COUNT)
    cases = pl.select(
        id="case-" + number.cast(str),
        n=number,
        category=pl.format("slice-{}", number % SLICE_COUNT),
    )
    cases.write_ndjson(root / "cases.jsonl")
    rows = cases.join(pl.DataFrame({"repeat": range(REPEAT_COUNT)}), how="cross")
    for name in ("old", "new"):
        flaky_passes = pl.Series(rng.random(len(rows)) < 0.7)
        rows.with_columns(
            correct=(pl.col("n") % 10 > 0) | flaky_passes,
            valid=True,
            cost_usd=0.001,
            latency_s=rng.random(len(rows)),
        ).drop("n").write_ndjson(root / f"{name}.jsonl")
    config = {"dataset": "cases.jsonl", "target": "app:run", "evaluators": ["app:correct"]}
    config |= {"baseline": {"model": "old"}, "candidate": {"model": "new"}}
    config |= {"metrics": {"primary": "correct"}, "gates": GATES}
    (root / "config.yaml").write_text(yaml.safe_dump(config))
    (root / "app.py").write_text(APP)


def time_gates(*arguments: str) -> tuple[float, float]:
    """Run the command `arguments`, and return the CPU seconds inside and outside the gates."""
    gate_durations_s, apply_gates = [], candidate.apply_gates

    def apply_gates_with_timing(*gate_arguments: object, **options: object) -> object:
        start = time.process_time()
        gated = apply_gates(*gate_arguments, **options)
        gate_durations_s.append(time.process_time() - start)
        assert len(gated.gates) == len(GATES)
        return gated

    start = time.process_time()
    with (
        patch.object(candidate, "apply_gates", apply_gates_with_timing),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.suppress(SystemExit),
    ):
        command(list(arguments))
    (gates_s,) = gate_durations_s
    return gates_s, time.process_time() - start - gates_s


def main() -> None:
    commands = {
        "compare, two files": ("compare", "old.jsonl", "new.jsonl"),
        "run, every call cached": ("run",),
        "compare, with a release": ("compare", "old.jsonl", "new.jsonl"),
    }
    print_header("20,000 cases, all ten gates", "Gates", "The rest", "Added")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_project(Path(directory))
        for name, arguments in commands.items():
            time_gates(*arguments)  # Warm-up: imports modules and fills the journal.
            if name.endswith("release"):
                project = load_project(Path("config.yaml"))
                promote_arm(project, by="benchmark", reason="To check against", arm="baseline")
            rounds = [time_gates(*arguments) for _ in range(ROUND_COUNT)]
            gates_s, other_s = map(median, zip(*rounds, strict=True))
            overhead_text = check_target(
                f"{gates_s / other_s:.1%}", gates_s / other_s < MAX_OVERHEAD
            )
            print_row(name, f"{gates_s:.3f} s", f"{other_s:.2f} s", overhead_text)
    exit_with_status()


if __name__ == "__main__":
    main()
