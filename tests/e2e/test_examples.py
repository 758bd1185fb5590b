"""Runs each example's README in a shell, command by command."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def shell_environment(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")


def run_readme_commands(directory):
    """Run the README commands in `directory`, and return their stdout and stderr."""
    blocks = re.findall(r"```sh\n(.*?)```", (directory / "README.md").read_text(), re.DOTALL)
    output = ""
    for line in "".join(blocks).splitlines():
        if line.startswith("cd "):
            directory /= line.removeprefix("cd ")
            continue
        process = subprocess.run(line, shell=True, cwd=directory, capture_output=True, text=True)
        expected_code = int(line.partition("# exit ")[2] or 0)
        assert process.returncode == expected_code, f"{line}\n{process.stdout}{process.stderr}"
        output += process.stdout + process.stderr
    return output


def load_reports(directory):
    return [
        json.loads(path.read_text()) for path in sorted(directory.glob("reports/*/report.json"))
    ]


@pytest.mark.parametrize(
    ("name", "expected_gates", "drifting_slice", "new_case_id"),
    [
        ("rag", {"gate_critical", "gate_flips"}, "warranty", "live-d20-141"),
        ("agent", {"gate_flips", "gate_max_cost_increase"}, "move", "live-d20-119"),
    ],
)
def test_readme_commands_cover_block_promotion_drift_and_next_release(
    tmp_path, name, expected_gates, drifting_slice, new_case_id
):
    root = shutil.copytree(EXAMPLES_DIRECTORY / name, tmp_path / name)
    output = run_readme_commands(root)

    _, blocked, _ = load_reports(root)
    assert {reason["code"] for reason in blocked["candidates"][0]["reasons"]} >= expected_gates
    assert f"Carried by: {drifting_slice} fell" in output
    assert "warning:" not in output

    clone = tmp_path / f"{name}-ci"
    uncached, fixed = load_reports(clone)
    candidate_calls = uncached["candidates"][0]["metrics"][0]["n"] * uncached["repeats"]
    assert uncached["calls"]["target"] == candidate_calls
    flips = fixed["candidates"][0]["flips"]
    assert [(flip["example_id"], flip["direction"]) for flip in flips] == [
        (new_case_id, "improved")
    ]
    assert json.loads((clone / "baseline/release.json").read_text())["release"] == "v3"


def test_typescript_example_ships_one_model_and_blocks_another(tmp_path):
    root = shutil.copytree(EXAMPLES_DIRECTORY / "typescript", tmp_path / "typescript")
    run_readme_commands(root)
    shipped, blocked = load_reports(root)
    assert (shipped["verdict"], blocked["verdict"]) == ("ship", "dont_ship")
    assert blocked["calls"]["cached"] > 0
    assert shipped["candidates"][0]["cost"]["change"] < 0


def test_traces_example_reverses_its_verdict_with_labels(tmp_path):
    root = shutil.copytree(EXAMPLES_DIRECTORY / "traces", tmp_path / "traces")
    run_readme_commands(root)
    (report,) = load_reports(root)
    primary = report["candidates"][0]["metrics"][0]
    assert (primary["label_count"], report["calls"]["target"]) == (40, 400)
    assert primary["ci"][1] < 0 < primary["uncorrected_delta"]
