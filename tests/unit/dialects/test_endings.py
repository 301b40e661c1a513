"""Each way in which a reply ends is clean, a limit, a refusal, a pause or the provider's fault."""

from typing import get_args

import anthropic
import pytest
from anthropic.types import StopReason
from anthropic.types.beta import BetaRawMessageStreamEvent, BetaStopReason
from google.genai.types import FinishReason
from openai.types.chat.chat_completion import Choice
from openai.types.responses import ResponseStatus
from openai.types.responses.response import IncompleteDetails
from pydantic import TypeAdapter

from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.endings import meaning_of
from pytest_vf.models.failures import Failure
from pytest_vf.models.replies import parse_reply
from support.episodes import Adding, Echo, play
from support.model_server import events
from support.pipelines import serving
from support.sdk_replies import built, read, streamed

ADD = {"name": "add", "arguments": '{"n": 1}'}
USE = {"type": "tool_use", "id": "t", "name": "add", "input": {"n": 1}}
CALLS = {
    "chat": {"tool_calls": [{"id": "c", "type": "function", "function": ADD}]},
    "responses": [{"type": "function_call", "call_id": "c", **ADD}],
    "messages": [USE],
    "gemini": [{"functionCall": {"name": "add", "args": {"n": 1}}}],
}
ENDINGS = {
    "chat": {
        "tool_calls": "stop tool_calls function_call eos eos_token stop_sequence",
        "length": "length max_tokens model_length repetition",
        "content_filter": "content_filter sensitive content_filter:SPII",
        "fault": "error abort insufficient_system_resource network_error novelty",
    },
    "responses": {
        "tool_calls": "completed",
        "length": "incomplete incomplete/max_output_tokens incomplete/max_messages"
        " incomplete/reasoning_deadline_exceeded",
        "content_filter": "incomplete/content_filter",
        "fault": "failed in_progress cancelled queued incomplete/steered incomplete/novelty incomplete/stop",
    },
    "messages": {
        "tool_calls": "end_turn stop_sequence tool_use",
        "length": "max_tokens model_context_window_exceeded",
        "content_filter": "refusal",
        "paused": "pause_turn compaction",
        "fault": "schema_enforcement_failed server_timeout novelty",
    },
    "gemini": {
        "tool_calls": "STOP",
        "stop": "MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL NO_IMAGE",
        "length": "MAX_TOKENS TOO_MANY_TOOL_CALLS CONTINUATION",
        "content_filter": "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY"
        " IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION ESCALATION MODEL_ARMOR",
        "fault": "FINISH_REASON_UNSPECIFIED OTHER IMAGE_OTHER MISSING_THOUGHT_SIGNATURE MALFORMED_RESPONSE"
        " PUP_LIMITED_DISABLED NOVELTY",
    },
}
ROWS = [
    (dialect, ending, reason)
    for dialect, table in ENDINGS.items()
    for reason, endings in table.items()
    for ending in endings.split()
]
WHY_INCOMPLETE = get_args(get_args(IncompleteDetails.model_fields["reason"].annotation)[0])


@pytest.mark.parametrize(
    ("dialect", "endings"),
    [
        ("chat", get_args(Choice.model_fields["finish_reason"].annotation)),
        ("responses", get_args(ResponseStatus) + WHY_INCOMPLETE),
        ("messages", get_args(StopReason) + get_args(BetaStopReason)),
        ("gemini", [reason.value for reason in FinishReason]),
    ],
)
def test_every_ending_in_the_sdks_is_classed(dialect, endings):
    tested = {ending.rpartition("/")[2] for name, ending, _ in ROWS if name == dialect}
    assert endings
    assert [ending for ending in endings if ending not in tested or not meaning_of(ending)] == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("dialect", "ending", "reason"), ROWS)
def test_an_ending_has_its_class(dialect, ending, reason, stream):
    body = built(dialect, CALLS[dialect], ending)
    if reason == "fault":
        with pytest.raises(Failure) as raised:
            read(dialect, body, stream)
        assert raised.value.may_pass
        assert raised.value.is_unusable_reply
    else:
        response = read(dialect, body, stream)
        assert response.finish_reason == reason
        assert [call.name for call in response.message.tool_calls + response.message.provider_calls] == [
            "add"
        ]


@pytest.mark.parametrize(
    ("dialect", "ending", "condition", "calls"),
    [
        ("chat", "length", "reply_length", 1),
        ("chat", "novelty", "error", 2),
        ("responses", "incomplete/content_filter", "content_filter", 1),
        ("messages", "refusal", "content_filter", 1),
        ("messages", "schema_enforcement_failed", "error", 2),
        ("gemini", "UNEXPECTED_TOOL_CALL", "done", 1),
    ],
)
async def test_the_tool_calls_of_an_unclean_reply_are_not_run(model, dialect, ending, condition, calls):
    model.plays(built(dialect, CALLS[dialect], ending))
    episode = await play(Adding(), model, dialect=dialect, provider={"retries": 1}, limits={"max_turns": 3})
    [trace] = episode.traces
    assert (trace.stop_condition, len(model.calls)) == (condition, calls)
    assert bool(episode.error) == (condition == "error")
    assert all(node.message.role != "tool" for node in trace.nodes)


async def test_a_failed_reply_is_not_asked_for_again_once_an_mcp_server_was_called(model):
    use = USE | {"type": "mcp_tool_use", "server_name": "crm"}
    model.plays(built("messages", [use], "server_timeout"), "ok")
    episode = await play(Echo(prompt="ok"), model, dialect="messages")
    assert "MCP server" in episode.error.message
    assert len(model.calls) == 1


def cut_stream(stop_reason, *later):
    usage = {"input_tokens": 1, "output_tokens": 1}
    opening = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    data = [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": USE | {"input": {}}},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "input_json_delta", "partial_json": '{"n": 1}'},
        },
        {"type": "content_block_stop", "index": 0, "incomplete": True},
        *({"type": "content_block_start", "index": 0, "content_block": block} for block in later),
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]
    return events(
        *(event.to_dict() for event in TypeAdapter(list[BetaRawMessageStreamEvent]).validate_python(data))
    )


async def test_an_incomplete_block_is_no_tool_call_and_reaches_the_sdk_as_incomplete(model):
    model.plays(lambda _: cut_stream("max_tokens"))
    async with serving(model, "messages") as (origin, key, trace):
        client = anthropic.AsyncAnthropic(base_url=origin, api_key=key)
        asked = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "x"}]}
        async with client, client.beta.messages.stream(**asked) as stream:
            message = await stream.get_final_message()
    assert (message.content, message.incomplete_content[0].partial_json) == ([], '{"n": 1}')
    assert (trace.tool_calls, trace.truncated) == ([], True)


def test_a_clean_ending_with_an_incomplete_part_is_a_fault_unless_another_model_took_over():
    with pytest.raises(Failure, match="incomplete"):
        parse_reply(DIALECTS["messages"], cut_stream("tool_use").text)
    with pytest.raises(Failure, match="incomplete"):
        read("responses", built("responses", [CALLS["responses"][0] | {"status": "incomplete"}]))
    response = parse_reply(DIALECTS["messages"], cut_stream("end_turn", {"type": "text", "text": "ok"}).text)
    assert (response.finish_reason, response.message.text) == ("stop", "ok")


@pytest.mark.parametrize("stream", [False, True])
def test_a_server_timeout_that_the_app_can_resume_is_a_pause(stream):
    details = {"type": "server_timeout", "resumption": {"type": "available", "token": "t"}}
    body = built("messages", [], "server_timeout") | {"stop_details": details}
    assert read("messages", body, stream).finish_reason == "paused"


@pytest.mark.parametrize("stream", [False, True])
async def test_geminis_continuation_goes_on_from_its_token(model, stream):
    def reply(call):
        token = call.body.get("continuationToken")
        text, after = {None: ("on", "QQ=="), "QQ==": ("e t", "Qg=="), "Qg==": ("wo", None)}[token]
        candidate = {"content": {"parts": [{"text": text}]}, "continuationToken": after}
        body = built("gemini", candidate, "CONTINUATION" if after else "STOP")
        body["usageMetadata"] = {"promptTokenCount": 10, "candidatesTokenCount": 2}
        return events(*streamed("gemini", body)) if stream else body

    model.script = reply
    settings = {"provider": {"stream": stream}, "price": {"input": 1, "output": 1}}
    [trace] = (await play(Echo(prompt="x"), model, dialect="gemini", **settings)).traces
    assert (trace.last_reply, trace.truncated, trace.usage.total_tokens) == ("one two", False, 36)
    assert trace.usage.cost == pytest.approx(36e-6)
    assert all(call.body["contents"] == model.calls[0].body["contents"] for call in model.calls)
