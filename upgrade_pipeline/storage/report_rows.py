"""Converts a report to rows of the queryable tables."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from upgrade_pipeline.domain.findings import MetricResult, SliceResult
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.storage import tables

Row = dict[str, Any]


def build_report_frames(report: Report) -> Iterator[tuple[tables.Table, pl.DataFrame]]:
    verdicts = {candidate.arm: candidate.verdict for candidate in report.candidates}
    rows_by_table: list[tuple[tables.Table, list[Row]]] = [
        (tables.ARMS, [vars(arm) | {"verdict": verdicts.get(arm.arm)} for arm in report.arms]),
        (
            tables.METRIC_RESULTS,
            [
                _build_estimate_row(candidate.arm, "metric", metric)
                for candidate in report.candidates
                for metric in candidate.metrics
            ],
        ),
        (
            tables.SLICE_RESULTS,
            [
                _build_estimate_row(candidate.arm, "slice", slice_result)
                for candidate in report.candidates
                for slice_result in candidate.slices
            ],
        ),
        (
            tables.FLIPS,
            [
                vars(flip) | {"arm": candidate.arm}
                for candidate in report.candidates
                for flip in candidate.flips
            ],
        ),
        (tables.COMPARISONS, [_build_summary_row(report)]),
    ]
    for table, rows in rows_by_table:
        yield table, pl.from_dicts(rows, schema=table.schema)


def _build_estimate_row(arm: str, name_column: str, result: MetricResult | SliceResult) -> Row:
    low, high = result.ci or (None, None)
    return vars(result) | {"arm": arm, name_column: result.name, "ci_low": low, "ci_high": high}


def _build_summary_row(report: Report) -> Row:
    return (
        vars(report)
        | vars(report.spend)
        | {f"{call_type}_calls": count for call_type, count in vars(report.calls).items()}
        | {"judge_model": report.judge.model if report.judge else None}
    )
