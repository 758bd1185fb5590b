"""Counts the calls of a judged comparison, relative to a full run that judges every answer.

The CLI runs an app that replays CRUXEval's recorded answers. The judge is a loopback server that
passes an answer if and only if its recorded grade is correct. Exits 1 if the target is missed.
"""

import json
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.measuring import (
    SHARED_DATA,
    check_target,
    exit_with_status,
    print_header,
    print_row,
    time_command,
)
from tests.support.judging import build_grade_json, build_judge_config, parse_judge_input
from tests.support.projects import Workspace
from tests.support.provider import ProviderServer

DATA_DIRECTORY = SHARED_DATA / "cruxeval_gpt"
MODEL_PAIRS = [
    ("gpt-3.5-turbo-0613", "gpt-4-0613"),
    ("gpt-4-0613", "gpt-3.5-turbo-0613"),
    ("gpt-4-0613", "gpt-4-turbo-2024-04-09"),
    ("gpt-4-turbo-2024-04-09", "gpt-4-0613"),
    ("gpt-4-0613", "gpt-4o"),
    ("gpt-4o", "gpt-4-0613"),
]
REPLAY_APP = """
import json
from pathlib import Path

ANSWERS = json.loads(Path("answers.json").read_text())

async def run(inputs, model, prompt):
    return {"answer": ANSWERS[model][inputs["id"]].pop()}
"""


def run_comparisons(model_pair, cases, recorded, server):
    """Yield the report of a run with early stopping, then that of a full run."""
    answers = {
        model: dict(recorded.filter(model=model).group_by("example_id").agg("answer").rows())
        for model in model_pair
    }
    config = {
        "baseline": {"model": model_pair[0]},
        "candidate": {"model": model_pair[1]},
        "concurrency": 32,
    }
    config |= {"evaluators": ["correctness"], "metrics": {"primary": "correctness"}}
    for options in ((), ("--full",)):
        with tempfile.TemporaryDirectory() as directory:
            workspace = Workspace(
                Path(directory), cases, REPLAY_APP, judge=build_judge_config(server), **config
            )
            workspace.write_file("answers.json", json.dumps(answers))
            yield time_command(directory, "run", "--json", *options).json


def main():
    if not DATA_DIRECTORY.exists():
        sys.exit(f"This needs {DATA_DIRECTORY}.")
    recorded = pl.read_parquet(DATA_DIRECTORY / "results.parquet").filter(pl.col("repeat") < 3)
    recorded = recorded.with_columns(pl.col("answer").fill_null(""))
    correct_answers = set(
        recorded.filter(pl.col("correct") == 1).select("example_id", "answer").rows()
    )
    cases = [
        json.loads(line)
        for line in (DATA_DIRECTORY / "examples.jsonl").read_text("utf-8").splitlines()
    ]
    cases = [case | {"inputs": {"id": case["id"]}} for case in cases]

    def grade_call(call):
        judge_input = parse_judge_input(call)
        return build_grade_json(
            "pass"
            if (judge_input["inputs"]["id"], judge_input["answer"]) in correct_answers
            else "fail"
        )

    print_header(
        "Baseline → candidate", "Verdict", "Judging once saves", "With early stopping, all calls"
    )
    counts = []
    with ProviderServer(grade_call) as server:
        for model_pair in MODEL_PAIRS:
            early_report, full_report = run_comparisons(model_pair, cases, recorded, server)
            answer_count, early_call_counts = full_report["calls"]["planned"], early_report["calls"]
            counts.append(
                (
                    answer_count,
                    full_report["calls"]["judge"],
                    early_call_counts["target"] + early_call_counts["judge"],
                )
            )
            _, judge_call_count, total_call_count = counts[-1]
            verdicts = " / ".join(dict.fromkeys((early_report["verdict"], full_report["verdict"])))
            print_row(
                " → ".join(model_pair),
                verdicts,
                f"{answer_count / judge_call_count:.2f}×",
                f"{2 * answer_count / total_call_count:.1f}×",
            )
    answer_count, judge_call_count, total_call_count = map(sum, zip(*counts, strict=True))
    overall_reduction = 2 * answer_count / total_call_count
    print_row(
        "All",
        "",
        f"{answer_count / judge_call_count:.2f}×",
        check_target(f"{overall_reduction:.1f}×", overall_reduction >= 5),
    )
    exit_with_status()


if __name__ == "__main__":
    main()
