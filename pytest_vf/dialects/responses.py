"""OpenAI's Responses API."""

import time
from collections.abc import Iterator
from secrets import token_hex
from typing import ClassVar

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects import responses_items, responses_stream, responses_tools, sse
from pytest_vf.dialects.dialect import (
    Dialect,
    Native,
    Request,
    Response,
    WireError,
    as_json_text,
    present,
    raise_if_error,
)
from pytest_vf.dialects.endings import finish_reason
from pytest_vf.dialects.openai_usage import read_usage
from pytest_vf.dialects.request_options import of_tools, read_options, read_sampling
from pytest_vf.records.messages import Json, Message, Tool
from pytest_vf.records.trace import Usage

_INCOMPLETE = {
    "length": "max_output_tokens",
    "paused": "max_output_tokens",
    "content_filter": "content_filter",
}
_HELD_BY_THE_PROVIDER = ("previous_response_id", "conversation", "prompt")
_READ = ("text.format", "temperature", "top_p", "max_output_tokens")
_OF_A_TOOL = ("type", "name", "namespace", "description", "parameters", "strict", "format", "execution")


class Responses(Dialect):
    name = "responses"
    route = "/responses"
    conversation = ("input", "instructions", "tools", "tool_choice", "parallel_tool_calls")
    option_paths: ClassVar = {"reasoning_effort": "reasoning.effort", "verbosity": "text.verbosity"}

    def read_request(self, body: Json) -> Request:
        if body.get("background"):
            raise WireError("background responses are not supported")
        foreign = [name for name in _HELD_BY_THE_PROVIDER if body.get(name)]
        items = body["input"]
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        system = [Message(role="system", content=body["instructions"])] if body.get("instructions") else []
        messages = [*system, *responses_items.read_items(items, foreign)]
        tools = {}
        for declared in responses_tools.declared_in(body):
            if tool := responses_tools.as_function(declared):
                tools[tool.name] = tool
            else:
                foreign.append(f"a tool of type {declared['type']!r}")
        choice = body.get("tool_choice")
        if isinstance(choice, dict) and "name" not in choice:
            foreign.append(f"a tool_choice of type {choice['type']!r}")
        sampling, odd_sampling = read_sampling(
            temperature=body.get("temperature"),
            top_p=body.get("top_p") or None,
            max_tokens=body.get("max_output_tokens"),
        )
        return Request(
            messages=messages,
            tools=list(tools.values()),
            tool_choice={"name": responses_tools.flat_name(choice)} if isinstance(choice, dict) else choice,
            parallel_tool_calls=body.get("parallel_tool_calls"),
            response_format=_read_format((body.get("text") or {}).get("format")),
            sampling=sampling,
            stream=bool(body.get("stream")),
            native=Native(self.name, body),
            untranslatable=foreign,
            options=odd_sampling
            | read_options(body, (*self.conversation, *_READ), self.option_paths)
            | of_tools(responses_tools.declared_in(body), _OF_A_TOOL),
        )

    def write_request(self, request: Request) -> Json:
        items = [item for message in request.messages for item in responses_items.write_items(message)]
        body: Json = {"input": items, "store": False}
        if wanted := request.response_format:
            body["text"] = {"format": {"type": wanted["type"], **wanted.get("json_schema", {})}}
        if request.tools:
            choice = request.tool_choice
            body |= present(
                tools=[_write_tool(tool, request) for tool in request.tools],
                tool_choice={"type": "function", **choice} if isinstance(choice, dict) else choice,
                parallel_tool_calls=request.parallel_tool_calls,
            )
        return body

    def impose(self, body: Json, sampling: Sampling) -> Json:
        if sampling.stop:
            raise WireError("it has stop sequences")
        effort = sampling.reasoning_effort
        fields = present(
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            max_output_tokens=sampling.max_tokens,
            reasoning=effort and {**(body.get("reasoning") or {}), "effort": effort},
        )
        return {**body, **fields, **sampling.extra}

    def read_response(self, body: Json) -> Response:
        raise_if_error(body)
        output = body["output"]
        responses_items.require_known(output)
        for call in (item for item in output if item["type"] == "function_call"):
            call["arguments"] = as_json_text(call.get("arguments"))
        message = responses_items.read_reply(output, [])
        thoughts = [item for item in output if item["type"] == "reasoning"]
        # With `store` off, a reasoning item that holds nothing but its id is refused when sent back.
        sendable = all(item.get("encrypted_content") or item.get("content") for item in thoughts)
        if sendable and (thoughts or any(item.get("phase") for item in output)):
            message.provider_state = {self.name: {"output": output}}
        ending = body.get("status") or "completed"
        if ending == "incomplete":
            ending = (body.get("incomplete_details") or {}).get("reason") or ending
        is_whole = body.get("status") != "incomplete" and responses_items.are_whole(output)
        return Response(
            message,
            finish_reason(ending, message, is_whole=is_whole),
            read_usage(body.get("usage"), "input_tokens", "output_tokens"),
            native=Native(self.name, body),
        )

    def write_response(self, response: Response, request: Json) -> Json:
        reply = response.message
        output: list[Json] = []
        if reply.reasoning:
            thought = {"type": "reasoning_text", "text": reply.reasoning}
            output.append(
                {"type": "reasoning", "id": f"rs_{token_hex(12)}", "summary": [], "content": [thought]}
            )
        if reply.text or not reply.tool_calls:
            text = {"type": "output_text", "text": reply.text, "annotations": []}
            said = {
                "type": "message",
                "id": f"msg_{token_hex(12)}",
                "role": "assistant",
                "status": "completed",
            }
            output.append({**said, "content": [text]})
        cut = _INCOMPLETE.get(response.finish_reason)
        status = "incomplete" if cut else "completed"
        output += [
            responses_tools.write_call(call, request) | {"status": status} for call in reply.tool_calls
        ]
        return {
            "id": f"resp_{token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": request.get("model", ""),
            "status": status,
            "incomplete_details": {"reason": cut} if cut else None,
            "output": output,
            "parallel_tool_calls": request.get("parallel_tool_calls") is not False,
            "tool_choice": request.get("tool_choice") or "auto",
            "tools": request.get("tools") or [],
            "usage": _write_usage(response.usage) if response.usage else None,
        }

    def read_stream(self, events: list[str]) -> Json:
        return responses_stream.assemble(events)

    def write_stream(self, body: Json, request: Json) -> Iterator[bytes]:
        return responses_stream.split(body)

    def write_stream_error(self, status: int, message: str) -> bytes:
        # The SDK raises only for an event with an `error`.
        error = {"type": "error", "message": message, "code": None, "param": None, "sequence_number": 0}
        return sse.named_event(error | self.write_error(status, message))


def _write_tool(tool: Tool, request: Request) -> Json:
    if request.native and request.native.dialect == Responses.name:
        return {"type": "function", **tool.model_dump()}
    # Left unsaid, `strict` is on in this API, and would make optional parameters required.
    return {"type": "function", "strict": False, **tool.model_dump()}


def _read_format(wanted: Json | None) -> Json | None:
    if not wanted or wanted["type"] == "text":
        return None
    schema = {name: value for name, value in wanted.items() if name != "type"}
    return present(type=wanted["type"], json_schema=schema or None)


def _write_usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }
