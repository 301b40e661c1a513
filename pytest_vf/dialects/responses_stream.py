"""Responses streams, to and from whole replies."""

import json
from collections import defaultdict
from collections.abc import Iterator

from pytest_vf.dialects import sse
from pytest_vf.dialects.dialect import WireError, error_text
from pytest_vf.records.messages import Json

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_STREAMED_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}


def assemble(events: list[str]) -> Json:
    """Join the events of a stream into a whole reply."""
    done: list[Json] = []
    arguments: dict[int | None, str] = defaultdict(str)
    for event in (json.loads(data) for data in events if data.strip() != "[DONE]"):
        kind = event.get("type")
        index = event.get("output_index")
        if kind == "error" or event.get("error"):
            error = event.get("error") or event
            raise WireError(error_text(error), error)
        if kind == "response.function_call_arguments.delta":
            arguments[index] += event["delta"]
        elif kind == "response.function_call_arguments.done":
            arguments[index] = event["arguments"]
        elif kind == "response.output_item.done":
            done.append(event["item"])
        elif kind in _ENDINGS:
            body: Json = {"status": kind.removeprefix("response."), **event["response"]}
            closing = body.get("output") or []  # some servers fill in only this, and some only the events
            body["output"] = done if len(done) >= len(closing) else closing
            for position, item in enumerate(body["output"]):
                if item["type"] == "function_call" and not item.get("arguments"):
                    closing_item = closing[position] if position < len(closing) else {}
                    item["arguments"] = closing_item.get("arguments") or arguments[position]
            return body
    raise WireError("the stream ended before its last event")


def split(body: Json) -> Iterator[bytes]:
    """Yield a whole reply as the events of a stream."""
    for number, event in enumerate(_events(body)):
        yield sse.named_event({**event, "sequence_number": number})


def _events(body: Json) -> Iterator[Json]:
    opening: Json = {**body, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield {"type": "response.created", "response": opening}
    yield {"type": "response.in_progress", "response": opening}
    for index, item in enumerate(body["output"]):
        yield from ({**event, "output_index": index} for event in _item_events(item))
    ending = "incomplete" if body.get("status") == "incomplete" else "completed"
    yield {"type": f"response.{ending}", "response": body}


def _item_events(item: Json) -> Iterator[Json]:
    kind = item["type"]
    place = {"item_id": item.get("id", "")}
    if kind == "message":
        yield {"type": "response.output_item.added", "item": {**item, "content": [], "status": "in_progress"}}
        for index, part in enumerate(item["content"]):
            yield from ({**event, **place, "content_index": index} for event in _part_events(part))
    elif field := _STREAMED_FIELDS.get(kind):
        yield {"type": "response.output_item.added", "item": {**item, field: "", "status": "in_progress"}}
        yield {"type": f"response.{kind}_{field}.delta", **place, "delta": item[field]}
        yield {"type": f"response.{kind}_{field}.done", **place, "name": item["name"], field: item[field]}
    else:
        yield {"type": "response.output_item.added", "item": item}
    yield {"type": "response.output_item.done", "item": item}


def _part_events(part: Json) -> Iterator[Json]:
    is_text = part["type"] == "output_text"
    yield {"type": "response.content_part.added", "part": {**part, "text": ""} if is_text else part}
    if is_text:
        yield {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []}
        yield {"type": "response.output_text.done", "text": part["text"], "logprobs": []}
    yield {"type": "response.content_part.done", "part": part}
