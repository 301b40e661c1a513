"""Anthropic's Messages API."""

from collections.abc import Iterator, Mapping
from secrets import token_hex
from typing import ClassVar

from yarl import URL

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects import messages_blocks, messages_clouds, messages_stream, messages_thinking, sse
from pytest_vf.dialects.dialect import (
    Dialect,
    Native,
    Request,
    Response,
    WireError,
    present,
    raise_if_error,
    schema_format,
    split_system,
)
from pytest_vf.dialects.endings import finish_reason
from pytest_vf.dialects.messages_schemas import fitted
from pytest_vf.dialects.request_options import AMPLE_LIMIT, of_tools, read_options, read_sampling
from pytest_vf.records.messages import Json, Message, Tool, text_part
from pytest_vf.records.trace import Usage

_AMPLE_TOKENS = 8192
"""This API demands a `max_tokens`, so one this large means "no limit", and other models may refuse it."""
_AMPLE_WITH_THINKING = 32000
_READ = ("max_tokens", "temperature", "top_p", "stop_sequences", "output_config.format", "thinking.type")
_OF_A_TOOL = ("type", "name", "description", "input_schema", "strict")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "paused": "pause_turn",
}
_ERROR_TYPES = {401: "authentication_error", 402: "billing_error", 413: "request_too_large"}


class Messages(Dialect):
    name = "messages"
    route = "/messages"
    keep_alive = sse.named_event({"type": "ping"})
    conversation = ("messages", "system", "tools", "tool_choice")
    option_paths: ClassVar = {"top_k": "top_k", "reasoning_effort": "output_config.effort"}

    def address(self, base: URL, body: Json) -> tuple[URL, Json]:
        if at_a_cloud := messages_clouds.address(base, body):
            return at_a_cloud
        # Anthropic's base URLs leave out the version.
        path = base.path.rstrip("/").removesuffix(self.route).removesuffix("/v1")
        return base.with_path(f"{path}/v1{self.route}").with_query(base.query), body

    def read_request(self, body: Json) -> Request:
        tools = body.get("tools") or []
        foreign = [f"a tool of type {tool['type']!r}" for tool in tools if "input_schema" not in tool]
        foreign += [name for name in ("mcp_servers", "container") if body.get(name)]
        turns = [{"role": "system", "content": body.get("system") or []}, *body["messages"]]
        choice = body.get("tool_choice") or {}
        schema = ((body.get("output_config") or {}).get("format") or {}).get("schema")
        limit = body.get("max_tokens") or None
        messages: list[Message] = []
        for turn in turns:
            messages += messages_blocks.read_turn(turn["role"], turn["content"], foreign)
        sampling, odd_sampling = read_sampling(
            temperature=body.get("temperature"),
            top_p=body.get("top_p") or None,
            max_tokens=None if _is_ample(limit) else limit,
            stop=body.get("stop_sequences") or None,
        )
        return Request(
            messages=messages,
            tools=[_read_tool(tool) for tool in tools if "input_schema" in tool],
            tool_choice=_read_choice(choice),
            parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
            response_format=schema and schema_format(schema),
            sampling=sampling,
            stream=bool(body.get("stream")),
            native=Native(self.name, body),
            untranslatable=foreign,
            options=odd_sampling | _read_options(body, (*self.conversation, *_READ), self.option_paths),
        )

    def write_request(self, request: Request) -> Json:
        system, rest = split_system(request.messages)
        texts = [message.text for message in system if message.text]
        body: Json = {}
        if texts:
            body["system"] = texts[0] if len(texts) == 1 else list(map(text_part, texts))
        body["messages"] = messages_blocks.write_turns(rest)
        wanted = request.response_format
        if wanted and wanted["type"] != "text":
            if wanted["type"] != "json_schema":
                raise WireError("it asks for JSON without giving a schema")
            described = present(description=wanted["json_schema"].get("description"))
            schema = fitted(described | wanted["json_schema"]["schema"], set())
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if request.tools:
            body["tool_choice"] = _write_choice(request)
            body["tools"] = list(map(_write_tool, request.tools))
        return body

    def lost_from(self, request: Request) -> Iterator[str]:
        yield from super().lost_from(request)
        moved: set[str] = set()
        wanted = (request.response_format or {}).get("json_schema", {}).get("schema")
        for schema in (wanted, *(tool.parameters for tool in request.tools if tool.strict)):
            fitted(schema, moved)
        yield from (f"a schema's {keyword} (except as a description)" for keyword in sorted(moved))

    def impose(self, body: Json, sampling: Sampling) -> Json:
        body = body | present(
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            max_tokens=sampling.max_tokens,
            stop_sequences=sampling.stop,
        )
        if sampling.reasoning_effort:
            body = messages_thinking.with_effort(body, sampling.reasoning_effort)
            # With no room to think, an effort is left for the API to refuse, rather than dropped unseen.
            if body.get("max_tokens", 0) > messages_thinking.LEAST_BUDGET:
                body = messages_thinking.within_the_limit(body)
        elif sampling.max_tokens:
            body = messages_thinking.within_the_limit(body)
        return body | sampling.extra

    def completed(self, body: Json) -> Json:
        thinks = (body.get("thinking") or {}).get("type", "disabled") != "disabled"
        return {"max_tokens": _AMPLE_WITH_THINKING if thinks else _AMPLE_TOKENS} | body

    def read_response(self, body: Json) -> Response:
        raise_if_error(body)
        blocks = body["content"]
        if not (blocks or body.get("stop_reason")):
            raise WireError("the reply has neither content nor a stop_reason")
        message = messages_blocks.read_reply(blocks, [])
        # Thinking is signed, and wanted back as it was. So is the work of the provider's own tools.
        if any(block["type"] not in ("text", "tool_use") for block in blocks):
            message.provider_state = {self.name: {"content": blocks}}
        messages_blocks.require_known(blocks)
        ending = body.get("stop_reason") or "end_turn"
        resumption = (body.get("stop_details") or {}).get("resumption") or {}
        if ending == "server_timeout" and resumption.get("type") == "available":
            ending = "pause_turn"  # the request asked for a token with which to go on
        is_whole = not (body.get("incomplete_content") or any(block.get("incomplete") for block in blocks))
        reason = finish_reason(ending, message, is_whole=is_whole, can_resume=True)
        return Response(message, reason, _read_usage(body.get("usage")), native=Native(self.name, body))

    def write_response(self, response: Response, request: Json) -> Json:
        reply = response.message
        blocks: list[Json] = []
        if reply.reasoning:
            blocks.append({"type": "thinking", "thinking": reply.reasoning, "signature": ""})
        if reply.text:
            blocks.append(text_part(reply.text))
        return {
            "id": f"msg_{token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": request.get("model", ""),
            "content": blocks + [messages_blocks.write_call(call) for call in reply.tool_calls],
            "stop_reason": _STOP_REASONS[response.finish_reason],
            "stop_sequence": None,
            "usage": _write_usage(response.usage or Usage(input_tokens=0, output_tokens=0)),
        }

    def read_stream(self, events: list[str]) -> Json:
        return messages_stream.assemble(events)

    def write_stream(self, body: Json, request: Json) -> Iterator[bytes]:
        return messages_stream.split(body)

    def write_error(self, status: int, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def write_stream_error(self, status: int, message: str) -> bytes:
        return sse.named_event(self.write_error(status, message))

    def headers(self, key: str | None) -> dict[str, str]:
        return present(**{"anthropic-version": "2023-06-01", "x-api-key": key})


def _is_ample(limit: object) -> bool:
    return isinstance(limit, int | float) and limit >= _AMPLE_TOKENS


def _read_choice(choice: Json) -> str | Json | None:
    if "name" in choice:
        return {"name": choice["name"]}
    return _CHOICES.get(choice.get("type", ""))


def _write_choice(request: Request) -> Json:
    choice = request.tool_choice or "auto"
    if choice == "none":
        return {"type": "none"}
    if isinstance(choice, dict):
        wire: Json = {"type": "tool", **choice}
    else:
        wire = {"type": choice.replace("required", "any")}
    if request.parallel_tool_calls is False:
        wire["disable_parallel_tool_use"] = True
    return wire


def _read_options(body: Json, known: tuple[str, ...], paths: Mapping[str, str]) -> Json:
    options = read_options(body, known, paths) | of_tools(body.get("tools") or [], _OF_A_TOOL)
    kind = (body.get("thinking") or {}).get("type")
    if kind == "disabled":
        options["reasoning_effort"] = "none"
    elif kind and "reasoning_effort" not in options and "thinking.budget_tokens" not in options:
        options["thinking"] = kind
    if _is_ample(body.get("max_tokens")):
        options[AMPLE_LIMIT] = True
    return options


def _read_tool(tool: Json) -> Tool:
    return Tool(
        name=tool["name"],
        description=tool.get("description") or "",
        parameters=tool["input_schema"],
        strict=tool.get("strict"),
    )


def _write_tool(tool: Tool) -> Json:
    wire = {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
    if tool.strict:
        return wire | {"input_schema": fitted(tool.parameters, set()), "strict": True}
    return wire


def _read_usage(usage: Json | None) -> Usage | None:
    """Add up the usage of all iterations. The counts at the top leave out a compaction's and an advisor's."""
    if not usage or usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None

    def total(name: str) -> int | None:
        counts = [one.get(name) for one in usage.get("iterations") or [usage]]
        return sum(filter(None, counts)) if set(counts) != {None} else None

    cached = total("cache_read_input_tokens")
    written = total("cache_creation_input_tokens")
    return Usage(
        input_tokens=(total("input_tokens") or 0) + (cached or 0) + (written or 0),  # it counts them apart
        output_tokens=total("output_tokens") or 0,
        cached_tokens=cached,
        cache_write_tokens=written,
        reasoning_tokens=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
    )


def joined(paused: Json, rest: Json) -> Json:
    """Join a reply that paused and the one that went on from it into one."""
    usages = [body.get("usage") or {} for body in (paused, rest)]
    iterations = [one for usage in usages for one in usage.get("iterations") or [usage]]
    content = paused["content"] + rest["content"]
    searches = sum((usage.get("server_tool_use") or {}).get("web_search_requests") or 0 for usage in usages)
    totals: Json = {"iterations": iterations}
    if searches:
        last = usages[1].get("server_tool_use") or {}
        totals["server_tool_use"] = last | {"web_search_requests": searches}
    return rest | {"content": content, "usage": usages[1] | totals}


def _write_usage(usage: Usage) -> Json:
    return present(
        input_tokens=usage.input_tokens - (usage.cached_tokens or 0) - (usage.cache_write_tokens or 0),
        output_tokens=usage.output_tokens,
        cache_read_input_tokens=usage.cached_tokens,
        cache_creation_input_tokens=usage.cache_write_tokens,
    )
