"""The Responses API through the real SDK, against a loopback server."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from openai.types.responses import Response

from tests.support.provider import Fault, ProviderServer, RawResponse
from upgrade_pipeline.config.schema.pricing import Usage
from upgrade_pipeline.providers.base import ChatRequest, Endpoint
from upgrade_pipeline.providers.batches import BatchSubmission
from upgrade_pipeline.providers.openai_responses import parse_response
from upgrade_pipeline.providers.registry import create_provider
from upgrade_pipeline.providers.stop_reasons import is_truncated

FUNCTION = {"name": "refund", "parameters": {"type": "object"}}
RESPONSE = {
    "id": "r",
    "object": "response",
    "created_at": 0,
    "model": "m",
    "status": "completed",
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    "output": [
        {"type": "reasoning", "id": "1", "summary": []},
        {"type": "function_call", "call_id": "2", "name": "refund", "arguments": '{"order": 7}'},
        {
            "type": "message",
            "id": "3",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": "Done.", "annotations": []}],
        },
    ],
    "usage": {
        "input_tokens": 10,
        "output_tokens": 5,
        "total_tokens": 15,
        "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 3},
    },
}


@pytest.mark.parametrize(
    ("model", "refusal"),
    [("gpt-6.2-sol", Fault(400, "Unsupported")), ("m", Fault(404, "Only in v1/responses"))],
)
def test_refused_chat_request_moves_to_the_responses_api(model, refusal):
    Response.model_validate(RESPONSE)
    params = {"tools": [{"type": "function", "function": FUNCTION}], "max_completion_tokens": 9}
    request = ChatRequest(model, [{"role": "user", "content": "Refund 7"}], "Be kind.", params)

    async def send_twice(base_url):
        provider = create_provider(Endpoint("openai", base_url), timeout_s=5, concurrency=1)
        await provider.complete_chat(request)
        return await provider.complete_chat(request)

    with ProviderServer(
        lambda call: refusal if "messages" in call.body else RawResponse(json.dumps(RESPONSE))
    ) as server:
        response = asyncio.run(send_twice(server.get_base_url("openai")))
    assert server.paths == ["POST /v1/chat/completions", *["POST /v1/responses"] * 2]
    assert server.calls[-1].body == {
        "model": model,
        "store": False,
        "input": [{"role": "system", "content": "Be kind."}, *request.messages],
        "tools": [{"type": "function", "strict": False, **FUNCTION}],
        "max_output_tokens": 9,
    }
    assert (response.text, response.usage) == ("Done.", Usage(6, 4, 5))
    assert response.tool_calls == [{"name": "refund", "arguments": {"order": 7}}]


def test_incomplete_response_is_truncated():
    body = RESPONSE | {
        "status": "incomplete",
        "incomplete_details": {"reason": "max_output_tokens"},
    }
    assert is_truncated(parse_response(body).stop_reason)


def test_batch_with_tools_uses_the_responses_endpoint():
    params = {"tools": [{"type": "function", "function": FUNCTION}]}
    request = ChatRequest("gpt-6.2-sol", [{"role": "user", "content": "Refund 7"}], params=params)

    async def run_batch(base_url):
        provider = create_provider(Endpoint("openai", base_url), timeout_s=5, concurrency=1)
        batch_id = await provider.submit_batch(BatchSubmission("name", 1, 0), {"call": request})
        return await provider.fetch_batch_result(batch_id, {})

    with ProviderServer(lambda call: SimpleNamespace(build_body=lambda _: RESPONSE)) as server:
        result = asyncio.run(run_batch(server.get_base_url("openai")))
    assert (server.calls[0].body["input"], result.outcomes["call"].text) == (
        request.messages,
        "Done.",
    )
