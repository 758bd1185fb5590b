"""CLI behavior of the readers: a verdict, or exit code 2 before any paid call."""

import pytest

from tests.support.data_files import write_file
from tests.support.projects import Workspace


@pytest.mark.parametrize(
    ("workspace_options", "expected_message"),
    [
        ({"cases": 0}, "cases.jsonl is empty"),
        ({"slice_by": ["locale"]}, 'no case has "locale"'),
        ({"cases": [{"id": 1, "n": 1}, {"id": "1", "n": 2}]}, 'line 2: the id "1" is already used'),
    ],
)
def test_invalid_dataset_exits_2_before_any_call(tmp_path, workspace_options, expected_message):
    workspace = Workspace(tmp_path, **workspace_options)
    outcome = workspace.run_command("run")
    assert (outcome.code, workspace.drain_call_log()) == (2, [])
    assert expected_message in " ".join(outcome.err.split())


def test_missing_primary_metric_exits_2(tmp_path):
    path = write_file(tmp_path / "r.csv", "id,correct\n1,true\n2,false\n")
    outcome = Workspace(tmp_path).run_command("compare", path, path, "--primary", "corect")
    assert (outcome.code, "corect" in outcome.err, "correct" in outcome.err) == (2, True, True)


def test_spreadsheet_export_and_canonical_csv_produce_same_report(tmp_path):
    workspace = Workspace(tmp_path)
    rows = [
        (index, model, index % (9 if model == "old" else 3) > 0)
        for index in range(40)
        for model in ("old", "new")
    ]
    canonical_csv = "id,model,correct,score\n" + "".join(
        f"{index},{model},{int(passed)},{index / 40}\n" for index, model, passed in rows
    )
    spreadsheet_csv = "\ufeffResults\r\n\r\n ID ;Model;CORRECT;Score\r\n" + "".join(
        f"{index};{model};{str(passed).upper()};{index / 40}\r\n;;;\r\n".replace(".", ",")
        for index, model, passed in rows
    )
    options = ["--baseline", "old", "--candidate", "new", "--primary", "correct", "--json"]
    canonical_outcome, spreadsheet_outcome = (
        workspace.run_command("compare", write_file(tmp_path / "r.csv", text), *options)
        for text in (canonical_csv, spreadsheet_csv)
    )
    assert canonical_outcome.code == spreadsheet_outcome.code == 20
    assert canonical_outcome.json["candidates"] == spreadsheet_outcome.json["candidates"]
