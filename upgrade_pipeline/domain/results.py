"""Frame schemas for comparison results, shared by live runs and recorded files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

import polars as pl

ColumnTypes = Mapping[str, pl.DataType | type[pl.DataType]]


def define_columns(dtype: pl.DataType | type[pl.DataType], names: str) -> ColumnTypes:
    """Map each of the space-separated column `names` to `dtype`."""
    return dict.fromkeys(names.split(), dtype)


def build_schema(*column_groups: ColumnTypes) -> pl.Schema:
    return pl.Schema([column for column_group in column_groups for column in column_group.items()])


BASELINE: Final = "baseline"
CANDIDATE: Final = "candidate"
ADAPTED: Final = "adapted_candidate"

ScoreStatus = Literal["scored", "not_applicable", "error", "failed", "missing"]
"""`error`: the evaluator or judge gave no score. `failed` and `missing` mirror the call status."""

# The location of a row's text when it is kept in storage. The row's own text columns are then null.
TEXT_REFERENCE: Final[ColumnTypes] = {"text_part": pl.String, "text_row": pl.Int32}
CALL_KEY: Final = ["arm", "example_id", "repeat"]

# One row per case. `inputs` to `metadata` are JSON text, null if a recorded file omits them.
CASES: Final = build_schema(
    {
        "example_id": pl.String,
        "case_hash": pl.String,
        "slices": pl.List(pl.String),
        "cluster": pl.String,
        "inputs": pl.String,
        "reference": pl.String,
        "checks": pl.String,
        "metadata": pl.String,
        "input_hash": pl.String,  # null in format version 1
    },
    TEXT_REFERENCE,
)

# One row per arm, case and repeat. Null means unknown, never zero or false.
CALLS: Final = pl.Schema(
    {
        "arm": pl.String,
        "example_id": pl.String,
        "repeat": pl.Int32,
        "status": pl.String,  # ok, failed (counts against the arm) or missing (outage)
        "error": pl.String,
        "answer": pl.String,
        "output": pl.String,  # the target's full output, as JSON
        "length": pl.Int64,  # answer length in characters
        "cut_off": pl.Boolean,
        "refused": pl.Boolean,
        "valid": pl.Boolean,
        "citations": pl.Int32,
        "tool_calls": pl.String,  # JSON: [{"name", "arguments"}]
        "input_tokens": pl.Int64,  # excludes cached tokens
        "cached_input_tokens": pl.Int64,
        "output_tokens": pl.Int64,
        "cost_usd": pl.Float64,
        "latency_s": pl.Float64,
        "session": pl.Int64,  # start time of the run that made the call, in Unix microseconds
        "cached": pl.Boolean,
        "recovered": pl.Boolean,  # failed on an earlier run and passed on a later one
        "raised_before": pl.Boolean,  # an earlier attempt raised; gates still count it
        "reported_model": pl.String,
        "trace_url": pl.String,
        **TEXT_REFERENCE,
    }
)

# One row per arm, case, repeat and metric.
SCORES: Final = pl.Schema(
    {
        "arm": pl.String,
        "example_id": pl.String,
        "repeat": pl.Int32,
        "metric": pl.String,
        "score": pl.Float64,
        "status": pl.String,
        "pass_fail": pl.Boolean,  # a pass or a fail, or a pass rate already averaged over repeats
        "comment": pl.String,
    }
)

# One row per candidate arm and case that the pairwise judge graded in both orders.
PREFERENCES: Final = pl.Schema(
    {
        "arm": pl.String,
        "example_id": pl.String,
        "preference": pl.Float64,  # 1 for the candidate, 0.5 a tie, 0 the baseline; null unjudged
        "comment": pl.String,
    }
)

# One row per arm and call of an uncached interleaved sample, collected for the latency gate.
LATENCIES: Final = pl.Schema({"arm": pl.String, "latency_s": pl.Float64})


class Score(NamedTuple):
    """The last five columns of a SCORES row."""

    metric: str
    score: float | None
    status: ScoreStatus = "scored"
    pass_fail: bool = False
    comment: str | None = None


type TextLoader = Callable[[pl.DataFrame], pl.DataFrame]
"""Returns the given rows, in order, with their text columns filled from `TEXT_REFERENCE`."""


@dataclass(frozen=True)
class Results:
    """The measurements of a comparison. Its memory follows the number of calls, not their text."""

    cases: pl.DataFrame
    """All cases in the dataset. After an early stop, some have no calls in any arm."""
    calls: pl.DataFrame
    scores: pl.DataFrame
    preferences: pl.DataFrame | None = None
    latencies: pl.DataFrame | None = None
    labels: pl.DataFrame | None = None
    """Human labels of the primary metric, as `LABELLED_PAIRS` rows. They correct its estimate."""
    load_case_text: TextLoader = pl.DataFrame.clone
    """Fills `inputs`, `reference` and `checks` for rows of `cases`."""
    load_call_text: TextLoader = pl.DataFrame.clone
    """Fills `answer`, `output` and the arguments in `tool_calls` for rows of `calls`."""


def conform_to_schema(frame: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Select and cast the columns of `schema` from `frame`, filling missing columns with null."""
    missing_columns = [pl.lit(None).alias(name) for name in schema if name not in frame.columns]
    return frame.with_columns(missing_columns).select(
        pl.col(name).cast(dtype) for name, dtype in schema.items()
    )
