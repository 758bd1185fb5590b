import csv
import io
import json
import math

import polars as pl
import pytest
import xlsxwriter
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data_files import capture_usage_error, write_file
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.tables import READERS_BY_SUFFIX, get_row_location, read_frame, read_rows

ROWS = [
    {"id": "007", "question": "One, two; three", "expected": "no"},
    {"id": "7", "question": 'A 5" nail', "expected": ""},
]
CANONICAL_CSV = 'id,question,expected\n007,"One, two; three",no\n7,"A 5"" nail",\n'
CSV_VARIANTS = {
    "clean": CANONICAL_CSV,
    "byte-order mark": "\ufeff" + CANONICAL_CSV,
    "CRLF": CANONICAL_CSV.replace("\n", "\r\n"),
    "CR": CANONICAL_CSV.replace("\n", "\r"),
    "semicolons": 'id;question;expected\n007;"One, two; three";no\n7;"A 5"" nail";\n',
    "tabs": 'id\tquestion\texpected\n007\tOne, two; three\tno\n7\t"A 5"" nail"\t\n',
    "blank rows": "\n" + CANONICAL_CSV.replace("no\n", "no\n\n,,\n   \n") + "\n\n",
    "title": "Golden set, March\n\n" + CANONICAL_CSV,
    "padded title": "Golden set,,\nExported,2026-03-01,\n,,\n" + CANONICAL_CSV,
    "separator hint": "sep=,\n" + CANONICAL_CSV,
    "other case": CANONICAL_CSV.replace("id,question,expected", " ID,Question ,EXPECTED"),
    "spaces after commas": 'id, question, expected\n007, "One, two; three", no\n7, A 5" nail,\n',
    "bare quote": CANONICAL_CSV.replace('"A 5"" nail"', 'A 5" nail'),
    "mixed line ends": CANONICAL_CSV.replace("no\n", "no\r").replace("expected\n", "expected\r\n"),
    "short row": CANONICAL_CSV.replace('nail",', 'nail"'),
    "trailing separators": CANONICAL_CSV.replace("\n", ",\n"),
    "index column": ',id,question,expected\n0,007,"One, two; three",no\n1,7,"A 5"" nail",\n',
    "repeated header": CANONICAL_CSV.replace("no\n", "no\nid,question,expected\n"),
}


def read_row_fields(path):
    return [row.fields for row in read_rows(path)]


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as workbook_file:
        for sheet_name, rows in sheets.items():
            sheet = workbook_file.add_worksheet(sheet_name)
            for index, cells in enumerate(rows):
                sheet.write_row(index, 0, cells)
            if sheet_name == "hidden":
                sheet.hide()
    return path


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_parse_to_same_rows(tmp_path, text):
    path = write_file(tmp_path / "t.csv", text)
    assert read_row_fields(path) == ROWS
    assert read_frame(path).to_dicts() == ROWS


@pytest.mark.parametrize("reader", [read_row_fields, read_frame])
@pytest.mark.parametrize(
    ("file_name", "content", "expected"),
    [
        ("t.csv", 'id,q\n1,"two\nlines"\n2,a,b\n', 'line 4: "b" is in a column with no name'),
        ("t.csv", 'id,q\n1,a\n2,"open\n3,b\n', "line 3: this row cannot be read"),
        ("t.csv", "id,q,a\n1,x,y\n2;x;y\n", "line 3: this row has one cell"),
        ("t.csv", "id,Q,q\n1,x,y\n", 'two columns are named "q"'),
        ("t.csv", "id,q\n1,café\n".encode("cp1252"), "line 2: this is not UTF-8"),
        ("t.csv", "id,q\n1,a\n".encode("utf-16"), "line 1: this is not UTF-8"),
        ("t.jsonl", '{"id": 1}\n\n{"id": 2,}\n', "line 3: this is not valid JSON"),
        ("t.jsonl", '{"id": 1}\n{"id": "tor', "line 2: this is not valid JSON"),
        ("t.jsonl", '{"id": 1}\n[2]\n', "line 2: a row must be an object"),
        ("t.jsonl", b'{"id": "a"}\n{"id": "caf\xe9"}\n', "line 2: this is not UTF-8"),
        ("t.json", '[\n{"id": 1},\n]', "line 3: this is not valid JSON"),
        ("t.yaml", "- id: 1\n- just text\n", "line 2: a row must be an object"),
        ("t.parquet", b"PAR1 truncated", "is corrupt"),
        ("t.xlsx", b"id,q\n", "is corrupt"),
        ("t.txt", "id,q\n", "Save the file as one of"),
    ],
)
def test_malformed_file_error_reports_location(tmp_path, reader, file_name, content, expected):
    message = capture_usage_error(reader, write_file(tmp_path / file_name, content))
    assert file_name in message
    assert expected in message


def test_row_location_accounts_for_titles_blank_rows_and_multiline_cells(tmp_path):
    path = write_file(tmp_path / "t.csv", 'Title\n\nid,q\n1,"a\nb"\n\n2,c\n')
    assert read_frame(path)["id"].to_list() == ["1", "2"]
    assert get_row_location(path, 1).endswith("t.csv line 7")


def test_column_first_present_in_last_row_is_preserved(tmp_path):
    rows = [{"id": n} for n in range(5000)] + [{"id": 5000, "error": "timed out"}]
    assert read_frame(write_file(tmp_path / "t.jsonl", rows))["error"][-1] == "timed out"


def test_jsonl_preserves_nan_date_strings_and_mixed_types(tmp_path):
    mixed_type_rows = [{"id": 1, "score": math.nan}, {"id": "007", "score": 0.5}]
    frame = read_frame(write_file(tmp_path / "t.jsonl", mixed_type_rows))
    assert frame["id"].to_list() == ["1", "007"]
    assert math.isnan(frame["score"][0])
    date_rows = [{"id": "2026-03-01"}, {"id": "2026-03-02", "answer": "2026-03-03"}]
    assert read_frame(write_file(tmp_path / "t.jsonl", date_rows)).row(1) == (
        "2026-03-02",
        "2026-03-03",
    )


def test_workbook_reads_single_visible_table(tmp_path):
    table = [["Golden set"], [], ["ID", "Question", "Expected"], ["007", "a", 12], [7, "b", True]]
    path = write_workbook(tmp_path / "t.xlsx", notes=[["Read me"]], cases=table, hidden=table)
    assert read_row_fields(path) == [
        {"id": "007", "question": "a", "expected": "12"},
        {"id": "7", "question": "b", "expected": "true"},
    ]
    assert get_row_location(path, 1).endswith("t.xlsx, sheet cases, row 5")
    assert "sheets a, b" in capture_usage_error(
        read_row_fields, write_workbook(path, a=table, b=table)
    )


CELL_STRATEGY = st.text(
    st.sampled_from("ab 0.,;|\t\n\"'#é名🙂=:-{["), max_size=8
) | st.sampled_from(["007", "no", "1.10", "2026-03-01", "null", "NA", "true", "1e3", "answer"])
TABLE_STRATEGY = st.lists(
    st.fixed_dictionaries({"question": CELL_STRATEGY, "expected": CELL_STRATEGY}), min_size=1
).map(lambda rows: [{"id": f"{n:03}", **row} for n, row in enumerate(rows)])


@given(TABLE_STRATEGY, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_delimited_table_round_trips_as_rows_and_frame(
    tmp_path_factory, rows, separator, line_ending, has_title
):
    text = io.StringIO()
    text.write(f"Golden set{line_ending}" * has_title)
    writer = csv.DictWriter(text, list(rows[0]), delimiter=separator, lineterminator=line_ending)
    writer.writeheader()
    writer.writerows(rows)
    path = write_file(tmp_path_factory.getbasetemp() / "any.csv", text.getvalue())
    assert read_row_fields(path) == read_frame(path).to_dicts() == rows


@given(TABLE_STRATEGY)
def test_typed_formats_round_trip_rows(tmp_path_factory, rows):
    directory = tmp_path_factory.getbasetemp()
    pl.DataFrame(rows).write_parquet(directory / "any.parquet")
    for path in (
        directory / "any.parquet",
        write_file(directory / "any.jsonl", rows),
        write_file(directory / "any.json", json.dumps({"cases": rows})),
        write_file(directory / "any.yaml", yaml.safe_dump(rows, allow_unicode=True)),
    ):
        assert read_row_fields(path) == read_frame(path).to_dicts() == rows


@pytest.mark.parametrize("suffix", READERS_BY_SUFFIX)
@given(content=st.binary(max_size=40) | st.lists(CELL_STRATEGY, max_size=10).map("".join))
def test_arbitrary_bytes_yield_rows_or_usage_error(tmp_path_factory, suffix, content):
    path = write_file(tmp_path_factory.getbasetemp() / f"noise{suffix}", content)
    try:
        rows = read_row_fields(path)
    except UsageError as error:
        assert path.name in str(error)
    else:
        assert read_frame(path).height == len([row for row in rows if row])
