"""Uploads one arm as a LangSmith experiment: one run per call, one feedback entry per score."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING
from uuid import UUID, uuid4, uuid5

import orjson
import polars as pl

from upgrade_pipeline.datasets.langsmith.client import call_until_admitted
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.redaction import redact_text

if TYPE_CHECKING:
    from langsmith import Client

_WORKER_COUNT = 8
_MAX_PENDING_ROWS = 1000


@dataclass(frozen=True)
class Experiment:
    id: UUID
    name: str
    url: str

    def compute_run_id(self, case_id: str, repeat: int) -> UUID:
        return uuid5(self.id, f"{repeat} {case_id}")


def upload_arm(
    client: Client, report: Report, results: Results, arm: Arm, dataset_id: UUID | None
) -> Experiment:
    """Upload the calls and scores of `arm` as a new experiment, and return it."""
    # The random suffix avoids a name conflict with a partially uploaded earlier attempt.
    name = f"{report.project}-{report.comparison_id}-{arm.arm}-{uuid4().hex[:4]}"
    metadata = arm.model_dump(include={"arm", "model", "prompt", "params", "commit"})
    metadata |= report.model_dump(include={"comparison_id", "dataset_version", "verdict"})
    langsmith_project = call_until_admitted(
        lambda: client.create_project(name, reference_dataset_id=dataset_id, metadata=metadata)
    )
    started_at = datetime.now(UTC)  # LangSmith refuses a run that started over 24 hours ago.
    experiment = Experiment(
        langsmith_project.id,
        name,
        redact_text(call_until_admitted(lambda: langsmith_project.url or "")),
    )

    def send_run(call: Json) -> None:
        client.create_run(
            arm.model,
            orjson.loads(call["inputs"] or "{}"),
            "chain",
            id=experiment.compute_run_id(call["example_id"], call["repeat"]),
            project_name=name,
            reference_example_id=call["example_id"] if dataset_id else None,
            outputs=orjson.loads(call["output"] or "null"),
            error=call["error"],
            start_time=started_at,
            end_time=started_at + timedelta(seconds=call["latency_s"] or 0),
            extra={"metadata": {key: call[key] for key in ("example_id", "repeat", "cost_usd")}},
        )

    def send_score(score: Json) -> None:
        client.create_feedback(
            experiment.compute_run_id(score["example_id"], score["repeat"]),
            score["metric"],
            score=score["score"],
            comment=score["comment"],
            session_id=experiment.id,
            stop_after_attempt=1,
            extend_trace_retention=False,  # Extended retention costs ten times as much.
        )

    calls = results.calls.filter(pl.col("arm") == arm.arm)
    for batch in calls.iter_slices(_MAX_PENDING_ROWS):
        cases = results.load_case_text(results.cases.join(batch, on="example_id", how="semi"))
        rows = results.load_call_text(batch).join(cases["example_id", "inputs"], on="example_id")
        _send_rows(send_run, rows.to_dicts())
    scores = results.scores.join(calls, on=["arm", "example_id", "repeat"], how="semi")
    _send_rows(send_score, scores.drop_nulls("score").to_dicts())
    call_until_admitted(lambda: client.update_project(experiment.id, end_time=datetime.now(UTC)))
    return experiment


def _send_rows(send_row: Callable[[Json], None], rows: Sequence[Json]) -> None:
    """Call `send_row` on `rows` concurrently; raise the first error and skip unstarted rows."""
    with ThreadPoolExecutor(_WORKER_COUNT) as pool:
        for start in range(0, len(rows), _MAX_PENDING_ROWS):
            calls = (partial(send_row, row) for row in rows[start : start + _MAX_PENDING_ROWS])
            list(pool.map(call_until_admitted, calls))
