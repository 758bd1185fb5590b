import pytest

from upgrade_pipeline.providers.base import ChatRequest
from upgrade_pipeline.providers.bounds import compute_usage_bound

IMAGE_CONTENT = [{"type": "image", "source": {"type": "base64", "data": "A" * 100_000}}]


def compute_bound(provider, content="Hello", **params):
    return compute_usage_bound(
        provider, ChatRequest("m", [{"role": "user", "content": content}], "", params)
    )


@pytest.mark.parametrize(
    ("provider", "params", "expected_tokens", "is_guaranteed"),
    [
        ("anthropic", {}, 4096, True),
        ("anthropic", {"max_tokens": 9, "extra_body": {"max_tokens": 70}}, 70, True),
        ("anthropic", {"tools": [{"name": "mine", "input_schema": {}}]}, 4096, True),
        ("anthropic", {"tools": [{"type": "web_search_20250305"}]}, 4096, False),
        ("openai", {"max_completion_tokens": 50, "n": 3}, 150, True),
        ("openai", {"max_tokens": -1}, 4096, False),
        ("openai", {}, 4096, False),
    ],
)
def test_output_bound_equals_request_token_limit(provider, params, expected_tokens, is_guaranteed):
    usage_bound = compute_bound(provider, **params)
    assert (usage_bound.usage.output_tokens, usage_bound.is_guaranteed) == (
        expected_tokens,
        is_guaranteed,
    )


def test_text_bound_is_one_token_per_byte_and_image_bound_is_not_guaranteed():
    assert compute_bound("anthropic", "漢" * 1000).usage.input_tokens > 3000
    image_bound = compute_bound("anthropic", IMAGE_CONTENT)
    assert image_bound.usage.input_tokens < 1000
    assert not image_bound.is_guaranteed
