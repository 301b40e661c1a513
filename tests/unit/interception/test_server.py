"""The official clients, against our server, in front of a provider of each dialect."""

import asyncio
import base64
import json

import aiohttp
import anthropic
import openai
import psutil
import pytest
from google import genai
from pydantic import TypeAdapter

from pytest_vf.config.settings import Price, Provider
from pytest_vf.interception import server as server_module
from pytest_vf.interception.server import Server
from pytest_vf.interception.toolbox import Toolbox
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.remote import Remote
from support.model_server import Reply, error
from support.pipelines import DIALECTS, pipeline_to, serving
from support.sandboxes import IMAGE_URL, png

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("one_authority")]

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}


async def through_chat(origin, key, stream):
    history = [{"role": "system", "content": "Be brief."}]
    history.append({"role": "user", "content": [{"type": "image_url", "image_url": {"url": IMAGE_URL}}]})
    asked = {
        "model": "any",
        "tools": [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}],
    }
    async with openai.AsyncOpenAI(
        base_url=f"{origin}/v1", api_key=key, _strict_response_validation=True
    ) as client:
        while True:
            if stream:
                options = {"include_usage": True}
                async with client.chat.completions.stream(
                    messages=history, stream_options=options, **asked
                ) as events:
                    reply = await events.get_final_completion()
            else:
                reply = await client.chat.completions.create(messages=history, **asked)
            message = reply.choices[0].message
            calls = message.tool_calls or []
            yield (
                message.content,
                [json.loads(call.function.arguments) for call in calls],
                reply.usage.prompt_tokens,
            )
            history += [
                message,
                *({"role": "tool", "tool_call_id": call.id, "content": "sum"} for call in calls),
            ]


async def through_responses(origin, key, stream):
    history = [{"role": "user", "content": [{"type": "input_image", "image_url": IMAGE_URL}]}]
    tool = {"type": "function", "name": "add", "parameters": SCHEMA, "strict": False}
    asked = {"model": "any", "instructions": "Be brief.", "tools": [tool]}
    async with openai.AsyncOpenAI(
        base_url=f"{origin}/v1", api_key=key, _strict_response_validation=True
    ) as client:
        while True:
            if stream:
                async with client.responses.stream(input=history, **asked) as events:
                    reply = await events.get_final_response()
            else:
                reply = await client.responses.create(input=history, **asked)
            calls = [item for item in reply.output if item.type == "function_call"]
            yield reply.output_text, [json.loads(call.arguments) for call in calls], reply.usage.input_tokens
            history += reply.output
            history += [
                {"type": "function_call_output", "call_id": c.call_id, "output": "sum"} for c in calls
            ]


async def through_messages(origin, key, stream):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png()}}
    history = [{"role": "user", "content": [image]}]
    asked = {
        "model": "any",
        "max_tokens": 99,
        "system": "Be brief.",
        "tools": [{"name": "add", "input_schema": SCHEMA}],
    }
    async with anthropic.AsyncAnthropic(
        base_url=origin, api_key=key, _strict_response_validation=True
    ) as client:
        while True:
            if stream:
                async with client.messages.stream(messages=history, **asked) as events:
                    reply = await events.get_final_message()
            else:
                reply = await client.messages.create(messages=history, **asked)
            calls = [block for block in reply.content if block.type == "tool_use"]
            text = "".join(block.text for block in reply.content if block.type == "text")
            yield text, [call.input for call in calls], reply.usage.input_tokens
            results = [{"type": "tool_result", "tool_use_id": call.id, "content": "sum"} for call in calls]
            history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


async def through_gemini(origin, key, stream):
    part = genai.types.Part
    tools = [{"function_declarations": [{"name": "add", "parameters": SCHEMA}]}]
    async with genai.Client(api_key=key, http_options={"base_url": origin}).aio as client:
        chat = client.chats.create(model="any", config={"system_instruction": "Be brief.", "tools": tools})
        said = [part.from_bytes(data=base64.b64decode(png()), mime_type="image/png")]
        while True:
            if stream:
                [reply] = [piece async for piece in await chat.send_message_stream(said)]
            else:
                reply = await chat.send_message(said)
            calls = reply.function_calls or []
            yield reply.text, [call.args for call in calls], reply.usage_metadata.prompt_token_count
            said = [part.from_function_response(name=call.name, response={"result": "sum"}) for call in calls]


CLIENTS = dict(
    zip(DIALECTS, (through_chat, through_responses, through_messages, through_gemini), strict=True)
)
REQUEST_TYPES = {
    "chat": openai.types.chat.ChatCompletionMessageParam,
    "responses": openai.types.responses.ResponseInputItemParam,
    "messages": anthropic.types.MessageParam,
    "gemini": genai.types.Content,
}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("client", DIALECTS)
async def test_every_pair(model, client, provider, stream):
    model.plays(
        Reply("Adding.", [("add", {"a": 1}), ("add", {"a": 2})], reasoning="Think."),
        Reply("3 \u2028 \xe9", usage=(20, 7)),
    )
    async with serving(model, provider) as (origin, key, trace):
        turns = CLIENTS[client](origin, key, stream)
        assert await anext(turns) == ("Adding.", [{"a": 1}, {"a": 2}], 10)
        assert await anext(turns) == ("3 \u2028 \xe9", [], 20)
        await turns.aclose()
    [branch] = trace.branches
    assert [message.role for message in branch] == [
        "system",
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]
    assert (branch[1].images, branch[2].reasoning, trace.usage.output_tokens) == ([IMAGE_URL], "Think.", 12)
    sent = json.dumps(model.calls[1].body)
    assert (model.calls[1].body.get("model") or model.calls[1].http.match_info["model"]) == "scripted"
    if (client, provider) != ("gemini", "gemini"):  # which is relayed in the SDK's own spelling
        assert all(piece in sent for piece in ("Be brief.", png(), "Think."))
        assert '{"a": {"type": "integer"}}' in sent
        assert (sent.count("call_0_1"), sent.count('"sum"')) == (2, 2)
    assert provider == "chat" or "sealed" in sent
    for message in model.calls[1].body.get("contents") or model.calls[1].messages:
        TypeAdapter(REQUEST_TYPES[provider]).validate_python(message)


@pytest.mark.parametrize("late", [False, True], ids=["at once", "in a stream"])
@pytest.mark.parametrize("client", DIALECTS)
async def test_the_end_of_an_episode_is_an_error_that_clients_understand(model, client, late, monkeypatch):
    monkeypatch.setattr(server_module, "KEEP_ALIVE_SECONDS", 0.02 if late else 10)
    model.latency = 0.1
    model.plays(error(400, "maximum context length is 8"))
    async with serving(model) as (origin, key, trace):
        with pytest.raises(
            (openai.APIError, anthropic.APIError, genai.errors.APIError), match="context_length"
        ):
            await anext(CLIENTS[client](origin, key, True))
    assert (trace.stop_condition, len(model.calls)) == ("context_length", 1)


async def post(url, key, body, **headers):
    headers["Authorization"] = f"Bearer {key}"
    async with aiohttp.ClientSession() as session, session.post(url, json=body, headers=headers) as reply:
        return reply.status, await reply.json() if reply.content_type == "application/json" else None


HELLO = {"messages": [{"role": "user", "content": "hello"}]}


async def test_the_same_dialect_is_relayed_with_unknown_fields(model):
    model.plays({"choices": [{"message": {"content": "hi"}, "odd": 1}], "novel": 2})
    async with serving(model) as (origin, key, _):
        _, body = await post(f"{origin}/v1/chat/completions", key, HELLO | {"top_k": 3})
    assert (model.calls[0].body["top_k"], body["novel"], body["choices"][0]["odd"]) == (3, 2, 1)


async def test_custom_and_namespaced_tools_are_flattened_and_restored(model):
    patch = {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
    }
    space = {
        "type": "namespace",
        "name": "mcp__calc",
        "description": "",
        "tools": [{"type": "function", "name": "add"}],
    }
    model.plays(Reply(calls=[("patch", {"input": "*** X"}), ("mcp__calc__add", {})]), "ok")
    async with serving(model) as (origin, key, trace):
        request = {"input": [{"role": "user", "content": "go"}], "tools": [patch, space]}
        _, body = await post(f"{origin}/v1/responses", key, request)
        custom, namespaced = body["output"]
        picture = [{"type": "input_image", "image_url": IMAGE_URL}]
        request["input"] += [
            *body["output"],
            {"type": "custom_tool_call_output", "call_id": "call_0_0", "output": "done"},
        ]
        request["input"].append({"type": "function_call_output", "call_id": "call_0_1", "output": picture})
        await post(f"{origin}/v1/responses", key, request)
    assert (custom["type"], custom["input"]) == ("custom_tool_call", "*** X")
    assert (namespaced["namespace"], namespaced["name"]) == ("mcp__calc", "add")
    assert "start: X" in model.calls[0].body["tools"][0]["function"]["description"]
    assert [message["role"] for message in model.calls[1].messages] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "user",
    ]
    assert len(trace.branches) == 1


async def test_what_cannot_be_translated_is_a_fault(model):
    async with serving(model) as (origin, key, trace):
        status, _ = await post(
            f"{origin}/v1/responses", key, {"input": "go", "tools": [{"type": "web_search"}]}
        )
    assert (status, trace.stop_condition, model.calls) == (402, "error", [])


async def test_only_model_routes_and_only_a_live_secret(model):
    async with serving(model) as (origin, key, _), serving(model) as (_, foreign, _):
        for wrong in ("", "guess", foreign):
            assert (await post(f"{origin}/v1/chat/completions", wrong, HELLO))[0] == 401
        for route in ("files", "embeddings", "chat/completions/../../files"):
            assert (await post(f"{origin}/v1/{route}", key, HELLO))[0] == 404
        assert await post(f"{origin}/v1/messages/count_tokens", key, HELLO) == (200, {"input_tokens": 2})
    assert not model.calls


async def test_a_resent_request_is_one_turn_but_a_second_sample_is_two(model):
    model.latency = 0.3
    async with serving(model) as (origin, key, trace):
        url = f"{origin}/v1/chat/completions"
        impatient = asyncio.create_task(post(url, key, HELLO))
        while not model.calls:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        impatient.cancel()
        await asyncio.sleep(0.1)
        await post(url, key, HELLO)
        await post(url, key, HELLO, **{"x-stainless-retry-count": "1"})
        assert len(trace.calls) == 1
        await post(url, key, HELLO)
    assert (len(trace.calls), len(model.calls)) == (2, 2)


async def test_a_secret_expires_with_its_episode_and_the_server_is_on_loopback(model):
    server = Server()
    upstream = Remote(Endpoint("scripted", model.url, ("chat",)), Provider(), Price())
    async with server.admit(pipeline_to(upstream), Toolbox([])) as key:
        listening = [c.laddr for c in psutil.Process().net_connections() if c.laddr.port == server.port]
        assert listening == [("127.0.0.1", server.port)]
    assert (await post(f"http://127.0.0.1:{server.port}/v1/chat/completions", key, HELLO))[0] == 401
    await server.close()


async def test_a_request_past_a_limit_is_refused_and_ends_the_episode(model, monkeypatch):
    monkeypatch.setattr(server_module, "MAX_REQUEST_BYTES", 1 << 20)  # so that the test need not send 64
    for extra, status, cause in [
        ("x" * (2 << 20), 413, "over the limit of 64 MiB"),
        (json.loads("[" * 200 + "]" * 200), 400, "100 levels"),
    ]:
        async with serving(model) as (origin, key, trace):
            found, body = await post(f"{origin}/v1/chat/completions", key, {**HELLO, "extra": extra})
        assert (found, cause in body["error"]["message"], trace.stop_condition) == (status, True, "error")
