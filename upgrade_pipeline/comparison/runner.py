"""The comparison runner: execute a round of calls concurrently and score each output on arrival."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import orjson
import polars as pl

from upgrade_pipeline.comparison.arm_calls import ArmCaller
from upgrade_pipeline.comparison.circuit_breaker import EvaluatorCircuitBreaker
from upgrade_pipeline.comparison.isolation import ArmIsolation
from upgrade_pipeline.comparison.locks import lock_scopes
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.comparison.result_writer import ResultWriter
from upgrade_pipeline.domain.call import CallKey
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.results import CALL_KEY, Results, Score
from upgrade_pipeline.errors import PipelineError
from upgrade_pipeline.evaluators.scorer import Scorer
from upgrade_pipeline.execution.concurrency import gather_and_drain
from upgrade_pipeline.targets.cost import compute_cost_usd, sum_usages
from upgrade_pipeline.targets.response import CallFailure, TargetResponse

_RECENT_CASE_COUNT = 64


class _Output(NamedTuple):
    """A successful call that awaits its scores."""

    call_key: CallKey
    case_index: int
    origin: tuple[int, bool]
    response: TargetResponse


class ComparisonRunner:
    def __init__(self, plan: Plan, arms: list[ArmCaller], scorer: Scorer) -> None:
        self.completed_count = self.cached_count = plan.recorded_calls.height
        self.is_waiting = False
        """Whether another run is making the calls of one of the arms."""
        self._plan = plan
        self._arms = {arm.name: arm for arm in arms}
        self._case_indices = {case.id: index for index, case in enumerate(plan.cases.entries)}
        # The arms' calls of one case are adjacent, so they share one read from the spool.
        self._read_case = lru_cache(_RECENT_CASE_COUNT)(plan.cases.__getitem__)
        self._read_inputs = lru_cache(1)(plan.read_inputs)
        self._scorer = scorer
        self._executor = scorer.executor
        fingerprints = {arm.name: arm.record.fingerprint for arm in plan.arms}
        self.result_writer = ResultWriter(
            plan.project.store, fingerprints, scorer.evaluators.is_refusal
        )
        self._evaluator_breaker = EvaluatorCircuitBreaker(plan.project, scorer.evaluators)
        self.isolation = ArmIsolation(plan, arms, self._executor)

    async def run_calls(self, requested: Sequence[CallKey]) -> None:
        """Execute and score `requested`. On a halt, raise after in-flight calls are journaled."""
        call_keys = list(filter(self._plan.has_call, requested))
        scopes = [arm.cache.scope for arm in self._list_calling_arms(call_keys)]
        async with lock_scopes(self._plan.project.store, scopes, self._report_wait):
            self.is_waiting = False
            for arm in self._arms.values():
                arm.cache.load_concurrent_entries()
            await gather_and_drain(map(self._open_connection, self._list_calling_arms(call_keys)))
            concurrency = max(arm.max_concurrency for arm in self._arms.values())
            if self._scorer.is_synchronous:
                await self._executor.map_concurrently(self._call_and_score, call_keys, concurrency)
            else:
                await self._run_pipeline(call_keys, concurrency)

    def collect_results(self) -> Results:
        """Return the results, sorted so that they are independent of completion order."""
        plan, writer = self._plan, self.result_writer
        calls = pl.concat([plan.recorded_calls, writer.build_calls_frame()])
        scores = pl.concat([plan.recorded_scores, writer.build_scores_frame()])
        return Results(
            plan.case_frame,
            calls.sort(CALL_KEY),
            scores.sort(*CALL_KEY, "metric"),
            load_call_text=writer.load_call_text,
        )

    async def _open_connection(self, arm: ArmCaller) -> None:
        try:
            await arm.open_connection()
        except PipelineError as error:
            self.isolation.handle_failure(arm.name, error)

    async def _call_and_score(self, call_key: CallKey) -> None:
        if output := await self._fetch_output(call_key):
            fields = orjson.loads(output.response.output)
            scores = await self._scorer.score_output(self._read_case(output.case_index), fields)
            self._record_output(output, fields, scores)

    async def _run_pipeline(self, call_keys: Sequence[CallKey], concurrency: int) -> None:
        """Score in separate workers, so that a slow evaluator occupies no target slot."""
        # Duplicate outputs block on one cache entry, so start 3 workers per concurrency slot.
        workers_per_slot = 3 if self._scorer.evaluators.judge_metrics else 1
        worker_count = min(len(call_keys), self._executor.max_concurrency * workers_per_slot)
        # The queue is bounded, so that an evaluator error surfaces before many calls are billed.
        queue: asyncio.Queue[_Output] = asyncio.Queue(worker_count)

        async def enqueue_output(call_key: CallKey) -> None:
            if output := await self._fetch_output(call_key):
                await queue.put(output)

        async def produce_outputs() -> None:
            # A halt is raised below, once the scores in flight have finished too.
            with suppress(PipelineError):
                await self._executor.map_concurrently(enqueue_output, call_keys, concurrency)
            queue.shutdown()

        await asyncio.gather(
            produce_outputs(), *(self._consume_outputs(queue) for _ in range(worker_count))
        )
        self._executor.raise_if_halted()

    async def _consume_outputs(self, queue: asyncio.Queue[_Output]) -> None:
        with suppress(asyncio.QueueShutDown):
            while output := await queue.get():
                if self._executor.is_halted:
                    continue
                try:
                    fields = orjson.loads(output.response.output)
                    scores = await self._scorer.score_output(
                        self._read_case(output.case_index), fields
                    )
                    self._evaluator_breaker.record_scores(output.call_key, scores)
                    self._record_output(output, fields, scores)
                except PipelineError as error:
                    self._executor.request_halt(error)

    async def _fetch_output(self, call_key: CallKey) -> _Output | None:
        """Return the cached or a fresh output. Record a failed call, and return None for it."""
        arm, case_index = self._arms[call_key.arm], self._case_indices[call_key.case_id]
        cache_key = self._plan.format_cache_key(case_index, call_key.repeat)
        if arm.name in self.isolation.halts:
            return None
        session = self._executor.journal.session
        arm.circuit_breaker.started_count += 1
        if cache_key in arm.cache and (cached := arm.cache.read_call(cache_key)):
            result, session = cached
        else:
            try:
                result = await arm.execute_call(cache_key, self._read_inputs(case_index))
            except PipelineError as error:
                self.isolation.handle_failure(arm.name, error)
                return None
        is_cached = session != self._executor.journal.session
        self.completed_count += 1
        self.cached_count += is_cached
        if isinstance(result, CallFailure):
            scores = self._scorer.score_failure(self._read_case(case_index))
            self.result_writer.add_failure(call_key, (session, is_cached), result, scores)
            return None
        return _Output(call_key, case_index, (session, is_cached), result)

    def _list_calling_arms(self, call_keys: Sequence[CallKey]) -> list[ArmCaller]:
        return [
            arm
            for name, arm in self._arms.items()
            if any(key.arm == name and not self._is_cached(key) for key in call_keys)
        ]

    def _report_wait(self) -> None:
        self.is_waiting = True

    def _record_output(self, output: _Output, fields: Json, scores: list[Score]) -> None:
        call_key, _, origin, response = output
        _, is_cached = origin
        if is_cached:  # An earlier release may have parsed the usage differently.
            response = response._replace(usage=sum_usages(fields.get("usage")))
        price = self._arms[call_key.arm].model_spend.price
        cost_usd = compute_cost_usd(fields, response.usage, self._plan.prices, price)
        self.result_writer.add_response(cost_usd, call_key, origin, response, fields, scores)

    def _is_cached(self, call_key: CallKey) -> bool:
        case_index = self._case_indices[call_key.case_id]
        return (
            self._plan.format_cache_key(case_index, call_key.repeat)
            in self._arms[call_key.arm].cache
        )
