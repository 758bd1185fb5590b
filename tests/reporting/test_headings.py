"""The heading, the table's status and the next actions must tell one story."""

from dataclasses import replace

import polars as pl
import pytest

from tests.support.scored import build_results, build_test_report, repeat_three_times
from upgrade_pipeline.domain.results import PREFERENCES
from upgrade_pipeline.reporting.renderers.markdown import render_markdown
from upgrade_pipeline.reporting.views.headings import get_heading
from upgrade_pipeline.reporting.views.next_actions import list_next_actions
from upgrade_pipeline.reporting.views.plain_language import format_recommendation
from upgrade_pipeline.reporting.views.tables import build_metrics_table, build_noise_table

REGRESSION = {"decision": {"mode": "regression"}}


def build_pass_scores(case_count, failing_count=0, start=0):
    passes = (int(not start <= index < start + failing_count) for index in range(case_count))
    return repeat_three_times(passes)


def suggests_promotion(report):
    return any("promote" in (action.command or "") for action in list_next_actions(report))


def build_lost_pairs(case_count=300):
    results = build_results([1] * case_count, [1] * case_count)
    pairs = {"arm": "candidate", "example_id": results.cases["example_id"][:75], "preference": 0.0}
    return replace(results, preferences=pl.DataFrame(pairs | {"comment": None}, PREFERENCES))


@pytest.mark.parametrize(
    ("arms", "policy", "heading", "status", "expects_promotion"),
    [
        (((3000, 0), (3000, 15)), {}, "Ship", "non-inferior", True),
        (((5, 0), (5, 0)), {}, "Inconclusive", "inconclusive", False),
        (((60, 0), (60, 0)), REGRESSION, "No regression detected", "no regression", True),
        (((200, 8), (200, 13, 8)), {}, "Don't ship", "not shown safe", False),
        (((200, 0), (200, 20)), REGRESSION, "Don't ship", "worse", False),
    ],
)
def test_heading_status_and_actions_agree(arms, policy, heading, status, expects_promotion):
    report = build_test_report(build_results(*(build_pass_scores(*arm) for arm in arms)), **policy)
    label = build_metrics_table(report.best).rows[0][-1]
    assert (get_heading(report).text, label.text) == (heading, status)
    assert get_heading(report).tone == label.tone
    assert suggests_promotion(report) == expects_promotion


def test_lost_pairs_give_no_advice_to_switch():
    report = build_test_report(build_lost_pairs())
    assert (report.verdict, get_heading(report).text) == ("ship_with_caveats", "Baseline preferred")
    assert not suggests_promotion(report)


def test_lost_pairs_block_when_pairwise_is_the_primary_metric():
    report = build_test_report(build_lost_pairs(), metrics={"primary": "pairwise"})
    primary = report.best.metrics[0]
    assert (report.verdict, primary.n, primary.delta) == ("dont_ship", 75, -0.5)


def test_arms_that_report_the_same_model_give_no_advice_to_switch():
    results = build_results([1] * 300, [1] * 300, calls=lambda *_: {"reported_model": "fixed"})
    report = build_test_report(results)
    assert (report.best.reasons[0].code, get_heading(report).text) == (
        "model_ignored",
        "Inconclusive",
    )
    assert not suggests_promotion(report)


def test_aa_run_is_not_headed_ship_and_shows_noise_on_the_metric_scale():
    scores = [[5, 5.5, 6], [4, 4.5, 3]] * 150
    report = build_test_report(
        build_results(scores, scores), {"kind": "aa"}, metrics={"ranges": {"quality": [0, 10]}}
    )
    assert get_heading(report).text == "A/A run"
    assert build_noise_table(report.calibration).rows[0][1] == "0.05"


def test_single_repeat_report_does_not_call_the_half_width_noise():
    report = build_test_report(build_results([1, 0] * 30, [0, 1] * 30))
    text = render_markdown(report)
    assert "Noise" not in text
    assert "within noise" not in text


def test_client_page_gives_the_exit_codes_decision_under_caveats_block():
    report = build_test_report(build_lost_pairs())
    caveated = report.candidates[0].model_copy(update={"reasons": []})
    report = report.model_copy(update={"candidates": [caveated]})
    assert (report.exit_code, "go ahead" in format_recommendation(report)) == (10, True)
    report = report.model_copy(update={"caveats_block": True})
    assert (report.exit_code, "go ahead" in format_recommendation(report)) == (20, False)
