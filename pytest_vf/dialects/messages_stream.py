"""Anthropic Messages streams, to and from whole replies."""

import json
from collections import defaultdict
from collections.abc import Iterator

from pytest_vf.dialects import sse
from pytest_vf.dialects.dialect import WireError, as_object, present, raise_if_error
from pytest_vf.records.messages import Json


def assemble(events: list[str]) -> Json:
    """Join the events of a stream into a whole reply."""
    body: Json = {}
    blocks: dict[int, Json] = {}
    inputs: dict[int, str] = defaultdict(str)
    for event in map(json.loads, events):
        raise_if_error(event)
        match event["type"]:
            case "message_start":
                body = event["message"]
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta" if event["delta"]["type"] == "input_json_delta":
                inputs[event["index"]] += event["delta"]["partial_json"]
            case "content_block_delta":
                _extend(blocks[event["index"]], event["delta"])
            case "message_delta":
                usage = {**(body.get("usage") or {}), **present(**event.get("usage") or {})}  # running totals
                body |= {**event["delta"], "usage": usage}
            case "message_stop" if body.get("stop_reason"):
                for index, text in inputs.items():
                    blocks[index]["input"] = as_object(text) if text else blocks[index].get("input") or {}
                return {**body, "content": list(blocks.values()) or body.get("content") or []}
    raise WireError("the stream ended before its last event")


def _extend(block: Json, delta: Json) -> None:
    if delta["type"] == "citations_delta":
        block["citations"] = [*(block.get("citations") or []), delta["citation"]]
        return
    for name, value in delta.items():
        if name == "type":
            continue
        if isinstance(value, str):
            value = (block.get(name) or "") + value
        block[name] = value


def split(body: Json) -> Iterator[bytes]:
    """Yield a whole reply as the events of a stream."""
    ending = {name: body.get(name) for name in ("stop_reason", "stop_sequence")}
    usage = body.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    opening = {**body, **dict.fromkeys(ending), "content": [], "usage": {**usage, "output_tokens": 0}}
    yield sse.named_event({"type": "message_start", "message": opening})
    for index, block in enumerate(body["content"]):
        start, deltas = _pieces(block)
        yield sse.named_event({"type": "content_block_start", "index": index, "content_block": start})
        for delta in deltas:
            yield sse.named_event({"type": "content_block_delta", "index": index, "delta": delta})
        yield sse.named_event({"type": "content_block_stop", "index": index})
    yield sse.named_event({"type": "message_delta", "delta": ending, "usage": usage})
    yield sse.named_event({"type": "message_stop"})


def _pieces(block: Json) -> tuple[Json, list[Json]]:
    """Return a block as it starts in a stream, and the deltas that fill it."""
    if "input" in block:
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        return {**block, "input": {}}, deltas
    fields = [name for name in ("text", "thinking", "signature") if name in block]
    deltas = [{"type": f"{name}_delta", name: block[name]} for name in fields]
    return {**block, **dict.fromkeys(fields, "")}, deltas
