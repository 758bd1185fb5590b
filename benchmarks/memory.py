"""Peak memory and stored bytes with long texts. Exits 1 on a missed target.

The project is synthetic: 20,000 cases with 4 kB inputs, 2 arms and 3 repeats. Every answer is
different and incompressible, and the candidate changes the result of 2% of the cases.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.measuring import VERDICT_CODES, check_target, print_header, print_row, run_parts
from tests.support.projects import Workspace, build_command_line

MEGABYTE = 2**20
APP = """
import os

def run(inputs, model, prompt):
    is_wrong = inputs["n"] % 100 == (0 if model == "old" else 1)
    return {"answer": ("wrong " if is_wrong else "right ") + os.urandom(ANSWER_BYTES // 2).hex()}
"""
SIGNATURE = ("--by", "benchmark", "--reason", "Measuring memory")
STEPS = (
    ("`run --full`, first", ("run", "--full"), 600),
    ("`run --full`, cached", ("run", "--full"), 600),
    ("`report`", ("report",), 250),
    ("`report --format html`", ("report", "--format", "html"), 250),
    ("`promote`", ("promote", *SIGNATURE), 400),
    ("`drift`", ("drift",), 400),
)


def create_project(directory, case_count, answer_bytes):
    app = APP.replace("ANSWER_BYTES", str(answer_bytes))
    project = Workspace(Path(directory), [], app, evaluators=["contains"])
    project.update_config(metrics={"primary": "contains"})
    with (project.root / "cases.jsonl").open("w") as file:
        for n in range(case_count):
            inputs = {"n": n, "document": os.urandom(2000).hex()}
            print(
                json.dumps({"id": f"q{n}", "inputs": inputs, "outputs": {"answer": "right"}}),
                file=file,
            )
    return project


def measure_peak_megabytes(project, arguments):
    """Run a command, and return the peak resident memory of all its processes together."""
    command = build_command_line(*arguments)
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, cwd=project.root, stdout=output, stderr=subprocess.STDOUT)
        peak_bytes = 0
        while process.poll() is None:
            peak_bytes = max(peak_bytes, sum_resident_bytes(process))
            time.sleep(0.01)
        if process.returncode not in (*VERDICT_CODES, 3) or (
            process.returncode == 3 and arguments != ("drift",)
        ):
            output.seek(0)
            sys.exit(f"{arguments} exited {process.returncode}:\n{output.read()}")
    return peak_bytes / MEGABYTE


def sum_resident_bytes(process):
    try:
        return sum(
            member.memory_info().rss for member in [process, *process.children(recursive=True)]
        )
    except psutil.NoSuchProcess:
        return 0


def count_stored_megabytes(project):
    directories = (project.root / ".upgrade-pipeline", project.root / "reports")
    return (
        sum(path.stat().st_size for directory in directories for path in directory.rglob("*"))
        / MEGABYTE
    )


def measure_commands(options):
    print_header("Command", "Peak memory", "Target")
    with tempfile.TemporaryDirectory() as directory:
        project = create_project(directory, options.cases, 2000)
        stored_megabytes = []
        for label, arguments, limit in STEPS:
            peak = measure_peak_megabytes(project, arguments)
            print_row(label, check_target(f"{peak:.0f} MB", peak <= limit), f"{limit} MB")
            stored_megabytes.append(count_stored_megabytes(project))
    growth = stored_megabytes[1] - stored_megabytes[0]
    print_row("Stored by the cached run", check_target(f"{growth:.1f} MB", growth <= 20), "20 MB")


def measure_growth(options):
    """Compare 2 kB answers with 20 kB ones, on a quarter of the cases to bound the disk space."""
    peaks = []
    for answer_bytes in (2000, 20_000):
        with tempfile.TemporaryDirectory() as directory:
            project = create_project(directory, options.cases // 4, answer_bytes)
            peaks.append(measure_peak_megabytes(project, ("run", "--full")))
    ratio = peaks[1] / peaks[0]
    print_header("2 kB answers", "20 kB answers", "Ratio", "Target")
    print_row(
        *(f"{peak:.0f} MB" for peak in peaks), check_target(f"{ratio:.2f}×", ratio <= 1.25), "1.25×"
    )


if __name__ == "__main__":
    run_parts({"commands": measure_commands, "growth": measure_growth}, __doc__, cases=20_000)
