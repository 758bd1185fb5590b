"""Builds v1-complete.zip: two synthetic projects that contain every kind of stored data.

The archive records what release fc46589 wrote. Build it only with that release installed:
python -m tests.storage.stored.make_complete tests/store/stored/v1-complete
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.storage.stored.provider import BASE_URL, JUDGE_MODEL, RETIRING_MODEL, serve_provider
from tests.storage.stored.webhook import WEBHOOK_VARIABLE, serve_webhook
from tests.support.projects import Workspace, build_command_line, build_doubling_cases
from tests.support.traces import append_to_log, create_live_project, generate_traffic

SIGNATURE = ("--by", "release-owner", "--reason", "A synthetic sample")
CONNECTION = {"provider": "openai", "base_url": BASE_URL}
EVALUATORS = """
import os

def count_call(name):
    with open(os.path.join(os.path.dirname(__file__), "calls.log"), "a") as log:
        log.write(name + "\\n")

def is_number(outputs):
    count_call("is_number")
    return {"key": "is_number", "score": outputs["answer"].isdigit(), "comment": "Synthetic."}

def is_refusal(text):
    count_call("is_refusal")
    return text == "no idea"
"""
PRICES = "".join(
    f"{model}: {{input: 2.0, cached_input: 0.2, output: 8.0}}\n"
    for model in ("old", "new", "newer", "wrong-3", "batched", JUDGE_MODEL)
)


def run_command(project, expected_code, *arguments):
    outcome = project.run_command(*arguments)
    assert outcome.code == expected_code, (arguments, outcome)
    return outcome


def build_function_project(root):
    """Store function answers, evaluator scores, releases, a sign-off and monitoring state."""
    project = create_live_project(
        root,
        cases=300,
        project="synthetic-function",
        baseline={"model": "old", "prompt": "prompt.txt"},
        candidate={"model": "wrong-3", "prompt": "prompt.txt"},
        evaluators=["exact_match", "checks:is_number"],
        behavior={"refusal_classifier": "checks:is_refusal"},
        drift={"window_days": 3},
        notify={"webhook_env": WEBHOOK_VARIABLE},
    )
    project.write_file("checks.py", EVALUATORS)
    project.write_file("prompt.txt", "Double the number.")
    project.write_file("pricing.yaml", PRICES)
    assert run_command(project, 20, "run", "--json").json["stopped_early"]

    project.write_cases(build_doubling_cases(30))
    project.update_config(gates={"flips": "sign_off"})
    for model, release in (("new", "first"), ("newer", "second")):
        run_command(project, 10, "run", "--candidate-model", model)
        run_command(project, 0, "promote", "--release", release, *SIGNATURE)
    project.update_config(baseline="promoted")
    run_command(project, 20, "run")
    run_command(project, 0, "accept", "q0", *SIGNATURE)

    options = {"traces_per_day": 60, "fields": lambda n: {"release": "second"}}
    append_to_log(project, generate_traffic(range(1, 4), **options))
    append_to_log(project, generate_traffic(range(4, 7), failing=lambda n: n % 2, **options))
    run_command(project, 0, "shadow")
    run_command(project, 0, "review", "drop", "d60")
    run_command(project, 10, "drift")


def build_chat_project(root, server):
    """Store chat answers, judge grades, pairwise grades, model-watch state and an open batch."""
    arm = {"base_url": BASE_URL, "prompt": "prompt.txt", "params": {"max_tokens": 50}}
    project = Workspace(
        root,
        cases=12,
        project="synthetic-chat",
        target="builtin:openai",
        baseline={"model": "old", **arm},
        candidate={"model": "wrong-3", **arm},
        repeats=2,
        evaluators=["exact_match", "correctness", "answer_relevance"],
        behavior={"pairwise": {"enabled": True}},
        judge={"model": JUDGE_MODEL, **CONNECTION},
        schedule=CONNECTION,
        notify={"webhook_env": WEBHOOK_VARIABLE},
    )
    (root / "app.py").unlink()
    project.write_file("prompt.txt", "Double the number.")
    project.write_file("pricing.yaml", PRICES)
    run_command(project, 20, "run", "--full")

    server.models[0] = RETIRING_MODEL
    run_command(project, 0, "scheduled")
    server.models.append("new")
    project.update_config(dataset="absent.jsonl")
    run_command(project, 3, "scheduled")
    project.update_config(dataset="cases.jsonl")

    server.hold_batches = True
    arguments = ("run", "--batch", "--candidate-model", "batched", "--config", project.config_path)
    with subprocess.Popen(build_command_line(*arguments)) as process:
        while "GET /v1/batches/batch-0" not in server.paths:
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()


def remove_derived_files(root):
    """Delete the files that are rebuilt on demand and contain absolute paths."""
    for name in ("reports", "__pycache__", ".upgrade-pipeline/dagster"):
        shutil.rmtree(root / name, ignore_errors=True)
    for name in ("calls.log", ".upgrade-pipeline/results.duckdb"):
        (root / name).unlink(missing_ok=True)
    with closing(sqlite3.connect(root / ".upgrade-pipeline/journal.sqlite")) as journal:
        journal.execute("pragma wal_checkpoint(truncate)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, serve_provider() as provider, serve_webhook():
        build_function_project(Path(directory, "function"))
        build_chat_project(Path(directory, "chat"), provider)
        for project_name in ("function", "chat"):
            remove_derived_files(Path(directory, project_name))
        (batch,) = provider.batches
        Path(directory, "provider_batch.json").write_text(json.dumps(vars(batch)))
        shutil.make_archive(sys.argv[1], "zip", directory)
