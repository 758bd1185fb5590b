"""`import-traces` on each tool's export."""

import json
from collections import Counter

import pytest

from tests.support.projects import run_command
from tests.support.traces import build_otlp_record, build_trace, format_jsonl


@pytest.fixture
def import_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_import(*arguments):
        outcome = run_command("import-traces", *arguments, "--out", "cases.jsonl", "--json")
        assert outcome.code == 0, outcome.err
        return outcome.json, list(
            map(json.loads, (tmp_path / "cases.jsonl").read_text().splitlines())
        )

    return run_import


def get_recorded(case):
    return case["metadata"]["recorded"]


@pytest.mark.parametrize(
    ("name", "question", "answer", "tools", "tokens", "cost_usd"),
    [
        ("google-gemini", "What is Langfuse?", "**Langfuse** is", [], (6, 2055), 0.005139),
        (
            "koog",
            "Greet and say",
            "Hello my darling",
            ["HelloTool", "ByeTool"],
            (215, 125),
            0.001788,
        ),
        (
            "langgraph-python",
            "Search the web",
            "The search for",
            ["Web-Search"],
            (168, 66),
            0.000234,
        ),
        (
            "microsoft-agent",
            "What's the weather",
            "Current conditions",
            ["get_weather"],
            (293, 106),
            0.000285,
        ),
        ("pydantic-ai-with-gemini", "what is 1+1?", '{"answer": "2"', [], (40, 159), 0.000410),
    ],
)
def test_real_langfuse_trace(
    import_files, shared_data, name, question, answer, tools, tokens, cost_usd
):
    _, (case,) = import_files(shared_data / "traces" / f"langfuse-{name}.json")
    (message,), outputs = case["inputs"]["messages"], get_recorded(case)["outputs"]
    assert message["content"].startswith(question)
    assert outputs["answer"].startswith(answer)
    assert [call["name"] for call in outputs.get("tool_calls", [])] == tools
    assert (
        tuple(
            sum(usage[f"{side}_tokens"] for usage in outputs["usage"])
            for side in ("input", "output")
        )
        == tokens
    )
    assert get_recorded(case)["cost_usd"] == pytest.approx(cost_usd, abs=1e-6)
    assert "outputs" not in case


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "gen_ai.input.messages": (
                '[{"role": "user", "parts": [{"type": "text", "content": "Why?"}]}]'
            ),
            "gen_ai.output.messages": (
                '[{"role": "assistant", "parts": [{"type": "text", "content": "So."}]}]'
            ),
        },
        {
            "gen_ai.prompt.0.role": "system",
            "gen_ai.prompt.0.content": "Be brief.",
            "gen_ai.prompt.1.role": "user",
            "gen_ai.prompt.1.content": "Why?",
            "gen_ai.completion.0.content": "So.",
        },
        {
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.contents.0.message_content.text": "Why?",
            "llm.output_messages.0.message.role": "assistant",
            "llm.output_messages.0.message.content": "So.",
        },
    ],
    ids=["current", "numbered", "openinference"],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_each_otlp_convention(import_files, tmp_path, attributes, indent):
    (tmp_path / "spans.json").write_text(
        json.dumps(build_otlp_record("a1", "01", attributes), indent=indent)
    )
    _, (case,) = import_files("spans.json")
    assert case["inputs"] == {"messages": [{"role": "user", "content": "Why?"}]}
    assert get_recorded(case)["outputs"] == {"answer": "So."}


def test_spans_are_joined_across_files_and_skips_are_counted(import_files, tmp_path):
    def build_root(trace_id, question):
        attributes = {
            "input.value": json.dumps({"question": question}),
            "output.value": "Final",
            "session.id": "pat@example.com",
        }
        return build_otlp_record(trace_id, "01", attributes, end_s=9)

    inner = {
        "openinference.span.kind": "LLM",
        "input.value": "Rewrite",
        "output.value": "Draft",
        "llm.model_name": "m",
    }
    children = [
        build_otlp_record(trace_id, "02", inner, parent_id="01") for trace_id in ("a1", "a2")
    ]
    (tmp_path / "1.jsonl").write_text(
        format_jsonl([*children, build_otlp_record("a9", "01", {})]) + "{torn\n"
    )
    roots = [
        build_root("a1", "Mail pat@example.com"),
        build_root("a2", "Other"),
        build_root("a3", "Other"),
    ]
    (tmp_path / "2.jsonl").write_text(format_jsonl(roots))
    summary, cases = import_files("1.jsonl", "2.jsonl")
    assert [case["inputs"] for case in cases] == [
        {"question": "Mail [email]"},
        {"question": "Other"},
    ]
    assert {
        (get_recorded(case)["outputs"]["answer"], get_recorded(case)["model"]) for case in cases
    } == {("Final", "m")}
    assert cases[0]["cluster"] == cases[1]["cluster"]
    assert "pat@" not in json.dumps(cases)
    assert list(summary["skipped"].values()) == [1, 1, 1]
    assert summary["first_error"].startswith("1.jsonl line 4")


def test_langsmith_runs(import_files, tmp_path):
    times = {"start_time": "2026-03-01T00:00:00", "end_time": "2026-03-01T00:00:02"}
    reply = {
        "lc": 1,
        "type": "constructor",
        "id": ["langchain", "AIMessage"],
        "kwargs": {"content": "", "tool_calls": [{"name": "search", "args": {"q": 1}}]},
    }
    child = {
        "id": "r2",
        "trace_id": "r1",
        "parent_run_id": "r1",
        "run_type": "llm",
        "inputs": {"prompts": ["…"]},
        "outputs": {"generations": [[{"text": "", "message": reply}]]},
    }
    root = {
        "id": "r1",
        "trace_id": "r1",
        "run_type": "chain",
        "session_id": "the-project",
        "inputs": {"question": "Why?"},
        "outputs": {"output": "So."},
    }
    (tmp_path / "runs.json").write_text(json.dumps([child | times, root | times]))
    _, (case,) = import_files("runs.json")
    assert (case["inputs"], "cluster" in case) == ({"question": "Why?"}, False)
    assert get_recorded(case)["outputs"] == {
        "answer": "So.",
        "tool_calls": [{"name": "search", "arguments": {"q": 1}}],
    }


def test_sample_holds_each_topic_in_its_share_of_the_traffic(import_files, tmp_path):
    topics = ["refund my payment"] * 14 + ["track the parcel"] * 5 + ["reset account password"]
    traces = [
        build_trace(n, slice=None, inputs={"question": f"{topics[n % 20]} {n}"})
        for n in range(2000)
    ]
    (tmp_path / "log.jsonl").write_text(format_jsonl(traces))
    _, cases = import_files("log.jsonl", "--sample", 40)
    counts = Counter(case["inputs"]["question"].split()[0] for case in cases)
    assert counts == {"refund": 28, "track": 10, "reset": 2}
    assert import_files("log.jsonl", "--sample", 40)[1] == cases


def test_frequent_question_is_always_in_the_sample_once(import_files, tmp_path):
    traces = [
        build_trace(n, inputs={"question": "hello" if n % 3 else f"question {n}"})
        for n in range(300)
    ]
    (tmp_path / "log.jsonl").write_text(format_jsonl(traces))
    questions = [
        case["inputs"]["question"] for case in import_files("log.jsonl", "--sample", 20)[1]
    ]
    assert (len(set(questions)), questions.count("hello")) == (20, 1)


@pytest.mark.parametrize(
    ("content", "message"), [("a,b\n1,2\n", "log.jsonl line 1"), (None, "would be lost")]
)
def test_unreadable_input_or_edited_output_is_refused(tmp_path, content, message):
    (tmp_path / "log.jsonl").write_text(content or format_jsonl([build_trace(1)]))
    if content is None:
        (tmp_path / "cases.jsonl").write_text('{"inputs": {"n": 1}, "outputs": {"answer": "2"}}\n')
    outcome = run_command(
        "import-traces", tmp_path / "log.jsonl", "--out", tmp_path / "cases.jsonl"
    )
    assert (outcome.code, message in outcome.err) == (2, True)
