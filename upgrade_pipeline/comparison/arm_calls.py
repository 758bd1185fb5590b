"""One arm's calls: taken from the journal where it has them, and otherwise made and journaled."""

from collections.abc import Callable, Iterator

import orjson

from upgrade_pipeline.comparison.arms import PlannedArm
from upgrade_pipeline.comparison.call_cache import open_call_cache
from upgrade_pipeline.comparison.circuit_breaker import TargetCircuitBreaker
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.errors import PipelineError
from upgrade_pipeline.execution.budget import Charge
from upgrade_pipeline.execution.executor import Executor
from upgrade_pipeline.execution.retry import TRANSIENT_ERROR_KINDS, CallError
from upgrade_pipeline.targets.base import CallContext, GenerateOutput, TargetRequest
from upgrade_pipeline.targets.conversation import parse_turns, run_conversation
from upgrade_pipeline.targets.cost import compute_charge
from upgrade_pipeline.targets.response import CallFailure, TargetResponse, encode_call_result


class ArmCaller:
    def __init__(self, plan: Plan, arm: PlannedArm, executor: Executor, cache_scope: str) -> None:
        capabilities, budget = arm.target.capabilities, executor.budget
        self.name = arm.name
        self.arm = arm
        self._prices = plan.prices
        self._executor = executor
        self._cache_scope = cache_scope
        self._next_call_index = 0
        self._generate_output: GenerateOutput | None = None
        self.cache = open_call_cache(plan, arm, executor.journal, cache_scope)
        self.model_spend = budget.register_model(
            arm.record.model,
            batch=executor.is_batch and capabilities.supports_batch,
            is_function_target=capabilities.is_app,
        )
        if budget.max_spend is not None and self.cache:
            request = TargetRequest(plan.read_inputs(0))
            if not arm.target.estimate_usage(request).is_guaranteed:
                budget.update_max_usage(self.model_spend, self._iterate_cached_charges())
        self.max_concurrency = (
            executor.max_concurrency if capabilities.supports_batch else executor.config.concurrency
        )
        self.circuit_breaker = TargetCircuitBreaker(
            arm.record, len(plan.cases), has_cached_response=bool(self.cache)
        )
        self.on_failure: Callable[[PipelineError], None] = executor.request_halt
        """Receives the error when the circuit breaker opens."""

    async def open_connection(self) -> None:
        """Connect until the executor closes. A fully cached arm starts and imports nothing."""
        if self._generate_output is None:
            executor = self._executor
            self.cache.begin_session()
            context = CallContext(
                executor,
                self.model_spend,
                self._cache_scope,
                self.cache.dependency_log,
                self._prices,
            )
            connection = self.arm.target.open_connection(context)
            self._generate_output = await executor.exit_stack.enter_async_context(connection)

    async def execute_call(self, key: str, inputs: str) -> TargetResponse | CallFailure:
        """Call the target with `inputs`. Return after a billed result is journaled under `key`."""
        assert self._generate_output
        executor, call_index = self._executor, self._next_call_index
        self._next_call_index += 1
        executor.pending_call_count += 1
        request = TargetRequest(inputs, key)
        result: TargetResponse | CallFailure
        try:
            try:
                if turns := parse_turns(inputs):
                    result = await run_conversation(request, turns, self._execute_turn)
                else:
                    result = await self._generate_output(request)
                if key in self.cache.retried_keys:
                    result = result._replace(after_failure=True)
            except CallError as error:
                result = CallFailure(error.kind, str(error))
            if isinstance(result, TargetResponse) or result.kind not in TRANSIENT_ERROR_KINDS:
                await executor.journal.append_entry(
                    self._cache_scope, key, encode_call_result(result)
                )
        finally:
            executor.pending_call_count -= 1
        if isinstance(result, CallFailure) and (
            halt_error := self.circuit_breaker.record_failure(result, call_index)
        ):
            self.on_failure(halt_error)
        return result

    def _iterate_cached_charges(self) -> Iterator[Charge | None]:
        for response in self.cache.iterate_responses():
            output = orjson.loads(response.output)
            yield compute_charge(output, response.usage, self._prices, self.model_spend.price)

    async def _execute_turn(self, request: TargetRequest) -> TargetResponse:
        """Journal each turn, so that an interrupted conversation resumes where it stopped."""
        assert self._generate_output
        if (call := self.cache.read_call(request.key)) and isinstance(call.result, TargetResponse):
            return call.result
        self._executor.raise_if_halted()
        response = await self._generate_output(request)
        await self._executor.journal.append_entry(
            self._cache_scope, request.key, encode_call_result(response)
        )
        return response
