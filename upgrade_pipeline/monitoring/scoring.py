"""Scores pending traces as pass or fail, with rule evaluators or the pinned judge."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import date
from functools import partial

import orjson
import polars as pl
from pydantic_core import to_json

from upgrade_pipeline.config.consistency import validate_shadow_thresholds
from upgrade_pipeline.datasets.traces.pii import mask_text
from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.results import Score
from upgrade_pipeline.domain.trace import Trace
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.evaluators.scorer import Scorer, open_scorer
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.cache import ResultCache
from upgrade_pipeline.storage.tables import SHADOW_DECISIONS
from upgrade_pipeline.storage.traces import DAY, scan_traces, upsert_traces

MAX_ATTEMPTS = 3
"""The maximum number of runs that score one trace, which bounds the cost of a recurring error."""
BATCH_SIZE = 20_000
_IS_PENDING = pl.col("status") == "waiting"
_OUTCOME_COLUMNS = ("key", "status", "passed", "review", "comment")
_WITHHELD_COMMENT = "its comment may quote a de-identified field"


class _ScoringError(Exception):
    """Carries scores with an error past the cache, which must not keep them."""

    def __init__(self, scores: list[Score]) -> None:
        self.scores = scores


class TraceScorer(AsyncExitStack):
    """Scores stored traces. The evaluators are loaded with the first one."""

    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project = project
        self._scorer: Scorer | None = None
        self._has_scored_any = False
        self.outcomes = SHADOW_DECISIONS.schema.to_frame().select(_OUTCOME_COLUMNS)
        """One row for each trace that this scorer has attempted."""

    async def score_pending(self, until: date = date.max) -> None:
        """Score each pending trace dated up to `until` that has not been attempted in this run."""
        store = self._project.store
        with scan_traces(store) as traces:
            days = traces.filter(_IS_PENDING, until >= DAY).select(DAY.unique()).collect()["day"]
        for day in days.sort(descending=True):
            pending = store.read_part(SHADOW_DECISIONS, str(day)).filter(_IS_PENDING)
            for batch in pending.iter_slices(BATCH_SIZE):
                await self.score_rows(batch, {})

    async def score_rows(self, rows: pl.DataFrame, originals: Mapping[int, Trace]) -> pl.DataFrame:
        """Score, store and return `rows`. `originals` has the text of masked ones, by key."""
        scorer = await self._open_scorer()
        version = compute_content_hash(scorer.evaluators.versions)[:8]
        untried = rows.join(self.outcomes, "key", how="anti")
        attempted = [rows.join(self.outcomes, "key", how="semi")]
        for (day,), day_rows in untried.with_columns(
            pl.col("attempts") + 1, evaluators=pl.lit(version)
        ).group_by(DAY):
            # Each result is journaled, so that a killed run pays for no trace twice.
            cache = ResultCache(scorer.executor.journal, f"shadow {version} {day}")
            row_dicts = day_rows.to_dicts()
            score_row = partial(self._score_row, scorer, cache, originals)
            await scorer.executor.map_concurrently(
                score_row, row_dicts, self._project.config.concurrency
            )
            attempted.append(
                self._store_outcomes(pl.from_dicts(row_dicts, schema=SHADOW_DECISIONS.schema))
            )
        return pl.concat(attempted)

    async def _open_scorer(self) -> Scorer:
        if self._scorer is None:
            project = self._project
            self._scorer = await self.enter_async_context(
                open_scorer(
                    project, project.store, project.config.shadow.evaluators, use_cache=False
                )
            )
            validate_shadow_thresholds(project.config, self._scorer.evaluators.names)
        return self._scorer

    async def _score_row(
        self, scorer: Scorer, cache: ResultCache, originals: Mapping[int, Trace], row: Json
    ) -> None:
        async def compute_scores() -> list[tuple[object, ...]]:
            scores = await self._run_evaluators(scorer, row, originals.get(row["key"]))
            if any(score.status == "error" for score in scores):
                raise _ScoringError(scores)
            return [tuple(score) for score in scores]

        try:
            scores = [
                Score(*fields)
                for fields in await cache.get_or_compute(f"{row['key']:x}", compute_scores)
            ]
        except _ScoringError as error:
            scores = error.scores
        # The metric keys of an evaluator are available only after it has run.
        metric_names = {score.metric for score in scores if score.score is not None}
        validate_shadow_thresholds(
            self._project.config, metric_names.difference(scorer.evaluators.names)
        )
        row |= _build_outcome(self._project, scores)

    async def _run_evaluators(
        self, scorer: Scorer, row: Json, original: Trace | None
    ) -> list[Score]:
        """Return the scores of `row`, with comments that are safe to store."""
        slices = [row["slice"]] if row["slice"] else []
        stored = (
            Case(row["decision_id"], orjson.loads(row["inputs"]), slices=slices),
            orjson.loads(row["outputs"]),
        )
        judge_metrics, shadow = scorer.evaluators.judge_metrics, self._project.config.shadow
        if original:
            # A log may hold NaN and integers over 64 bits, which evaluators cannot be sent.
            fields = to_json((original.input_fields, original.output_fields), inf_nan_mode="null")
            inputs, outputs = orjson.loads(fields)
            scores = await scorer.score_output(
                replace(stored[0], inputs=inputs), outputs, judge_input=stored
            )
        elif row["is_masked"] and len(judge_metrics) < len(scorer.evaluators.names):
            return [Score("", None, "error", comment="its original text is no longer in the logs")]
        else:
            scores = await scorer.score_output(*stored)
        # The patterns cannot find what the project's own settings remove.
        is_comment_unsafe = original and (shadow.deidentify or shadow.redact_fields)
        return [
            score._replace(
                comment=f"{score.metric}: {_WITHHELD_COMMENT}"
                if is_comment_unsafe and score.metric not in judge_metrics
                else mask_text(score.comment)
            )
            if score.comment
            else score
            for score in scores
        ]

    def _store_outcomes(self, rows: pl.DataFrame) -> pl.DataFrame:
        # During an outage every call fails, so traces become unscorable only after one success.
        self._has_scored_any = self._has_scored_any or "scored" in rows["status"]
        stored_rows = _mark_unscorable(rows) if self._has_scored_any else rows
        upsert_traces(self._project.store, stored_rows)
        self.outcomes = pl.concat([self.outcomes, rows.select(_OUTCOME_COLUMNS)])
        return stored_rows


def _build_outcome(project: Project, scores: list[Score]) -> Json:
    """Return the outcome columns for `scores`. A pass needs every applicable evaluator."""
    if failed := [score for score in scores if _is_failing_score(project, score)]:
        cause = ", ".join(sorted(score.metric for score in failed))
        failure_columns = {"cause": cause, "comment": _join_comments(failed)}
        return {"status": "scored", "passed": False, "review": "open", **failure_columns}
    if errors := [score for score in scores if score.status == "error"]:
        return {"comment": _join_comments(errors)}
    is_applicable = any(score.score is not None for score in scores)
    cleared_columns = dict.fromkeys(("inputs", "outputs", "comment"))
    return {"status": "scored", "passed": is_applicable or None, **cleared_columns}


def _mark_unscorable(attempted: pl.DataFrame) -> pl.DataFrame:
    is_exhausted = _IS_PENDING & (pl.col("attempts") >= MAX_ATTEMPTS)
    return attempted.with_columns(
        pl.when(~is_exhausted).then(pl.col("inputs", "outputs")),
        status=pl.when(is_exhausted).then(pl.lit("unscorable")).otherwise("status"),
    )


def _is_failing_score(project: Project, score: Score) -> bool:
    if score.score is None:
        return False
    spec = project.config.resolve_metric(score.metric)
    if not spec.is_in_range(score.score):
        raise UsageError(spec.describe_range_error(score.score))
    pass_at = project.config.shadow.pass_at.get(score.metric, sum(spec.bounds) / 2)
    return spec.is_worse_than(score.score, pass_at)


def _join_comments(scores: list[Score]) -> str | None:
    return "; ".join(score.comment for score in scores if score.comment) or None
