"""Small on-disk projects, and helpers that run the command-line interface."""

import contextlib
import io
import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import yaml

from upgrade_pipeline.cli.app import main

# A model named "wrong-N" fails every Nth case. Each call appends a line to calls.log.
APP = """
from pathlib import Path

def run(inputs, model, prompt):
    with (Path(__file__).parent / "calls.log").open("a") as log:
        log.write(f"{model} {inputs['n']}\\n")
    wrong = model.startswith("wrong-") and inputs["n"] % int(model[6:]) == 0
    usage = {"input_tokens": 100, "output_tokens": 10}
    return {"answer": "no idea" if wrong else str(inputs["n"] * 2), "usage": usage}
"""


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_command(*arguments):
    """Run the CLI with `arguments` in this process, to avoid importing Dagster per test."""
    stdout, stderr, exit_code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
    return CommandResult(exit_code, stdout.getvalue(), stderr.getvalue())


def build_command_line(*arguments):
    return [sys.executable, "-m", "upgrade_pipeline", *map(str, arguments)]


def run_command_in_subprocess(*arguments, **options):
    process = subprocess.run(
        build_command_line(*arguments), capture_output=True, text=True, **options
    )
    return CommandResult(process.returncode, process.stdout, process.stderr)


def build_doubling_cases(case_count):
    return [
        {
            "id": f"q{n}",
            "inputs": {"n": n},
            "outputs": {"answer": str(n * 2)},
            "tags": ["odd" if n % 2 else "even"],
        }
        for n in range(case_count)
    ]


class Workspace:
    """A project whose app doubles numbers. Keyword arguments override its config keys."""

    def __init__(self, root: Path, cases=30, app=APP, **config):
        self.root = root
        self.config_path = root / "config.yaml"
        self.config = {
            "dataset": "cases.jsonl",
            "target": "app:run",
            "baseline": {"model": "old"},
            "candidate": {"model": "new"},
            "evaluators": ["exact_match"],
            "metrics": {"primary": "exact_match"},
        }
        self.update_config(**config)
        self.write_file("app.py", app)
        self.write_cases(build_doubling_cases(cases) if isinstance(cases, int) else cases)

    def write_file(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text))

    def write_cases(self, cases):
        self.write_file("cases.jsonl", "".join(json.dumps(case) + "\n" for case in cases))

    def update_config(self, **overrides):
        self.config |= overrides
        self.write_file("config.yaml", yaml.safe_dump(self.config))

    def run_command(self, *arguments):
        return run_command(*arguments, "--config", self.config_path)

    def drain_call_log(self):
        """Return the lines of calls.log, one per app call, and delete the file."""
        log = self.root / "calls.log"
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return lines

    def run_git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        argv = ["git", *identity, *arguments]
        return subprocess.check_output(argv, cwd=self.root, text=True).strip()

    def commit_all(self, message="Change the project"):
        if not (self.root / ".git").exists():
            self.run_git("init", "-q", "-b", "main")
            self.write_file(".gitignore", "calls.log\nreports/\n__pycache__/\n")
        self.run_git("add", "-A")
        self.run_git("commit", "-qm", message)
        return self.run_git("rev-parse", "HEAD")
