"""Compute a verdict from externally recorded results."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from upgrade_pipeline.comparison.explanation.reports import add_patterns
from upgrade_pipeline.comparison.flip_details import add_flip_details
from upgrade_pipeline.comparison.labels import AnswerPairs, attach_labels, count_labelled_pairs
from upgrade_pipeline.comparison.recorded.calls import fill_missing_costs, fill_refusal_flags
from upgrade_pipeline.comparison.recorded.policy import (
    PolicyOverrides,
    drop_non_score_columns,
    resolve_primary_metric,
)
from upgrade_pipeline.config.consistency import validate_gate_limits
from upgrade_pipeline.config.loader import load_prices
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.config.schema.pricing import Prices
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.datasets.label_rows import LabelSource, get_source_name
from upgrade_pipeline.datasets.results.loading import RecordedResults, read_recorded_results
from upgrade_pipeline.decision.scores import complete_scores
from upgrade_pipeline.decision.verdict import build_report
from upgrade_pipeline.domain.case import compute_dataset_version
from upgrade_pipeline.domain.label import HumanLabel
from upgrade_pipeline.domain.provenance import Provenance, generate_comparison_id
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.evaluators.builtin.refusals import create_refusal_matcher
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.comparisons import StoredComparison
from upgrade_pipeline.storage.snapshots import save_snapshot


def compare_sources(
    sources: Sequence[Path | pl.DataFrame],
    config: Config,
    prices: Prices,
    overrides: PolicyOverrides,
    *,
    baseline: str | None,
    candidates: Sequence[str],
    labels: LabelSource | None = None,
) -> Report:
    """Compare the results in `sources`. Writes nothing and runs no evaluator."""
    policy = overrides.apply_overrides(config)
    recorded = _read_sources(sources, baseline, candidates, policy, prices)
    policy = resolve_primary_metric(policy, recorded.results)
    provenance = _build_provenance("compare", sources, recorded)
    results = _mark_refusals(recorded.results, config)
    if labels is not None:
        results, _ = _apply_label_source(labels, results, provenance, policy)
    report = add_flip_details(build_report(results, policy, provenance), results)
    return add_patterns(report, results)


async def compare_in_project(
    project: Project,
    files: Sequence[Path],
    overrides: PolicyOverrides,
    *,
    baseline: str | None = None,
    candidates: Sequence[str] = (),
    labels: LabelSource | None = None,
) -> tuple[Report, Results]:
    """Compare `files` with the evaluators and sign-offs of `project`, and store the report.

    `labels` replaces the project's stored labels, for this comparison only.
    """
    policy = overrides.apply_overrides(project.config)
    recorded = _read_sources(files, baseline, candidates, policy, load_prices(project))
    provenance = _build_provenance(project.name, files, recorded)
    results, provenance = await _add_project_scores(project, policy, recorded.results, provenance)
    policy = resolve_primary_metric(policy, results)
    results = replace(results, scores=complete_scores(results, policy))
    own_labels: list[HumanLabel] = []
    if labels is None:
        spec = policy.resolve_metric(policy.primary)
        results = attach_labels(results, provenance, spec, project.labels.load_labels())
    else:
        results, own_labels = _apply_label_source(labels, results, provenance, policy)
    report = add_flip_details(
        build_report(results, policy, provenance, project.releases.load_state()), results
    )
    report = add_patterns(report, results)
    stored = StoredComparison(project.store, report.comparison_id)
    save_snapshot(project.store, report.dataset_version, results.cases)
    stored.append_results(results, revision=0)
    if own_labels:
        project.labels.save_comparison_labels(stored.id, own_labels)
    stored.save_report(report)
    return report, results


def _apply_label_source(
    source: LabelSource, results: Results, provenance: Provenance, policy: Policy
) -> tuple[Results, list[HumanLabel]]:
    pairs = AnswerPairs(results, provenance, policy.resolve_metric(policy.primary))
    labels = pairs.read_labels(source)
    if count_labelled_pairs(pairs.join_labels(labels), include_equal=True) == 0:
        raise UsageError(
            f"{get_source_name(source)}: no example has a label in both the baseline and a "
            "candidate. Label both arms' answers to the same examples."
        )
    return pairs.attach_labels(labels), labels


async def _add_project_scores(
    project: Project, policy: Policy, results: Results, provenance: Provenance
) -> tuple[Results, Provenance]:
    """Add the scores and refusal flags that `results` lacks, using the evaluators of `project`."""
    config, recorded_metrics = project.config, set(results.scores["metric"].unique())
    missing_metrics = set(policy.configured_metrics) - recorded_metrics
    has_classifier = config.behavior.refusal_classifier is not None
    needs_scoring = has_classifier or (
        config.evaluators and (missing_metrics or not recorded_metrics)
    )
    if needs_scoring and results.calls["answer"].is_not_null().any():
        # Imported lazily, since most recorded comparisons do not need the execution layer.
        from upgrade_pipeline.comparison.recorded.scoring import score_answers, select_evaluators

        evaluator_names = (
            select_evaluators(project, missing_metrics) if recorded_metrics else config.evaluators
        )
        if evaluator_names or has_classifier:
            validate_gate_limits(policy)  # Validate before any billed judge call.
            return await score_answers(project, evaluator_names, results, provenance)
    return _mark_refusals(results, config), provenance


def _mark_refusals(results: Results, config: Config) -> Results:
    is_refusal = create_refusal_matcher(config.behavior.refusal_patterns)
    return replace(results, calls=fill_refusal_flags(results.calls, is_refusal))


def _read_sources(
    sources: Sequence[Path | pl.DataFrame],
    baseline: str | None,
    candidates: Sequence[str],
    policy: Policy,
    prices: Prices,
) -> RecordedResults:
    named_metrics = [
        *policy.configured_metrics,
        *policy.metrics.ranges,
        *policy.metrics.lower_is_better,
    ]
    recorded = read_recorded_results(
        sources, baseline=baseline, candidates=candidates, metrics=named_metrics
    )
    calls = fill_missing_costs(recorded.results.calls, recorded.arms, prices)
    recorded = replace(recorded, results=replace(recorded.results, calls=calls))
    return drop_non_score_columns(recorded, policy, retained_metrics=named_metrics)


def _build_provenance(
    project_name: str, sources: Sequence[Path | pl.DataFrame], recorded: RecordedResults
) -> Provenance:
    results = recorded.results
    min_call_count = min(results.calls["arm"].unique_counts())
    return Provenance(
        comparison_id=generate_comparison_id(),
        created_at=datetime.now(UTC),
        kind="recorded",
        project=project_name,
        dataset=", ".join(source.name for source in sources if isinstance(source, Path)),
        dataset_version=compute_dataset_version(results.cases),
        repeats=max(round(min_call_count / results.cases.height), 1),
        arms=recorded.arms,
        notes=recorded.notes,
    )
