"""Shared benchmark helpers: Markdown tables, target checks and process timing."""

import argparse
import compileall
import json
import subprocess
import sys
import tempfile
import timeit
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.support.projects import build_command_line

REPOSITORY = Path(__file__).parents[1]
SHARED_DATA = REPOSITORY.parent / "shared" / "data"
VERDICT_CODES = (0, 10, 20)

_missed_targets = []


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def check_target(value_text, is_met):
    """Return `value_text` for a table cell. Unless `is_met`, mark it and make the
    benchmark exit 1.
    """
    if not is_met:
        _missed_targets.append(value_text)
    return value_text if is_met else f"{value_text} MISSED"


def exit_with_status():
    sys.exit(1 if _missed_targets else 0)


def run_parts(parts, description, **defaults):
    """Run the `parts` named on the command line, or all. Each of `defaults` becomes an option."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)
    exit_with_status()


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    stdout: str

    @property
    def json(self):
        return json.loads(self.stdout)


# A child inherits its parent's peak RSS, so launch it from a small intermediate process.
_MEASUREMENT_SCRIPT = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - began} {usage.ru_maxrss / 1024}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


def time_process(command, directory, expected_codes=(0,)):
    _compile_package()
    with tempfile.NamedTemporaryFile("r") as measurement_file:
        wrapped_command = [
            sys.executable,
            "-c",
            _MEASUREMENT_SCRIPT,
            measurement_file.name,
            *map(str, command),
        ]
        process = subprocess.run(wrapped_command, cwd=directory, capture_output=True, text=True)
        if process.returncode not in expected_codes:
            sys.exit(f"{command} exited {process.returncode}:\n{process.stderr}")
        return Timing(*map(float, measurement_file.read().split()), process.stdout)


def time_command(directory, *arguments, expected_codes=VERDICT_CODES):
    return time_process(build_command_line(*arguments), directory, expected_codes)


def measure_min_time(function, run_count=5):
    return min(timeit.repeat(function, number=1, repeat=run_count))


def get_median(timings):
    ordered = sorted(timings)
    return ordered[len(ordered) // 2]


@cache
def _compile_package():
    """Compile the package to bytecode, as pip does for the installed peer libraries."""
    for directory in ("upgrade_pipeline", "assets", "sensors"):
        for path in (REPOSITORY / directory).rglob("*.py"):
            if "templates" not in path.parts:
                compileall.compile_file(path, quiet=1)
