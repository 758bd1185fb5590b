"""Replays recorded CRUXEval answers through an installed `upgrade-pipeline run`.

Usage: replay_cruxeval.py EXECUTABLE DATA_DIRECTORY PROJECT_DIRECTORY
"""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl

APP_SOURCE = """
import json
from pathlib import Path

RESULTS = json.loads((Path(__file__).parent / "results.json").read_text())

def run(inputs, model, prompt):
    return RESULTS[model][inputs["question"]]

def correct(outputs):
    return outputs["correct"]
"""
OLDER_MODEL, NEWER_MODEL = "gpt-3.5-turbo-0613", "gpt-4-0613"


def check_replay(executable: str, data_directory: Path, project_directory: Path) -> None:
    project_directory.mkdir()
    dataset_path = Path(shutil.copy(data_directory / "examples.jsonl", project_directory))
    examples = map(json.loads, dataset_path.read_text("utf-8").splitlines())
    questions = {example["id"]: example["inputs"]["question"] for example in examples}
    rows = pl.read_parquet(data_directory / "results.parquet").filter(repeat=0)
    results: dict[str, dict[str, dict[str, object]]] = {}
    for row in rows.iter_rows(named=True):
        outputs = {"answer": row["answer"] or "", "correct": row["correct"]}
        results.setdefault(row["model"], {})[questions[row["example_id"]]] = outputs
    (project_directory / "results.json").write_text(json.dumps(results))
    (project_directory / "app.py").write_text(APP_SOURCE)
    pass_rates = dict(rows.group_by("model").agg(pl.col("correct").mean()).rows())

    # The published pass rates differ by 20 points: an upgrade ships, and a downgrade does not.
    for baseline, candidate, expected_exit_codes in (
        (OLDER_MODEL, NEWER_MODEL, (0, 10)),
        (NEWER_MODEL, OLDER_MODEL, (20,)),
    ):
        config = {
            "dataset": dataset_path.name,
            "target": "app:run",
            "baseline": {"model": baseline},
            "candidate": {"model": candidate},
            "evaluators": ["app:correct"],
            "metrics": {"primary": "correct"},
            "repeats": 1,
        }
        (project_directory / "config.yaml").write_text(json.dumps(config))
        process = subprocess.run(
            [executable, "run", "--full", "--json"],
            cwd=project_directory,
            stdout=subprocess.PIPE,
            check=False,
        )
        if process.returncode not in expected_exit_codes:
            sys.exit(f"Exit code {process.returncode}, expected one of {expected_exit_codes}.")
        report = json.loads(process.stdout)
        delta = report["candidates"][0]["metrics"][0]["delta"]
        expected_delta = pass_rates[candidate] - pass_rates[baseline]
        if not math.isclose(delta, expected_delta, abs_tol=1e-9):
            sys.exit(f"The delta is {delta}, expected {expected_delta}.")
        print(f"{baseline} to {candidate}: {report['verdict']}, delta {delta:+.4f}")


if __name__ == "__main__":
    check_replay(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
