"""Measures the wall-clock time of each command as a process. Exits 1 if a target is missed."""

import tempfile

from benchmarks.measuring import (
    check_target,
    get_median,
    print_header,
    print_row,
    run_parts,
    time_command,
)
from benchmarks.runner import create_temporary_project
from tests.support.projects import build_doubling_cases

APP = """
def run(inputs, model, prompt):
    wrong = (inputs["n"] + len(model)) % 20 == 0
    return {"answer": "no idea" if wrong else str(inputs["n"] * 2)}
"""
SIGN_OFF_OPTIONS = ("--by", "benchmark", "--reason", "To time it")
COMMANDS = {
    "run --dry-run": (),
    "run": (),
    "run --full": (),
    "report": (),
    "report --format html": (),
    "report --format csv": (),
    "sql": ("select arm, avg(score) from scores group by arm",),
    "promote": SIGN_OFF_OPTIONS,
    "drift": (),
    "aa": (),
    "prune": (),
}


def print_timing_row(name, timings, limit_s):
    seconds = get_median(timings).seconds
    print_row(name, check_target(f"{seconds:.2f} s", seconds < limit_s), f"{limit_s} s")


def benchmark_startup(options):
    print_header("Command", "Time", "Limit")
    rounds = range(options.rounds)
    with tempfile.TemporaryDirectory() as directory:
        print_timing_row("`--help`", [time_command(directory, "--help") for _ in rounds], 0.5)
        print_timing_row(
            "`demo`", [time_command(directory, "demo", f"demo-{n}") for n in rounds], 5
        )


def benchmark_reruns(options):
    def time_reruns(name):
        workspace.write_cases(build_doubling_cases(2000))
        _, *timings = (time_command(workspace.root, "run", "--json") for _ in range(6))
        assert not any(timing.json["calls"]["target"] for timing in timings)
        print_timing_row(name, timings, 3)

    print_header("Unchanged rerun of 2,000 examples", "Time", "Limit")
    with create_temporary_project(0, APP) as workspace:
        time_reruns("In a new project")
        workspace.write_cases(build_doubling_cases(20))
        for number in range(options.stored):
            assert workspace.run_command("run", "--candidate-model", f"m{number}").code in (10, 20)
        time_reruns(f"After {options.stored:,} more comparisons")


def benchmark_all_commands(options):
    """Time COMMANDS in order: `run --full` completes `run`, and later commands read its results."""
    case_counts, columns = (300, 20_000), []
    for case_count in case_counts:
        with create_temporary_project(case_count, APP) as workspace:
            columns.append(
                [
                    time_command(workspace.root, *command.split(), *arguments)
                    for command, arguments in COMMANDS.items()
                ]
            )
    print_header("Command", *(f"{case_count:,} examples" for case_count in case_counts))
    for name, *timings in zip(COMMANDS, *columns, strict=True):
        print_row(
            f"`{name}`",
            *(f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB" for timing in timings),
        )


PARTS = {"start": benchmark_startup, "reruns": benchmark_reruns, "all": benchmark_all_commands}

if __name__ == "__main__":
    run_parts(PARTS, __doc__, rounds=5, stored=1000)
