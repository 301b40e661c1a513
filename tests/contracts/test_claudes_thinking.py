"""Claude's thinking, against a server that refuses what Anthropic's docs say that its API refuses."""

import json
from hashlib import sha256

import anthropic
import pytest
from anthropic import types
from pydantic import TypeAdapter

import pytest_vf as vf
from pytest_vf.config.settings import Price, Provider, Sampling
from pytest_vf.dialects import DIALECTS
from pytest_vf.errors import Fault
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.remote import Remote
from support.episodes import Adding, Echo, listening, play
from support.model_server import Reply, error, events

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

ASKING = {
    "chat": {"messages": [{"role": "user", "content": "ok"}]},
    "responses": {"input": "ok"},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "ok"}]}]},
    "messages": {"messages": [{"role": "user", "content": "ok"}], "max_tokens": 100},
}
TOO_MANY = "max_tokens: {asked} > {most}, which is the maximum allowed number of output tokens for m"
ALWAYS_THINKS = '"thinking.type.disabled" is not supported for this model.'
USE_BETWEEN_TOOLS = f'{ALWAYS_THINKS} Use "thinking.type.between_tools" for the lowest thinking setting.'
STALE = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


async def ask(model, stream, *bodies, name="m", dialect="chat", **sampling):
    """Send an agent's requests, in its own dialect, to one model behind Anthropic's API."""
    remote = Remote(Endpoint(name, model.url, ("messages",)), Provider(stream=stream), Price())
    try:
        for body in bodies or [{}]:
            request = DIALECTS[dialect].read_request(ASKING[dialect] | body)
            await remote.complete(request, Sampling(**sampling), None, 0)
    finally:
        await remote.close()


def sent(model, field):
    return [call.body.get(field) for call in model.calls]


@pytest.mark.parametrize("dialect", ["chat", "responses", "gemini"])
@pytest.mark.parametrize(
    ("name", "sampling", "limit"),
    [
        ("claude-sonnet-5", {}, 64000),
        ("claude-opus-5-5", {"reasoning_effort": "max"}, 64000),
        ("us.anthropic.claude-fable-5-1", {}, 64000),
        ("claude-mythos-preview", {}, 64000),
        ("my-deployment", {}, 64000),
        ("claude-sonnet-5", {"reasoning_effort": "none"}, 8192),
        ("claude-opus-4-8", {}, 8192),
        ("claude-sonnet-5", {"max_tokens": 8192}, 8192),
        ("claude-sonnet-5", {"extra": {"max_tokens": 500}}, 500),
    ],
)
async def test_a_model_that_may_think_has_room_for_it(model, stream, dialect, name, sampling, limit):
    await ask(model, stream, name=name, dialect=dialect, **sampling)
    assert sent(model, "max_tokens") == [limit]


@pytest.mark.parametrize(
    ("name", "most", "message", "limits"),
    [
        ("alias", 32000, TOO_MANY, [64000, 32000, 32000]),
        ("claude-3-haiku-20240307", 4096, TOO_MANY, [8192, 4096, 4096]),
        ("other", 8192, "The valid range of max_tokens is [1, 8192]", [64000, 8192, 8192]),
        ("small", 16000, "The maximum context length is 16384, not 64,012", [64000, 8192, 64000, 8192]),
        ("small", 16000, "max_tokens is over the maximum context length", [64000, 8192, 64000, 8192]),
    ],
)
async def test_our_limit_is_lowered_if_it_is_refused(model, stream, name, most, message, limits):
    def script(call):
        asked = call.body["max_tokens"]
        return error(400, message.format(asked=asked, most=most)) if asked > most else "ok"

    model.script = script
    await ask(model, stream, {}, {}, name=name)
    assert sent(model, "max_tokens") == limits


@pytest.mark.parametrize(("body", "sampling"), [({"max_tokens": 9000}, {}), ({}, {"max_tokens": 9000})])
@pytest.mark.parametrize("dialect", ["chat", "messages"])
async def test_the_limit_of_an_agent_or_a_user_is_not_lowered(model, stream, dialect, body, sampling):
    model.script = lambda _: error(400, TOO_MANY.format(asked=9000, most=4096))
    with pytest.raises(Fault, match="9000 > 4096"):
        await ask(model, stream, body, dialect=dialect, **sampling)
    assert sent(model, "max_tokens") == [9000]


@pytest.mark.parametrize(("cut_short", "limits"), [(False, [8192]), (True, [8192, 64000])])
def test_a_reply_cached_under_the_lower_limit_is_kept_unless_cut(model, project, stream, cut_short, limits):
    def status(**settings):
        config = {"base_url": model.url, "cache": "cache", "provider": {"stream": stream}}
        [episode] = vf.evaluate([Echo(prompt="ok")], "anthropic:claude-sonnet-5", **config, **settings)
        return episode.status

    model.plays(Reply("o", cut_short=True) if cut_short else "ok", "ok")
    first = status(sampling={"max_tokens": 8192})
    assert status(cache_mode="offline") == first
    assert [status(), status(), status(cache_mode="offline")] == ["solved"] * 3
    assert sent(model, "max_tokens") == limits


def refusing_disabled(message):
    def script(call):
        thinking = call.body.get("thinking")
        if thinking:
            TypeAdapter(types.ThinkingConfigParam).validate_python(thinking)
        return error(400, message) if thinking == {"type": "disabled"} else "ok"

    return script


@pytest.mark.parametrize("message", [USE_BETWEEN_TOOLS, 'Send {"type": "between_tools"} instead.'])
@pytest.mark.parametrize(
    ("dialect", "body", "sampling"),
    [
        *((dialect, {}, {"reasoning_effort": "none"}) for dialect in ASKING),
        ("chat", {"reasoning_effort": "none"}, {}),
        ("responses", {"reasoning": {"effort": "none"}}, {}),
    ],
)
async def test_thinking_is_turned_off_as_the_server_says(model, stream, dialect, body, sampling, message):
    model.script = refusing_disabled(message)
    await ask(model, stream, body, body, dialect=dialect, **sampling)
    assert [one["type"] for one in sent(model, "thinking")] == ["disabled", "between_tools", "between_tools"]


@pytest.mark.parametrize(
    ("message", "body", "sampling"),
    [
        (ALWAYS_THINKS, {}, {"reasoning_effort": "none"}),
        (USE_BETWEEN_TOOLS, {"thinking": {"type": "disabled"}}, {}),
        (USE_BETWEEN_TOOLS, {}, {"reasoning_effort": "none", "extra": {"thinking": {"type": "disabled"}}}),
    ],
)
async def test_thinking_that_is_not_ours_to_change_stays_refused(model, stream, message, body, sampling):
    model.script = refusing_disabled(message)
    with pytest.raises(Fault, match="is not supported"):
        await ask(model, stream, body, dialect="messages", **sampling)
    assert len(model.calls) == 1


def signature_of(body):
    tools = [(tool["name"], tool.get("description", "")) for tool in body.get("tools", [])]
    return sha256(json.dumps(tools).encode()).hexdigest()


def signing(call):
    """Call a tool twice and then answer, with thinking that is bound to the request's tools."""
    for index, message in enumerate(call.messages):
        first = message["content"][0]
        if "signature" in first and first["signature"] != signature_of(call.body):
            return error(400, f"messages.{index}.content.0: {STALE}")
    blocks = [types.ThinkingBlock(type="thinking", thinking="Hm.", signature=signature_of(call.body))]
    if call.turn < 2:
        blocks.append(types.ToolUseBlock(type="tool_use", id=f"t{call.turn}", name="add", input={"n": 1}))
    else:
        blocks.append(types.TextBlock(type="text", text="ok"))
    reply = types.Message(
        id="msg",
        type="message",
        role="assistant",
        model="m",
        content=blocks,
        stop_reason="tool_use" if call.turn < 2 else "end_turn",
        usage=types.Usage(input_tokens=1, output_tokens=1),
    ).to_dict()
    if not call.body.get("stream"):
        return reply
    stream = [{"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(reply["content"]):
        stream.append({"type": "content_block_start", "index": index, "content_block": block})
        stream.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": reply["usage"]}
    return events(*stream, end, {"type": "message_stop"})


def thoughts_in(call):
    return json.dumps(call.messages).count('"signature"')


class Retooling(Adding):
    in_turns: tuple[int, ...] = ()

    @vf.intercept
    def retool(self, request):
        if sum(message.role == "assistant" for message in request.messages) in self.in_turns:
            request.tools = [*request.tools, vf.Tool(name="more", parameters={"type": "object"})]


def anthropic_agent(edits_its_tools=False):
    async def agent(prompt, base_url, api_key, mcp_url):
        tools = [{"name": "add", "input_schema": {"type": "object"}}]
        messages = [{"role": "user", "content": prompt}]
        async with anthropic.AsyncAnthropic(base_url=base_url.removesuffix("/v1"), api_key=api_key) as client:
            while True:
                reply = await client.messages.create(model="m", max_tokens=99, messages=messages, tools=tools)
                if reply.stop_reason != "tool_use":
                    return reply.content[-1].text
                result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "done"}
                messages.append({"role": "assistant", "content": reply.content})
                messages.append({"role": "user", "content": [result]})
                if edits_its_tools:
                    tools[0]["description"] = "Adds."

    return agent


@pytest.mark.parametrize("agent", [None, anthropic_agent()], ids=["translated", "relayed"])
@pytest.mark.parametrize(
    ("in_turns", "thoughts"),
    [
        ((0, 1, 2), [0, 1, 2]),
        ((2,), [0, 1, 2, 0]),
        ((0,), [0, 1, 0, 2, 0]),
        ((1,), [0, 1, 0, 2, 1]),
    ],
)
def test_thinking_that_an_intercept_made_stale_is_left_out(model, project, stream, agent, in_turns, thoughts):
    model.script = signing
    config = {"base_url": model.url, "provider": {"stream": stream}}
    [episode] = vf.evaluate([Retooling(in_turns=in_turns)], "anthropic:m", agent=agent, **config)
    assert (episode.status, list(map(thoughts_in, model.calls))) == ("solved", thoughts)


def test_an_agent_that_breaks_its_own_signatures_is_refused(model, project, stream):
    model.script = signing
    config = {"base_url": model.url, "provider": {"stream": stream}}
    [episode] = vf.evaluate([Adding()], "anthropic:m", agent=anthropic_agent(edits_its_tools=True), **config)
    assert (STALE in episode.error.message, len(model.calls)) == (True, 2)


@pytest.mark.parametrize("field", ["reasoning_details", "thinking_blocks"])
async def test_stale_thinking_is_left_out_of_a_chat_completion_too(model, stream, field):
    use = {"index": 0, "id": "c", "type": "function", "function": {"name": "add", "arguments": '{"n": 1}'}}
    message = {"tool_calls": [use], field: [{"type": "thinking", "signature": "sealed"}]}
    model.plays(
        {"choices": [{"message": message, "finish_reason": "tool_calls"}]},
        lambda call: error(400, f"messages.9.content.0: {STALE}") if thoughts_in(call) else "ok",
    )
    with listening() as told:
        episode = await play(Retooling(in_turns=(1,)), model, provider={"stream": stream})
    assert (episode.status, list(map(thoughts_in, model.calls))) == ("solved", [0, 1, 0])
    assert any(text.startswith("!") and "earlier thinking" in text for text in told)


async def test_a_signature_that_stays_refused_is_an_error(model, stream):
    model.script = lambda _: error(400, f"messages.1.content.0: {STALE}")
    with pytest.raises(Fault, match="different conversation"):
        await ask(model, stream, {"reasoning_effort": "low"})
    assert sent(model, "output_config") == [{"effort": "low"}] * 3
