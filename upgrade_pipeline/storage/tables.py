"""Parquet table schemas. A table is a directory of checksummed parts."""

from dataclasses import dataclass

import polars as pl

from upgrade_pipeline.domain import results
from upgrade_pipeline.domain.results import ColumnTypes, build_schema, define_columns


@dataclass(frozen=True)
class Table:
    name: str
    schema: pl.Schema


def _define_comparison_table(name: str, *column_groups: ColumnTypes) -> Table:
    return Table(name, build_schema(define_columns(pl.String, "comparison_id"), *column_groups))


_TIMESTAMP_DTYPE = pl.Datetime("us", "UTC")
_TEXT_KEY = {**results.TEXT_REFERENCE, "text_hash": pl.Binary}

CASES = Table("cases", build_schema(define_columns(pl.String, "dataset_version"), results.CASES))
CASE_TEXT = Table(
    "case_text", build_schema(_TEXT_KEY, define_columns(pl.String, "inputs reference checks"))
)
CALL_TEXT = Table(
    "call_text", build_schema(_TEXT_KEY, define_columns(pl.String, "output answer tool_calls"))
)

# Immutable. A later revision adds rows, and supersedes the earlier rows of the same call.
_REVISION = define_columns(pl.Int32, "revision")
CALLS = _define_comparison_table("calls", results.CALLS, _REVISION)
SCORES = _define_comparison_table("scores", results.SCORES, _REVISION)
PREFERENCES = _define_comparison_table("preferences", results.PREFERENCES, _REVISION)
LATENCIES = _define_comparison_table("latencies", results.LATENCIES, _REVISION)

# Derived from report.json, and replaced together with it.
COMPARISONS = _define_comparison_table(
    "comparisons",
    define_columns(_TIMESTAMP_DTYPE, "created_at"),
    define_columns(pl.String, "kind project dataset_version verdict recommended judge_model"),
    define_columns(pl.Boolean, "stopped_early"),
    define_columns(pl.Int64, "examples target_calls judge_calls cached_calls"),
    define_columns(pl.Float64, "target_usd judge_usd"),
)
ARMS = _define_comparison_table(
    "arms", define_columns(pl.String, "arm model prompt fingerprint commit verdict")
)
METRIC_RESULTS = _define_comparison_table(
    "metric_results",
    define_columns(pl.String, "arm metric role status"),
    define_columns(pl.Int64, "n improved regressed"),
    define_columns(pl.Float64, "baseline candidate delta ci_low ci_high noise_floor mde p_value"),
    define_columns(pl.Int64, "label_count"),
    define_columns(pl.Float64, "uncorrected_delta"),
)
SLICE_RESULTS = _define_comparison_table(
    "slice_results",
    define_columns(pl.String, "arm slice"),
    define_columns(pl.Int64, "n"),
    define_columns(pl.Float64, "baseline candidate delta ci_low ci_high"),
    define_columns(pl.Boolean, "flagged"),
)
FLIPS = _define_comparison_table(
    "flips",
    define_columns(pl.String, "arm example_id metric direction"),
    define_columns(pl.Boolean, "hard accepted"),
    define_columns(pl.Float64, "baseline_pass_rate candidate_pass_rate"),
    define_columns(pl.String, "baseline_answer candidate_answer"),
)
# A part for the labels that `compare --labels` gave each comparison, and one for the project's.
LABELS = _define_comparison_table(
    "labels",
    define_columns(pl.String, "label_id metric example_id arm status population"),
    define_columns(pl.Float64, "label"),
    define_columns(_TIMESTAMP_DTYPE, "created_at"),
)
BASELINES = Table(
    "baselines",
    build_schema(
        define_columns(_TIMESTAMP_DTYPE, "promoted_at"),
        define_columns(pl.String, "release promoted_by reason comparison_id arm model prompt"),
        define_columns(pl.String, "commit dataset_version metric"),
        define_columns(pl.Float64, "score"),
    ),
)
DRIFT_SIGNALS = Table(
    "drift_signals",
    build_schema(
        define_columns(_TIMESTAMP_DTYPE, "checked_at"),
        define_columns(pl.String, "release source metric slice status"),
        define_columns(pl.Int64, "baseline_n current_n"),
        define_columns(pl.Float64, "baseline current delta z"),
        define_columns(pl.Boolean, "drift"),
        define_columns(pl.Date, "since"),
    ),
)

# One part per day, replaced as its traces are scored and reviewed.
SHADOW_DECISIONS = Table(
    "shadow_decisions",
    pl.Schema(
        {
            "key": pl.UInt64(),  # hash of decision_id
            "decision_id": pl.String(),
            "timestamp": _TIMESTAMP_DTYPE,
            "slice": pl.String(),
            "model": pl.String(),
            "prompt": pl.String(),
            "release": pl.String(),
            "cluster": pl.UInt64(),  # hash of the user or conversation
            "evaluators": pl.String(),  # hash of the evaluator versions
            "latency_s": pl.Float64(),
            "cost_usd": pl.Float64(),
            "confidence": pl.Float64(),
            "human_override": pl.Boolean(),
            "judge_disagreed": pl.Boolean(),
            "abstained": pl.Boolean(),
            "is_oversampled": pl.Boolean(),  # sampled by `canary` only, beyond shadow.sample_rate
            "is_masked": pl.Boolean(),  # the stored text differs from the logged text
            "status": pl.String(),  # waiting, scored, or unscorable
            "attempts": pl.Int32(),
            "passed": pl.Boolean(),
            "cause": pl.String(),  # names of the failed metrics
            "comment": pl.String(),
            "review": pl.String(),  # open, added or dropped; null unless it failed
            "inputs": pl.String(),  # JSON, stored only while scoring or review is pending
            "outputs": pl.String(),
        }
    ),
)

COMPARISON_TABLES = (
    *(CALLS, SCORES, PREFERENCES, LATENCIES, LABELS),
    *(COMPARISONS, ARMS, METRIC_RESULTS, SLICE_RESULTS, FLIPS),
)
ALL_TABLES = (
    CASES,
    CASE_TEXT,
    CALL_TEXT,
    *COMPARISON_TABLES,
    BASELINES,
    DRIFT_SIGNALS,
    SHADOW_DECISIONS,
)
