"""Estimate each arm's calls and usage from the journal."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean

import orjson

from upgrade_pipeline.comparison.arms import PlannedArm, format_cache_scope
from upgrade_pipeline.comparison.call_cache import (
    RECORDED_SESSION,
    CallCache,
    open_call_cache,
)
from upgrade_pipeline.comparison.cost_estimation.pricing import (
    DEFAULT_USAGE_BASIS,
    CallGroup,
    EstimateLine,
    build_estimate_line,
    estimate_default_usages,
    sample_evenly,
)
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.comparison.reuse import summarize_reuse
from upgrade_pipeline.domain.call import CallKey
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.provenance import ArmReuse
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.errors import PipelineError
from upgrade_pipeline.execution.budget import estimate_usage
from upgrade_pipeline.statistics.cache_shift import compute_sample_size
from upgrade_pipeline.storage.comparisons import find_comparison
from upgrade_pipeline.storage.journal import Journal
from upgrade_pipeline.targets.base import TargetRequest
from upgrade_pipeline.targets.response import TargetResponse, decode_response, is_response_entry


@dataclass
class ArmCacheStatus:
    planned_arm: PlannedArm
    cache: CallCache
    cached_calls: list[tuple[int, int, str]] = field(default_factory=list)
    """(case index, repeat, cache key) for each cached call."""
    missing_case_indices: list[int] = field(default_factory=list)
    """The case index of each uncached call."""
    sample_responses: list[TargetResponse] = field(default_factory=list)
    """Representative of the arm's future responses."""
    basis: str = "from its recorded usage"

    def iterate_outputs(self) -> Iterator[tuple[int, int, Json]]:
        """Yield (case index, repeat, output) for each cached answer."""
        for case_index, repeat, key in self.cached_calls:
            if (call := self.cache.read_call(key)) and isinstance(call.result, TargetResponse):
                yield case_index, repeat, orjson.loads(call.result.output)


def read_cache_statuses(plan: Plan, journal: Journal) -> list[ArmCacheStatus]:
    """Return the cached and missing calls of each arm in `plan`."""
    arms = [_read_cache_status(plan, arm, journal) for arm in plan.arms]
    for arm in arms:
        if not arm.sample_responses:
            arm.sample_responses, arm.basis = _find_proxy_sample(
                plan, arm.planned_arm, arms[0], journal
            )
    return arms


def estimate_reuse(plan: Plan, arm: ArmCacheStatus, journal: Journal) -> ArmReuse:
    """Return what `arm` would reuse, and the fresh calls that would check it before a Ship."""
    calls = (arm.cache.read_call(key) for *_, key in arm.cached_calls)
    sessions = [call.session for call in calls if call and call.session != RECORDED_SESSION]
    log = arm.cache.dependency_log
    unverified = {session for session in set(sessions) if log.requires_fresh_sample(session, None)}
    return summarize_reuse(
        plan,
        arm.planned_arm,
        arm.cache,
        journal,
        sessions,
        has_new_calls=bool(arm.missing_case_indices),
        checked_count=0
        if plan.subset
        else compute_sample_size(
            len(plan.cases) * plan.project.config.repeats,
            sum(session in unverified for session in sessions),
        ),
    )


def estimate_arm_cost(plan: Plan, arm: ArmCacheStatus) -> EstimateLine:
    planned_arm = arm.planned_arm
    inputs = [
        plan.read_inputs(case_index) for case_index in sample_evenly(arm.missing_case_indices)
    ]
    bounds = [
        planned_arm.target.estimate_usage(TargetRequest(case_inputs)).usage
        for case_inputs in inputs
    ]
    text_usage = estimate_usage(
        round(fmean([*map(len, inputs)] or [0])) + len(planned_arm.settings.prompt)
    )
    recorded_usages = [response.usage for response in arm.sample_responses if response.usage]
    if recorded_usages:
        # The sample may come from another arm with a shorter prompt.
        input_token_deficit = text_usage.input_tokens - round(
            fmean(sum(usage) - usage.output_tokens for usage in recorded_usages)
        )
        extra_input_tokens = 0 if arm.cached_calls else max(input_token_deficit, 0)
        usages = [
            [
                usage._replace(input_tokens=usage.input_tokens + extra_input_tokens)
                for usage in recorded_usages
            ]
        ] * 3
        basis = arm.basis
    elif not planned_arm.target.capabilities.is_app:
        usages, basis = (
            estimate_default_usages([text_usage.input_tokens] * 3, bounds),
            DEFAULT_USAGE_BASIS,
        )
    else:
        usages = estimate_default_usages([text_usage.input_tokens] * 3, [])
        basis = (
            f"{DEFAULT_USAGE_BASIS}, if the app makes one call with just the prompt and the inputs"
        )
    promoted_call_count = plan.recorded_calls.height if planned_arm.name == BASELINE else 0
    return build_estimate_line(
        plan,
        planned_arm.name,
        planned_arm.settings.model,
        [CallGroup([len(arm.missing_case_indices)] * 3, usages, bounds)],
        batch=plan.request.batch and planned_arm.target.capabilities.supports_batch,
        cached=len(arm.cached_calls) + promoted_call_count,
        measured=bool(recorded_usages),
        basis=basis,
    )


def _sample_responses(journal: Journal, scope: str) -> list[TargetResponse]:
    """Return a sample of the responses in `scope`, whether or not they can be reused."""
    entry_ids = [row[0] for row in journal.index_entries(scope) if is_response_entry(row[3])]
    entries = map(journal.read_entry, sample_evenly(entry_ids[::-1]))
    return [decode_response(entry[1]) for entry in entries if entry]


def _read_cache_status(plan: Plan, planned_arm: PlannedArm, journal: Journal) -> ArmCacheStatus:
    scope = planned_arm.cache_scope
    arm = ArmCacheStatus(planned_arm, open_call_cache(plan, planned_arm, journal, scope))
    arm.sample_responses = _sample_responses(journal, scope)
    for case_index, case in enumerate(plan.cases.entries):
        if case.id not in plan.selected_case_ids:
            continue
        for repeat in range(plan.project.config.repeats):
            if not plan.has_call(CallKey(planned_arm.name, case.id, repeat)):
                continue
            if (cache_key := plan.format_cache_key(case_index, repeat)) in arm.cache:
                arm.cached_calls.append((case_index, repeat, cache_key))
            else:
                arm.missing_case_indices.append(case_index)
    return arm


def _find_proxy_sample(
    plan: Plan, arm: PlannedArm, baseline: ArmCacheStatus, journal: Journal
) -> tuple[list[TargetResponse], str]:
    """Return proxy responses for `arm`, and a description of their source.

    A code or prompt change invalidates the cache, but the previous responses have similar usage.
    """
    with suppress(PipelineError):  # No previous comparison may exist.
        previous_arms = find_comparison(plan.project.store).load_report().arms
        same_model_arms = [
            previous_arm
            for previous_arm in previous_arms
            if previous_arm.model == arm.settings.model
        ]
        for previous_arm in (
            same_model_arms if baseline.sample_responses else same_model_arms + previous_arms
        ):
            if responses := _sample_responses(
                journal, format_cache_scope(previous_arm.fingerprint)
            ):
                basis = f"if like {previous_arm.model} in the last comparison"
                return responses, basis
    return baseline.sample_responses, "if its answers are as long as the baseline's"
