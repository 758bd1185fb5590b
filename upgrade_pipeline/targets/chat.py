"""Converts a case's inputs to a chat request, and the response to an output."""

from string import ascii_uppercase

import orjson

from upgrade_pipeline.config.schema.section import ProviderName
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import convert_to_text
from upgrade_pipeline.providers.base import ChatRequest, ChatResponse
from upgrade_pipeline.providers.stop_reasons import is_provider_failure
from upgrade_pipeline.providers.token_limits import (
    INITIAL_TOKEN_LIMIT,
    get_default_token_limit,
    has_reached_token_limit,
)
from upgrade_pipeline.providers.usage import parse_usage
from upgrade_pipeline.targets.template import render_template, unescape_braces


def build_chat_request(
    inputs: Json, model: str, prompt: str, params: Json, key: str
) -> ChatRequest:
    """Build a request. `prompt` is the system message, or a template if it references `inputs`."""
    inputs = _label_choices(inputs)
    rendered_prompt = render_template(prompt, inputs)
    if isinstance(inputs.get("messages"), list):
        return ChatRequest(model, inputs["messages"], rendered_prompt, params, key=key)
    is_template = rendered_prompt != unescape_braces(prompt)
    system, text = (
        ("", rendered_prompt) if is_template else (rendered_prompt, _format_inputs(inputs))
    )
    return ChatRequest(model, [{"role": "user", "content": text}], system, params, key=key)


def convert_to_output(response: ChatResponse) -> Json:
    output = {
        "answer": response.text,
        "usage": None if response.usage is None else response.usage._asdict(),
        "stop_reason": response.stop_reason,
        "tool_calls": response.tool_calls,
        "model": response.model,
    }
    return output | {"token_limit": response.token_limit} if response.token_limit else output


def is_obsolete_output(output_json: str, provider: ProviderName, params: Json) -> bool:
    """Return whether the cached `output_json` is not the model's own answer.

    Version 0.1 cached provider failures inside an HTTP 200, and truncation by its default limit.
    """
    output = orjson.loads(output_json)
    stop_reason = output.get("stop_reason")
    return is_provider_failure(stop_reason) or (
        has_reached_token_limit(stop_reason, parse_usage(output.get("usage")), INITIAL_TOKEN_LIMIT)
        and "token_limit" not in output
        and get_default_token_limit(provider, ChatRequest("", [], params=params)) is not None
    )


def _format_inputs(inputs: Json) -> str:
    if len(inputs) == 1:
        return convert_to_text(*inputs.values())
    # Sort as the call key does: inputs with the same key must produce the same request.
    names = sorted(inputs, key=lambda name: (name == "choices", name))
    return "\n\n".join(f"{name}: {convert_to_text(inputs[name])}" for name in names)


def _label_choices(inputs: Json) -> Json:
    """Prefix each of `inputs["choices"]` with a letter, since the reference answer is a letter."""
    choices = inputs.get("choices")
    if not isinstance(choices, list) or len(choices) > len(ascii_uppercase):
        return inputs
    lines = (
        f"\n{ascii_uppercase[index]}) {convert_to_text(choice)}"
        for index, choice in enumerate(choices)
    )
    return inputs | {"choices": "".join(lines)}
