"""Estimate judge calls: exact for cached target outputs, and bounded for uncached ones."""

from collections.abc import Iterator
from functools import cached_property
from statistics import fmean

import orjson
import polars as pl

from upgrade_pipeline.comparison.cost_estimation.arms import ArmCacheStatus
from upgrade_pipeline.comparison.cost_estimation.pricing import (
    DEFAULT_OUTPUT_TOKENS,
    DEFAULT_USAGE_BASIS,
    CallGroup,
    EstimateLine,
    JournalReader,
    build_estimate_line,
    estimate_default_usages,
    sample_evenly,
)
from upgrade_pipeline.comparison.pairwise import sample_pairs
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.config.schema.pricing import Usage
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.output import get_answer_text
from upgrade_pipeline.domain.results import CALLS, SCORES, Results, conform_to_schema
from upgrade_pipeline.evaluators.judge.client import (
    build_grading_input,
    build_judge_request,
    build_pairwise_input,
    compute_grade_cache_key,
    get_grade_cache_scope,
)
from upgrade_pipeline.evaluators.judge.rubrics import Rubric, load_pairwise_rubric, load_rubrics
from upgrade_pipeline.execution.budget import estimate_usage
from upgrade_pipeline.providers.bounds import compute_usage_bound


def estimate_judge_cost(
    plan: Plan, arms: list[ArmCacheStatus], read_entries: JournalReader
) -> EstimateLine:
    assert plan.judge
    rubrics = load_rubrics(plan.project)
    sample_outputs = [
        orjson.loads(response.output) for arm in arms for response in arm.sample_responses
    ]
    answer_tokens = list(DEFAULT_OUTPUT_TOKENS)
    if sample_outputs:
        answer_tokens = [
            round(fmean(len(get_answer_text(output)) for output in sample_outputs)) // 4
        ] * 3
    template_output = (sample_outputs[0] if sample_outputs else {}) | {"answer": ""}
    requests_per_rubric = []
    call_groups: list[CallGroup] = []
    for metric in plan.evaluators.judge_metrics:
        requests_per_rubric.append(
            rubric_requests := _RubricRequests(plan, rubrics[metric], read_entries)
        )
        call_groups += _estimate_grading_calls(
            plan, arms, rubric_requests, template_output, answer_tokens
        )
    if plan.project.config.behavior.pairwise.enabled:
        requests_per_rubric.append(
            rubric_requests := _RubricRequests(
                plan, load_pairwise_rubric(plan.project), read_entries
            )
        )
        call_groups += _estimate_pairwise_calls(plan, arms, rubric_requests, answer_tokens)
    measured = all(requests.recorded_usages for requests in requests_per_rubric)
    duplicates_note = ", and fewer calls where answers repeat" * any(
        arm.missing_case_indices for arm in arms
    )
    return build_estimate_line(
        plan,
        "judge",
        plan.judge.model,
        call_groups,
        batch=plan.request.batch,
        cached=sum(requests.cached_count for requests in requests_per_rubric),
        measured=measured,
        basis=("from its recorded usage" if measured else DEFAULT_USAGE_BASIS) + duplicates_note,
    )


class _RubricRequests:
    """The judge requests that a run would make for one rubric."""

    def __init__(self, plan: Plan, rubric: Rubric, read_entries: JournalReader) -> None:
        self.rubric = rubric
        self._plan = plan
        self._cached_grades = {
            key: value
            for key, value, _ in read_entries(get_grade_cache_scope(plan.project, rubric))
        }
        self.inputs_by_key: dict[str, Json] = {}
        """Judge inputs built from cached target outputs, by cache key."""

    def add_input(self, evaluator_input: Json) -> None:
        self.inputs_by_key[compute_grade_cache_key(self.rubric, evaluator_input)] = evaluator_input

    @property
    def cached_count(self) -> int:
        return sum(key in self._cached_grades for key in self.inputs_by_key)

    @cached_property
    def recorded_usages(self) -> list[Usage]:
        grades = map(orjson.loads, sample_evenly(list(self._cached_grades.values())))
        return [Usage(*usage) for grade in grades if (usage := grade.get("usage"))]

    def build_exact_group(self) -> CallGroup:
        uncached_inputs = [
            evaluator_input
            for key, evaluator_input in self.inputs_by_key.items()
            if key not in self._cached_grades
        ]
        return self.build_call_group([len(uncached_inputs)] * 3, uncached_inputs, [0] * 3)

    def build_call_group(
        self, call_counts: list[float], evaluator_inputs: list[Json], answer_tokens: list[int]
    ) -> CallGroup:
        """Return a call group for `evaluator_inputs`, adding `answer_tokens` for absent answers."""
        judge = self._plan.project.config.judge
        assert judge
        requests = [
            build_judge_request(judge, self.rubric, evaluator_input)
            for evaluator_input in sample_evenly(evaluator_inputs)
        ]
        char_counts = [
            len(request.system) + len(request.messages[0]["content"]) for request in requests
        ]
        prompt_tokens = estimate_usage(round(fmean(char_counts or [0]))).input_tokens
        bounds = [
            usage._replace(input_tokens=usage.input_tokens + 4 * answer_tokens[1])
            for usage, _ in (compute_usage_bound(judge.provider, request) for request in requests)
        ]
        default_usages = estimate_default_usages(
            [prompt_tokens + tokens for tokens in answer_tokens], bounds
        )
        return CallGroup(
            call_counts,
            [self.recorded_usages] * 3 if self.recorded_usages else default_usages,
            bounds,
        )


def _estimate_grading_calls(
    plan: Plan,
    arms: list[ArmCacheStatus],
    rubric_requests: _RubricRequests,
    template_output: Json,
    answer_tokens: list[int],
) -> Iterator[CallGroup]:
    rubric, cached_case_indices = rubric_requests.rubric, []
    for case_index, _, output in (call for arm in arms for call in arm.iterate_outputs()):
        if evaluator_input := build_grading_input(rubric, plan.cases[case_index], output):
            rubric_requests.add_input(evaluator_input)
            cached_case_indices.append(case_index)
    yield rubric_requests.build_exact_group()

    is_app = any(arm.target.capabilities.is_app for arm in plan.arms)

    def predict_grading_input(case_index: int) -> Json | None:
        evaluator_input = build_grading_input(rubric, plan.cases[case_index], template_output)
        if evaluator_input is None and is_app:  # The target may return contexts.
            return build_grading_input(
                rubric, plan.cases[case_index], template_output | {"contexts": []}
            )
        return evaluator_input

    missing_case_indices = [case_index for arm in arms for case_index in arm.missing_case_indices]
    evaluator_inputs = {
        case_index: evaluator_input
        for case_index in set(missing_case_indices)
        if (evaluator_input := predict_grading_input(case_index))
    }
    max_calls, min_calls = (
        sum(case_index in evaluator_inputs for case_index in missing_case_indices),
        len(evaluator_inputs.keys() - cached_case_indices),
    )
    distinct_rate = (
        len(rubric_requests.inputs_by_key) / len(cached_case_indices)
        if cached_case_indices
        else 0.5
    )
    call_counts = [min_calls, max(min_calls, max_calls * distinct_rate), max_calls]
    yield rubric_requests.build_call_group(
        call_counts, list(evaluator_inputs.values()), answer_tokens
    )


def _estimate_pairwise_calls(
    plan: Plan,
    arms: list[ArmCacheStatus],
    rubric_requests: _RubricRequests,
    answer_tokens: list[int],
) -> Iterator[CallGroup]:
    config, rubric = plan.project.config, rubric_requests.rubric
    cases = {case.id: case for case in plan.cases}
    sample_size = config.behavior.pairwise.sample or len(cases)
    fully_cached_arms = (
        []
        if arms[0].missing_case_indices
        else [arms[0], *(arm for arm in arms[1:] if not arm.missing_case_indices)]
    )
    rows = [
        (
            arm.planned_arm.name,
            plan.cases[case_index].id,
            repeat,
            "ok",
            get_answer_text(output),
        )
        for arm in fully_cached_arms
        for case_index, repeat, output in arm.iterate_outputs()
    ]
    schema = {name: CALLS[name] for name in ("arm", "example_id", "repeat", "status", "answer")}
    calls = pl.concat([plan.recorded_calls[list(schema)], pl.DataFrame(rows, schema, orient="row")])
    for _, case_id, baseline_answer, candidate_answer in sample_pairs(
        Results(plan.case_frame, conform_to_schema(calls, CALLS), SCORES.to_frame()),
        sample_size,
        config.decision.seed,
    ).iter_rows():
        if baseline_answer != candidate_answer:
            rubric_requests.add_input(
                build_pairwise_input(rubric, cases[case_id], baseline_answer, candidate_answer)
            )
            rubric_requests.add_input(
                build_pairwise_input(rubric, cases[case_id], candidate_answer, baseline_answer)
            )
    yield rubric_requests.build_exact_group()
    max_calls = 2 * min(sample_size, len(cases)) * (len(arms) - max(len(fully_cached_arms), 1))
    evaluator_inputs = [
        build_pairwise_input(rubric, case, "", "") for case in plan.cases[:sample_size]
    ]
    yield rubric_requests.build_call_group(
        [0, max_calls, max_calls], evaluator_inputs, [2 * tokens for tokens in answer_tokens]
    )
