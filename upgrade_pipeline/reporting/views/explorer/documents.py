"""The case explorer's JSON payload, limited in size so that a browser loads it quickly."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import polars as pl

from upgrade_pipeline import formatting
from upgrade_pipeline.domain.findings import Flip
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import BASELINE, Results
from upgrade_pipeline.reporting.escaping import encode_script_json, sanitize_url
from upgrade_pipeline.reporting.views import messages, next_actions, tables
from upgrade_pipeline.reporting.views.explorer.ranking import compute_case_means, rank_cases
from upgrade_pipeline.reporting.views.run_metadata import format_json_fields
from upgrade_pipeline.reporting.views.selection import list_detailed_candidates

MAX_CALLS = 24_000
MAX_BYTES = 4_000_000
MAX_TEXT_LENGTH = 8_000
_MAX_BATCH_SIZE = 1_000
Json = dict[str, Any]


class ExplorerPayload(NamedTuple):
    json: str
    included_count: int
    total_count: int


def build_explorer_payload(report: Report, results: Results) -> ExplorerPayload:
    """Return the highest-ranked cases as JSON, within `MAX_CALLS` and `MAX_BYTES`."""
    is_detailed = pl.col("arm").is_in(
        [BASELINE, *(arm.arm for arm in list_detailed_candidates(report))]
    )
    results = replace(
        results, calls=results.calls.filter(is_detailed), scores=results.scores.filter(is_detailed)
    )
    means = compute_case_means(report, results).collect()
    ranked = rank_cases(report, results, means)
    cases = ranked.head(MAX_CALLS * ranked.height // max(results.calls.height, 1))
    documents: list[bytes] = []
    remaining_bytes = MAX_BYTES
    for document in _generate_documents(report, results, means, cases):
        if (remaining_bytes := remaining_bytes - len(document)) < 0:
            break
        documents.append(document)
    return ExplorerPayload(f"[{b','.join(documents).decode()}]", len(documents), ranked.height)


def _generate_documents(
    report: Report, results: Results, means: pl.DataFrame, cases: pl.DataFrame
) -> Iterator[bytes]:
    """Yield the document of each of `cases`, loading about one page's worth of text at a time."""
    answer_length = results.calls["length"].sum() / max(means["example_id"].n_unique(), 1)
    batch_size = int(min(max(MAX_BYTES / max(answer_length, 1), 1), _MAX_BATCH_SIZE))
    columns = ("example_id", "slices", "inputs", "reference", "checks")
    for batch in cases.iter_slices(batch_size):
        builder = _CaseDocumentBuilder(report, results, means, batch["example_id"])
        for row in results.load_case_text(batch).select(columns).iter_rows():
            yield encode_script_json(builder.build_document(*row))


class _CaseDocumentBuilder:
    """Builds the JSON document of each case in `case_ids`. case.js unpacks rows by index."""

    def __init__(
        self, report: Report, results: Results, means: pl.DataFrame, case_ids: pl.Series
    ) -> None:
        def group_by_case(frame: pl.DataFrame, *columns: str | pl.Expr) -> dict[str, list[Any]]:
            rows = frame.lazy().filter(pl.col("example_id").is_in(case_ids.implode()))
            grouped = defaultdict(list)
            for row in rows.select("example_id", *columns).collect().iter_rows():
                grouped[row[0]].append(row[1:])
            return grouped

        self._report = report
        self._metrics = {metric.name: metric for metric in report.best.metrics}
        self._format_score_cached = cache(self._format_score)
        self._means = group_by_case(means, "arm", "mean", "gain", "unstable")
        text_columns = map(_truncate_column, ("answer", "tool_calls", "error"))
        call_columns = ("status", "latency_s", "trace_url")
        calls = results.calls.filter(pl.col("example_id").is_in(case_ids.implode()))
        calls = results.load_call_text(calls.drop("output"))
        self._calls = group_by_case(calls, "arm", "repeat", *text_columns, *call_columns)
        score_columns = ("metric", "score", "status", "pass_fail")
        self._scores = group_by_case(
            results.scores, "arm", "repeat", *score_columns, _truncate_column("comment")
        )
        self._preferences = (
            {}
            if results.preferences is None
            else group_by_case(results.preferences, "arm", _truncate_column("comment"))
        )
        self._flips = {
            candidate.arm: {flip.example_id: flip for flip in candidate.flips}
            for candidate in report.candidates
        }
        self._acceptable_case_ids = {
            candidate.arm: next_actions.get_acceptable_case_ids(candidate)
            for candidate in report.candidates
        }
        self._unstable = {
            (candidate.arm, case.example_id)
            for candidate in report.candidates
            for case in candidate.unstable
        }

    def build_document(
        self, case_id: str, slices: list[str] | None, *documents: str | None
    ) -> Json:
        inputs, reference, checks = (
            messages.truncate_end(format_json_fields(document), MAX_TEXT_LENGTH)
            for document in documents
        )
        # Repeats often return identical text, so each distinct string is stored once.
        text_indexes: dict[str | None, int] = {None: 0}
        calls = self._build_call_rows(case_id, text_indexes)
        return {
            "id": case_id,
            "slices": slices or [],
            "input": inputs,
            "expected": "\n".join(filter(None, (reference, checks))),
            "arms": self._build_arm_summaries(case_id),
            "calls": calls,
            "texts": list(text_indexes),
        }

    def _build_call_rows(self, case_id: str, text_indexes: dict[str | None, int]) -> list[Any]:
        scores = defaultdict(list)
        for arm, repeat, metric, score, status, pass_fail, comment in self._scores[case_id]:
            formatted_score = self._format_score_cached(metric, score, status, pass_fail)
            scores[arm, repeat].append(
                (*formatted_score, text_indexes.setdefault(comment, len(text_indexes)))
            )
        rows = []
        for arm, repeat, answer, tool_calls, error, status, latency, trace_url in self._calls[
            case_id
        ]:
            error_text = None if status == "ok" else error or status
            text_refs = [
                text_indexes.setdefault(text, len(text_indexes))
                for text in (answer, tool_calls, error_text)
            ]
            latency_text = "" if latency is None else formatting.format_duration(latency)
            rows.append(
                (
                    arm,
                    repeat,
                    *text_refs,
                    latency_text,
                    sanitize_url(trace_url),
                    scores[arm, repeat],
                )
            )
        return rows

    def _format_score(
        self, metric_name: str, score: float | None, status: str, pass_fail: bool | None
    ) -> tuple[str, str, messages.Tone]:
        metric = self._metrics.get(metric_name)
        if score is None:
            return metric_name, status.replace("_", " "), "plain"
        if pass_fail and score in (0, 1):
            passed = bool(score) != bool(metric and metric.lower_is_better)
            return (metric_name, "pass", "good") if passed else (metric_name, "fail", "bad")
        return (
            metric_name,
            formatting.format_score(score, unit_range=not metric or metric.unit_range),
            "plain",
        )

    def _build_arm_summaries(self, case_id: str) -> dict[str, Json]:
        primary = self._report.best.metrics[0]
        arms: dict[str, Json] = defaultdict(dict)
        for arm, mean, gain, unstable in self._means[case_id]:
            arms[arm] = {"score": formatting.format_score(mean, unit_range=primary.unit_range)}
            if gain:
                arms[arm]["higher" if gain > 0 else "lower"] = True
            if unstable:
                arms[arm]["unstable"] = True
        for arm, comment in self._preferences.get(case_id, ()):
            arms[arm]["preference"] = comment
        for candidate in self._report.candidates:
            if (candidate.arm, case_id) in self._unstable:
                arms[candidate.arm]["unstable"] = True
            summary = arms[candidate.arm]
            if flip := self._flips[candidate.arm].get(case_id):
                summary["flip"] = self._build_flip_summary(candidate.arm, flip)
            if flip or "higher" in summary or "lower" in summary:
                metric = flip.metric if flip else primary.name
                improved = flip.direction == "improved" if flip else "higher" in summary
                summary["opens"] = [
                    self._find_extreme_repeat(case_id, BASELINE, metric, use_best=not improved),
                    self._find_extreme_repeat(case_id, candidate.arm, metric, use_best=improved),
                ]
        return arms

    def _find_extreme_repeat(
        self, case_id: str, arm: str, metric_name: str, *, use_best: bool
    ) -> int | None:
        """Return the repeat of `arm` with the best score if `use_best`, else the worst.

        The explorer preselects the better arm's best repeat and the other arm's worst.
        """
        metric = self._metrics.get(metric_name)
        sign = 1 if use_best == bool(metric and metric.lower_is_better) else -1
        ranked: list[tuple[float, int]] = [
            (sign * score, repeat)
            for score_arm, repeat, score_metric, score, *_ in self._scores[case_id]
            if (score_arm, score_metric) == (arm, metric_name) and score is not None
        ]
        return min(ranked)[1] if ranked else None

    def _build_flip_summary(self, arm: str, flip: Flip) -> Json:
        status = tables.get_flip_label(flip)
        return {
            "direction": flip.direction,
            "metric": flip.metric,
            "label": str(status),
            "tone": status.tone,
            "difference": flip.first_difference,
            "accept": flip.example_id in self._acceptable_case_ids[arm]
            and next_actions.build_accept_command(self._report, arm, flip.example_id),
            "traces": [
                sanitize_url(flip.baseline_trace_url),
                sanitize_url(flip.candidate_trace_url),
            ],
        }


def _truncate_column(column: str) -> pl.Expr:
    text = pl.col(column)
    prefix = text.str.head(MAX_TEXT_LENGTH)
    return pl.when(prefix == text).then(text).otherwise(prefix + "… [cut: SQL has the rest]")
