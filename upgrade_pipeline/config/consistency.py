"""Cross-field validation of settings that are individually valid."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from upgrade_pipeline.config.schema.data import LANGSMITH_PREFIX
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.domain.metric import MetricSpec
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.errors import UsageError

Conflict = tuple[tuple[str, ...], str]
"""The key path of the invalid setting, and a message that includes the fix."""


def find_conflicts(config: Config) -> Iterator[Conflict]:
    yield from _find_role_conflicts(config)
    yield from _find_range_conflicts(config)
    yield from find_metric_conflicts(config)
    yield from _find_dataset_conflicts(config)
    yield from _find_candidate_conflicts(config)
    if config.behavior.pairwise.enabled and config.judge is None:
        yield ("behavior", "pairwise"), "this needs a judge. Add a `judge:` section."
    for name in config.evaluators:
        if config.evaluators.count(name) > 1:
            yield ("evaluators",), f'"{name}" is listed twice. Keep one.'


def find_metric_conflicts(policy: Policy) -> Iterator[Conflict]:
    """Yield the conflicts in `policy` that a command's metric or margin override can introduce."""
    yield from _find_direction_conflicts(policy)
    yield from _find_margin_conflicts(policy)


def _find_role_conflicts(config: Config) -> Iterator[Conflict]:
    metrics = config.metrics
    roles = {metrics.primary: "the primary metric"}
    for key, names in (("guardrails", metrics.guardrails), ("tracked", metrics.tracked)):
        for metric_name in names:
            if metric_name in roles:
                yield (
                    ("metrics", key),
                    f'"{metric_name}" is already {roles[metric_name]}. Give it one role.',
                )
            roles[metric_name] = f"under metrics.{key}"
    for metric_name in config.decision.guardrail_tolerance:
        if metric_name not in metrics.guardrails:
            message = (
                f'"{metric_name}" is not a guardrail. Add it to metrics.guardrails, or remove this.'
            )
            yield ("decision", "guardrail_tolerance", metric_name), message


def _find_direction_conflicts(policy: Policy) -> Iterator[Conflict]:
    """Yield likely typos in `lower_is_better`, which would silently invert a metric's direction."""
    metrics = policy.metrics
    assigned_metrics = {*metrics.guardrails, *metrics.tracked, *filter(None, [metrics.primary])}
    higher_is_better = assigned_metrics - set(metrics.lower_is_better)
    for metric_name in metrics.lower_is_better:
        if metric_name not in assigned_metrics and (
            close_matches := get_close_matches(metric_name.lower(), higher_is_better, cutoff=0.8)
        ):
            message = (
                f'"{metric_name}" has no role. Did you mean "{close_matches[0]}"? If not, add it '
                "to tracked."
            )
            yield ("metrics", "lower_is_better"), message


def _find_margin_conflicts(policy: Policy) -> Iterator[Conflict]:
    """Yield margins that exceed the metric's range: -2 instead of -0.02 would pass any
    regression.
    """
    metrics, decision = policy.metrics, policy.decision
    margins: dict[tuple[str, ...], tuple[str | None, float]] = {
        ("guardrail_tolerance", metric_name): (metric_name, margin)
        for metric_name, margin in decision.guardrail_tolerance.items()
    }
    margins[("primary_margin",)] = metrics.primary, decision.primary_margin
    for keys, (metric_name, margin) in margins.items():
        low, high = policy.resolve_metric(metric_name or "").bounds
        if metric_name and abs(margin) > high - low:
            message = (
                f"{margin:g} is more than the full range of {metric_name}, {low:g} to {high:g}, so "
                "any "
                f"loss would pass. For {abs(margin):g} points write {margin / 100:g}, or give the "
                "metric's real range under metrics.ranges."
            )
            yield ("decision", *keys), message


def validate_gate_limits(policy: Policy) -> None:
    """Raise `UsageError` if a gate limit in `policy` is out of range, so the gate cannot fail.

    This does not run at config load, because `compare --primary` may change the gated metric.
    """
    gates = policy.gates
    if gates.pass_at is not None and (gated_metric := gates.metric or policy.metrics.primary):
        _validate_threshold("gates.pass_at", gates.pass_at, policy.resolve_metric(gated_metric))
    for metric_name, limit in gates.min.items():
        spec = policy.resolve_metric(metric_name)
        if spec.is_worse_than(limit, spec.worst_score):
            _validate_threshold(f"gates.min.{metric_name}", limit, spec)


def validate_shadow_thresholds(config: Config, produced_metrics: Iterable[str]) -> None:
    """Validate `shadow.pass_at` for `produced_metrics`. Thresholds of other metrics are ignored."""
    for metric_name in produced_metrics:
        if (threshold := config.shadow.pass_at.get(metric_name)) is not None:
            spec = config.resolve_metric(metric_name)
            _validate_threshold(f"shadow.pass_at.{metric_name}", threshold, spec)


def _validate_threshold(key: str, threshold: float, spec: MetricSpec) -> None:
    if not spec.is_in_range(threshold):
        low, high = spec.bounds
        raise UsageError(
            f"{key} is {threshold:g}, and {spec.name} runs from {low:g} to {high:g}. "
            "Give a score in that range, or the metric's real range under metrics.ranges."
        )


def _find_range_conflicts(config: Config) -> Iterator[Conflict]:
    for metric_name, (low, high) in config.metrics.ranges.items():
        if low >= high:
            yield ("metrics", "ranges", metric_name), "give the lowest score first, as in `[1, 5]`."


def _find_dataset_conflicts(config: Config) -> Iterator[Conflict]:
    if (config.dataset or "").startswith(LANGSMITH_PREFIX):
        return
    for key in ("dataset_splits", "dataset_version"):
        if getattr(config, key):
            yield (key,), f"this applies only to `dataset: {LANGSMITH_PREFIX}NAME`. Remove it."


def _find_candidate_conflicts(config: Config) -> Iterator[Conflict]:
    if config.candidates and (config.candidate or config.adapted_candidate):
        message = "this replaces `candidate` and `adapted_candidate`. Move them under it."
        yield ("candidates",), message
    arm_names = {BASELINE}
    for name, grid in config.candidates.items():
        grid_names = grid.expand_arms(name).keys()
        if not name.strip() or not arm_names.isdisjoint(grid_names):
            yield ("candidates", name), "this name is empty or already in use. Choose another."
        arm_names |= grid_names
