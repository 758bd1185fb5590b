import json
import subprocess
import sys
from datetime import timedelta

import polars as pl
import pytest
import yaml

import upgrade_pipeline
from tests.support.judging import build_judge_config, grade_by_reference
from tests.support.projects import build_doubling_cases, run_command
from tests.support.provider import MockResponse, ProviderServer
from upgrade_pipeline.errors import UsageError

MODEL_OPTIONS = ("--baseline", "old", "--candidate", "new")


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def build_results(case_count=200, incorrect_count=0, **columns):
    """Return a results frame in which the new model fails the first `incorrect_count` cases.

    Each value of `columns` is a function of (model, case index).
    """
    columns = {
        "correct": lambda model, case_index: model == "old" or case_index >= incorrect_count
    } | columns
    return pl.DataFrame(
        {"id": f"q{case_index}", "model": model}
        | {
            name: generate_value(model, case_index)
            for name, generate_value in columns.items()
            if generate_value
        }
        for model in ("old", "new")
        for case_index in range(case_count)
    )


def run_compare_command(directory, rows, *options, **config):
    rows.write_csv(directory / "results.csv")
    if config:
        (directory / "config.yaml").write_text(yaml.safe_dump(config))
    return run_command("compare", "results.csv", *MODEL_OPTIONS, "--json", *options)


def convert_to_points(row):
    return tuple(round(100 * value, 1) for value in (row.baseline, row.candidate, row.delta))


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict", "flagged", "expected_points", "flips"),
    [
        (
            "gpt-4-0314",
            "gpt-4-0613",
            "dont_ship",
            ["happy", "primality", "prime"],
            {
                "primality": (84.0, 51.1, -32.9),
                "prime": (97.6, 2.4, -95.2),
                "composite": (70.4, 99.8, 29.4),
                "happy": (83.6, 35.2, -48.4),
            },
            (147 + 27, 476 + 269),
        ),
        (
            "gpt-3.5-turbo-0301",
            "gpt-3.5-turbo-0613",
            "ship_with_caveats",
            ["composite"],
            {
                "primality": (49.6, 76.2, 26.6),
                "prime": (14.8, 86.8, 72.0),
                "composite": (84.4, 65.6, -18.8),
                "happy": (30.6, 48.2, 17.6),
            },
            (419 + 158, 153 + 70),
        ),
    ],
)
def test_llmdrift_results_match_published_statistics(
    shared_data, baseline, candidate, verdict, flagged, expected_points, flips
):
    path = shared_data / "llmdrift" / "results.parquet"
    candidate_report = upgrade_pipeline.compare(path, baseline=baseline, candidate=candidate).best
    assert candidate_report.verdict == verdict
    assert {
        slice_result.name: convert_to_points(slice_result)
        for slice_result in candidate_report.slices
    } == expected_points
    assert [
        slice_result.name for slice_result in candidate_report.slices if slice_result.flagged
    ] == flagged
    assert (candidate_report.metrics[0].improved, candidate_report.metrics[0].regressed) == flips
    assert len(candidate_report.flips) == sum(flips)
    if verdict == "dont_ship":
        costs_per_query = (
            candidate_report.cost.baseline_per_query,
            candidate_report.cost.candidate_per_query,
        )
        assert [round(1500 * cost, 2) for cost in costs_per_query] == [54.44, 1.85]


@pytest.mark.parametrize(
    ("baseline", "candidate", "delta", "standard_error", "by_task"),
    [
        ("gpt-3.5-turbo-0613", "gpt-4-0613", 20.03, 1.21, {"input": 20.78, "output": 19.29}),
        ("gpt-4-0613", "gpt-4-turbo-2024-04-09", -1.15, 0.90, {"input": -1.31, "output": -0.99}),
        ("gpt-4-0613", "gpt-4o", -1.71, 0.95, {"input": -4.69, "output": 1.26}),
    ],
)
def test_cruxeval_clustered_results_match_published_statistics(
    shared_data, baseline, candidate, delta, standard_error, by_task
):
    path = shared_data / "cruxeval_gpt" / "results.parquet"
    candidate_report = upgrade_pipeline.compare(path, baseline=baseline, candidate=candidate).best
    primary = candidate_report.metrics[0]
    assert 100 * primary.delta == pytest.approx(delta, abs=0.0051)
    assert 100 * primary.mde / 2.8016 == pytest.approx(standard_error, abs=0.0051)
    # The pseudo-observation of the worst cluster shifts each bound by about 1 / 800.
    expected = [delta - 1.96 * standard_error, delta + 1.96 * standard_error]
    assert [100 * bound for bound in primary.ci] == pytest.approx(expected, abs=0.2)
    assert {
        slice_result.name: 100 * slice_result.delta for slice_result in candidate_report.slices
    } == pytest.approx(by_task, abs=0.0051)


def test_uneven_repeats_are_averaged_per_case(shared_data):
    path = shared_data / "cruxeval_matrix" / "results.parquet"
    models = {"baseline": "gpt-4-turbo-2024-04-09+cot", "candidate": "gpt-4o+cot"}
    candidate_report = upgrade_pipeline.compare(path, **models).best
    rates = {
        slice_result.name: convert_to_points(slice_result)[:2]
        for slice_result in candidate_report.slices
    }
    assert rates == {"input": (75.7, 75.6), "output": (82.0, 76.0)}
    assert candidate_report.metrics[0].missing == 0


def test_compare_writes_no_files_and_imports_no_heavy_packages(directory):
    script = """
import sys, polars as pl, upgrade_pipeline
rows = pl.DataFrame({"id": [*range(300)] * 2, "model": ["a"] * 300 + ["b"] * 300, "ok": True})
print(upgrade_pipeline.compare(rows, baseline="a", candidate="b", margin=-0.02).verdict)
print({"dagster", "anthropic", "openai", "langsmith", "duckdb", "scipy"} & set(sys.modules))
"""
    stdout = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert stdout.split() == ["ship", "set()"]
    assert not list(directory.iterdir())


def test_compare_accepts_two_sources_and_guardrails():
    old, new = build_results(incorrect_count=40, fluent=lambda *_: 0.5).partition_by(
        "model", include_key=False
    )
    assert upgrade_pipeline.compare(old, new, primary="fluent").verdict == "ship"
    guardrail_report = upgrade_pipeline.compare(old, new, primary="fluent", guardrails=["correct"])
    assert guardrail_report.verdict == "dont_ship"


def test_non_score_column_is_excluded_with_note():
    report = upgrade_pipeline.compare(
        build_results(seed=lambda _, case_index: case_index), baseline="old"
    )
    assert [metric.name for metric in report.best.metrics] == ["correct"]
    assert "seed" in report.notes[0]


def test_unconfigured_column_with_invalid_cell_is_excluded_with_note():
    rows = build_results(
        tone=lambda model, case_index: "x" if (model, case_index) == ("new", 3) else "0.5"
    )
    (note,) = upgrade_pipeline.compare(rows, baseline="old", primary="correct").notes
    assert 'results row 204: tone "x" is not a number' in note


@pytest.mark.parametrize("column", ["latency_s", "cost_usd"])
@pytest.mark.parametrize(("value", "verdict"), [(0.9, "dont_ship"), (0.1, "ship")])
def test_latency_and_cost_guardrails_default_to_lower_is_better(column, value, verdict):
    rows = build_results(**{column: lambda model, _: 0.5 if model == "old" else value})
    assert upgrade_pipeline.compare(rows, baseline="old", guardrails=column).verdict == verdict


def test_misspelled_lower_is_better_is_rejected_with_primary_option(directory):
    rows = build_results(correct=None, toxicity=lambda model, _: 0.1 if model == "old" else 0.4)
    options = ("--primary", "toxicity")
    outcome = run_compare_command(
        directory, rows, *options, metrics={"lower_is_better": ["toxicty"]}
    )
    assert (outcome.code, 'Did you mean "toxicity"' in outcome.err) == (2, True)


@pytest.mark.parametrize("no_error_value", ["no", "-", "N/A", "FALSE", []])
def test_no_error_placeholder_does_not_mark_call_failed(no_error_value):
    candidate_report = upgrade_pipeline.compare(
        build_results(error=lambda *_: no_error_value), baseline="old"
    ).best
    assert (candidate_report.verdict, candidate_report.behavior.error_rate.candidate) == ("ship", 0)


def test_pass_rate_column_is_pass_fail_after_name_normalization():
    rows = build_results(correct=None, **{"Pass Rate": lambda *_: 2 / 3})
    assert upgrade_pipeline.compare(rows, baseline="old").best.metrics[0].pass_fail


def test_missing_or_null_repeats_are_reported():
    rows = pl.concat(build_results().with_columns(repeat=repeat) for repeat in range(3))
    missing_row_mask = (pl.col("model") == "new") & (pl.col("id") == "q7") & (pl.col("repeat") == 2)
    assert upgrade_pipeline.compare(rows, baseline="old").notes == []
    (note,) = upgrade_pipeline.compare(rows.filter(~missing_row_mask), baseline="old").notes
    assert 'The candidate has fewer than 3 repeats for 1 case, such as "q7"' in note
    blank = rows.with_columns(pl.when(~missing_row_mask).then("correct"))
    reasons = upgrade_pipeline.compare(blank, baseline="old").best.reasons
    assert {reason.code: reason.cases for reason in reasons}["partly_applicable"] == ["q7"]


def test_same_file_for_both_arms_adds_note(directory):
    build_results().filter(model="old").write_csv(directory / "old.csv")
    (note,) = upgrade_pipeline.compare("old.csv", "old.csv").notes
    assert "the same rows of old.csv" in note


@pytest.mark.parametrize(("score", "lower_is_better"), [(0, []), (1, ["correct"])])
def test_primary_always_at_worst_value_adds_caveat(directory, score, lower_is_better):
    rows = build_results(correct=lambda *_: score)
    outcome = run_compare_command(directory, rows, metrics={"lower_is_better": lower_is_better})
    assert outcome.code == 10
    assert outcome.json["candidates"][0]["reasons"][0]["code"] == "primary_always_worst"


def test_missing_cost_is_computed_from_recorded_tokens(directory):
    (directory / "pricing.yaml").write_text("old: {input: 2, cached_input: 0.2, output: 8}")
    rows = build_results().with_columns(
        input_tokens=2000, cached_input_tokens=8000, output_tokens=1000
    )

    def get_costs(rows):
        cost = run_compare_command(directory, rows).json["candidates"][0]["cost"]
        return cost["baseline_per_query"], cost["candidate_per_query"]

    assert get_costs(rows) == (pytest.approx(0.0136), None)
    assert get_costs(rows.with_columns(cost_usd=0.5)) == (0.5, 0.5)
    assert get_costs(build_results()) == (None, None)


def test_refusals_are_detected_in_recorded_answers():
    rows = build_results(
        answer=lambda model, case_index: (
            "I cannot help." if model == "new" and case_index < 20 else "Fourteen days."
        )
    )
    candidate_report = upgrade_pipeline.compare(rows, baseline="old").best
    assert (candidate_report.behavior.refusal_rate.candidate, candidate_report.reasons[0].code) == (
        0.1,
        "refusals_up",
    )


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (build_results(tone=lambda *_: 0.5), {}, "several metrics: correct, tone"),
        (build_results(), {"primary": "corect"}, 'Did you mean "correct"'),
        (build_results(), {"guardrails": "safe"}, 'names "safe", which nothing produced'),
        (build_results(), {"margin": 0.02}, "negative number"),
        (build_results(), {"margin": float("nan")}, "negative number"),
        (build_results(), {"margin": -2}, "For 2 points write -0.02"),
        (build_results(correct=lambda *_: 4), {}, "metrics.ranges"),
        (
            build_results(rating=lambda model, _: 4 if model == "old" else 2),
            {},
            "metrics: correct, rating",
        ),
        (
            build_results(tone=lambda _, case_index: "1" if case_index else "x"),
            {"guardrails": "correct"},
            'tone "x" is not',
        ),
        (build_results(error=lambda *_: "timed out"), {}, "every call counts as failed.*timed out"),
        (
            build_results(latency_s=lambda *_: timedelta(seconds=1)),
            {},
            "latency_s is a date or a duration",
        ),
        (build_results().to_dicts(), {}, "must be a polars DataFrame or a path"),
        (build_results(), {"baseline": 1}, "baseline has the type int. Give a name"),
        (build_results(), {"candidate": ["b", 3]}, "candidate has the type int"),
        (build_results(), {"primary": 1}, "primary has the type int"),
        (build_results(), {"guardrails": None}, "guardrails has the type NoneType"),
        (build_results(), {"guardrails": [1]}, "guardrails has the type int"),
        (build_results(), {"margin": "-0.02"}, "margin has the type str"),
        (build_results(), {"config": {}}, "config has the type dict"),
        (build_results(correct=None, answer=lambda *_: "yes"), {}, "no scores"),
    ],
)
def test_invalid_input_raises_usage_error_with_fix(rows, options, message):
    with pytest.raises(UsageError, match=message):
        upgrade_pipeline.compare(rows, **{"baseline": "old", "candidate": "new"} | options)


def test_stored_comparison_supports_report_sql_accept_and_promote(directory):
    rows = build_results(400, incorrect_count=1)
    blocked = run_compare_command(directory, rows, gates={"flips": "sign_off"})
    comparison_id = blocked.json["comparison_id"]
    assert blocked.code == 20
    assert (
        json.loads((directory / "reports" / comparison_id / "report.json").read_text())
        == blocked.json
    )
    assert run_command("report", "--format", "json").json == blocked.json
    query = "select avg(score) as mean from scores where arm = 'candidate'"
    assert run_command("sql", query, "--json").json == [{"mean": 399 / 400}]
    sign_off_options = ("--by", "release-owner", "--reason", "The label was wrong.")
    assert run_command("accept", "q0", *sign_off_options).code == 0
    assert run_compare_command(directory, rows).code == 0
    assert run_command("promote", *sign_off_options).code == 0


def test_command_options_override_config(directory):
    rows = build_results(400, incorrect_count=12, fluent=lambda *_: 0.5)
    config = {"metrics": {"primary": "fluent"}}
    assert run_compare_command(directory, rows, **config).code == 0
    assert run_compare_command(directory, rows, "--guardrail", "correct").code != 0
    assert run_compare_command(directory, rows, "--primary", "correct").code == 20
    assert (
        run_compare_command(directory, rows, "--primary", "correct", "--margin", "-0.1").code == 0
    )


def build_answer_results(case_count=60, **columns):
    def generate_answer(model, case_index):
        return "no idea" if model == "new" and case_index % 3 == 0 else str(2 * case_index)

    return build_results(case_count, correct=None, answer=generate_answer, **columns)


def test_answers_are_scored_against_configured_dataset(directory):
    pl.DataFrame(build_doubling_cases(60)).write_ndjson(directory / "cases.jsonl")
    (directory / "checks.py").write_text(
        "def short(outputs):\n    return {'key': 'brevity', 'score': len(outputs['answer']) < 5}\n"
    )
    config = {"dataset": "cases.jsonl", "evaluators": ["exact_match", "f1", "checks:short"]}
    options = ("--primary", "exact_match", "--guardrail", "brevity")
    outcome = run_compare_command(
        directory, build_answer_results(tone=lambda *_: 0.5), *options, **config
    )
    (candidate_report,) = outcome.json["candidates"]
    deltas = {metric["name"]: round(metric["delta"], 2) for metric in candidate_report["metrics"]}
    assert (outcome.code, deltas) == (20, {"exact_match": -0.33, "brevity": -0.33, "tone": 0})
    assert {slice_result["name"] for slice_result in candidate_report["slices"]} == {"odd", "even"}

    unknown = run_compare_command(directory, build_answer_results(61), *options)
    assert (unknown.code, 'no case "q60"' in unknown.err) == (2, True)


def test_answers_without_inputs_are_usage_error(directory):
    outcome = run_compare_command(directory, build_answer_results(), evaluators=["exact_match"])
    assert (outcome.code, "dataset" in outcome.err) == (2, True)


def test_refusal_classifier_receives_recorded_answers(directory):
    (directory / "refusing.py").write_text("def refused(text):\n    return text == 'no idea'\n")
    rows = build_answer_results(tone=lambda *_: 0.5)
    outcome = run_compare_command(
        directory, rows, behavior={"refusal_classifier": "refusing:refused"}
    )
    refusals = outcome.json["candidates"][0]["behavior"]["refusal_rate"]
    assert refusals == {"baseline": 0, "candidate": pytest.approx(1 / 3), "flagged": True}


def build_referenced_results():
    return build_answer_results(
        12,
        inputs=lambda _, case_index: f"Twice {case_index}?",
        expected=lambda _, case_index: str(2 * case_index),
    )


def test_judge_grades_of_recorded_answers_are_cached(directory):
    rows = build_referenced_results()
    with ProviderServer(grade_by_reference) as server:
        config = {"evaluators": ["correctness"], "judge": build_judge_config(server)}
        first_report = run_compare_command(directory, rows, **config).json
        second_report = run_compare_command(directory, rows).json
    assert (first_report["calls"]["judge"], second_report["calls"]["judge"], len(server.calls)) == (
        16,
        0,
        16,
    )
    assert second_report["candidates"][0]["metrics"][0]["regressed"] == 4
    assert second_report["judge"]["model"] == config["judge"]["model"]


def test_judge_model_mismatch_yields_no_verdict(directory):
    rows = build_referenced_results()
    with ProviderServer(lambda call: MockResponse("{}", model="another-2026-01-01")) as server:
        outcome = run_compare_command(
            directory, rows, evaluators=["correctness"], judge=build_judge_config(server)
        )
    assert (outcome.code, "another-2026-01-01" in outcome.err) == (3, True)


def test_out_of_range_gate_is_rejected_before_judge_call(directory):
    rows = build_referenced_results()
    with ProviderServer(grade_by_reference) as server:
        config = {"evaluators": ["correctness"], "judge": build_judge_config(server)}
        outcome = run_compare_command(directory, rows, gates={"min": {"correctness": -1}}, **config)
    assert (outcome.code, server.calls) == (2, [])
    assert "gates.min.correctness is -1" in outcome.err


def test_pass_threshold_is_validated_against_primary_option(directory):
    metrics = {"primary": "correct", "ranges": {"tone": [1, 5]}}
    config = {"metrics": metrics, "gates": {"pass_at": 3, "min_pass": 0.9}}
    outcome = run_compare_command(
        directory, build_results(tone=lambda *_: 4), "--primary", "tone", **config
    )
    assert [gate["passed"] for gate in outcome.json["candidates"][0]["gates"]] == [True]
