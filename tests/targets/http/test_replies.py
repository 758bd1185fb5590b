import pytest

from upgrade_pipeline.providers.errors import classify_error
from upgrade_pipeline.targets.http.replies import InvalidReplyError, ReplyParser
from upgrade_pipeline.user_code.remote_errors import AppError

CHUNK_PATHS = {"answer": "choices[0].delta.content", "model": "model", "usage": "usage"}


def format_stream(*events):
    return "".join(f"data: {event}\r\n\r\n" for event in events)


def test_chat_completion_chunks_are_joined():
    chunks = [f'{{"model": "m", "choices": [{{"delta": {{"content": "{t}"}}}}]}}' for t in "aab"]
    stream = ": ping\n\n" + format_stream(*chunks, '{"usage": {"input_tokens": 1}}', "[DONE]")
    outputs = ReplyParser(CHUNK_PATHS).parse_stream(stream)
    assert outputs == {"answer": "aab", "model": "m", "usage": {"input_tokens": 1}}


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (format_stream("It is", " 42", "0"), {"answer": "It is 420"}),
        (format_stream('"a"', '"a"'), {"answer": "aa"}),
        ("data: one\ndata: two\u2028", {"answer": "one\ntwo\u2028"}),
        (format_stream('{"answer": "a"}', '{"doc_ids": [1]}', '{"doc_ids": [2]}'), None),
    ],
)
def test_stream_without_paths_is_merged(stream, expected):
    assert ReplyParser({}).parse_stream(stream) == (expected or {"answer": "a", "doc_ids": [1, 2]})


@pytest.mark.parametrize("event", ["event: error\ndata: overloaded\n\n", 'data: {"error": "x"}'])
def test_error_inside_a_stream_is_an_outage_and_not_a_partial_answer(event):
    with pytest.raises(AppError) as error:
        ReplyParser({}).parse_stream(format_stream('{"answer": "a"}') + event)
    assert classify_error(error.value).kind == "outage"


def test_empty_stream_is_no_answer():
    with pytest.raises(InvalidReplyError, match="empty"):
        ReplyParser({}).parse_stream(format_stream("[DONE]"))


def test_tool_call_needs_no_answer_text():
    parser = ReplyParser({"answer": "content", "tool_calls": "calls"})
    assert parser.parse_document('{"content": null, "calls": [1]}') == {"tool_calls": [1]}
    with pytest.raises(InvalidReplyError, match="selects nothing"):
        parser.parse_document('{"content": null, "calls": []}')
