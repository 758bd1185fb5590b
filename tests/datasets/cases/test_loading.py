import json

import polars as pl
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data_files import (
    capture_usage_error,
    create_dataset_project,
    load_cases,
    load_project_dataset,
    write_file,
)
from upgrade_pipeline.domain.case import build_cases_frame, compute_dataset_version

NESTED_ROWS = [
    {"id": "007", "inputs": {"question": "a"}, "outputs": {"answer": "no"}, "tags": ["x", "y"]},
    {"id": 7, "inputs": {"question": "b"}, "outputs": {"answer": "1.10"}, "cluster": "doc"},
]
GOLDEN_ROW = {
    "id": "g1",
    "slice": "tier1/en",
    "input": {"request": "refund"},
    "expect": {"decision": "approve", "urgent": True, "min_confidence": 0.8},
    "must_not": {"decision": "auto_resolve"},
}


def load_dataset_version(path):
    return compute_dataset_version(build_cases_frame(load_cases(path)))


def test_dataset_version_is_independent_of_file_format(tmp_path):
    table = "ID;Question;Expected;Tags;Cluster\r\n7;b;1.10;;doc\r\n007;a;no;y|x;\r\n"
    pl.read_csv(table.encode(), separator=";", infer_schema=False).write_excel(tmp_path / "d.xlsx")
    pl.DataFrame([row | {"id": str(row["id"])} for row in NESTED_ROWS]).write_parquet(
        tmp_path / "d.parquet"
    )
    write_file(tmp_path / "cases/a.json", json.dumps(NESTED_ROWS[0]))
    write_file(tmp_path / "cases/deeper/b.yml", yaml.safe_dump(NESTED_ROWS[1]))
    write_file(tmp_path / "cases/README.md", "Not a case.")
    write_file(tmp_path / "cases/.drafts/c.json", "{")
    yaml_text = (
        "- {id: 007, question: a, answer: no, tags: [x, y]}\n"
        "- {id: 7, question: b, answer: 1.10, cluster: doc}"
    )
    paths = [
        write_file(tmp_path / "d.json", json.dumps(NESTED_ROWS)),
        write_file(tmp_path / "d.yaml", yaml_text),
        write_file(tmp_path / "d.csv", "\ufeffGolden set\r\n" + table),
        write_file(tmp_path / "d.tsv", table.replace(";", "\t")),
        *(tmp_path / name for name in ("d.xlsx", "d.parquet", "cases")),
    ]
    assert {load_dataset_version(path) for path in paths} == {
        load_dataset_version(write_file(tmp_path / "d.jsonl", NESTED_ROWS))
    }


def test_golden_case_parses_identically_from_jsonl_and_csv(tmp_path):
    table = (
        "id,slice,request,expect.decision,expect.urgent,expect.min_confidence,must_not\n"
        'g1,tier1/en,refund,approve,TRUE,0.8,"{""decision"": ""auto_resolve""}"\n'
    )
    for path in (
        write_file(tmp_path / "d.jsonl", [GOLDEN_ROW]),
        write_file(tmp_path / "d.csv", table),
    ):
        (case,) = load_cases(path)
        assert (case.inputs, case.slices) == ({"request": "refund"}, ["tier1/en"])
        assert case.checks == {"expect": GOLDEN_ROW["expect"], "must_not": GOLDEN_ROW["must_not"]}


def test_parquet_null_padding_does_not_add_checks(tmp_path):
    other_row = {"id": "g2", "input": {"note": "hi"}, "expect": {"route": "human"}}
    pl.read_ndjson(write_file(tmp_path / "d.jsonl", [GOLDEN_ROW, other_row])).write_parquet(
        tmp_path / "d.parquet"
    )
    assert load_dataset_version(tmp_path / "d.parquet") == load_dataset_version(
        tmp_path / "d.jsonl"
    )


def test_conversation_input_is_stored_as_messages(tmp_path):
    messages = [{"role": role, "content": "hi"} for role in ("user", "assistant", "user")]
    pl.DataFrame({"messages": [json.dumps(messages)]}).write_csv(tmp_path / "d.csv")
    rows = [{"input": messages}, {"messages": messages}, {"inputs": {"messages": messages}}]
    cases = [*load_cases(write_file(tmp_path / "d.jsonl", rows)), *load_cases(tmp_path / "d.csv")]
    assert [case.inputs for case in cases] == [{"messages": messages}] * 4


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("d.jsonl", "", "d.jsonl is empty"),
        ("d.csv", "id,question\n", "d.csv is empty"),
        ("d.yaml", "cases: []", "d.yaml is empty"),
        ("d.jsonl", [{"id": "a", "expected": "x"}], "line 1: this case has no inputs"),
        ("d.jsonl", [GOLDEN_ROW | {"expect": "approve"}], 'line 1: "expect" must be an object'),
        ("d.jsonl", [GOLDEN_ROW | {"expect": {"min_confidence": "high"}}], "Give a number"),
        ("d.jsonl", [{"inputs": {"q": 1}, "mustnot": {"a": 1}}], 'Did you mean "must_not"?'),
        ("d.jsonl", [{"id": ["a"], "q": 1}], "line 1: an id, tag or cluster must be text"),
        ("d.jsonl", [{"q": 2**70}], "line 1: a value cannot be stored"),
    ],
)
def test_invalid_dataset_error_reports_location_and_cause(tmp_path, name, content, expected):
    assert expected in capture_usage_error(load_cases, write_file(tmp_path / name, content))


def test_duplicate_id_error_reports_both_lines(tmp_path):
    rows = [{"id": 1, "q": "a"}, {"id": "01", "q": "b"}, {"id": " 1", "q": "c"}]
    message = capture_usage_error(load_cases, write_file(tmp_path / "d.jsonl", rows))
    assert 'd.jsonl line 3: the id "1" is already used at' in message
    assert "d.jsonl line 1" in message


@given(st.data(), st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1))
def test_generated_ids_are_unique_and_independent_of_row_order(tmp_path_factory, data, pairs):
    def load_hashes_by_id(pairs):
        rows = [{"question": question, "expected": answer} for question, answer in pairs]
        cases = load_cases(write_file(tmp_path_factory.getbasetemp() / "ids.jsonl", rows))
        return {case.id: case.content_hash for case in cases}

    assert len(load_hashes_by_id(pairs)) == len(pairs)
    assert load_hashes_by_id(data.draw(st.permutations(pairs))) == load_hashes_by_id(pairs)


def test_column_mapping_assigns_roles_and_moves_unmapped_columns_to_metadata(tmp_path):
    path = write_file(
        tmp_path / "d.csv", "Ticket,Body,Resolution,Area,Notes\nT1,help,refund,a|b,hard\n"
    )
    columns = {"id": "ticket", "inputs": ["Body"], "expected": "Resolution", "tags": "area"}
    (case,) = load_cases(path, columns=columns)
    assert (case.id, case.inputs, case.slices) == ("T1", {"Body": "help"}, ["a", "b"])
    assert (case.reference, case.metadata) == ({"answer": "refund"}, {"notes": "hard"})
    message = capture_usage_error(load_cases, path, columns={"expected": "resolutoin"})
    assert 'columns.expected: the dataset has no column "resolutoin". Did you mean' in message


def test_slice_by_reads_metadata_inputs_and_nested_fields(tmp_path):
    rows = [
        {"inputs": {"user": {"tier": 1}}, "metadata": {"locale": "de"}, "tags": ["a"]},
        {"inputs": {"locale": "en"}},
    ]
    path = write_file(tmp_path / "d.jsonl", rows)
    dataset = load_project_dataset(create_dataset_project(path, slice_by=["locale", "user.tier"]))
    assert [case.slices for case in dataset.cases] == [
        ["a", "locale=de", "user.tier=1"],
        ["locale=en"],
    ]
    assert dataset.notes == ['No "user.tier" to slice by in 1 case.']
    assert 'Did you mean "locale"?' in capture_usage_error(load_cases, path, slice_by=["local"])
    assert "is an object" in capture_usage_error(load_cases, path, slice_by=["user"])


@pytest.mark.parametrize("limit", [float("nan"), float("inf"), "high"])
def test_non_finite_min_confidence_is_rejected(tmp_path, limit):
    rows = [{"input": {"request": "a"}, "expect": {"min_confidence": limit}}]
    assert "line 1: min_confidence is" in capture_usage_error(
        load_cases, write_file(tmp_path / "a.jsonl", rows)
    )
