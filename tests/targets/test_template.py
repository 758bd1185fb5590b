import pytest

from tests.support.provider import ProviderServer
from tests.support.runs import run_workspace
from tests.targets.test_chat import create_workspace
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.targets.chat import build_chat_request
from upgrade_pipeline.targets.template import find_template_error, render_template

INPUTS = {"question": "Why?", "customer": {"tier": "gold", "orders": [{"id": 7}]}}


@pytest.mark.parametrize(
    ("prompt", "expected_text"),
    [
        ("{{ customer.tier }}: {question}", "gold: Why?"),
        ("{customer.orders[0].id} {{customer.orders.0.id}}", "7 7"),
        ("{{ customer['tier'] }} {{ inputs.question }}", "gold Why?"),
        ('Reply as {"a": {"b": 1}} or {{"a": 1}} to {name}', None),
        (r"Write \{{ name }}", "Write {{ name }}"),
    ],
)
def test_placeholders_are_filled(prompt, expected_text):
    assert render_template(prompt, INPUTS) == (expected_text or prompt)
    assert find_template_error(prompt, INPUTS) is None


@pytest.mark.parametrize(
    "placeholder",
    [
        "{{ qestion }}",
        "{qestion}",
        "{Question}",
        "{{ customer.teir }}",
        "{customer.teir}",
        "{{ question | upper }}",
        "{% if question %}",
        "{{#each customer}}",
    ],
)
def test_unfilled_placeholder_is_an_error(placeholder):
    assert find_template_error(f"Answer {placeholder}.", INPUTS).startswith(placeholder)


def test_prompt_with_only_escaped_braces_is_the_system_message():
    request = build_chat_request({"question": "Why?"}, "m", r"Write \{{ name }}", {}, "")
    assert (request.system, request.messages[0]["content"]) == ("Write {{ name }}", "Why?")


def test_unfilled_placeholder_is_refused_before_any_call(tmp_path):
    with ProviderServer() as server:
        workspace = create_workspace(tmp_path, server, "openai")
        workspace.write_file("prompt.md", "Double {{ m }}.")
        workspace.update_config(candidate=workspace.config["candidate"] | {"prompt": "prompt.md"})
        with pytest.raises(UsageError, match="names no input"):
            run_workspace(workspace)
    assert server.paths == []
