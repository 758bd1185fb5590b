"""SQL views, corruption handling, format versions and pruning of the store."""

import json
import shutil
import sqlite3
import subprocess
import sys

import duckdb
import pytest

from tests.support.projects import Workspace
from tests.support.runs import run_workspace
from upgrade_pipeline.errors import NoVerdictError, UsageError

VIEWS = [
    "calls",
    "scores",
    "comparisons",
    "metric_results",
    "slice_results",
    "flips",
    "baselines",
    "drift_signals",
]
MEAN_SCORES_QUERY = """
    select arm, avg(score) from (
        select arm, example_id, avg(score) as score from scores group by all
    ) group by arm order by arm
"""


@pytest.fixture
def project(tmp_path):
    return Workspace(tmp_path / "it's [here]", cases=20, candidate={"model": "wrong-4"})


def get_store_directory(project):
    return project.root / ".upgrade-pipeline"


def query_database(project, query):
    with duckdb.connect(
        get_store_directory(project) / "results.duckdb", read_only=True
    ) as connection:
        return connection.execute(query).fetchall()


def test_duckdb_views_match_report_values(project):
    report = run_workspace(project)
    metric = report.best.metrics[0]
    assert query_database(project, MEAN_SCORES_QUERY) == [
        ("baseline", metric.baseline),
        ("candidate", metric.candidate),
    ]
    assert query_database(project, "select delta, ci_low, ci_high from metric_results") == [
        (metric.delta, *metric.ci)
    ]
    assert query_database(project, "select comparison_id, verdict from comparisons") == [
        (report.comparison_id, "dont_ship")
    ]
    counts = {view: query_database(project, f"select count(*) from {view}")[0][0] for view in VIEWS}
    assert list(counts.values()) == [120, 120, 1, 1, 2, 5, 0, 0]


def test_all_views_return_no_rows_for_empty_project(project):
    for view in VIEWS:
        assert project.run_command("sql", f"from {view}", "--json").json == []


def test_sql_prints_json_csv_and_table_and_reports_invalid_query(project):
    query = "select '=1+1' as text, 1.5 as number, 'nan'::double as odd, to_timestamp(0) as at"
    assert project.run_command("sql", query, "--json").json == [
        {"text": "=1+1", "number": 1.5, "odd": None, "at": "1970-01-01 00:00:00+00:00"}
    ]
    assert project.run_command("sql", query, "--csv").out.splitlines()[1].startswith("'=1+1,1.5,")
    assert project.run_command("sql", "select 1 as a where false", "--csv").out == "a\n"
    assert "=1+1" in project.run_command("sql", query).out
    error_outcome = project.run_command("sql", "from nowhere")
    assert (error_outcome.code, "metric_results" in error_outcome.err) == (2, True)


def test_run_and_sql_succeed_while_database_is_locked(project):
    run_workspace(project)
    (get_store_directory(project) / "results.stamp").unlink()
    lock_script = (
        "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); input();"
        "print(db.execute('select count(*) from comparisons').fetchall()[0][0])"
    )
    command = [sys.executable, "-c", lock_script, get_store_directory(project) / "results.duckdb"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as lock_process:
        lock_process.stdout.readline()
        run_workspace(project, candidate_model="other")
        rows = project.run_command("sql", "select count(*) as n from comparisons", "--json").json
        assert lock_process.communicate("\n")[0].strip() == "2"
    assert rows == [{"n": 2}]


def test_views_refresh_after_project_directory_moves(project, tmp_path):
    run_workspace(project)
    shutil.move(project.root, tmp_path / "moved")
    moved_workspace = Workspace(tmp_path / "moved", cases=20, candidate={"model": "wrong-4"})
    assert moved_workspace.run_command("report", "--format", "json").json["verdict"] == "dont_ship"
    assert query_database(moved_workspace, "select count(*) from calls") == [(120,)]


@pytest.mark.parametrize("command", [("report", "--format", "csv"), ("sql", "from calls")])
def test_truncated_parquet_error_reports_file_name(project, command):
    report = run_workspace(project)
    partition_path = (
        get_store_directory(project) / "tables" / "calls" / f"{report.comparison_id}.parquet"
    )
    partition_path.write_bytes(partition_path.read_bytes()[:200])
    outcome = project.run_command(*command)
    assert (outcome.code, outcome.out) == (3, "")
    assert partition_path.name in outcome.err
    assert run_workspace(project).verdict == "dont_ship"


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: data.replace(b"no idea", b"16     "),
        lambda data: data[: len(data) // 2],
        lambda data: b"not a database" * 100,
    ],
    ids=["changed answer", "truncated", "overwritten"],
)
def test_corrupt_journal_raises_no_verdict_error(project, corrupt_bytes):
    run_workspace(project)
    journal = get_store_directory(project) / "journal.sqlite"
    journal.write_bytes(corrupt_bytes(journal.read_bytes()))
    with pytest.raises(NoVerdictError, match=r"journal\.sqlite is corrupt"):
        run_workspace(project)


def test_newer_format_versions_are_rejected(project):
    report = run_workspace(project)
    with sqlite3.connect(get_store_directory(project) / "journal.sqlite") as journal:
        journal.execute("pragma user_version = 99")
    with pytest.raises(UsageError, match="Upgrade upgrade-pipeline"):
        run_workspace(project)
    report_path = (
        get_store_directory(project) / "comparisons" / report.comparison_id / "report.json"
    )
    report_path.write_text(json.dumps({"schema_version": 99}))
    assert "format version 99" in project.run_command("report").err
    (get_store_directory(project) / "format_version").write_text("98")
    assert "format version 98" in project.run_command("sql", "from calls").err


class TestPrune:
    def test_deletes_old_data_and_retains_promoted_baseline(self, project):
        promoted = run_workspace(project, candidate_model="good")
        assert project.run_command("promote", "--by", "owner", "--reason", "cheaper").code == 0
        dropped = run_workspace(project, candidate_model="dropped")
        options = ("--older-than", 0, "--keep", 0, "--json")
        expected = {"comparisons": [dropped.comparison_id], "journal_entries": 60}
        assert project.run_command("prune", "--dry-run", *options).json == expected
        assert project.run_command("prune", *options).json == expected
        assert query_database(project, "select distinct comparison_id from calls") == [
            (promoted.comparison_id,)
        ]
        assert project.run_command("report", "--format", "csv").code == 0
        assert run_workspace(project, candidate_model="good").calls.target == 0
        assert run_workspace(project, candidate_model="dropped").calls.target == 60

    def test_default_options_retain_recent_data(self, project):
        run_workspace(project)
        assert project.run_command("prune", "--json").json == {
            "comparisons": [],
            "journal_entries": 0,
        }
