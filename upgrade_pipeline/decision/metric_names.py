"""Selection of the reported metrics, and validation that deciding metrics have scores."""

from collections.abc import Iterable

import polars as pl

from upgrade_pipeline.config.schema.policy import PAIRWISE_METRIC, Policy
from upgrade_pipeline.decision.missing_data import format_most_common_error
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.errors import UsageError, suggest_closest_name


def list_reported_metrics(scores: pl.DataFrame, policy: Policy) -> list[str]:
    """Return the metrics named in `policy`, primary first, then the others in `scores`."""
    configured_metrics = [policy.primary, *policy.metrics.guardrails, *policy.metrics.tracked]
    return list(
        dict.fromkeys([*configured_metrics, *_list_metrics_with_status(scores, "scored", "error")])
    )


def check_deciding_metrics(results: Results, policy: Policy) -> None:
    """Raise `UsageError` if the primary metric has no score, or a guardrail has no rows."""
    if results.cases.is_empty():
        raise UsageError("There are no examples to compare. Check the dataset and its filters.")
    if not (results.calls["status"] == "ok").any():
        return
    scores, scored_metrics = results.scores, _list_metrics_with_status(results.scores, "scored")
    if results.preferences is not None:
        scored_metrics.append(PAIRWISE_METRIC)
    for metric in policy.metrics.decision_metrics:
        if metric in scored_metrics:
            continue
        config_key = "metrics.primary" if metric == policy.primary else "metrics.guardrails"
        rows = scores.filter(metric=metric)
        if rows.is_empty():
            errors = format_most_common_error(scores.filter(status="error")["comment"])
            hint = errors and f" Some evaluators failed.{errors}"
            raise build_unknown_metric_error(config_key, metric, scored_metrics, hint)
        if metric == policy.primary:
            errors = format_most_common_error(rows.filter(status="error")["comment"])
            cause = f"it failed.{errors}" if errors else "it applies to none of them."
            raise UsageError(f'No example has a score for "{metric}" ({config_key}): {cause}')


def build_unknown_metric_error(
    config_key: str, metric: str, produced_metrics: Iterable[str], hint: str = ""
) -> UsageError:
    """Return the error for a `metric` under `config_key` that is not among `produced_metrics`."""
    return UsageError(
        f'{config_key} names "{metric}", which nothing produced. '
        f"{suggest_closest_name(metric, produced_metrics)}{hint}"
    )


def _list_metrics_with_status(scores: pl.DataFrame, *statuses: str) -> list[str]:
    metrics = scores.lazy().filter(pl.col("status").is_in(statuses)).select("metric")
    return sorted(metrics.unique().collect()["metric"])
