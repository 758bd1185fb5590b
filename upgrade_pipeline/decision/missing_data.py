"""Reasons that report failed calls and missing scores, whether or not they change the verdict."""

from collections.abc import Iterator, Sequence

import polars as pl

from upgrade_pipeline.decision.score_matrix import CaseIndex, MetricScores
from upgrade_pipeline.domain.findings import ALWAYS_WORST, MetricResult, Reason
from upgrade_pipeline.domain.provenance import Halt
from upgrade_pipeline.domain.results import BASELINE, Results
from upgrade_pipeline.errors import HaltReason
from upgrade_pipeline.formatting import format_count, format_integer, format_score

MAX_BASELINE_FAILURE_RATE = 0.2
_MAX_QUOTE_LENGTH = 200


def detect_baseline_failure(calls: pl.DataFrame) -> Halt | None:
    """Return a halt if the baseline's failure rate exceeds `MAX_BASELINE_FAILURE_RATE`."""
    completed_calls = calls.lazy().filter(pl.col("arm") == BASELINE, pl.col("status") != "missing")
    failure_rate = completed_calls.select((pl.col("status") == "failed").mean()).collect().item()
    if failure_rate is None or failure_rate <= MAX_BASELINE_FAILURE_RATE:
        return None
    errors = _select_failed_calls(calls, BASELINE)["error"]
    quote = format_most_common_error(errors)
    return Halt(
        reason=HaltReason.TARGET_FAILURE,
        message=f"{format_score(failure_rate)} of the baseline's calls failed, so the target is "
        f"misconfigured.{quote}",
        cause=quote or None,
    )


def generate_call_reasons(calls: pl.DataFrame, arm: str) -> Iterator[Reason]:
    for arm_name, role in ((arm, "candidate"), (BASELINE, "baseline")):
        if not (failed := _select_failed_calls(calls, arm_name)).is_empty():
            yield Reason.create_info(
                f"{role}_errors",
                f"{format_integer(failed.height)} of the {role}'s calls failed, and got the worst "
                f"score.{format_most_common_error(failed['error'])}",
                _get_case_ids(failed),
            )
    recovered = calls.lazy().filter("recovered", pl.col("arm").is_in([BASELINE, arm]))
    if not (recovered_calls := recovered.select("example_id").collect()).is_empty():
        message = (
            f"{format_count(recovered_calls.height, 'call')} failed before, and passed only on a "
            "later run."
        )
        yield Reason.create_info("recovered_calls", message, _get_case_ids(recovered_calls))


def generate_score_reasons(
    scores: Sequence[MetricScores], case_index: CaseIndex, results: Results, arm: str
) -> Iterator[Reason]:
    for metric in scores:
        if missing := case_index.select_ids(metric.missing):
            yield Reason.create_info(
                "missing_scores",
                f"{metric.name} lacks a score on {format_count(len(missing), 'example')}. The "
                "table shows the scores that are there, and a verdict must hold whatever the "
                "others "
                f"are.{_format_missing_cause(results.scores, metric.name, arm, missing)}",
                missing,
            )
        if excluded := list(metric.excluded):
            yield Reason.create_info(
                "left_out",
                f"{metric.name} leaves out {format_count(len(excluded), 'example')} that could be "
                "scored in neither "
                f"arm.{_format_missing_cause(results.scores, metric.name, arm, excluded)}",
                excluded,
            )
        if partly_applicable := list(metric.partly_applicable):
            yield Reason.create_info(
                "partly_applicable",
                f"{metric.name} does not apply to some repeats of "
                f"{format_count(len(partly_applicable), 'example')}, whose scores rest on the "
                "other repeats.",
                partly_applicable,
            )


def generate_floor_effect_reasons(primary: MetricResult) -> Iterator[Reason]:
    """Yield a caveat if both arms have the worst `primary` score on every case.

    No regression is measurable there, so a defective evaluator would otherwise give a Ship.
    """
    if primary.baseline == primary.candidate == primary.spec.worst_score:
        yield Reason.create_caveat(
            ALWAYS_WORST,
            f"Both arms have the worst {primary.name} on every example, so it cannot tell them "
            "apart. Check the evaluator, the reference answers and metrics.lower_is_better.",
        )


def format_most_common_error(errors: pl.Series) -> str:
    """Return a sentence that quotes the most common of `errors`, or "" if all are null."""
    messages = errors.drop_nulls()
    if messages.is_empty():
        return ""
    error = str(messages.mode().min())
    return (
        f" Most often: {error[:_MAX_QUOTE_LENGTH]}{'…' if len(error) > _MAX_QUOTE_LENGTH else ''}"
    )


def _format_missing_cause(scores: pl.DataFrame, metric: str, arm: str, cases: list[str]) -> str:
    unscored_rows = scores.filter(
        pl.col("status").is_in(["error", "missing"]),
        pl.col("arm").is_in([BASELINE, arm]),
        pl.col("example_id").is_in(cases),
        metric=metric,
    )
    return format_most_common_error(unscored_rows["comment"])


def _select_failed_calls(calls: pl.DataFrame, arm: str) -> pl.DataFrame:
    return calls.lazy().filter(status="failed", arm=arm).select("example_id", "error").collect()


def _get_case_ids(rows: pl.DataFrame) -> list[str]:
    return rows["example_id"].unique().sort().to_list()
