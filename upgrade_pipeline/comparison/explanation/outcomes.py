"""The paired result of each case on the metric to explain."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from upgrade_pipeline.config.schema.policy import PAIRWISE_METRIC
from upgrade_pipeline.decision.metrics import classify_case_changes
from upgrade_pipeline.decision.score_matrix import TIE_PREFERENCE, CaseIndex
from upgrade_pipeline.domain.findings import TOO_SMALL, CandidateResult, MetricResult
from upgrade_pipeline.domain.results import BASELINE, CALL_KEY, Results
from upgrade_pipeline.statistics.paired import Indices, Mask, PairedSample
from upgrade_pipeline.statistics.subgroups import SubgroupTest


@dataclass(frozen=True)
class Outcomes:
    """The cases that both the baseline and `arm` scored. Every array has one row per case."""

    results: Results
    arm: str
    metric: MetricResult
    cases: pl.DataFrame
    """Sorted by id, with each case's `row`."""
    calls: pl.DataFrame
    """The calls of both arms, with `row` and `score`."""
    sample: PairedSample

    @classmethod
    def from_results(cls, results: Results, arm: str, metric: MetricResult) -> Self:
        calls = _join_scores(results, arm, metric)
        means = calls.group_by("example_id").agg(
            baseline=pl.col("score").filter(arm=BASELINE).mean(),
            candidate=pl.col("score").filter(arm=arm).mean(),
        )
        cases = (
            results.cases.join(means.drop_nulls(), "example_id")
            .sort("example_id")
            .with_row_index("row")
        )
        sample = PairedSample.from_scores(
            cases["baseline"].to_numpy(),
            cases["candidate"].to_numpy(),
            metric.range,
            CaseIndex.from_cases(cases).clusters,
        )
        calls = calls.join(cases.select("example_id", "row"), "example_id")
        return cls(results, arm, metric, cases, calls, sample)

    @cached_property
    def regressed(self) -> Mask:
        """The cases that the report counts as regressed."""
        spec, pass_fail = self.metric.spec, self.metric.pass_fail
        return classify_case_changes(spec, self.sample, pass_fail=pass_fail)[1]

    def build_test(self, included: Mask | None = None) -> SubgroupTest:
        sample, normalize_scores = self.sample, self.metric.spec.normalize_scores
        return SubgroupTest(
            normalize_scores(sample.baseline_means),
            normalize_scores(sample.candidate_means),
            sample.clusters,
            np.ones(sample.n, bool) if included is None else included,
        )

    def select_sample(self, rows: Indices) -> PairedSample:
        sample = self.sample
        clusters = None if sample.clusters is None else sample.clusters[rows]
        return PairedSample.from_scores(
            sample.baseline[rows], sample.candidate[rows], sample.bounds, clusters
        )


def choose_metric(candidate: CandidateResult) -> MetricResult:
    """Return the metric behind the most severe finding of `candidate`, by default the primary."""
    names = [
        reason.metric
        for reason in candidate.reasons
        if reason.metric and reason.severity != "info" and reason.code != TOO_SMALL
    ]
    if not all(gate.passed for gate in candidate.gates):
        names += [flip.metric for flip in candidate.flips[:1]]
    metrics = {metric.name: metric for metric in candidate.metrics}
    return metrics[names[0]] if names else candidate.metrics[0]


def _join_scores(results: Results, arm: str, metric: MetricResult) -> pl.DataFrame:
    calls = results.calls.filter(pl.col("arm").is_in([BASELINE, arm]))
    scores = results.scores.filter(metric=metric.name)
    if metric.name == PAIRWISE_METRIC and scores.is_empty() and results.preferences is not None:
        preferences = results.preferences.filter(arm=arm).select("example_id", "preference")
        score = pl.when(arm=BASELINE).then(TIE_PREFERENCE).otherwise("preference")
        return calls.join(preferences, "example_id").with_columns(score=score)
    score = pl.when(status="failed").then(metric.spec.worst_score).when(status="ok").then("score")
    return calls.join(scores.select(*CALL_KEY, "score"), CALL_KEY, "left").with_columns(
        score=score.fill_nan(None)
    )
