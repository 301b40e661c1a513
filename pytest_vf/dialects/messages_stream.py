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
                if body.get("incomplete_content"):  # another model has taken over
                    body["incomplete_content"] = []
            case "content_block_stop" if event.get("incomplete"):
                cut = blocks.pop(event["index"])
                body["incomplete_content"] = [_as_incomplete(cut, inputs.pop(event["index"], ""))]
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


def _as_incomplete(block: Json, partial_json: str) -> Json:
    """Return a block that was cut off as a whole reply has it, which is apart from its content."""
    cut = block | {"type": f"incomplete_{block['type']}"}
    if "input" in cut:
        del cut["input"]
        cut["tool_use_id"] = cut.pop("id")
        cut["partial_json"] = partial_json
    return cut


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
    ending |= present(stop_details=body.get("stop_details"))
    usage = body.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    cut = body.get("incomplete_content") or []
    opening = {**body, **dict.fromkeys(ending), "content": [], "usage": {**usage, "output_tokens": 0}}
    if cut:
        opening["incomplete_content"] = []
    yield sse.named_event({"type": "message_start", "message": opening})
    for index, block in enumerate([*body["content"], *cut]):
        start, deltas = _pieces(block)
        yield sse.named_event({"type": "content_block_start", "index": index, "content_block": start})
        for delta in deltas:
            yield sse.named_event({"type": "content_block_delta", "index": index, "delta": delta})
        mark = {"incomplete": True} if block in cut else {}
        yield sse.named_event({"type": "content_block_stop", "index": index, **mark})
    yield sse.named_event({"type": "message_delta", "delta": ending, "usage": usage})
    yield sse.named_event({"type": "message_stop"})


def _pieces(block: Json) -> tuple[Json, list[Json]]:
    """Return a block as it starts in a stream, and the deltas that fill it."""
    block = block | {"type": block["type"].removeprefix("incomplete_")}
    if "partial_json" in block:
        deltas = [{"type": "input_json_delta", "partial_json": block.pop("partial_json")}]
        return {"id": block.pop("tool_use_id"), **block, "input": {}}, deltas
    if "input" in block:
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        return {**block, "input": {}}, deltas
    fields = [name for name in ("text", "thinking", "signature") if name in block]
    deltas = [{"type": f"{name}_delta", name: block[name]} for name in fields]
    return {**block, **dict.fromkeys(fields, "")}, deltas
