"""Groups of cases by how the candidate's output differs from the baseline's. No score is read."""

import numpy as np
import polars as pl

from upgrade_pipeline.comparison.explanation.answer_features import extract_answer_features
from upgrade_pipeline.comparison.explanation.groups import MIN_GROUP_SIZE, Group
from upgrade_pipeline.comparison.explanation.outcomes import Outcomes
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.exact import is_loss_significant
from upgrade_pipeline.statistics.multiplicity import adjust_tail

UNREAD_ANSWER = "unread_answer"
_DESCRIPTIONS = {
    "error": "The call failed",
    "cut_off": "The answer is cut off at the token limit",
    "empty": "The answer is empty",
    "refused": "The candidate refused to answer",
    "tool_call": "The tool calls differ from the baseline's",
    UNREAD_ANSWER: "The right answer is there, in a form that the evaluator may not read",
    "code_fence": "The format changed: the answer has a code fence",
    "json": "The format changed: the answer is JSON",
    "not_json": "The format changed: the answer is no longer JSON",
    "tags": "The format changed: the answer has XML or HTML tags",
    "invalid": "The app's validator rejected the answer's format",
    "no_final_answer": "The reply has no final answer",
    "markdown": "The format changed: the answer has Markdown",
    "longer": "The answer is at least 3 times as long as the baseline's",
    "shorter": "The answer is at most a third as long as the baseline's",
}
"""By kind. An earlier kind is the more specific cause where two cover the same regressions."""
_LENGTH_RATIO = 3
_MIN_LENGTH_CHANGE = 40
_INCREASE_LEVEL = 0.02
_IS_BASELINE = pl.col("arm") == BASELINE


def build_output_groups(outcomes: Outcomes) -> list[Group]:
    """Return a group for each feature that the candidate has significantly more often."""
    increases = _measure_increases(outcomes)
    # A feature that both arms have at random always "explains" the candidate's half of the noise.
    two_sided_count = sum(bool((increase < 0).any()) for increase in increases.values())
    level, clusters = adjust_tail(two_sided_count, _INCREASE_LEVEL), outcomes.sample.clusters
    return [
        Group(kind, _DESCRIPTIONS[kind], _DESCRIPTIONS[kind], rows)
        for kind, increase in increases.items()
        if len(rows := np.flatnonzero(increase > 0)) >= MIN_GROUP_SIZE
        and is_loss_significant(
            -(increase if clusters is None else np.bincount(clusters, increase)), level
        )
    ]


def _measure_increases(outcomes: Outcomes) -> dict[str, Floats]:
    """Return, by kind, how much more of each case's calls have the feature in the candidate."""
    increases = (
        outcomes.cases.select("row")
        .join(_compare_calls(outcomes.calls), "row", "left")
        .join(_compare_answers(extract_answer_features(outcomes)), "row", "left")
        .sort("row")
    )
    return {
        kind: increases[kind].cast(pl.Float64).fill_null(0).to_numpy() for kind in _DESCRIPTIONS
    }


def _compare_calls(calls: pl.DataFrame) -> pl.DataFrame:
    flags = calls.with_columns(error=pl.col("status") == "failed", invalid=~pl.col("valid"))
    before, after = (pl.col("length").filter(mask).mean() for mask in (_IS_BASELINE, ~_IS_BASELINE))
    lengths = flags.group_by("row").agg(
        *map(_compute_increase, ("error", "cut_off", "refused", "invalid")),
        before=before,
        after=after,
    )
    longer = _is_much_longer("after", "before") - _is_much_longer("before", "after")
    return lengths.with_columns(longer=longer, shorter=-longer)


def _compare_answers(answers: pl.DataFrame) -> pl.DataFrame:
    flags = answers.with_columns(no_final_answer=_flag_missing_final_answer(answers))
    increased = ("empty", "code_fence", "json", "tags", "markdown", "no_final_answer")
    return (
        flags.group_by("row")
        .agg(*map(_compute_increase, increased))
        .with_columns(not_json=-pl.col("json"))
        .join(_find_new_values(answers, "reference_context", UNREAD_ANSWER), "row", "left")
        .join(_find_new_values(answers, "tool_hash", "tool_call"), "row", "left")
    )


def _compute_increase(flag: str) -> pl.Expr:
    """Return the candidate's rate of `flag` minus the baseline's, which is 0 if unknown."""
    before, after = (pl.col(flag).filter(mask).mean() for mask in (_IS_BASELINE, ~_IS_BASELINE))
    return after - before.fill_null(0)


def _is_much_longer(length: str, other_length: str) -> pl.Expr:
    other = pl.col(other_length)
    threshold = pl.max_horizontal(_LENGTH_RATIO * other, other + _MIN_LENGTH_CHANGE)
    return (pl.col(length) >= threshold).cast(pl.Int8)


def _find_new_values(answers: pl.DataFrame, column: str, kind: str) -> pl.DataFrame:
    """Return the rows where the baseline has values of `column`, and the candidate has another."""
    values = answers.drop_nulls(column)
    baseline = values.filter(_IS_BASELINE)
    changed = values.filter(~_IS_BASELINE).join(baseline, "row", "semi")
    changed = changed.join(baseline, ["row", column], "anti")
    return changed.select("row").unique().with_columns(pl.lit(1).alias(kind))


def _flag_missing_final_answer(answers: pl.DataFrame) -> pl.Expr:
    """Flag the replies that lack a final answer, where most replies of an arm mark theirs.

    The marker is a phrase such as "the answer is", or a label that starts most last lines.
    """
    label_share = pl.len().over("arm", "label") / pl.len().over("arm")
    labels = answers.filter("has_label", label_share >= 0.5)["label"].unique()
    is_marked = pl.col("has_marker") | pl.col("label").is_in(labels.implode())
    is_customary = (is_marked.mean().over("arm") >= 0.5) | (
        is_marked.filter(_IS_BASELINE).mean() >= 0.5
    )
    return is_customary & ~is_marked
