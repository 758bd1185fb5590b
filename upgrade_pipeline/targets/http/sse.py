"""Parses a server-sent event stream."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LINE_BREAK = re.compile(r"\r\n|\r|\n")


class Event(NamedTuple):
    type: str
    data: str


def parse_events(stream: str) -> Iterator[Event]:
    """Yield each event of `stream` that has data, including a last one with no blank line."""
    event_type, data_lines = "message", []
    for line in (*_LINE_BREAK.split(stream.removeprefix("\ufeff")), ""):
        field, _, value = line.partition(":")
        if field == "data":
            data_lines.append(value.removeprefix(" "))
        elif field == "event":
            event_type = value.strip()
        elif not line:
            if data_lines:
                yield Event(event_type, "\n".join(data_lines))
            event_type, data_lines = "message", []
