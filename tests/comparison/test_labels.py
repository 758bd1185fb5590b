import polars as pl
import pytest

import upgrade_pipeline
from benchmarks.labels import load_evouna
from tests.support.labels import LabelProject, build_results, fill_labels, get_primary, get_reasons
from tests.support.projects import run_command
from upgrade_pipeline.errors import UsageError

RESULTS = build_results()


def select_labels(count, results=RESULTS):
    ids = results["example_id"].unique().sort().sample(count, seed=1)
    rows = results.filter(pl.col("example_id").is_in(ids.implode()))
    return fill_labels(rows).select("example_id", "model", "label")


def compare_labelled(labels, results=RESULTS, **options):
    options = {"baseline": "old", "candidate": "new"} | options
    return upgrade_pipeline.compare(results, labels=labels, **options)


def test_command_and_api_agree_and_the_file_applies_to_one_comparison(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project, labels = LabelProject(tmp_path), select_labels(100)
    labels.write_csv("human.csv")
    result = project.compare_results(RESULTS, "--labels", "human.csv")
    assert result.code == 20
    assert tuple(get_primary(result)["ci"]) == compare_labelled(labels).best.metrics[0].ci
    assert len(run_command("sql", "from labels", "--json").json) == 200
    extended = project.import_rows(fill_labels(project.export_rows(10)))
    assert get_primary(extended)["label_count"] == 110


def test_results_without_answers_and_in_any_order_give_the_same_estimate():
    expected = compare_labelled(select_labels(100)).best.metrics[0]
    results = RESULTS.drop("answer", "question").reverse()
    assert compare_labelled(select_labels(100).reverse(), results).best.metrics[0] == expected


def test_every_answer_labelled_gives_the_plain_result_on_the_labels():
    corrected = compare_labelled(select_labels(400)).best.metrics[0]
    plain = compare_labelled(None, fill_labels(RESULTS).drop("correct")).best.metrics[0]
    for name in ("baseline", "candidate", "delta", "ci"):
        assert getattr(corrected, name) == pytest.approx(getattr(plain, name))


def test_few_labels_are_inconclusive_and_the_advised_count_settles_it():
    results = RESULTS.with_columns(answer="model", correct=True)
    best = compare_labelled(select_labels(20, results), results, margin=-0.05).best
    assert (best.is_safe, best.advice.helps) == (False, "labels")
    labels = select_labels(20 + best.advice.more_labels, results)
    assert labels.height < results.height
    assert compare_labelled(labels, results, margin=-0.05).verdict == "ship"


@pytest.mark.parametrize("mode", ["upgrade", "regression"])
def test_few_labels_do_not_lift_a_block_that_they_agree_with(mode):
    results = fill_labels(RESULTS).drop("correct").rename({"label": "correct"})
    assert compare_labelled(select_labels(5), results, mode=mode).verdict == "dont_ship"


def test_unlabelled_candidate_cannot_win_on_the_automatic_metric():
    other = build_results(style="Surely").filter(model="new").with_columns(model=pl.lit("other"))
    results = pl.concat([RESULTS, other])
    report = compare_labelled(select_labels(100), results, candidate=["new", "other"])
    assert [candidate.is_safe for candidate in report.candidates] == [False, False]


def test_missing_calls_count_against_the_corrected_verdict():
    results = RESULTS.with_columns(answer="model", correct=True)
    labels = select_labels(400, results)
    assert compare_labelled(labels, results).verdict == "ship"
    is_lost = (pl.col("model") == "new") & pl.col("example_id").str.ends_with("7")
    assert compare_labelled(labels, results.filter(~is_lost)).verdict == "incomplete"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": pl.lit("third")}, "no label is for an answer of old, new"),
        ({"example_id": pl.lit("q9999")}, 'row 1: the results have no example "q9999"'),
        ({"model": pl.lit("old")}, "no example has a label in both"),
        ({"label": None}, "no row has a label"),
    ],
)
def test_unusable_labels_are_an_error(change, message):
    with pytest.raises(UsageError, match=message):
        compare_labelled(select_labels(10).with_columns(**change))


@pytest.mark.slow
def test_people_on_evouna_stop_a_switch_that_lexical_match_advises(
    shared_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rows = load_evouna().with_columns(pl.col("model").replace({"chatgpt": "old", "fid": "new"}))
    project = LabelProject(tmp_path)
    uncorrected = project.compare_results(rows.drop("correct", "expected"))
    assert get_reasons(uncorrected).keys() & {"primary_holds", "primary_better"}

    people = rows.select("example_id", text=pl.col("answer").str.strip_chars(), label="correct")
    text = pl.col("answer").fill_null("").str.strip_chars()
    sheet = project.export_rows(100).drop("label").with_columns(text=text)
    result = project.import_rows(sheet.join(people, ["example_id", "text"]))
    primary = get_primary(result)
    assert primary["uncorrected_delta"] == pytest.approx(0.0126, abs=1e-4)
    assert primary["ci"][0] < -0.0401 < primary["ci"][1]
    assert not get_reasons(result).keys() & {"primary_holds", "primary_better"}
