"""Resolve the policy for recorded results from the config, caller overrides and the data."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from upgrade_pipeline.config.consistency import find_metric_conflicts
from upgrade_pipeline.config.schema.policy import ModeSetting, Policy
from upgrade_pipeline.datasets.results.loading import RecordedResults
from upgrade_pipeline.decision.metric_names import build_unknown_metric_error
from upgrade_pipeline.decision.missing_data import format_most_common_error
from upgrade_pipeline.decision.scores import select_out_of_range_scores
from upgrade_pipeline.domain.report import Objective
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.headers import normalize_column_name

# Built-in columns of the results format that a user may also name as a metric.
_LOWER_IS_BETTER = (
    *("error", "refused", "cut_off"),
    *("cost_usd", "latency_s", "input_tokens", "output_tokens"),
)


@dataclass(frozen=True)
class PolicyOverrides:
    """Policy settings that a caller can pass without a config file."""

    primary: str | None = None
    guardrails: Sequence[str] = ()
    margin: float | None = None
    mode: ModeSetting | None = None
    objective: Objective | None = None

    def apply_overrides(self, policy: Policy) -> Policy:
        """Return `policy` with `guardrails` appended, and each other given setting replaced."""
        margin = policy.decision.primary_margin if self.margin is None else self.margin
        if not -math.inf < margin <= 0:
            raise UsageError(
                f"The margin is {margin:g}. It is the loss that you can accept, so give zero or a "
                "negative number: -0.02 allows 2 points, also where lower is better."
            )
        roles = {
            "primary": self.primary or policy.metrics.primary,
            "guardrails": [*policy.metrics.guardrails, *self.guardrails],
        }
        metrics = policy.metrics.model_copy(update=roles)
        named_metrics = [*metrics.decision_metrics, *metrics.tracked]
        lower_is_better = metrics.lower_is_better + [
            name for name in named_metrics if normalize_column_name(name) in _LOWER_IS_BETTER
        ]
        policy = policy.override_decision(mode=self.mode, objective=self.objective)
        return policy.model_copy(
            update={
                "metrics": metrics.model_copy(update={"lower_is_better": lower_is_better}),
                "decision": policy.decision.model_copy(update={"primary_margin": margin}),
            }
        )


def drop_non_score_columns(
    recorded: RecordedResults, policy: Policy, retained_metrics: Collection[str]
) -> RecordedResults:
    """Drop out-of-range numeric columns, such as a seed, unless they are in `retained_metrics`."""
    scores = recorded.results.scores
    if recorded.parse_errors and not policy.metrics.primary:
        raise UsageError(recorded.parse_errors[0])
    unreadable_notes = [
        f"Left out, since a cell cannot be read. {message}" for message in recorded.parse_errors
    ]
    recorded = replace(recorded, notes=[*recorded.notes, *unreadable_notes])
    out_of_range = set(select_out_of_range_scores(scores, policy)["metric"].unique()) - set(
        retained_metrics
    )
    is_all_out_of_range = not policy.metrics.primary and out_of_range == set(
        scores["metric"].unique()
    )
    if not out_of_range or is_all_out_of_range:
        return recorded
    # Otherwise a 1-to-5 rating would be dropped, a column such as is_hard would become the primary
    # metric, and any regression would ship.
    if not policy.metrics.primary and _has_arm_difference(scores, out_of_range):
        raise UsageError(
            f"{_format_ambiguous_primary(scores['metric'].unique())} One that is not between 0 and "
            "1 also needs "
            "its range under metrics.ranges."
        )
    note = (
        f"Left out, since the values are not between 0 and 1: {', '.join(sorted(out_of_range))}. "
        "To compare such a column, give its range under metrics.ranges."
    )
    results = replace(recorded.results, scores=scores.filter(~pl.col("metric").is_in(out_of_range)))
    return replace(recorded, results=results, notes=[*recorded.notes, note])


def _has_arm_difference(scores: pl.DataFrame, metrics: Collection[str]) -> bool:
    rows = scores.filter(pl.col("metric").is_in(metrics))
    means = rows.group_by("metric", "arm").agg(pl.col("score").mean().round_sig_figs(9))
    return means.n_unique(["metric", "score"]) > len(metrics)


def _format_ambiguous_primary(metrics: Iterable[str]) -> str:
    return (
        f"The results hold several metrics: {', '.join(sorted(metrics))}. Name the one that "
        "decides with --primary."
    )


def resolve_primary_metric(policy: Policy, results: Results) -> Policy:
    """Return `policy` with a primary metric, defaulting to the only candidate in `results`.

    Raise UsageError if `policy` names a metric that `results` does not contain.
    """
    available_metrics, errors = set(results.scores["metric"].unique()), results.calls["error"]
    if not errors.has_nulls():
        raise UsageError(
            "Every row has text under `error`, so every call counts as failed. Leave it empty for "
            f"calls that worked.{format_most_common_error(errors)}"
        )
    if not available_metrics:
        raise UsageError(
            "The results hold no scores. Add a column of them, or give the `compare` command a "
            "config whose `evaluators` score the answers."
        )
    for metric in policy.metrics.decision_metrics:
        if metric not in available_metrics:
            key = "metrics.primary" if metric == policy.metrics.primary else "metrics.guardrails"
            raise build_unknown_metric_error(key, metric, available_metrics)
    if policy.metrics.primary is None:
        primary_candidates = (
            available_metrics - {*policy.metrics.guardrails, *policy.metrics.tracked}
            or available_metrics
        )
        if len(primary_candidates) > 1:
            raise UsageError(_format_ambiguous_primary(primary_candidates))
        policy = PolicyOverrides(primary=primary_candidates.pop()).apply_overrides(policy)
    # A metric present in the results is not a misspelling, even if it has no role.
    tracked_update = {"tracked": [*policy.metrics.tracked, *available_metrics]}
    validation_policy = policy.model_copy(
        update={"metrics": policy.metrics.model_copy(update=tracked_update)}
    )
    for keys, problem in find_metric_conflicts(validation_policy):
        raise UsageError(f"{'.'.join(keys)}: {problem}")
    return policy
