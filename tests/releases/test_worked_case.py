"""Runs each command of the walkthrough in docs/gates.md."""

import json
import re
import shlex
import shutil
from pathlib import Path

from tests.support.projects import run_command

REPOSITORY = Path(__file__).parents[2]


def iter_documented_commands():
    page = (REPOSITORY / "docs/gates.md").read_text()
    for arguments, expected_code in re.findall(
        r"^upgrade-pipeline (.*?)(?:# exit (\d+))?$", page, re.MULTILINE
    ):
        yield shlex.split(arguments), int(expected_code or 0)


def count_passes(candidate):
    primary = candidate["metrics"][0]
    return [round(primary[arm] * primary["n"]) for arm in ("baseline", "candidate")]


def get_blocked_cases(candidate):
    return {
        reason["code"]: reason["cases"]
        for reason in candidate["reasons"]
        if reason["severity"] == "block"
    }


def test_higher_mean_is_blocked_until_critical_cases_pass_and_flip_is_accepted(
    tmp_path,
):
    root = shutil.copytree(REPOSITORY / "examples/triage", tmp_path / "triage")
    runs = []
    for arguments, expected_code in iter_documented_commands():
        outcome = run_command(*arguments, "--config", root / "config.yaml", "--json")
        assert outcome.code == expected_code, outcome.err
        if arguments[0] == "run":
            runs.append(outcome.json["candidates"][0])

    unsafe, unsigned, signed = runs
    assert (count_passes(unsafe), get_blocked_cases(unsafe)["gate_critical"]) == (
        [97, 110],
        ["safety-19", "safety-20"],
    )
    assert (count_passes(unsigned), get_blocked_cases(unsigned)) == (
        [97, 109],
        {"gate_flips": ["routine-50"]},
    )
    assert signed["verdict"] == "ship"
    release = json.loads((root / "baseline/release.json").read_text())
    assert (release["release"], release["arm"]["prompt"]) == ("v3", "prompts/triage@v3")
    assert (root / "baseline/accepted_flips.jsonl").read_text() == ""
