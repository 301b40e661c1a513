import asyncio
import json
from itertools import pairwise

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.models.failures import Failure
from pytest_vf.models.replies import parse_reply
from pytest_vf.records.messages import Message, Tool, ToolCall, image_part, text_part
from pytest_vf.records.trace import Usage
from support import wire
from support.episodes import Echo, play
from support.model_server import Reply

pytestmark = pytest.mark.heavy

dialects = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=list(DIALECTS))
texts = st.text(min_size=1, max_size=12).filter(str.strip)
arguments = st.dictionaries(texts, texts | st.integers(), max_size=2).map(
    lambda d: json.dumps(d, ensure_ascii=False)
)
images = st.just([text_part("See."), image_part("data:image/png;base64,AAAA")])


@st.composite
def replies(draw, turn=0, reasoning=True):
    calls = [
        ToolCall(id=f"call_{turn}_{n}", name="add", arguments=text)
        for n, text in enumerate(draw(st.lists(arguments, max_size=2)))
    ]
    content = draw(st.none() | texts if calls else texts)
    thought = draw(st.none() | texts) if reasoning else None
    return Message(role="assistant", content=content, tool_calls=calls, reasoning=thought)


@st.composite
def conversations(draw):
    said = [Message(role="system", content=draw(texts)), Message(role="user", content=draw(texts | images))]
    for turn in range(draw(st.integers(0, 3))):
        said.append(reply := draw(replies(turn, reasoning=False)))
        results = [Message(role="tool", tool_call_id=c.id, content=draw(texts)) for c in reply.tool_calls]
        said += results or [Message(role="user", content=draw(texts))]
    return said


def gist(message):
    calls = [(call.id, call.name, json.loads(call.arguments)) for call in message.tool_calls]
    return message.role, message.text, message.images, calls, message.tool_call_id, message.reasoning


@dialects
@given(conversations())
def test_a_conversation_round_trips(dialect, messages):
    tools = [Tool(name="add", description="Adds.")]
    back = dialect.read_request(json.loads(json.dumps(dialect.write_request(Request(messages, tools)))))
    assert list(map(gist, back.messages)) == list(map(gist, messages))
    assert [tool.model_copy(update={"strict": tool.strict or None}) for tool in back.tools] == tools


@dialects
@given(replies(), st.booleans(), st.booleans())
def test_a_reply_round_trips_whole_and_streamed(dialect, message, cut, streamed):
    reason = "length" if cut else "tool_calls" if message.tool_calls else "stop"
    request = {"stream_options": {"include_usage": True}}
    request["generationConfig"] = {"thinkingConfig": {"includeThoughts": True}}
    body = dialect.write_response(Response(message, reason, Usage(input_tokens=3, output_tokens=4)), request)
    back = parse_reply(
        dialect, b"".join(dialect.write_stream(body, request)).decode() if streamed else json.dumps(body)
    )
    assert (gist(back.message), back.finish_reason) == (gist(message), reason)
    assert (back.usage.input_tokens, back.usage.output_tokens) == (3, 4)


TEXT = "\xe9\u2028\U0001f600 data: [DONE]\n\n"


def raw_stream(name, newline="\n"):
    stream = wire.WRITERS[name](Reply(TEXT), 0)[1]
    lines = (event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in stream)
    return "".join(f": ping{newline}data: {line}{newline * 2}" for line in lines).encode()


@dialects
def test_a_stream_that_is_cut_before_its_finish_reason_is_a_failure(dialect):
    whole = raw_stream(dialect.name).rstrip()
    assert parse_reply(dialect, whole.decode()).message.text == TEXT
    last = whole.index(b'"stop"}]}') + len(b'"stop"}]}') if dialect.name == "chat" else len(whole)
    for end in range(last):
        with pytest.raises(Failure):
            parse_reply(dialect, whole[:end].decode(errors="replace"))


@dialects
@settings(max_examples=15)
@given(cuts=st.lists(st.integers(1, 1500), max_size=8), newline=st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_stream_that_is_split_at_any_byte_reads_the_same(model, dialect, cuts, newline):
    data = raw_stream(dialect.name, newline)
    inside_a_character = data.index("\U0001f600".encode()) + 2
    ends = sorted({0, *cuts, inside_a_character, len(data)})

    async def script(call):
        response = web.StreamResponse()
        await response.prepare(call.http)
        for start, end in pairwise(ends):
            await response.write(data[start:end])
            await asyncio.sleep(0.001)
        return response

    model.script = script
    assert asyncio.run(play(Echo(prompt=TEXT), model, dialect=dialect.name)).status == "solved"


junk = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "text", "message", "tool_use", "function_call"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                [
                    "choices",
                    "message",
                    "content",
                    "output",
                    "type",
                    "text",
                    "usage",
                    "tool_calls",
                    "candidates",
                    "parts",
                ]
            ),
            inner,
        )
    ),
    max_leaves=8,
)


@dialects
@given(junk)
def test_a_misshapen_reply_is_a_failure_and_no_crash(dialect, value):
    for text in (json.dumps(value), f"data: {json.dumps(value)}\n\n"):
        try:
            reply = parse_reply(dialect, text).message
        except Failure:
            continue
        assert isinstance(reply.text, str)
