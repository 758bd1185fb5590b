"""Offline drift: compares a later measurement of the promoted setup with the release."""

from collections.abc import Iterator

import polars as pl

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.release_regression import (
    find_changed_evaluators,
    select_shared_cases,
    summarize_metrics,
)
from upgrade_pipeline.domain.drift import DriftReport, Sample, Signal
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.release import Release, ReleaseState
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.monitoring.drift.alerts import build_alerts
from upgrade_pipeline.monitoring.drift.signals import compare_samples
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.comparisons import StoredComparison, list_comparisons

_CASE_KEY_COLUMNS = ["example_id", "case_hash"]


def detect_offline_drift(project: Project, release_state: ReleaseState) -> DriftReport:
    """Compare the latest measurement of today's setup with the release in `release_state`."""
    release = release_state.release
    if release is None:
        return DriftReport(notes=["Eval metrics: no baseline yet. `promote` sets one."])
    if (measurement := _find_latest_measurement(project, release)) is None:
        note = f"Eval metrics: {release.name} has not been measured since its promotion. `aa` does."
        return DriftReport(notes=[note])
    report, arm = measurement
    results = StoredComparison(project.store, report.comparison_id).load_results(report)
    signals = [
        signal.model_copy(update={"since": report.created_at.date()}) if signal.drift else signal
        for signal in _iter_signals(release_state.scores, results, arm.arm, project.config)
    ]
    changes = list(_iter_changes(release, report, arm))
    return DriftReport(
        signals=signals,
        alerts=build_alerts(signals, lambda _: changes),
        notes=[f"Eval metrics: {arm.model} in comparison {report.comparison_id}."],
    )


def _find_latest_measurement(project: Project, release: Release) -> tuple[Report, Arm] | None:
    for stored in reversed(list_comparisons(project.store)):
        if not stored.has_report:
            continue
        report = stored.load_report()
        if report.created_at < release.promoted_at:
            break
        arms = (arm for arm in report.arms if _measures_release(report, arm, release))
        if not (report.halt or report.subset) and (arm := next(arms, None)):
            return report, arm
    return None


def _measures_release(report: Report, arm: Arm, release: Release) -> bool:
    """Return whether `arm` ran what is in production. A trial that was never promoted did not."""
    if arm.release and report.kind != "aa":
        return False  # It holds the release's own recorded results.
    is_same_setup = all(
        getattr(arm, name) == getattr(release.arm, name) for name in ("model", "prompt", "params")
    )
    return arm.fingerprint == release.arm.fingerprint or (arm.role == "baseline" and is_same_setup)


def _iter_signals(
    reference_scores: pl.DataFrame, results: Results, arm: str, policy: Policy
) -> Iterator[Signal]:
    scores = results.scores.filter(arm=arm).join(
        results.cases.select(_CASE_KEY_COLUMNS), on="example_id"
    )
    score_frames = select_shared_cases(reference_scores, scores) or (reference_scores, scores)
    yield from compare_samples(
        _summarize_samples(score_frames[0]), _summarize_samples(score_frames[1]), policy, "eval"
    )
    slice_members = results.cases.select("example_id", "slices").explode("slices").drop_nulls()
    for (slice_name,), cases in sorted(slice_members.partition_by("slices", as_dict=True).items()):
        reference, current = (
            _summarize_samples(frame.join(cases, on="example_id", how="semi"))
            for frame in score_frames
        )
        yield from compare_samples(reference, current, policy, "eval", str(slice_name))


def _summarize_samples(scores: pl.DataFrame) -> dict[str, Sample]:
    return {
        metric: Sample(**vars(summary)) for metric, summary in summarize_metrics(scores).items()
    }


def _iter_changes(release: Release, report: Report, arm: Arm) -> Iterator[str]:
    for setting in ("model", "prompt", "params", "commit"):
        release_value, current_value = getattr(release.arm, setting), getattr(arm, setting)
        if release_value != current_value:
            yield f"{setting} {current_value or 'none'} (was {release_value or 'none'})"
    for name in find_changed_evaluators(release, report):
        yield f"the evaluator {name}"
    if report.dataset_version != release.dataset_version:
        yield "the dataset"
