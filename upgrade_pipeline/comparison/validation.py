"""Validation that runs before the first billed call."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from upgrade_pipeline.config.schema.pricing import Prices
from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.evaluators.registry import Evaluators
from upgrade_pipeline.project import Project

if TYPE_CHECKING:
    from upgrade_pipeline.comparison.planning import Plan


def check_metrics(project: Project, evaluators: Evaluators, cases: Sequence[Case]) -> None:
    """Raise UsageError if `evaluators` cannot produce a configured metric for `cases`."""
    config = project.config
    evaluators.validate_cases(cases)
    for evaluator in evaluators:
        if evaluator.name == config.primary and not any(map(evaluator.is_applicable, cases)):
            raise project.build_config_error(
                "metrics.primary",
                f'"{evaluator.name}" applies to no case in {config.dataset}, since none has the '
                "reference that it compares with. Add references, or choose another metric.",
            )
    if evaluators.filter_by_kind("user_code"):
        return  # Custom evaluators reveal their metric names only at run time.
    metrics_by_key = {
        "metrics.primary": [] if config.has_pairwise_primary else [config.primary],
        "metrics.guardrails": config.metrics.guardrails,
        "metrics.tracked": config.metrics.tracked,
        "gates.metric": [config.gates.metric] if config.gates.metric else [],
        "gates.min": list(config.gates.min),
    }
    for key, metrics in metrics_by_key.items():
        for metric in metrics:
            if metric not in evaluators.names:
                raise build_unknown_metric_error(project, key, metric, evaluators.names)


def build_unknown_metric_error(
    project: Project, key: str, metric: str, produced_metrics: Sequence[str]
) -> UsageError:
    return project.build_config_error(
        key,
        f'no evaluator produces "{metric}". {suggest_closest_name(metric, produced_metrics)} Or '
        "add one that does.",
    )


def check_request(plan: Plan) -> None:
    """Raise UsageError if `plan` has an unusable target, or cannot apply --batch or --max-spend."""
    project, request = plan.project, plan.request
    for arm in plan.arms:
        arm.target.check_cases(plan.cases)
    _check_baseline_ref(plan)
    is_built_in = any(arm.target.capabilities.supports_batch for arm in plan.arms)
    config = project.config
    if request.batch and not is_built_in and plan.judge is None:
        raise UsageError("--batch sends a built-in target or the judge, and this run has neither.")
    if request.batch and is_built_in and config.gates.max_p95_increase is not None:
        raise project.build_config_error(
            "gates.max_p95_increase", "a batch has no latency. Leave out --batch."
        )
    if request.max_spend is not None and not request.max_calls:
        check_spend_cap(project, plan.prices)


def _check_baseline_ref(plan: Plan) -> None:
    """Raise UsageError if --baseline-ref would compare one deployment with itself."""
    fingerprints = [arm.record.fingerprint for arm in plan.arms]
    for arm in plan.arms if plan.request.baseline_ref else ():
        is_remote = not arm.target.capabilities.runs_from_checkout
        if is_remote and fingerprints.count(arm.record.fingerprint) > 1:
            raise plan.project.build_config_error(
                "baseline.target",
                f"--baseline-ref cannot change the code behind {arm.target.label}, so both arms "
                "would call the same deployment. Set its url to that ref's deployment.",
            )


def check_spend_cap(project: Project, prices: Prices) -> None:
    """Raise UsageError if `prices` is empty and the config sets no `max_calls`."""
    config = project.config
    if not (prices or config.max_calls):
        raise UsageError(
            "--max-spend cannot be enforced without prices. Add the models to "
            f"{config.pricing_file}, "
            "or set max_calls in the config."
        )
