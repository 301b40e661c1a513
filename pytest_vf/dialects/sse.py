"""Server-sent events."""

import json
import re

from pytest_vf.records.messages import Json

# Not str.splitlines: it also splits at U+2028, which may stand raw inside JSON.
_LINE_END = re.compile(r"\r\n|\n|\r")


def read_events(text: str) -> list[str]:
    """Return the data of each event. Names are left out, since every dialect repeats them in the data."""
    events: list[list[str]] = [[]]
    for line in _LINE_END.split(text):
        if line.startswith("data:"):
            events[-1].append(line.removeprefix("data:").removeprefix(" "))
        elif not line and events[-1]:
            events.append([])
    texts = ("\n".join(lines) for lines in events)
    return [data for data in texts if data]


def event(data: Json) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


def named_event(data: Json) -> bytes:
    return f"event: {data['type']}\n".encode() + event(data)
