import json

import pytest

from upgrade_pipeline.config.schema.data import Columns
from upgrade_pipeline.datasets.cases.parsing import build_cases
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.tables import read_rows


@pytest.fixture
def read_case(tmp_path):
    def write_and_read(text, name="cases.csv", **columns):
        (tmp_path / name).write_text(text)
        (case,) = build_cases(read_rows(tmp_path / name), Columns(**columns))
        return case

    return write_and_read


@pytest.mark.parametrize(
    "column",
    [
        "reference",
        "ground_truth",
        "Correct Answers",
        "groundTruth",
        "gold_label",
        "Best Answer",
        "output",
        "expected_response",
        "answer_key",
    ],
)
def test_reference_column_is_the_expected_answer(read_case, column):
    case = read_case(f"question,{column}\nCapital?,Lima\n")
    assert (case.inputs, case.reference) == ({"question": "Capital?"}, {"answer": "Lima"})


def test_other_answer_columns_are_metadata(read_case):
    case = read_case("question,Incorrect Answers,response,reference\nCapital?,Quito,Cusco,Lima\n")
    assert (case.inputs, case.reference) == ({"question": "Capital?"}, {"answer": "Lima"})
    assert case.metadata == {"incorrect answers": "Quito", "response": "Cusco"}


def test_inputs_that_resemble_a_reference_are_kept(read_case):
    names = ["target_language", "order_reference", "answer_format", "expected_delivery_date"]
    assert list(read_case(f"{','.join(names)}\na,b,c,d\n").inputs) == names
    assert read_case("id,reference\n1,x\n", inputs=["reference"]).inputs == {"reference": "x"}


@pytest.mark.parametrize(
    ("column", "cell", "expected_reference"),
    [
        ("outputs.doc_ids", '["d1","d2"]', {"doc_ids": ["d1", "d2"]}),
        ("outputs.doc_ids", "['d1', 'd2']", {"doc_ids": ["d1", "d2"]}),
        ("expected", '["d1","d2"]', {"answer": ["d1", "d2"]}),
        ("expected", "[1, 2]", {"answer": "[1, 2]"}),
        ("expected_output", '{"city": "Lima"}', {"city": "Lima"}),
    ],
)
def test_json_cell_is_parsed(read_case, column, cell, expected_reference):
    quoted_cell = cell.replace('"', '""')
    assert read_case(f'question,{column}\nq,"{quoted_cell}"\n').reference == expected_reference


def test_json_string_in_a_typed_format_stays_text(read_case):
    row = json.dumps({"input": "q \ud83d", "expected": '["a"]'})
    case = read_case(row, "cases.jsonl")
    assert (case.inputs, case.reference) == ({"input": "q \ufffd"}, {"answer": '["a"]'})


def test_promptfoo_list_assertion_keeps_quoted_commas(read_case):
    case = read_case('q,__expected\nx,"not-contains-any:""1,000"", ""secret"",plain"\n')
    assert case.checks["assertions"][0]["value"] == ["1,000", "secret", "plain"]


def test_promptfoo_assertion_with_zero_weight_is_not_a_check(read_case):
    assertions = "[{type: contains, value: a, weight: 0}, {type: contains, value: b}]"
    case = read_case(f"- {{vars: {{q: x}}, options: {{}}, assert: {assertions}}}", "tests.yaml")
    assert [assertion["value"] for assertion in case.checks["assertions"]] == ["b"]


@pytest.mark.parametrize(
    ("document", "feature"),
    [
        ("- {vars: {q: x}, threshold: 0.5}", "threshold"),
        ("- {vars: {q: x}, options: {transform: output.trim()}}", "options.transform"),
        ("- {vars: {q: x}, providerOutput: y}", "providerOutput"),
        ("- {vars: {q: 'file://q.txt'}}", "file://"),
        ("- {vars: {q: [a, b]}}", "list"),
        (
            "- {vars: {q: x}, assert: [{type: equals, value: a, contextTransform: y}]}",
            "contextTransform",
        ),
        ("{defaultTest: {assert: [{type: is-json}]}, tests: [{vars: {q: x}}]}", "defaultTest"),
        ("{prompts: [p], tests: 'file://tests.csv'}", "tests"),
    ],
)
def test_unsupported_promptfoo_feature_is_named(read_case, document, feature):
    with pytest.raises(UsageError, match=rf"config\.yaml line 1: .*{feature}"):
        read_case(document, "config.yaml")


def test_spreadsheet_spellings_of_keys_and_numbers_are_read(read_case):
    case = read_case("question;Outputs.Doc Ids;expect.min_confidence\nq;d1;0,8\n")
    assert (case.reference, case.checks) == ({"doc_ids": "d1"}, {"expect": {"min_confidence": 0.8}})


def test_total_row_is_refused(read_case):
    with pytest.raises(UsageError, match='line 3: "Total" is not a case'):
        read_case("id,question,expected\nq1,2+2,4\nTotal,,4\n")
