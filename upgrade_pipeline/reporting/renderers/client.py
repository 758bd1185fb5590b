"""The HTML report for non-technical readers. Its template shows no id, link or raw message."""

from typing import NamedTuple

import polars as pl

from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import BASELINE, TEXT_REFERENCE, Results
from upgrade_pipeline.reporting.templating import render_html
from upgrade_pipeline.reporting.views import plain_language
from upgrade_pipeline.reporting.views.explorer.ranking import compute_case_means
from upgrade_pipeline.reporting.views.messages import Label
from upgrade_pipeline.reporting.views.run_metadata import format_json_fields

_CASES_PER_OUTCOME = 2
_OUTCOMES = {
    -1: Label("The current version did better", "bad"),
    1: Label("The proposed version did better", "good"),
    0: Label("Both scored the same"),
}


class SampleCase(NamedTuple):
    outcome: Label
    question: str
    current: str
    proposed: str


def render_client(report: Report, results: Results) -> str:
    sample_cases = _select_sample_cases(report, results)
    return render_html(
        "client.html.j2", report=report, plain=plain_language, sample_cases=sample_cases
    )


def _select_sample_cases(report: Report, results: Results) -> list[SampleCase]:
    """Return the largest regressions and improvements, so that the sample omits neither."""
    answers = _sort_answers_worst_first(report, results)
    means = compute_case_means(report, results).filter(arm=report.recommended).collect()
    for arm in (BASELINE, report.recommended):
        means = means.join(answers.filter(arm=arm), on="example_id", how="semi")
    means = means.sort(-pl.col("gain").abs(), "example_id")
    sample_cases = []
    for sign, outcome in _OUTCOMES.items():
        for case_id in means.filter(pl.col("gain").sign() == sign)["example_id"].head(
            _CASES_PER_OUTCOME
        ):
            current, proposed = (
                results.load_call_text(answers.filter(arm=arm, example_id=case_id))["answer"]
                for arm in (BASELINE, report.recommended)
            )
            question = format_json_fields(
                results.load_case_text(results.cases.filter(example_id=case_id))["inputs"][0]
            )
            # Use the better arm's best repeat and the other arm's worst, which show the change.
            answer_pair = current[-1 if sign < 0 else 0], proposed[-1 if sign > 0 else 0]
            sample_cases.append(SampleCase(outcome, question, *answer_pair))
    return sample_cases[: 2 * _CASES_PER_OUTCOME]


def _sort_answers_worst_first(report: Report, results: Results) -> pl.DataFrame:
    primary, key = report.best.metrics[0], ["arm", "example_id", "repeat"]
    scores = results.scores.filter(metric=primary.name).select(*key, "score")
    has_answer = pl.col("answer").is_not_null() | pl.col("text_part").is_not_null()
    calls = results.calls.filter(has_answer).select(*key, "answer", *TEXT_REFERENCE)
    answers = calls.join(scores.drop_nulls(), on=key)
    return answers.sort("score", "repeat", descending=primary.lower_is_better)
