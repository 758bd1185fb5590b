import pytest
from anthropic.types import Usage as AnthropicUsage
from openai.types import CompletionUsage

from upgrade_pipeline.config.schema.pricing import Price, Usage
from upgrade_pipeline.providers.prices import get_list_prices
from upgrade_pipeline.providers.usage import parse_usage

CACHED_TOKEN_DETAILS = {"cached_tokens": 8_000}


@pytest.mark.parametrize(
    "raw_usage",
    [
        {"input_tokens": 2_000, "cached_input_tokens": 8_000, "output_tokens": 1_000},
        {
            "input_tokens": 10_000,
            "input_tokens_details": CACHED_TOKEN_DETAILS,
            "output_tokens": 1_000,
        },
        {"input_tokens": 10_000, "cache_read_tokens": 8_000, "output_tokens": 1_000},
        {
            "input_tokens": 10_000,
            "input_token_details": {"cache_read": 8_000},
            "output_tokens": 1_000,
            "total_tokens": 11_000,
        },
        {"prompt_tokens": 10_000, "prompt_cache_hit_tokens": 8_000, "completion_tokens": 1_000},
        {
            "inputTokens": 2_000,
            "cacheReadInputTokens": 8_000,
            "outputTokens": 1_000,
            "totalTokens": 11_000,
        },
        AnthropicUsage(input_tokens=2_000, cache_read_input_tokens=8_000, output_tokens=1_000),
        CompletionUsage(
            prompt_tokens=10_000,
            prompt_tokens_details=CACHED_TOKEN_DETAILS,
            completion_tokens=1_000,
            total_tokens=11_000,
        ),
    ],
)
def test_all_usage_formats_yield_same_cost(raw_usage):
    usage = parse_usage(raw_usage)
    assert Price(input=2, cached_input=0.2, output=8).compute_cost_usd(usage) == pytest.approx(
        0.0136
    )
    assert Price(input=2, output=8).compute_cost_usd(usage) == pytest.approx(0.028)


def test_cache_write_tokens_are_parsed_and_round_trip():
    usage = parse_usage({"input_tokens": 5, "cache_creation_input_tokens": 70, "output_tokens": 1})
    assert usage == parse_usage(usage._asdict()) == Usage(5, 0, 1, 70)


@pytest.mark.parametrize(
    "raw_usage",
    [
        None,
        "12",
        {},
        {"total_tokens": 9},
        {"input_tokens": 9},
        {"input_tokens": "many", "output_tokens": 1},
        {"input_tokens": float("nan"), "output_tokens": 1},
        {"prompt_tokens": 5, "prompt_tokens_details": CACHED_TOKEN_DETAILS, "completion_tokens": 1},
    ],
)
def test_malformed_usage_parses_to_none(raw_usage):
    assert parse_usage(raw_usage) is None


def test_list_prices_include_tiers_and_omit_unknown_models():
    prices = get_list_prices(["gpt-4.1", "claude-sonnet-4-5", "our-own-model"])
    assert prices.keys() == {"gpt-4.1", "claude-sonnet-4-5"}
    assert prices["gpt-4.1"] == Price(input=2, cached_input=0.5, output=8)
    usages = (Usage(200_000, 0, 1_000), Usage(100_000, 200_000, 1_000))
    costs = [prices["claude-sonnet-4-5"].compute_cost_usd(usage) for usage in usages]
    assert costs == pytest.approx([0.6 + 0.015, 0.6 + 0.12 + 0.0225])


@pytest.mark.parametrize(
    "raw_usage",
    [
        {"prompt_tokens": 1_000, "completion_tokens": 100, "total_tokens": 3_100},
        {"prompt_token_count": 1_000, "candidates_token_count": 100, "total_token_count": 3_100},
    ],
)
def test_reasoning_tokens_that_only_the_total_includes_are_output(raw_usage):
    cost_usd = Price(input=2, output=8).compute_cost_usd(parse_usage(raw_usage))
    assert cost_usd == pytest.approx(0.0188)


def test_one_hour_cache_writes_and_searches_are_priced():
    usage = parse_usage(
        AnthropicUsage(
            input_tokens=0,
            output_tokens=0,
            cache_creation_input_tokens=3_000,
            cache_creation={"ephemeral_1h_input_tokens": 2_000, "ephemeral_5m_input_tokens": 1_000},
            server_tool_use={"web_search_requests": 3, "web_fetch_requests": 0},
        )
    )
    price = Price(input=2, cache_write=2.5, output=8)
    assert price.compute_cost_usd(usage) == pytest.approx(0.008 + 0.0025 + 0.03)
    assert parse_usage(usage._asdict()) == usage
