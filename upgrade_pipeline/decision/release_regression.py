"""Regression check against the promoted release, which detects cumulative sub-threshold losses."""

from math import sqrt

import polars as pl

from upgrade_pipeline import formatting
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.score_matrix import ArmScores, ScoreMatrix
from upgrade_pipeline.domain.drift import Sample
from upgrade_pipeline.domain.findings import Reason
from upgrade_pipeline.domain.provenance import Provenance
from upgrade_pipeline.domain.release import MetricSummary, Release, ReleaseState
from upgrade_pipeline.statistics.drift import DriftRule, classify_drift
from upgrade_pipeline.statistics.paired import PairedSample, compute_case_means

_SCORE = pl.col("score")
_CASE_KEY_COLUMNS = ["example_id", "case_hash"]


def build_release_regression_reasons(
    arm: str,
    score_matrix: ScoreMatrix,
    cases: pl.DataFrame,
    policy: Policy,
    provenance: Provenance,
    release_state: ReleaseState,
) -> list[Reason]:
    if (release := release_state.release) is None:
        return []
    # If the baseline arm is the release, use its scores: they reflect current cases and evaluators.
    baseline = provenance.baseline_arm
    is_release = baseline.release == release.name or baseline.fingerprint == release.arm.fingerprint
    changed_names = not is_release and find_changed_evaluators(release, provenance)
    note = " An evaluator has changed since, which may explain it." if changed_names else ""
    hashes = cases.select("example_id", "case_hash")
    rows = score_matrix.case_index.to_frame().join(hashes, "example_id", maintain_order="left")

    def build_means_frame(scores: ArmScores) -> pl.DataFrame:
        return rows.with_columns(score=compute_case_means(scores.values)).drop_nans("score")

    reasons = []
    for metric in get_monitored_metrics(policy, release):
        scores = score_matrix.get_metric_scores(arm, metric)
        reference = (
            build_means_frame(scores.baseline)
            if is_release
            else aggregate_case_means(release_state.scores, metric)
        )
        if message := detect_release_regression(
            metric, build_means_frame(scores.candidate), reference, release, policy
        ):
            reasons.append(Reason.create_caveat("below_known_good", message + note))
    return reasons


def get_monitored_metrics(policy: Policy, release: Release) -> list[str]:
    """Return the metrics that affect the verdict, or all of `release` if `policy` names none."""
    configured_metrics = [*policy.metrics.decision_metrics, policy.gates.metric, *policy.gates.min]
    return [metric for metric in dict.fromkeys(configured_metrics) if metric] or list(
        release.metrics
    )


def detect_release_regression(
    metric: str, current: pl.DataFrame, reference: pl.DataFrame, release: Release, policy: Policy
) -> str | None:
    """Return a message if `metric` is significantly worse than in `release`, otherwise None.

    `current` and `reference` have the columns of `aggregate_case_means`, and `current` also has
    each case's `cluster` index.
    """
    if current.is_empty() or reference.is_empty():
        return None
    if shared := select_shared_cases(reference, current):
        pairs = shared[1].join(shared[0], "example_id", suffix="_known", maintain_order="left")
        reference_sample, current_sample = _build_paired_samples(pairs)
        basis = f"on the {formatting.format_count(len(pairs), 'case')} that both ran"
    else:
        is_rate = release.pass_fail.get(metric, False)
        reference_sample, current_sample = (
            Sample(**vars(summarize_case_means(means, is_rate=is_rate)))
            for means in (reference, current)
        )
        basis = "on sets that mostly differ"
    if (
        classify_drift(reference_sample, current_sample, build_drift_rule(metric, policy))
        != "drift"
    ):
        return None
    current_text, reference_text = (
        formatting.format_score(sample.mean, unit_range=policy.resolve_metric(metric).unit_range)
        for sample in (current_sample, reference_sample)
    )
    return (
        f'{metric} is significantly worse than in release "{release.name}": '
        f"{current_text} against {reference_text}, {basis}."
    )


def select_shared_cases(
    reference: pl.DataFrame, current: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame] | None:
    """Restrict `reference` and `current` to their unchanged cases, so added hard ones are no loss.

    Return None if less than half of the smaller set is shared.
    """
    shared_reference, shared_current = (
        frame.join(other, on=_CASE_KEY_COLUMNS, how="semi", nulls_equal=True, maintain_order="left")
        for frame, other in ((reference, current), (current, reference))
    )
    min_case_count = min(frame["example_id"].n_unique() for frame in (reference, current))
    if 2 * shared_reference["example_id"].n_unique() < min_case_count:
        return None
    return shared_reference, shared_current


def build_drift_rule(metric: str, policy: Policy) -> DriftRule:
    """Return the adverse direction and minimum effect of `metric` under `policy`."""
    is_higher_worse = metric in policy.drift.higher_is_worse
    adverse_sign = 1 if is_higher_worse else -policy.resolve_metric(metric).sign
    return DriftRule(adverse_sign, policy.drift.get_min_effect(metric))


def aggregate_case_means(scores: pl.DataFrame, metric: str) -> pl.DataFrame:
    """Return `example_id`, `case_hash` and the mean `score` of `metric` in a release's `scores`."""
    scored = scores.lazy().filter(_SCORE.is_not_null(), metric=metric)
    by_case = scored.group_by("example_id", maintain_order=True)
    return by_case.agg(pl.col("case_hash").first(), _SCORE.mean()).collect()


def summarize_case_means(means: pl.DataFrame, *, is_rate: bool) -> MetricSummary:
    mean, std = means.select(mean=_SCORE.mean(), std=_SCORE.std().fill_null(0)).row(0)
    return MetricSummary(mean=mean, n=len(means), std=None if is_rate else std)


def summarize_metrics(scores: pl.DataFrame) -> dict[str, MetricSummary]:
    """Summarize each scored metric in `scores`, which must have a `case_hash` column."""
    scored = scores.filter(_SCORE.is_not_null())
    return {
        metric: summarize_case_means(aggregate_case_means(scored, metric), is_rate=is_rate)
        for metric, is_rate in classify_pass_fail_metrics(scored).items()
    }


def classify_pass_fail_metrics(scores: pl.DataFrame) -> dict[str, bool]:
    pass_fail_flags = scores.group_by("metric").agg(
        pl.col("pass_fail").filter(status="scored").all()
    )
    return dict(pass_fail_flags.sort("metric").iter_rows())


def _build_paired_samples(pairs: pl.DataFrame) -> tuple[Sample, Sample]:
    """Return two samples for which the two-sample test equals the paired test on `pairs`.

    The reference sample is constant, and the current one has the variance of the differences.
    """
    reference_scores, current_scores, cluster = pairs.select("score_known", "score", "cluster")
    clusters = None if cluster.has_nulls() else cluster.to_numpy()
    sample = PairedSample.from_scores(
        reference_scores.to_numpy(), current_scores.to_numpy(), clusters=clusters
    )
    difference_sd = sample.standard_error * sqrt(sample.n)
    return (
        Sample(mean=sample.baseline_means.mean(), n=sample.n, std=0),
        Sample(mean=sample.candidate_means.mean(), n=sample.n, std=difference_sd),
    )


def find_changed_evaluators(release: Release, provenance: Provenance) -> list[str]:
    """Return the evaluators whose version differs between `release` and `provenance`."""
    reference_versions = release.evaluators
    return [
        name
        for name, version in provenance.evaluators.items()
        if reference_versions.get(name, version) != version
    ]
