import pytest

from tests.support.data_files import (
    capture_usage_error,
    create_dataset_project,
    load_cases,
    write_file,
)
from upgrade_pipeline.datasets.cases.writing import add_case

NEW_CASE = {
    "id": "live/7",
    "inputs": {"question": 'é, "x"'},
    "outputs": {"answer": "no"},
    "tags": ["a"],
}
EXISTING_CONTENT = {
    "d.jsonl": '{"id":"q1","question":"a"}',
    "d.json": '{"cases": [\n  {"id": "q1", "question": "a"}\n]}\n',
    "d.yaml": "# Reviewed monthly.\ncases:\n  - id: q1\n    question: a\n",
    "d.csv": "\ufeffID;Question;Expected;Tags;Notes\r\nq1;a;b;;\r\n",
}


@pytest.mark.parametrize("file_name", EXISTING_CONTENT)
def test_add_case_appends_without_changing_existing_lines(tmp_path, file_name):
    path = write_file(tmp_path / file_name, EXISTING_CONTENT[file_name])
    assert add_case(create_dataset_project(path), NEW_CASE) == path
    existing_case, new_case = load_cases(path)
    assert (existing_case.id, new_case.id, new_case.inputs["question"]) == (
        "q1",
        "live/7",
        'é, "x"',
    )
    assert (new_case.reference, new_case.slices) == ({"answer": "no"}, ["a"])
    assert path.read_bytes().decode().startswith(EXISTING_CONTENT[file_name].removesuffix("\n]}\n"))
    assert "already in the dataset" in capture_usage_error(
        add_case, create_dataset_project(path), NEW_CASE
    )


def test_add_case_to_directory_creates_file_inside_directory(tmp_path):
    write_file(tmp_path / "cases/all.jsonl", EXISTING_CONTENT["d.jsonl"])
    path = add_case(create_dataset_project(tmp_path / "cases"), NEW_CASE | {"id": "../../up"})
    assert path == tmp_path / "cases/up.yaml"
    assert [case.id for case in load_cases(tmp_path / "cases")] == ["q1", "../../up"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"expect": {"decision": "refund"}}, "cannot hold this case"),
        ({"inputs": {"question": "=1+1"}}, "would be a formula"),
    ],
)
def test_add_case_rejects_case_that_csv_cannot_represent(tmp_path, overrides, expected):
    path = write_file(tmp_path / "d.csv", EXISTING_CONTENT["d.csv"])
    assert expected in capture_usage_error(
        add_case, create_dataset_project(path), NEW_CASE | overrides
    )
    assert path.read_bytes().decode() == EXISTING_CONTENT["d.csv"]
