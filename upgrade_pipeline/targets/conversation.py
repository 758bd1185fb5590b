"""Runs a case whose `inputs.turns` lists user messages: one call a turn, with the history."""

from collections.abc import Awaitable, Callable
from typing import Any

import orjson

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import convert_to_list
from upgrade_pipeline.domain.output import get_answer_text
from upgrade_pipeline.targets.base import TargetRequest
from upgrade_pipeline.targets.response import TargetResponse, serialize_output

TURN_SEPARATOR = "#"
"""Joins the cache key of a conversation to the number of one of its turns."""


def parse_turns(inputs: str) -> list[Any] | None:
    """Return the user messages of the JSON `inputs`, or None if they are no conversation."""
    if '"turns":[' not in inputs:
        return None
    turns = orjson.loads(inputs).get("turns")
    is_conversation = isinstance(turns, list) and all(map(_is_user_message, turns))
    return turns if is_conversation and turns else None


async def run_conversation(
    request: TargetRequest,
    turns: list[Any],
    call_turn: Callable[[TargetRequest], Awaitable[TargetResponse]],
) -> TargetResponse:
    """Return the last turn's output, with the transcript and the cost and latency of all turns."""
    inputs = orjson.loads(request.inputs)
    messages = list(inputs.get("messages") or ())
    responses, outputs = [], []
    for number, turn in enumerate(turns, start=1):
        messages.append({"role": "user", **(turn if isinstance(turn, dict) else {"content": turn})})
        # Later turns are withheld, as they are from an app in production.
        turn_inputs = orjson.dumps(inputs | {"turns": turns[:number], "messages": messages})
        responses.append(
            await call_turn(
                TargetRequest(turn_inputs.decode(), f"{request.key}{TURN_SEPARATOR}{number}")
            )
        )
        outputs.append(orjson.loads(responses[-1].output))
        messages.append({"role": "assistant", "content": get_answer_text(outputs[-1])})
    latencies = [response.latency_s for response in responses if response.latency_s is not None]
    merged = {"answer": messages[-1]["content"]} | _merge_outputs(outputs) | {"messages": messages}
    return TargetResponse(*serialize_output(merged), sum(latencies) if latencies else None)


def _is_user_message(turn: object) -> bool:
    if isinstance(turn, dict):
        return turn.get("role", "user") == "user" and "content" in turn
    return isinstance(turn, str)


def _merge_outputs(outputs: list[Json]) -> Json:
    merged = {key: value for key, value in outputs[-1].items() if key != "cost_usd"}
    # A turn without usage adds a null item, which makes the total unknown.
    merged["usage"] = [item for output in outputs for item in _list_usages(output)]
    if all(isinstance(output.get("cost_usd"), int | float) for output in outputs):
        merged["cost_usd"] = sum(output["cost_usd"] for output in outputs)
    if tool_calls := [
        call for output in outputs for call in convert_to_list(output.get("tool_calls"))
    ]:
        merged["tool_calls"] = tool_calls
    return merged


def _list_usages(output: Json) -> list[Any]:
    usage = output.get("usage")
    return usage if isinstance(usage, list) else [usage]
