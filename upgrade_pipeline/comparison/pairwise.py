"""Pairwise judging: a sample of cases, each graded in both response orders."""

from collections.abc import Sequence

import polars as pl

from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.domain.results import BASELINE, CALL_KEY, PREFERENCES, TEXT_REFERENCE, Results
from upgrade_pipeline.evaluators.judge.client import Judge, Preference
from upgrade_pipeline.execution.concurrency import gather_and_drain
from upgrade_pipeline.hashing import compute_content_hash

SWAPPED_POSITION = {"first": "second", "second": "first", "tie": "tie"}
_CANDIDATE_PREFERENCE = {"first": 0.0, "tie": 0.5, "second": 1.0}


async def judge_pairs(
    judge: Judge, cases: Sequence[Case], results: Results, *, sample_size: int, seed: int
) -> pl.DataFrame:
    """Return the preferences of `judge` for up to `sample_size` cases per candidate arm."""
    pairs = sample_pairs(results, sample_size, seed)
    sampled_ids = set(pairs["example_id"])
    cases_by_id = {case.id: case for case in cases if case.id in sampled_ids}

    async def judge_pair(
        arm: str, example_id: str, baseline_answer: str, candidate_answer: str
    ) -> tuple[object, ...]:
        original, swapped = await judge_both_orders(
            judge, cases_by_id[example_id], baseline_answer, candidate_answer
        )
        grade = combine_grades(original.grade, swapped.grade)
        comment = (original if swapped.grade else swapped).comment
        if grade not in (None, original.grade):
            comment = "The verdict changed with the order of the answers."
        return arm, example_id, grade and _CANDIDATE_PREFERENCE[grade], comment

    rows = await gather_and_drain(judge_pair(*pair) for pair in pairs.iter_rows())
    return pl.DataFrame(rows, schema=PREFERENCES, orient="row")


async def judge_both_orders(judge: Judge, case: Case, first: str, second: str) -> list[Preference]:
    return await gather_and_drain(
        [judge.compare_answers(case, first, second), judge.compare_answers(case, second, first)]
    )


def combine_grades(original: str | None, swapped: str | None) -> str | None:
    """Merge the position grades `original` and `swapped`. Return "tie" if they disagree."""
    if original is None or swapped is None:
        return None
    return original if original == SWAPPED_POSITION[swapped] else "tie"


def sample_pairs(results: Results, sample_size: int, seed: int) -> pl.DataFrame:
    """Return the arm, case id and both answers for up to `sample_size` cases per arm.

    Each pair comes from the first repeat in which both arms succeeded.
    """
    answers = results.calls.filter(status="ok").select(*CALL_KEY, "answer", *TEXT_REFERENCE)
    baseline_answers = answers.filter(arm=BASELINE).drop("arm")
    pairs = answers.filter(pl.col("arm") != BASELINE).join(
        baseline_answers, on=["example_id", "repeat"], how="semi"
    )
    pairs = pairs.sort("repeat").unique(["arm", "example_id"], keep="first")
    # Rank by hash, so that adding a case evicts at most one already judged case from the sample.
    sort_keys = pl.Series(
        [compute_content_hash(seed, example_id) for example_id in pairs["example_id"]],
        dtype=pl.String,
    )
    sampled = pairs.with_columns(draw=sort_keys).filter(
        pl.col("draw").rank().over("arm") <= sample_size
    )
    sampled = sampled.sort("arm", "example_id")
    baseline_rows = sampled.select("example_id", "repeat").join(
        baseline_answers, on=["example_id", "repeat"], maintain_order="left"
    )
    return sampled.select(
        "arm",
        "example_id",
        baseline_answer=results.load_call_text(baseline_rows)["answer"].fill_null(""),
        candidate_answer=results.load_call_text(sampled)["answer"].fill_null(""),
    )
