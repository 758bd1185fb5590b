import json
import math

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data_files import capture_usage_error, write_file
from upgrade_pipeline.datasets.results.loading import read_recorded_results
from upgrade_pipeline.errors import UsageError

CANONICAL_CSV = """\
example_id,model,tags,correct,score,cost_usd,input_tokens
q1,old,a|b,true,0.85,0.002,1200
q2,old,,false,0.5,0.001,900
q1,new,a|b,true,1,0.003,1100
q2,new,,true,0.25,0.001,800
"""
SPREADSHEET_CSV = (
    "\ufeffResults for March;;;;;;\r\n\r\n"
    " Example ID;MODEL;Tags ;Correct;Score;Cost_USD;input_tokens\r\n"
    "q1;old;a|b;TRUE;0,85;0,002;1.200\r\n;;;;;;\r\n"
    "q2;old;;FALSE;0,5;0,001;900\r\n"
    "q1;new;b | a;True;1;0,003;1 100\r\n"
    "q2; new;;pass;25%;$0.001;800\r\n\r\n"
)


def read_results(*sources, baseline="old", candidate="new", **options):
    candidates = [candidate] if candidate else []
    return read_recorded_results(sources, baseline=baseline, candidates=candidates, **options)


def get_sorted_rows(recorded):
    frames = (recorded.results.cases, recorded.results.calls, recorded.results.scores)
    return [sorted(frame.rows(), key=repr) for frame in frames]


def get_score_rows(recorded, arm="candidate"):
    rows = recorded.results.scores.filter(arm=arm)
    return rows.select("example_id", "metric", "score", "status").sort("example_id").rows()


def test_all_formats_and_spreadsheet_export_match_canonical_csv(tmp_path):
    frame = pl.read_csv(CANONICAL_CSV.encode()).with_columns(pl.col("tags").str.split("|"))
    frame.write_parquet(tmp_path / "r.parquet")
    frame.write_ndjson(tmp_path / "r.jsonl")
    frame.write_json(tmp_path / "r.json")
    pl.read_csv(CANONICAL_CSV.encode()).write_excel(tmp_path / "r.xlsx")
    write_file(tmp_path / "saved.csv", SPREADSHEET_CSV)
    sources = [frame, *tmp_path.iterdir()]
    expected = read_results(write_file(tmp_path / "clean.csv", CANONICAL_CSV))
    assert expected.results.cases["slices"].to_list() == [["a", "b"], []]
    metric_types = expected.results.scores.select("metric", "pass_fail").unique()
    assert dict(metric_types.rows()) == {"correct": True, "score": False}
    for source in sources:
        assert get_sorted_rows(read_results(source)) == get_sorted_rows(expected)


def test_ids_are_paired_as_strings(tmp_path):
    baseline_path = write_file(
        tmp_path / "a.jsonl", [{"id": 1, "ok": 1}, {"id": 7, "ok": 1}, {"id": 2.0, "ok": 1}]
    )
    candidate_path = write_file(tmp_path / "b.csv", "id,ok\n1,1\n007,0\n2,1\ne\u0301,1\n")
    recorded = read_results(baseline_path, candidate_path, baseline=None, candidate=None)
    assert [arm.model for arm in recorded.arms] == ["a", "b"]
    calls = recorded.results.calls
    assert dict(calls["example_id"].value_counts().rows()) == {
        "1": 2,
        "2": 2,
        "7": 1,
        "007": 1,
        "é": 1,
    }
    assert recorded.results.cases.height == 5


def test_nan_blank_and_failed_rows_never_become_scores(tmp_path):
    rows = [
        {"id": "nan", "score": math.nan},
        {"id": "blank", "score": None, "error": ""},
        {"id": "failed", "score": 1.0, "error": "refused sk-abcdefghijklmnopqrstuvwx"},
        {"id": "fine", "score": 0.5, "error": False},
    ]
    path = write_file(tmp_path / "r.jsonl", rows)
    recorded = read_results(path, path)
    assert get_score_rows(recorded) == [
        ("blank", "score", None, "not_applicable"),
        ("fine", "score", 0.5, "scored"),
        ("nan", "score", None, "error"),
    ]
    failed = recorded.results.calls.filter(status="failed")
    assert failed.select("example_id", "error").unique().rows() == [
        ("failed", "refused [redacted]")
    ]


def test_case_slices_are_union_of_both_arms():
    baseline_frame = pl.DataFrame({"id": ["a"], "category": ["safety"], "pass_rate": [2 / 3]})
    candidate_frame = pl.DataFrame({"id": ["a"], "tags": [["x"]], "pass_rate": [1.0]})
    results = read_results(baseline_frame, candidate_frame).results
    assert results.cases["slices"].to_list() == [["safety", "x"]]
    assert results.scores["pass_fail"].all()


def test_requested_metric_matches_case_insensitively_and_ignores_invalid_columns():
    frame = pl.DataFrame({"id": ["a", "b", "c"], "f1": [1, 1, 0], "guess": ["1", "2", "x"]})
    assert read_results(frame, frame, metrics=["F1"]).results.scores[
        "metric"
    ].unique().to_list() == ["F1"]
    assert 'row 3: guess "x" is not a number' in capture_usage_error(
        read_results, frame, frame, metrics=["guess"]
    )


def test_recorded_answers_load_with_inputs_and_references():
    frame = pl.DataFrame({"id": [1], "question": ["2+2"], "expected": ["[4]"], "answer": ['"4"']})
    results = read_results(frame, frame).results
    assert json.loads(results.cases["reference"][0]) == {"answer": "[4]"}
    assert json.loads(results.cases["inputs"][0]) == {"question": "2+2"}
    assert json.loads(results.calls["output"][0]) == {"answer": '"4"'}


def test_changed_inputs_are_noted_and_refused_when_most_differ():
    frame = pl.DataFrame({"id": [1, 2, 3], "question": ["a", "b", "c"], "correct": 1})
    assert read_results(frame, frame.rename({"question": "input"})).notes == []
    (note,) = read_results(frame, frame.with_columns(question=pl.Series(["z", "b", "c"]))).notes
    assert 'other inputs under the same id in 1 case, such as "1"' in note
    with pytest.raises(UsageError, match="same id in 2 cases"):
        read_results(frame, frame.with_columns(pl.col("question").reverse()))


@pytest.mark.parametrize(
    ("search_text", "replacement", "expected"),
    [
        ("q2,new", "q1,new", 'line 5: the id "q1" already has a result at r.csv line 4'),
        ("q2,new", ",new", "line 5: this row has no id"),
        ("q2,new", "Total,new", 'line 5: "Total" is not a case'),
        ("q2,new", "q2,", "line 5: this row has no model"),
        ("q2,new", "q2,NEW", 'line 5: "NEW" is "new" elsewhere'),
        (",new,", ",newer,", 'no rows of the model "new". Did you mean "newer"?'),
        ("0.25", "about half", 'line 5: score "about half" is not a number'),
        ("0.003", '"1,234"', 'line 4: cost_usd "1,234" could be 1.234 or 1234'),
        ("0.003", "-1", "line 4: cost_usd is negative"),
        ("example_id", "name", "has no example_id or id column"),
        ("model", "engine", "has no model column"),
        ("input_tokens", "Score", 'two columns are named "score"'),
        (CANONICAL_CSV, "id,model,ok\n", "is empty"),
        (CANONICAL_CSV, "id,model,note\n1,old,a\n1,new,b\n", "has no metric"),
        (CANONICAL_CSV, "id,model,ok\n1,old,1\nq1,new,1\n", "No id is in both arms"),
        (
            CANONICAL_CSV,
            "id,model,repeat,ok\n1,old,0.5,1\n1,new,0,1\n",
            "line 2: repeat must be an int",
        ),
    ],
)
def test_invalid_results_error_reports_location_and_cause(
    tmp_path, monkeypatch, search_text, replacement, expected
):
    monkeypatch.chdir(tmp_path)
    assert expected in capture_usage_error(
        read_results,
        write_file(tmp_path / "r.csv", CANONICAL_CSV.replace(search_text, replacement)),
    )


def test_ambiguous_baseline_model_is_rejected(tmp_path):
    path = write_file(tmp_path / "r.csv", CANONICAL_CSV)
    assert "--baseline and --candidate" in capture_usage_error(
        read_results, path, baseline=None, candidate=None
    )
    assert "Name one with --baseline" in capture_usage_error(
        read_results, path, path, baseline=None
    )
    assert "compared with itself" in capture_usage_error(read_results, path, candidate="old")
    assert [arm.model for arm in read_results(path, baseline=None).arms] == ["old", "new"]


@given(
    st.data(),
    st.dictionaries(
        st.tuples(st.sampled_from(["1", "01", "a b", "é"]), st.integers(0, 2)),
        st.floats(0, 1),
        min_size=1,
    ),
)
def test_scores_round_trip_with_any_row_order_and_decimal_commas(
    tmp_path_factory, data, scores_by_key
):
    lines = [
        f"{case_id};{model};{repeat};{value!r}".replace(".", ",")
        for (case_id, repeat), value in scores_by_key.items()
        for model in ("old", "new")
    ]
    text = "\n".join(["id;model;repeat;score", *data.draw(st.permutations(lines))])
    recorded = read_results(write_file(tmp_path_factory.getbasetemp() / "any.csv", text))
    assert sorted((row[0], row[2]) for row in get_score_rows(recorded)) == sorted(
        (case_id, value) for (case_id, _), value in scores_by_key.items()
    )
