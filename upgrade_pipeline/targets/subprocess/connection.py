"""Sends calls to a supervised process through the executor."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from upgrade_pipeline.config.schema.pricing import Usage
from upgrade_pipeline.execution.budget import Charge
from upgrade_pipeline.execution.retry import CallError
from upgrade_pipeline.targets.base import (
    CallContext,
    GenerateOutput,
    TargetRequest,
    TargetSettings,
    estimate_app_usage,
)
from upgrade_pipeline.targets.response import TargetResponse
from upgrade_pipeline.user_code.remote_errors import read_failure
from upgrade_pipeline.user_code.supervisor import Supervisor


@asynccontextmanager
async def connect_process(
    supervisor: Supervisor, context: CallContext, settings: TargetSettings, constant_fields: bytes
) -> AsyncIterator[GenerateOutput]:
    """Start `supervisor`'s process. Each request holds `constant_fields` after its inputs."""
    executor, model_spend = context.executor, context.model_spend
    retry_policy = executor.get_retry_policy("target")
    has_spend_cap = executor.budget.max_spend is not None

    async def call_process(
        fields: bytes,
    ) -> tuple[tuple[str, Usage | None, int | None], Charge | None]:
        reply = await supervisor.send_request(fields)
        if "outputs" not in reply or reply.get("error"):
            raise read_failure(reply)
        (output, usage), charge = context.bill_output(reply["outputs"])
        return (output, usage, reply.get("latency_us")), charge

    async def generate_output(request: TargetRequest) -> TargetResponse:
        fields = b'"inputs":%b%b' % (request.inputs.encode(), constant_fields)
        bound = estimate_app_usage(settings, request) if has_spend_cap else None
        arguments = model_spend, retry_policy, bound, call_process, fields
        try:
            result = await executor.execute_call(*arguments)
        except CallError as error:
            result = await supervisor.recover_call(
                error, partial(executor.execute_call, *arguments)
            )
        ((output, usage, latency_us), _), latency_s = result
        # The worker times the function alone, without the wait in its pipe.
        return TargetResponse(
            output, usage, latency_us / 1e6 if isinstance(latency_us, int) else latency_s
        )

    try:
        await supervisor.start()
        yield generate_output
    finally:
        await supervisor.close()
