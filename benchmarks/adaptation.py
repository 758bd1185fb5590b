"""Measures `adapt` on synthetic projects, with simulated models and a scripted proposer."""

import tempfile
from itertools import count
from pathlib import Path
from statistics import fmean

from benchmarks.measuring import check_target, print_header, print_row, run_parts
from tests.support.adaptation import (
    PROMPT,
    create_workspace,
    format_reply,
    propose_repair,
    run_adaptation,
)
from tests.support.provider import ProviderServer

# Each answer is an independent draw, whatever the prompt says. The new model's true loss equals the
# margin, where a false Ship is most likely.
NOISE_APP = """
import random

def run(inputs, model, prompt):
    rng = random.Random(f"SEED {model} {prompt} {inputs['n']}")
    is_correct = rng.random() < (0.8 if model == "old" else 0.78)
    return {"answer": str(inputs["n"] * 2 + (not is_correct))}
"""


def create_unhelpful_proposer():
    numbers = count()
    return lambda _: format_reply(PROMPT.strip(), f"Apply rule r{next(numbers)}.")


def measure_repair(_options):
    """Count the calls that repair a planted format regression."""
    print_header("Repeats", "Verdict", "Calls", "Calls of a full comparison", "Ratio")
    for repeats in (1, 3):
        with tempfile.TemporaryDirectory() as root, ProviderServer(propose_repair) as server:
            workspace = create_workspace(Path(root), server, cases=400, repeats=repeats)
            verdict = run_adaptation(workspace).verdict
            call_count = len(workspace.drain_call_log()) + len(server.calls)
        ratio = call_count / (full_count := 2 * 400 * repeats)
        print_row(
            repeats,
            check_target(verdict, verdict == "ship"),
            call_count,
            full_count,
            check_target(f"{ratio:.2f}", ratio < 3),
        )


def measure_noise(options):
    """Count false Ships where no prompt can help."""
    reports = []
    for seed in range(options.runs):
        app = NOISE_APP.replace("SEED", str(seed))
        with (
            tempfile.TemporaryDirectory() as root,
            ProviderServer(create_unhelpful_proposer()) as server,
        ):
            workspace = create_workspace(
                Path(root), server, cases=200, app=app, adaptation={"max_proposals": 3}
            )
            reports.append(run_adaptation(workspace))
    gains = [
        adaptation.selected.score - adaptation.original.score
        for report in reports
        if (adaptation := report.adaptation).prompt_path
    ]
    ship_count = sum(report.verdict == "ship" for report in reports)
    print_header("Runs", "Validation gain", "Mean gain", "Mean test delta", "Ship")
    print_row(
        len(reports),
        len(gains),
        f"{fmean(gains or [0]):+.3f}",
        f"{fmean(report.best.metrics[0].delta for report in reports):+.3f}",
        check_target(str(ship_count), ship_count <= 0.03 * len(reports)),
    )


if __name__ == "__main__":
    run_parts({"repair": measure_repair, "noise": measure_noise}, __doc__, runs=200)
