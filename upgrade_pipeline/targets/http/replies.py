"""Extracts a call's outputs from a JSON reply, or from a stream of server-sent events."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import jmespath

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.targets.http.sse import parse_events
from upgrade_pipeline.user_code.process import parse_line
from upgrade_pipeline.user_code.remote_errors import AppError

_END_OF_STREAM = "[DONE]"
_EXCERPT_LENGTH = 200


class InvalidReplyError(ValueError):
    """A 2xx reply that holds no answer."""


class ReplyParser:
    def __init__(self, paths: Mapping[str, str]) -> None:
        """`paths` has the JMESPath of each output. Without any, the reply is the output."""
        self._paths = {name: jmespath.compile(path) for name, path in paths.items()}

    def parse_document(self, text: str) -> Json:
        try:
            document = parse_line(text.encode())
        except ValueError, RecursionError:
            raise InvalidReplyError(
                f"the reply is not JSON: {format_excerpt(text)}. Check the URL's path"
            ) from None
        return self._require_answer(self._select_outputs(document), text)

    def parse_stream(self, text: str) -> Json:
        chunks: dict[str, list[Any]] = defaultdict(list)
        for document in _parse_event_documents(text):
            for name, value in self._select_outputs(document).items():
                if value is not None:
                    chunks[name].append(value)
        outputs = {name: _merge_pieces(name, values) for name, values in chunks.items()}
        return self._require_answer(dict.fromkeys(self._paths) | outputs, text)

    def _select_outputs(self, document: Any) -> Json:
        if not self._paths:
            return document if isinstance(document, dict) else {"answer": document}
        try:
            return {name: path.search(document) for name, path in self._paths.items()}
        except jmespath.exceptions.JMESPathError as error:
            raise InvalidReplyError(f"outputs cannot be selected: {error}") from None

    def _require_answer(self, outputs: Json, text: str) -> Json:
        unselected = [name for name in self._paths if outputs[name] is None]
        lacks_answer = "answer" in unselected and not outputs.get("tool_calls")
        if lacks_answer or (unselected and len(unselected) == len(outputs)):
            raise InvalidReplyError(self.describe_unselected(unselected[0], text))
        if not outputs:
            raise InvalidReplyError(f"the reply is empty: {format_excerpt(text)}")
        return {name: value for name, value in outputs.items() if name not in unselected}

    def describe_unselected(self, name: str, text: str) -> str:
        path = self._paths[name].expression
        return (
            f'outputs.{name}, "{path}", selects nothing in {format_excerpt(text)}. Correct the path'
        )


def format_excerpt(text: str) -> str:
    text = " ".join(text[: 4 * _EXCERPT_LENGTH].split())
    return f"`{text[:_EXCERPT_LENGTH]}{'…' if len(text) > _EXCERPT_LENGTH else ''}`"


def _parse_event_documents(text: str) -> list[Any]:
    """Return each event's JSON, or each event's text if the stream is one of plain text."""
    events = [event for event in parse_events(text) if event.data != _END_OF_STREAM]
    documents = [_parse_or_none(event.data) for event in events]
    for event, document in zip(events, documents, strict=True):
        if event.type == "error" or (isinstance(document, dict) and document.get("error")):
            # The status was sent before the failure, so this stands for a 5xx.
            raise AppError(f"the stream ended with an error: {format_excerpt(event.data)}", 502)
    if objects := [document for document in documents if isinstance(document, dict)]:
        return objects
    is_json_text = all(isinstance(document, str) for document in documents)
    return documents if is_json_text else [event.data for event in events]


def _parse_or_none(data: str) -> Any:
    try:
        return parse_line(data.encode())
    except ValueError, RecursionError:
        return None


def _merge_pieces(name: str, values: list[Any]) -> Any:
    """Join the streamed `values` of the output `name`. One that each event repeats is kept once."""
    if name != "answer" and all(value == values[0] for value in values):
        return values[0]
    if all(isinstance(value, str) for value in values):
        return "".join(values)
    if all(isinstance(value, list) for value in values):
        return [item for value in values for item in value]
    if all(isinstance(value, dict) for value in values):
        return {key: item for value in values for key, item in value.items()}
    return values[-1]
