"""OpenAI's chat completions, and the many servers that imitate it."""

import time
from collections.abc import Iterator
from itertools import groupby
from secrets import token_hex
from typing import Any, ClassVar

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects import chat_stream
from pytest_vf.dialects.dialect import (
    Dialect,
    Native,
    Request,
    Response,
    WireError,
    as_json_text,
    present,
    raise_if_error,
    result_parts,
    split_system,
)
from pytest_vf.dialects.endings import finish_reason
from pytest_vf.dialects.openai_usage import read_usage
from pytest_vf.dialects.provider_calls import provider_call
from pytest_vf.dialects.request_options import read_options, read_sampling
from pytest_vf.records.messages import (
    Content,
    Json,
    Message,
    ProviderCall,
    Tool,
    ToolCall,
    simplest,
    text_part,
)
from pytest_vf.records.trace import Usage

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_ECHOED = ("reasoning_details", "thinking_blocks")
"""Signed reasoning, as OpenRouter and LiteLLM want it back."""
_READ = ("response_format", "temperature", "top_p", "max_tokens", "max_completion_tokens", "stop")
_OPTIONS = ("seed", "top_k", "frequency_penalty", "presence_penalty", "reasoning_effort", "verbosity")


class Chat(Dialect):
    name = "chat"
    route = "/chat/completions"
    conversation = ("messages", "tools", "tool_choice", "parallel_tool_calls")
    option_paths: ClassVar = {name: name for name in _OPTIONS}

    def read_request(self, body: Json) -> Request:
        if body.get("n") not in (None, 0, 1):
            raise WireError("n above 1 is not supported; send the request n times")
        tools = body.get("tools") or []
        choice = body.get("tool_choice")
        foreign = [f"a tool of type {tool['type']!r}" for tool in tools if "function" not in tool]
        if isinstance(choice, dict) and "function" not in choice:
            foreign.append(f"a tool_choice of type {choice['type']!r}")
        foreign += [name for name in ("functions", "audio", "web_search_options") if body.get(name)]
        sampling, odd_sampling = read_sampling(
            temperature=body.get("temperature"),
            top_p=body.get("top_p") or None,
            max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
            stop=body.get("stop") or None,
        )
        return Request(
            messages=[read_message(message) for message in body["messages"]],
            tools=[Tool(**present(**tool["function"])) for tool in tools if "function" in tool],
            tool_choice=choice.get("function") if isinstance(choice, dict) else choice,
            parallel_tool_calls=body.get("parallel_tool_calls"),
            response_format=body.get("response_format"),
            sampling=sampling,
            stream=bool(body.get("stream")),
            native=Native(self.name, body),
            untranslatable=foreign,
            options=odd_sampling | read_options(body, (*self.conversation, *_READ), self.option_paths),
        )

    def write_request(self, request: Request) -> Json:
        is_translated = request.native and request.native.dialect != self.name
        messages = _one_system_message(request.messages) if is_translated else request.messages
        body = present(
            messages=[_write_message(message) for message in _images_after_results(messages)],
            response_format=request.response_format,
        )
        if request.tools:
            choice = request.tool_choice
            body |= present(
                tools=[{"type": "function", "function": _write_tool(tool)} for tool in request.tools],
                tool_choice={"type": "function", "function": choice} if isinstance(choice, dict) else choice,
                parallel_tool_calls=request.parallel_tool_calls,
            )
        return body

    def impose(self, body: Json, sampling: Sampling) -> Json:
        fields = sampling.model_dump(exclude={"extra"}, exclude_none=True)
        if "max_tokens" in fields and "max_completion_tokens" in body:
            body = {name: value for name, value in body.items() if name != "max_tokens"}
            fields["max_completion_tokens"] = fields.pop("max_tokens")
        return {**body, **fields, **sampling.extra}

    def with_stream(self, body: Json) -> Json:
        options = {**(body.get("stream_options") or {}), "include_usage": True}
        return {**body, "stream": True, "stream_options": options}

    def read_response(self, body: Json) -> Response:
        raise_if_error(body)
        if not body.get("choices"):
            raise WireError("the reply has no choices")
        choice = body["choices"][0]
        raise_if_error(choice)
        reason = choice.get("finish_reason")
        wire = _regular(choice.get("message") or {})
        choice["message"] = wire
        message = read_message(wire)
        if not (reason or message.content or message.tool_calls or message.reasoning):
            raise WireError("the reply has neither content nor a finish_reason")
        message.provider_state = _state_of(wire)
        message.name = None
        message.provider_calls = _provider_calls(body, wire)
        usage = body.get("usage") or (body.get("x_groq") or {}).get("usage")
        tokens = (choice.get("logprobs") or {}).get("content")
        return Response(
            message,
            finish_reason(reason or "stop", message),  # Snowflake gives none
            read_usage(usage, "prompt_tokens", "completion_tokens"),
            [float(token["logprob"]) for token in tokens] if tokens else None,
            Native(self.name, body),
            tokens=_read_token_ids(body, choice),
        )

    def write_response(self, response: Response, request: Json) -> Json:
        reply = response.message
        message: Json = {"role": "assistant", "content": reply.text or _no_content(reply)}
        message |= present(reasoning_content=reply.reasoning, tool_calls=_calls(reply))
        reason = response.finish_reason.replace("paused", "length")
        if request.get("functions") and reply.tool_calls:
            message["function_call"] = message.pop("tool_calls")[0]["function"]
            reason = reason.replace("tool_calls", "function_call")
        return present(
            id=f"chatcmpl-{token_hex(12)}",
            object="chat.completion",
            created=int(time.time()),
            model=request.get("model", ""),
            choices=[{"index": 0, "message": message, "finish_reason": reason}],
            usage=_write_usage(response.usage) if response.usage else None,
        )

    def read_stream(self, events: list[str]) -> Json:
        return chat_stream.assemble(events)

    def write_stream(self, body: Json, request: Json) -> Iterator[bytes]:
        options = request.get("stream_options") or {}
        return chat_stream.split(body, with_usage=bool(options.get("include_usage")))


def read_message(wire: Json) -> Message:
    role: Any = {"developer": "system", "function": "tool"}.get(wire["role"], wire["role"])
    content, thought = _read_content(wire.get("content"))
    calls = wire.get("tool_calls") or []
    # The older form of a call has no id, and its result gives the function's name in place of one.
    if not calls and (name := (wire.get("function_call") or {}).get("name")):
        calls = [{"id": name, "function": wire["function_call"]}]
    return Message(
        role=role,
        content=content or wire.get("refusal") or content,
        name=wire.get("name"),
        is_developer=wire["role"] == "developer",
        tool_calls=list(map(_read_call, calls)),
        tool_call_id=wire.get("name" if wire["role"] == "function" else "tool_call_id"),
        reasoning=next((wire[name] for name in _REASONING_FIELDS if wire.get(name)), thought),
    )


def _read_content(content: Any) -> tuple[Content, str | None]:
    """Return a message's content, and the reasoning that some servers put among its parts."""
    if not isinstance(content, list):
        return content, None
    parts = []
    thoughts = []
    for part in content:
        if part["type"] in ("text", "refusal"):
            parts.append(text_part(part[part["type"]]))
        elif part["type"] == "thinking":
            thought = part["thinking"]
            thoughts += [thought] if isinstance(thought, str) else [inner["text"] for inner in thought]
        elif part["type"] == "image_url" and isinstance(part["image_url"], str):
            parts.append({**part, "image_url": {"url": part["image_url"]}})
        else:
            parts.append(part)
    return simplest(parts), "".join(thoughts) or None


def _read_call(call: Json) -> ToolCall:
    if "custom" in call and not (call.get("function") or {}).get("name"):  # Snowflake sends an empty one
        name = call["custom"]["name"]
        arguments = {"input": call["custom"]["input"]}
    else:
        name = call["function"]["name"]
        arguments = call["function"].get("arguments")
    return ToolCall(id=call["id"], name=name, arguments=as_json_text(arguments))


def _provider_calls(body: Json, reply: Json) -> list[ProviderCall]:
    """Read the tools that the server ran. Groq lists them, and others show only that they searched."""
    # A stream has each of them twice, the second time with its output.
    ran = {tool.get("index", at): tool for at, tool in enumerate(reply.get("executed_tools") or [])}
    if ran:
        return [
            provider_call(
                str(at), tool.get("name") or tool["type"], tool.get("arguments"), tool.get("output")
            )
            for at, tool in ran.items()
        ]
    cited = [note["url_citation"] for note in reply.get("annotations") or [] if note.get("url_citation")]
    found = body.get("search_results") or body.get("citations") or body.get("web_search") or cited
    counts = (body.get("usage") or {}).get("server_tool_use_details") or {}
    if found or counts.get("web_search_requests"):
        return [provider_call("web_search", "web_search", {}, found or None)]
    return []


def _regular(reply: Json) -> Json:
    """Supply what lax servers leave out of a reply, so that agents and the trace agree on it."""
    reply = {**reply, "role": "assistant"}
    seen = set()
    for call in reply.get("tool_calls") or []:
        if not call.get("id") or call["id"] in seen:
            call["id"] = f"call_{token_hex(8)}"
        seen.add(call["id"])
        if call.get("function") is not None and not (call.get("custom") or {}).get("name"):
            call["type"] = "function"
            call["function"]["arguments"] = as_json_text(call["function"].get("arguments"))
    return reply


def _state_of(reply: Json) -> Json | None:
    """Return the provider's own fields of a reply, which it wants back in the next request."""
    extras = {c["id"]: c["extra_content"] for c in reply.get("tool_calls") or [] if "extra_content" in c}
    parts = reply["content"] if isinstance(reply.get("content"), list) else []
    state = present(
        reasoning_field=next((name for name in _REASONING_FIELDS if reply.get(name)), None),
        extra_content=extras or None,
        of_the_message=reply.get("extra_content") or None,
        content=parts if any(part["type"] == "thinking" for part in parts) else None,  # Mistral's
        **{name: reply.get(name) or None for name in _ECHOED},
    )
    return {"chat": state} if state else None


def _calls(message: Message, extras: Json | None = None) -> list[Json] | None:
    return [
        present(
            id=call.id,
            type="function",
            function={"name": call.name, "arguments": call.arguments},
            extra_content=(extras or {}).get(call.id),
        )
        for call in message.tool_calls
    ] or None


def _no_content(message: Message) -> str | None:
    """Return the content of a message that has none. It may be null only in a message with tool calls."""
    return None if message.tool_calls else ""


def _write_tool(tool: Tool) -> Json:
    return tool.model_dump(exclude=None if tool.strict else {"strict"})


def _write_message(message: Message) -> Json:
    has_more = message.tool_calls or message.provider_state or message.is_developer
    if isinstance(message.content, str) and not has_more and message.name is None:
        wire: Json = {"role": message.role, "content": message.content}  # most of a long history
        return wire if message.tool_call_id is None else wire | {"tool_call_id": message.tool_call_id}
    # Many chat templates take only a string.
    plain = all(part["type"] == "text" for part in message.parts)
    content = message.text if plain else message.parts
    state = (message.provider_state or {}).get("chat", {})
    role = "developer" if message.is_developer else message.role
    wire = {"role": role, "content": state.get("content") or content or _no_content(message)}
    if "reasoning_field" in state:  # a server that gave no reasoning may refuse the field
        wire[state["reasoning_field"]] = message.reasoning
    return wire | present(
        name=message.name,
        tool_calls=_calls(message, state.get("extra_content")),
        tool_call_id=message.tool_call_id,
        extra_content=state.get("of_the_message"),
        **{name: state.get(name) for name in _ECHOED},
    )


def _one_system_message(messages: list[Message]) -> list[Message]:
    """Join the opening system messages into one, and make later ones the user's.

    Agents of other dialects send several, and late ones. Many chat templates refuse both.
    """
    system, rest = split_system(messages)
    rest = [Message(role="user", content=m.content) if m.role == "system" else m for m in rest]
    if not system:
        return rest
    return [Message(role="system", content="\n\n".join(message.text for message in system)), *rest]


def _images_after_results(messages: list[Message]) -> Iterator[Message]:
    """Move the images of tool results into a user message, since a tool message holds only text."""
    for is_result, group in groupby(messages, key=lambda message: message.role == "tool"):
        media = []
        for message in group:
            if message.is_error:
                message = message.model_copy(update={"content": result_parts(message)})
            found = is_result and [part for part in message.parts if part["type"] != "text"]
            if found:
                media += [text_part(f"From the result of tool call {message.tool_call_id}:"), *found]
                message = message.model_copy(update={"content": message.text or "See the next message."})
            yield message
        if media:
            yield Message(role="user", content=media)


def _read_token_ids(body: Json, choice: Json) -> tuple[list[int], list[int]] | None:
    """Return the token ids of the prompt and of the reply, from where vLLM or SGLang puts them."""
    prompt = body.get("prompt_token_ids") or choice.get("prompt_token_ids")
    reply = choice.get("token_ids") or choice.get("response_token_ids")
    return (list(map(int, prompt)), list(map(int, reply))) if prompt and reply else None


def _write_usage(usage: Usage) -> Json:
    return present(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        total_tokens=usage.input_tokens + usage.output_tokens,
        prompt_tokens_details=present(cached_tokens=usage.cached_tokens) or None,
        completion_tokens_details=present(reasoning_tokens=usage.reasoning_tokens) or None,
    )
