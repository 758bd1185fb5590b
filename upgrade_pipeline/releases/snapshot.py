"""The subset of an arm's results that a release stores, without input or output text."""

import orjson
import polars as pl

from upgrade_pipeline.domain.release import RELEASE_CALLS, RELEASE_SCORES
from upgrade_pipeline.domain.results import Results, conform_to_schema
from upgrade_pipeline.domain.tool_calls import strip_tool_arguments
from upgrade_pipeline.hashing import compute_content_hash


def select_case_hashes(cases: pl.DataFrame) -> pl.DataFrame:
    """Return the id and hashes of `cases`. `case_hash` omits metadata, which evaluators read."""
    hashes = [
        None if metadata in (None, "{}") else compute_content_hash(orjson.loads(metadata))
        for metadata in cases["metadata"]
    ]
    return cases.select("example_id", "case_hash", metadata_hash=pl.Series(hashes, dtype=pl.String))


def build_snapshot(results: Results, arm: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the RELEASE_SCORES and RELEASE_CALLS frames of `arm`."""
    # Recorded files use arbitrary repeat numbers, and cases.jsonl indexes repeats by position.
    calls = results.calls.filter(arm=arm).with_columns(
        position=pl.col("repeat").rank("dense").over("example_id") - 1
    )
    scores = (
        results.scores.filter(arm=arm)
        .join(calls.select("example_id", "repeat", "position"), on=["example_id", "repeat"])
        .join(select_case_hashes(results.cases), on="example_id")
        .with_columns(repeat="position")
        .sort("metric", "example_id", "repeat")
    )
    names_only = pl.Series(
        [
            tool_calls and strip_tool_arguments(orjson.loads(tool_calls))
            for tool_calls in calls["tool_calls"]
        ],
        dtype=pl.String,
    )
    calls = calls.with_columns(repeat="position", tool_calls=names_only)
    return conform_to_schema(scores, RELEASE_SCORES), conform_to_schema(calls, RELEASE_CALLS)
