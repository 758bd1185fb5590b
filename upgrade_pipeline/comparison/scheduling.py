"""The choice of a scheduler for a plan."""

from collections.abc import Collection

from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.early_stopping.scheduler import EarlyStoppingScheduler
from upgrade_pipeline.decision.early_stopping.selection import SelectionScheduler
from upgrade_pipeline.decision.extra_repeats import ExtraRepeatScheduler
from upgrade_pipeline.decision.scheduler import ExhaustiveScheduler, Scheduler
from upgrade_pipeline.domain.provenance import Provenance


def build_scheduler(plan: Plan, provenance: Provenance, halted_arms: Collection[str]) -> Scheduler:
    """Return the scheduler that needs the fewest calls among those that `plan` permits.

    `halted_arms` is a live view of the candidates that have failed on their own.
    """
    config, request = plan.project.config, plan.request
    context = DecisionContext(config, provenance, plan.release_state)
    if plan.subset:
        return build_exhaustive_scheduler(plan)
    # A sign-off could turn a blocking verdict from a partial run into Ship.
    if request.full or request.aa or request.batch or plan.release_state.sign_offs:
        return build_exhaustive_scheduler(plan)
    # Early stopping extrapolates from repeats in both arms.
    if config.baseline == "recorded":
        return build_exhaustive_scheduler(plan)
    # Pairs are judged after the last call, so no scheduler can allow for their result.
    has_pairwise = config.behavior.pairwise.enabled
    if context.has_selection and not has_pairwise:
        return SelectionScheduler(plan.case_frame, context, halted_arms)
    if context.has_selection or config.baseline == "promoted" or config.has_pairwise_primary:
        return build_exhaustive_scheduler(plan)
    if (scheduler := EarlyStoppingScheduler(plan.case_frame, context)).is_applicable:
        return scheduler
    # Another repeat would be one more chance to fail a gate.
    if context.mode == "regression" and not config.gates.enabled_gates:
        return ExtraRepeatScheduler(shuffle_case_ids(plan), context)
    return build_exhaustive_scheduler(plan)


def build_exhaustive_scheduler(plan: Plan) -> Scheduler:
    arms = [arm.name for arm in plan.arms]
    return ExhaustiveScheduler(arms, shuffle_case_ids(plan), plan.project.config.repeats)


def shuffle_case_ids(plan: Plan) -> list[str]:
    """Return the case ids of `plan` by input hash, since datasets often group their hard cases."""
    keyed_ids = zip(plan.input_keys, plan.case_frame["example_id"], strict=True)
    return [case_id for _, case_id in sorted(keyed_ids) if case_id in plan.selected_case_ids]
