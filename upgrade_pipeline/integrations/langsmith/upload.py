"""Uploads each arm to LangSmith as an experiment, and links the report's flips to their traces."""

from typing import TYPE_CHECKING
from uuid import UUID

import polars as pl

from upgrade_pipeline.config.schema.data import LANGSMITH_PREFIX, LangSmith
from upgrade_pipeline.datasets.langsmith.client import (
    call_until_admitted,
    describe_failure,
    open_client,
)
from upgrade_pipeline.domain.findings import CandidateResult, Flip
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import BASELINE, Results
from upgrade_pipeline.integrations.langsmith.experiments import Experiment, upload_arm

if TYPE_CHECKING:
    from langsmith import Client

UPLOADED_NOTE_PREFIX = "Traces are in LangSmith:"
UPLOAD_FAILED_NOTE_PREFIX = "This report has no traces: the upload to LangSmith stopped because"


def upload_comparison(settings: LangSmith, report: Report, results: Results) -> Report:
    """Upload `results` if `langsmith.upload` is set, and return `report` with trace links.

    An upload failure adds a note and never changes the verdict.
    """
    is_uploaded = any(note.startswith(UPLOADED_NOTE_PREFIX) for note in report.notes)
    if not settings.upload or is_uploaded or report.verdict == "incomplete":
        return report
    notes = [note for note in report.notes if not note.startswith(UPLOAD_FAILED_NOTE_PREFIX)]
    try:
        with open_client(settings) as client:
            dataset_id = _fetch_dataset_id(client, report)
            experiments = {
                arm.arm: upload_arm(client, report, results, arm, dataset_id) for arm in report.arms
            }
    except Exception as error:  # The report must be written after any service error.
        note = f"{UPLOAD_FAILED_NOTE_PREFIX} {describe_failure(error)}."
        return report.model_copy(update={"notes": [*notes, note]})
    note = (
        f"{UPLOADED_NOTE_PREFIX} "
        f"{', '.join(experiment.name for experiment in experiments.values())}."
    )
    candidates = [
        _add_trace_links(candidate, experiments, results) for candidate in report.candidates
    ]
    return report.model_copy(update={"notes": [*notes, note], "candidates": candidates})


def _fetch_dataset_id(client: Client, report: Report) -> UUID | None:
    if not report.dataset.startswith(LANGSMITH_PREFIX):
        return None
    name = report.dataset.removeprefix(LANGSMITH_PREFIX).strip()
    return UUID(str(call_until_admitted(lambda: client.read_dataset(dataset_name=name)).id))


def _add_trace_links(
    candidate: CandidateResult, experiments: dict[str, Experiment], results: Results
) -> CandidateResult:
    is_flipped = pl.col("example_id").is_in([flip.example_id for flip in candidate.flips])
    key_columns = ["arm", "example_id", "metric"]
    repeats = results.scores.filter(is_flipped).drop_nulls("score").sort("score", "repeat")
    ranked_repeats = {
        row[:3]: row[3] for row in repeats.group_by(key_columns).agg("repeat").iter_rows()
    }

    def build_trace_url(arm: str, flip: Flip, is_failing: bool) -> str | None:
        """Return the trace URL of the worst repeat of `arm` if `is_failing`, else of its best."""
        repeats_by_score = ranked_repeats.get((arm, flip.example_id, flip.metric))
        if not repeats_by_score:
            return None
        lower_is_better = any(
            metric.lower_is_better for metric in candidate.metrics if metric.name == flip.metric
        )
        repeat = repeats_by_score[0 if is_failing != lower_is_better else -1]
        return (
            f"{experiments[arm].url}/r/{experiments[arm].compute_run_id(flip.example_id, repeat)}"
        )

    flips = [
        flip.model_copy(
            update={
                "baseline_trace_url": build_trace_url(BASELINE, flip, flip.direction == "improved"),
                "candidate_trace_url": build_trace_url(
                    candidate.arm, flip, flip.direction == "regressed"
                ),
            }
        )
        for flip in candidate.flips
    ]
    return candidate.model_copy(update={"flips": flips})
