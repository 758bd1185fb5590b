import json

import pytest

from upgrade_pipeline.targets.chat import build_chat_request, is_obsolete_output

MESSAGES = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.mark.parametrize(
    ("inputs", "prompt", "expected_system", "expected_text"),
    [
        ({"question": "Why?"}, "Be brief.", "Be brief.", "Why?"),
        ({"question": "Why?"}, "", "", "Why?"),
        ({"question": "Why?", "doc": [1]}, "Be brief.", "Be brief.", "doc: [1]\n\nquestion: Why?"),
        ({"question": "Why?", "n": 2}, "{question} Give {{ n }}.", "", "Why? Give 2."),
        ({"q": "Why?"}, 'Reply as {"a": 1} or {b}.', 'Reply as {"a": 1} or {b}.', "Why?"),
        ({"a": "{b}", "b": "secret"}, "Say {a}", "", "Say {b}"),
        ({"input": "Pick", "choices": ["x", "y"]}, "", "", "input: Pick\n\nchoices: \nA) x\nB) y"),
    ],
)
def test_prompt_is_system_message_unless_it_references_inputs(
    inputs, prompt, expected_system, expected_text
):
    request = build_chat_request(inputs, "m", prompt, {}, "key")
    assert (request.system, request.messages) == (
        expected_system,
        [{"role": "user", "content": expected_text}],
    )


def test_messages_are_sent_unchanged_with_rendered_system_prompt():
    request = build_chat_request(
        {"messages": MESSAGES, "locale": "de"}, "m", "Use {locale}.", {}, "key"
    )
    assert (request.system, request.messages) == ("Use de.", MESSAGES)


@pytest.mark.parametrize(
    ("fields", "params", "is_obsolete"),
    [
        ({"stop_reason": "end_turn"}, {}, False),
        ({"stop_reason": "error"}, {"max_tokens": 4096}, True),
        ({"stop_reason": "max_tokens"}, {}, True),
        ({"stop_reason": "max_tokens"}, {"max_tokens": 4096}, False),
        ({"stop_reason": "max_tokens", "token_limit": 4096}, {}, False),
    ],
)
def test_only_failures_and_default_truncations_are_obsolete(fields, params, is_obsolete):
    output = json.dumps({"usage": {"input_tokens": 1, "output_tokens": 4096}, **fields})
    assert is_obsolete_output(output, "anthropic", params) is is_obsolete
