import shutil

import polars as pl
import pytest

from tests.support.labels import build_results, fill_labels, get_primary, get_reasons
from tests.support.projects import Workspace, run_command


def test_labels_reverse_a_biased_verdict_and_every_report_shows_both_deltas(project):
    assert project.compare_results(build_results()).code == 0
    rows = project.export_rows(100)
    assert rows.columns == ["label_id", "example_id", "question", "answer", "label"]
    assert rows.height == 200
    assert 30 < rows[::2]["answer"].str.starts_with("It is").sum() < 70

    result = project.import_rows(fill_labels(rows))
    primary = get_primary(result)
    assert (result.code, primary["label_count"], primary["uncorrected_delta"]) == (20, 100, 0.05)
    assert primary["ci"][0] < -0.25 < primary["ci"][1]
    assert primary["baseline_error"] == {"bias": pytest.approx(0), "absolute_error": 0}
    assert primary["candidate_error"]["bias"] == pytest.approx(0.3, abs=0.1)
    for output_format in ("md", "html"):
        report = run_command("report", "--format", output_format).out
        assert "from +5.0 to −" in report
        assert "Bias of the metric" in report
    assert "People checked a sample" in run_command("report", "--format", "client").out
    query = "select model, count(*) as n from labels group by 1 order by 1"
    counts = run_command("sql", query, "--json").json
    assert counts == [{"model": "new", "n": 100}, {"model": "old", "n": 100}]


def test_equal_answers_are_never_exported_and_a_full_labelling_is_exact(project):
    project.compare_results(build_results(60, style="It is"))
    rows = project.export_rows(100)
    differing_ids = {f"q{n}" for n in range(60) if n % 10 < 3 and n % 20}
    assert set(rows["example_id"]) == differing_ids
    primary = get_primary(project.import_rows(fill_labels(rows)))
    assert primary["delta"] == -15 / 60
    assert primary["candidate_error"]["bias"] == pytest.approx(15 / 60, abs=0.05)
    result = run_command("label", "export", "--out", "more.csv")
    assert (result.code, "nothing to label" in result.err) == (2, True)


def test_sorted_half_filled_workbook_gives_the_result_of_the_clean_file(project):
    project.compare_results(build_results())
    rows = fill_labels(project.export_rows(60))
    rows = rows.filter(
        pl.col("example_id").is_in(rows["example_id"].unique().sort()[:30].implode())
    )
    words = pl.col("label").replace({"pass": " Yes", "fail": "FALSE"})
    workbook = rows.sort("answer").select(pl.col("label_id").alias("Label ID"), Label=words)
    workbook.write_excel("saved.xlsx")
    result = run_command("label", "import", "saved.xlsx", "--json")
    assert get_primary(result)["label_count"] == 30

    again = project.import_rows(rows)
    assert "Added 0 labels" in again.err
    assert get_primary(again) == get_primary(result)
    assert not set(project.export_rows(60)["label_id"]) & set(rows["label_id"])


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("label", "maybe", 'line 4: label is "maybe"'),
        ("label", "5", "from 0 to 1"),
        ("label_id", "h123", 'line 4: label_id "h123" is no answer'),
    ],
)
def test_invalid_cell_is_named_and_nothing_is_stored(project, column, cell, message):
    project.compare_results(build_results(40))
    rows = fill_labels(project.export_rows(5))
    rows[2, column] = cell
    result = project.import_rows(rows)
    assert (result.code, message in result.err) == (2, True)
    assert run_command("sql", "from labels", "--json").json == []


def test_export_keeps_formulas_as_text_and_refuses_to_overwrite_unimported_labels(project):
    project.compare_results(build_results(40, style="=cmd()"))
    rows = project.export_rows(5)
    assert rows["answer"].str.starts_with("'=cmd()").sum() == 5
    fill_labels(rows).write_csv(project.sheet)
    result = run_command("label", "export", "--out", project.sheet)
    assert (result.code, "Import the file first" in result.err) == (2, True)


def test_labels_survive_a_torn_write_and_a_deleted_store(project):
    project.compare_results(build_results())
    expected = get_primary(project.import_rows(fill_labels(project.export_rows(40))))
    path = project.root / "labels/human_labels.jsonl"
    assert "no idea" not in path.read_text()
    with path.open("a") as file:
        file.write('{"schema_version":1,"label_id":"h0')
    shutil.rmtree(project.root / ".upgrade-pipeline")
    assert get_primary(project.compare_results(build_results())) == expected
    result = project.import_rows(fill_labels(project.export_rows(10)))
    assert get_primary(result)["label_count"] == 50


def test_carried_labels_do_not_vouch_for_changed_answers(project):
    def build_version(broken_suffix):
        is_broken = (pl.col("model") == "new") & pl.col("example_id").str.ends_with(broken_suffix)
        answer = pl.when(is_broken).then(pl.lit("no idea")).otherwise("model")
        return build_results().with_columns(answer=answer, correct=True)

    project.compare_results(build_version("none"), "--margin", "-0.1")
    assert project.import_rows(fill_labels(project.export_rows(200))).code == 0

    result = project.compare_results(build_version("7"), "--margin", "-0.05")
    assert result.code == 10
    assert "labels_held_back" in get_reasons(result)
    rows = project.export_rows(15)
    assert set(rows["answer"]) == {"no idea"}
    primary = get_primary(project.import_rows(fill_labels(rows)))
    assert primary["label_count"] > 100
    assert primary["delta"] == pytest.approx(-0.1, abs=0.04)


def test_unrelated_comparison_ignores_stored_labels(project):
    project.compare_results(build_results())
    project.import_rows(fill_labels(project.export_rows(40)))
    result = project.compare_results(build_results(style="Its"))
    assert (result.code, get_primary(result)["label_count"]) == (0, None)


def test_run_uses_stored_labels_and_a_committed_label_file_keeps_the_cache(tmp_path):
    app = """
    def run(inputs, model, prompt):
        if model == "new" and inputs["n"] == 0:
            raise ValueError("crash")
        return {"answer": f"{model}: {inputs['n'] * 2}"}
    """
    metrics = {"primary": "contains"}
    workspace = Workspace(tmp_path, 40, app, evaluators=["contains"], metrics=metrics, repeats=2)
    workspace.commit_all()
    workspace.run_command("run", "--full")
    sheet = tmp_path / "reports/sheet.csv"
    assert workspace.run_command("label", "export", "--out", sheet).code == 0
    rows = pl.read_csv(sheet)
    assert rows.height == 79
    rows.with_columns(label=pl.col("answer").str.starts_with("old")).write_csv(sheet)
    imported = workspace.run_command("label", "import", sheet, "--json")
    assert (imported.code, get_primary(imported)["delta"]) == (20, -1)

    workspace.commit_all()
    rerun = workspace.run_command("run", "--full", "--json")
    assert (rerun.code, rerun.json["calls"]["target"]) == (20, 0)
    assert get_primary(rerun)["label_count"] == 40
