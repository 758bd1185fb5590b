"""Runs one canary check. It moves neither traffic nor the baseline."""

from pathlib import Path
from typing import get_args

import polars as pl
from pydantic import ConfigDict

from upgrade_pipeline.datasets.traces.sources import open_trace_sources
from upgrade_pipeline.domain.canary import ArmField, CanaryArms, CanaryDecision, CanaryReport
from upgrade_pipeline.domain.trace import Cursor
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.integrations.webhook import send_notification
from upgrade_pipeline.monitoring.canary import analysis
from upgrade_pipeline.monitoring.canary.metrics import has_quality_metric, select_metrics
from upgrade_pipeline.monitoring.canary.sampling import ArmSampler
from upgrade_pipeline.monitoring.ingestion import Ingestion, LogCursors, find_logs
from upgrade_pipeline.monitoring.scoring import TraceScorer
from upgrade_pipeline.project import Project
from upgrade_pipeline.reporting.renderers.canary import (
    describe_decision,
    format_headline,
    render_canary_page,
)
from upgrade_pipeline.storage.state import MonitoringState, edit_state, load_state
from upgrade_pipeline.storage.traces import scan_traces
from upgrade_pipeline.user_code.loader import enter_project_directory


class _CanaryState(MonitoringState):
    model_config = ConfigDict(frozen=False)
    cursors: dict[str, Cursor] = {}
    notified_decision: CanaryDecision = "wait"


def resolve_arms(
    project: Project, baseline: str | None, candidate: str | None, by: str | None
) -> CanaryArms:
    """Return the arms to compare. Each argument defaults to its key under `canary:`."""
    settings = project.config.canary
    baseline, candidate = baseline or settings.baseline, candidate or settings.candidate
    if not (baseline and candidate):
        raise UsageError(
            "Name both arms: --baseline and --candidate, or `canary: {baseline: A, candidate: B}`."
        )
    if baseline == candidate:
        raise UsageError(f'The baseline and the candidate are both "{baseline}". Name two values.')
    if by not in (None, *get_args(ArmField)):
        raise UsageError(f'by is "{by}". Give model, prompt or release.')
    return CanaryArms.model_validate(
        {"by": by or settings.by, "baseline": baseline, "candidate": candidate}
    )


async def check_canary(project: Project, arms: CanaryArms) -> tuple[CanaryReport, Path]:
    """Score the new traffic of `arms`, and return the decision with the path of its HTML view."""
    name = f"canary-{compute_content_hash(arms.model_dump())[:8]}"
    with project.store.create_lock("shadow"):
        with edit_state(project.store, _CanaryState, name) as state:
            notes = await _score_new_traffic(project, arms, state)
        report = analyze_arms(project, arms)
        report = report.model_copy(update={"notes": [*report.notes, *notes]})
        with edit_state(project.store, _CanaryState, name) as state:
            # An alert that is not delivered is sent again by the next check.
            if report.decision != state.notified_decision and send_notification(
                project.config.notify, project.name, f"{format_headline(report)}. {report.message}"
            ):
                state.notified_decision = report.decision
    directory = project.root / "reports" / name
    write_text(directory / ".gitignore", "*\n")
    write_text(directory / "report.html", render_canary_page(report, project.name))
    return report, directory / "report.html"


def analyze_arms(project: Project, arms: CanaryArms) -> CanaryReport:
    """Decide from the stored traces of `arms`."""
    arm = pl.col(arms.by)
    with scan_traces(project.store) as stored:
        attempted = stored.filter(pl.col("attempts") > 0)
        logged_values = attempted.select(arm.drop_nulls().unique()).collect().to_series().to_list()
        traces = analysis.select_arm_traces(attempted, arms)
    for value in (arms.baseline, arms.candidate):
        if value not in logged_values:
            message = (
                f'No request has the {arms.by} "{value}" yet. '
                f"{suggest_closest_name(value, logged_values)}"
            )
            return CanaryReport(arms=arms, decision="wait", message=message)
    concurrent = analysis.select_concurrent_traces(traces)
    if concurrent.is_empty():
        message = (
            "The arms do not overlap in time, so a difference is confounded with time. Serve both "
            "at once."
        )
        return CanaryReport(arms=arms, decision="wait", message=message)
    rules = select_metrics(concurrent, project.config)
    if not has_quality_metric(rules):
        raise project.build_config_error(
            "shadow.evaluators",
            "a canary needs a measure of quality. Name an evaluator, or log human_override.",
        )
    concurrent = analysis.assign_strata(concurrent)
    metrics = analysis.measure_metrics(concurrent, rules)
    decision = analysis.combine_decisions(metrics)
    more_requests = (
        max((metric.more_requests or 0 for metric in metrics), default=0)
        if decision == "wait"
        else 0
    )
    excluded_count = traces.height - concurrent.height
    return CanaryReport(
        arms=arms,
        decision=decision,
        message=describe_decision(decision, metrics, more_requests),
        metrics=metrics,
        more_requests=more_requests or None,
        history=analysis.compute_checkpoints(concurrent, rules),
        notes=[f"Left out {excluded_count:,} scored requests from times when only one arm served."]
        if excluded_count > traces.height / 10
        else [],
    )


async def _score_new_traffic(project: Project, arms: CanaryArms, state: _CanaryState) -> list[str]:
    """Sample and score the traffic after the cursors of `state`, advance them, and return notes."""
    config, sources = project.config, open_trace_sources(find_logs(project))
    # What `shadow` has read at a rate of 1 is stored whole already.
    complete_cursors = {
        name: cursor
        for name, cursor in load_state(project.store, LogCursors).by_log.items()
        if cursor.rate == 1
    }
    cursors = complete_cursors | state.cursors
    with scan_traces(project.store) as stored:
        stored_count = (
            stored.filter(pl.col(arms.by) == arms.candidate).select(pl.len()).collect().item()
        )
    sampler = ArmSampler(
        arms, config.shadow.sample_rate, max(config.canary.max_sample - stored_count, 0)
    )
    if config.shadow.sample_rate < 1:
        sampler.allocate_rates(sources, cursors)
    with enter_project_directory(project.root):
        async with TraceScorer(project) as scorer:
            ingestion = await Ingestion(project, scorer, config.shadow.sample_rate).ingest_sources(
                sources, cursors, sampler.read_sample
            )
            await scorer.score_pending()
    ingestion.raise_if_unusable(config.shadow.source)
    state.cursors = cursors | ingestion.resume_cursors
    return ingestion.notes
