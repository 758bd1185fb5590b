import asyncio
import os
from collections import ChainMap

import dagster as dg
from upgrade_pipeline.assets.resources import COMPARISON_TAG, ProjectResource
from upgrade_pipeline.assets.steps import translate_step_errors

from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.model_watch.attempts import ComparisonAttempt, ModelWatch
from upgrade_pipeline.storage.comparisons import StoredComparison

ATTEMPT_TAG = "upgrade-pipeline/attempt"
MODEL_TAG = "upgrade-pipeline/new_model"


@dg.sensor(
    job_name="compare",
    minimum_interval_seconds=int(os.environ.get("UPGRADE_PIPELINE_WATCH_SECONDS", "300")),
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Compares newly listed models once. Idle unless config.yaml has `schedule`.",
)
@translate_step_errors
def new_models(context: dg.SensorEvaluationContext, project: ProjectResource) -> dg.SensorResult:
    if project.get_project().config.schedule is None:
        return dg.SensorResult(skip_reason="config.yaml has no `schedule` section.")
    model_watch = ModelWatch(project.get_project())
    poll_result = asyncio.run(model_watch.poll_models())
    messages = [model.message for model in poll_result.retiring]
    # A model remains due until its run finishes, so a daemon crash here loses no attempt.
    attempts_by_run, pending = _group_attempts(context.instance, model_watch, poll_result.due)
    for run, attempts in attempts_by_run:
        if run.is_finished:
            # A killed run ends as FAILURE. CANCELED is a person's decision.
            can_retry = run.status != dg.DagsterRunStatus.CANCELED
            outcome = _load_run_outcome(model_watch, run)
            results = model_watch.record_outcome(attempts, outcome, can_retry=can_retry)
            messages += [result.message for result in results]
    if pending:
        return dg.SensorResult([_build_run_request(model_watch, pending)])
    idle_message = (
        "Recorded the models listed today." if poll_result.is_first_poll else "No new model."
    )
    return dg.SensorResult(skip_reason=" ".join(messages) or idle_message)


def _group_attempts(
    instance: dg.DagsterInstance, model_watch: ModelWatch, attempts: list[ComparisonAttempt]
) -> tuple[list[tuple[dg.DagsterRun, list[ComparisonAttempt]]], list[ComparisonAttempt]]:
    """Return each launched run with its share of `attempts`, and the attempts that have no run."""
    attempts_by_run: dict[str, tuple[dg.DagsterRun, list[ComparisonAttempt]]] = {}
    pending = []
    for attempt in attempts:
        tags = _build_attempt_tag(model_watch, attempt)
        if runs := instance.get_runs(dg.RunsFilter(tags=tags), limit=1):
            attempts_by_run.setdefault(runs[0].run_id, (runs[0], []))[1].append(attempt)
        else:
            pending.append(attempt)
    return list(attempts_by_run.values()), pending


def _build_attempt_tag(model_watch: ModelWatch, attempt: ComparisonAttempt) -> dict[str, str]:
    """Return a tag whose key is specific to `attempt.model`, since a run has several models."""
    key = f"{ATTEMPT_TAG}-{compute_content_hash(attempt.model)[:12]}"
    return {key: f"{attempt.model} {attempt.number} {model_watch.id}"}


def _build_run_request(model_watch: ModelWatch, attempts: list[ComparisonAttempt]) -> dg.RunRequest:
    options = model_watch.build_run_request(attempts).model_dump(exclude_defaults=True)
    tags = dict(ChainMap(*(_build_attempt_tag(model_watch, attempt) for attempt in attempts)))
    return dg.RunRequest(
        run_key=compute_content_hash(tags),
        run_config={"ops": {"dataset_snapshot": {"config": options}}},
        tags=tags | {MODEL_TAG: ", ".join(attempt.model for attempt in attempts)},
    )


def _load_run_outcome(model_watch: ModelWatch, run: dg.DagsterRun) -> Report | str:
    if COMPARISON_TAG in run.tags:
        stored = StoredComparison(model_watch.project.store, run.tags[COMPARISON_TAG])
        if stored.has_report:
            return stored.load_report()
    return f"Run {run.run_id} ended as {run.status.value}."
