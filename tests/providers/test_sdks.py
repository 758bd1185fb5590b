"""Both providers through their real SDKs, against a loopback server."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from tests.support.provider import Fault, MockResponse, ProviderServer, RawResponse
from upgrade_pipeline.config.schema.pricing import Price
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.providers.base import ChatRequest, Endpoint
from upgrade_pipeline.providers.errors import ErrorClassification, classify_error
from upgrade_pipeline.providers.registry import create_provider
from upgrade_pipeline.providers.stop_reasons import is_refusal, is_truncated

HELLO_MESSAGES = [{"role": "user", "content": "hello"}]


@pytest.fixture
def server():
    with ProviderServer() as provider_server:
        yield provider_server


@pytest.fixture
def provider_runner(vendor, server):
    def run_with_provider(action, timeout_s=30, concurrency=1, api_key_env=None):
        async def run_action():
            endpoint = Endpoint(vendor, server.get_base_url(vendor), api_key_env)
            provider = create_provider(endpoint, timeout_s=timeout_s, concurrency=concurrency)
            try:
                return await action(provider)
            finally:
                await provider.close()

        return asyncio.run(run_action())

    return run_with_provider


@pytest.fixture
def chat_client(provider_runner, server):
    def send_request(mock_response="ok", messages=HELLO_MESSAGES, **request):
        server.script = lambda call: mock_response
        return provider_runner(
            lambda provider: provider.complete_chat(ChatRequest("m", messages, **request))
        )

    return send_request


def classify_raised_error(action):
    with pytest.raises(Exception) as exception_info:
        action()
    return classify_error(exception_info.value)


def test_response_contains_text_model_and_tool_calls(chat_client):
    tools = [{"name": "search", "arguments": {"q": "x"}}]
    response = chat_client(MockResponse("hi", "tools", model="m-1", tool_calls=tools))
    assert (response.text, response.model, response.tool_calls) == ("hi", "m-1", tools)


def test_cached_tokens_are_priced_once_for_both_providers(chat_client):
    usage = chat_client(MockResponse("hi", usage=(2_000, 8_000, 1_000))).usage
    assert Price(input=2, cached_input=0.2, output=8).compute_cost_usd(usage) == pytest.approx(
        0.0136
    )


def test_missing_text_is_empty_and_missing_usage_is_none(chat_client):
    response = chat_client(MockResponse(None, usage=None))
    assert (response.text, response.usage) == ("", None)


def test_truncation_and_refusal_stop_reasons_are_distinguished(chat_client):
    reasons = [
        chat_client(MockResponse("x", stop)).stop_reason for stop in ("end", "cut_off", "refusal")
    ]
    assert [is_truncated(reason) for reason in reasons] == [False, True, False]
    assert [is_refusal(reason) for reason in reasons] == [False, False, True]


@pytest.mark.parametrize("stop_reason", ["pause_turn", "a_future_reason"])
def test_stop_reason_not_known_to_be_complete_is_truncation(chat_client, stop_reason):
    assert is_truncated(chat_client(MockResponse("x", stop_reason)).stop_reason)


def test_lone_surrogate_in_response_is_replaced(chat_client):
    assert chat_client("\U0001f600 \\ud83d \ud83d").text == "\U0001f600 \\ud83d \ufffd"


def test_params_are_sent_unchanged_without_additions(chat_client, server, vendor):
    tools = [{"name": "search"}]
    chat_client()
    extras = {"extra_body": {"top_k": 3}, "extra_headers": {"x-team": "evals"}}
    chat_client(params={"temperature": 0, "max_tokens": 30_000, "tools": tools, **extras})
    default_call, customized_call = server.calls
    assert default_call.body.keys() - {"model", "messages"} == (
        {"max_tokens"} if vendor == "anthropic" else set()
    )
    expected_params = {"temperature": 0, "max_tokens": 30_000, "tools": tools, "top_k": 3}
    assert customized_call.body == {"model": "m", "messages": HELLO_MESSAGES, **expected_params}
    assert customized_call.headers["x-team"] == "evals"


def test_conversation_system_message_is_appended_to_prompt(chat_client, server):
    chat_client(
        messages=[{"role": "system", "content": "Be brief."}, *HELLO_MESSAGES], system="Be kind."
    )
    assert server.calls[0].system.replace("\n", "") == "Be kind.Be brief."


@pytest.mark.parametrize(
    ("mock_response", "classification"),
    [
        (Fault(503), ErrorClassification("outage")),
        (Fault(529), ErrorClassification("outage")),
        (Fault(429, retry_after=7), ErrorClassification("rate_limit", 7)),
        (Fault(429, code="enforced_spend_limit_reached"), ErrorClassification("fatal")),
        (Fault(429, code="insufficient_quota"), ErrorClassification("fatal")),
        (
            Fault(400, "You have reached your specified API usage limits"),
            ErrorClassification("fatal"),
        ),
        (Fault(401), ErrorClassification("fatal")),
        (Fault(403, "This key cannot use the model"), ErrorClassification("fatal")),
        (Fault(403, "Your input was flagged for violence"), ErrorClassification("rejected")),
        (Fault(429, code="project_spend_limit_exceeded"), ErrorClassification("fatal")),
        (MockResponse("Partial te", "error"), ErrorClassification("outage")),
        (RawResponse('{"choices": [{"error": {"code": 429}}]}'), ErrorClassification("rate_limit")),
        (Fault(402), ErrorClassification("fatal")),
        (Fault(400, "temperature is not supported"), ErrorClassification("rejected")),
        (RawResponse("<html>Bad gateway</html>"), ErrorClassification("outage")),
        (RawResponse('{"error": {"message": "upstream failed"}}'), ErrorClassification("outage")),
        (RawResponse("[]"), ErrorClassification("outage")),
    ],
)
def test_failure_is_classified_and_never_retried_by_the_sdk(
    chat_client, server, mock_response, classification
):
    assert classify_raised_error(lambda: chat_client(mock_response)) == classification
    assert len(server.calls) == 1


def test_refused_connection_is_an_outage(vendor):
    with ProviderServer() as stopped_server:
        endpoint = Endpoint(vendor, stopped_server.get_base_url(vendor))
    provider = create_provider(endpoint, timeout_s=5, concurrency=1)
    call = provider.complete_chat(ChatRequest("m", HELLO_MESSAGES))
    assert classify_raised_error(lambda: asyncio.run(call)) == ErrorClassification("outage")


def test_provider_timeout_is_an_outage(provider_runner, server):
    server.script = lambda call: asyncio.sleep(60)
    request = ChatRequest("m", HELLO_MESSAGES)
    classification = classify_raised_error(
        lambda: provider_runner(lambda provider: provider.complete_chat(request), timeout_s=0.1)
    )
    assert classification == ErrorClassification("outage")


def test_512_calls_are_in_flight_at_once(provider_runner, server):
    barrier = asyncio.Barrier(512)

    async def respond_after_barrier(call):
        await barrier.wait()
        return call.text

    server.script = respond_after_barrier
    requests = [ChatRequest("m", [{"role": "user", "content": str(n)}]) for n in range(512)]
    responses = provider_runner(
        lambda provider: asyncio.gather(*map(provider.complete_chat, requests)),
        concurrency=512,
        timeout_s=120,
    )
    assert [response.text for response in responses] == [str(n) for n in range(512)]


def test_model_listing_follows_pagination(provider_runner, server):
    retirement_fields = {"retires_at": "2027-03-01T00:00:00Z", "lifecycle": "deprecated"}
    server.models = [f"m{n}" for n in range(44)]
    server.models.append({"id": "old", "shutdown_date": "2027-03-01", **retirement_fields})
    *_, last_model = listed_models = provider_runner(lambda provider: provider.list_models())
    assert len(listed_models) == 45
    assert (last_model.retires_at, last_model.deprecated) == (
        datetime(2027, 3, 1, tzinfo=UTC),
        True,
    )


def test_recorded_model_lists_are_parsed(server, shared_data):
    for path in sorted((shared_data / "formats" / "v1_models").iterdir()):
        server.models, server.page_size = json.loads(path.read_text())["data"], 1000
        provider = create_provider(
            Endpoint("openai", server.get_base_url("openai")), timeout_s=5, concurrency=1
        )
        listed_models = asyncio.run(provider.list_models())
        assert [model.id for model in listed_models] == [model["id"] for model in server.models]


def test_local_server_needs_no_key(chat_client, vendor, monkeypatch):
    monkeypatch.delenv(f"{vendor.upper()}_API_KEY")
    assert chat_client("fine").text == "fine"


def test_api_key_env_supplies_api_key(provider_runner, server, monkeypatch):
    monkeypatch.setenv("OTHER_VENDOR", "other-vendor-key")
    provider_runner(
        lambda provider: provider.complete_chat(ChatRequest("m", HELLO_MESSAGES)),
        api_key_env="OTHER_VENDOR",
    )
    assert "other-vendor-key" in str(list(server.calls[0].headers.values()))


def test_unset_api_key_env_raises_before_any_request(provider_runner, server):
    with pytest.raises(UsageError, match="NO_SUCH_KEY is not set"):
        provider_runner(lambda provider: provider.list_models(), api_key_env="NO_SUCH_KEY")
    assert server.paths == []
