"""Every use of a tool in a reply is in the trace. The replies are built with the makers' own types."""

import json
from typing import get_args
from unittest import mock

import pytest
from anthropic.types import ContentBlock
from anthropic.types.beta import BetaContentBlock
from google.genai import types as google
from openai.types.chat import ChatCompletionChunk, ChatCompletionMessage
from openai.types.responses import ResponseOutputItem

import pytest_vf as vf
from pytest_vf.config.settings import Sampling
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Response
from pytest_vf.grading.tool_calls import Expected, problem_with
from pytest_vf.models.failures import Failure
from pytest_vf.models.outgoing import prepare
from pytest_vf.models.replies import parse_reply
from pytest_vf.records.messages import ToolCall
from support.episodes import Adding, play
from support.model_server import events
from support.sdk_replies import body_of, built, read, streamed

AGENT = "the agent runs it"
DONE = {"id": "i", "call_id": "c", "status": "completed"}
MCP = {"id": "i", "name": "drop", "arguments": '{"n": 1}', "server_label": "crm"}
SHELL = DONE | {"type": "shell_call", "action": {"commands": ["ls"]}}
PRINTED = [{"stdout": "RESULT", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
SERVER = DONE | {"execution": "server"}
FUNCTION = DONE | {"type": "function_call", "name": "drop", "arguments": "{}"}
CUSTOM = DONE | {"type": "custom_tool_call", "name": "drop", "input": "x"}
LOCAL = DONE | {"type": "local_shell_call", "action": {"type": "exec", "command": ["ls"], "env": {}}}
PATCH = DONE | {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}}
COMPUTER = DONE | {"type": "computer_call", "action": {"type": "screenshot"}, "pending_safety_checks": []}
SCREEN = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AAAA"}
RAN = {"content": [], "return_code": 0, "stderr": "", "stdout": "RESULT"}


def answered(call, **result):
    return [call, DONE | {"type": f"{call['type']}_output", "output": "RESULT", **result}]


def server_tool(name, result, kind=None):
    use = {"type": "server_tool_use", "id": "s", "name": name, "input": {"q": 1}}
    return [use, {"type": f"{kind or name}_tool_result", "tool_use_id": "s", "content": result}]


MCP_USE = {"type": "mcp_tool_use", "id": "s", "name": "drop", "input": {"n": 1}, "server_name": "crm"}
MCP_RESULT = {"type": "mcp_tool_result", "tool_use_id": "s", "content": "RESULT", "is_error": False}
PAGE = {"type": "web_search_result", "title": "RESULT", "url": "u", "encrypted_content": "OPAQUE"}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "OPAQUE"}}
CITATION = {"title": "RESULT", "url": "u", "start_index": 0, "end_index": 1}
USES = [
    # The dialect, the reply's items, the tool's name, and a part of its result.
    ("responses", [MCP | {"type": "mcp_call", "output": "RESULT"}], "drop", "RESULT"),
    ("responses", [MCP | {"type": "mcp_approval_request"}], "drop", None),
    (
        "responses",
        [DONE | {"type": "web_search_call", "action": {"type": "search", "query": "q"}}],
        "web_search",
        None,
    ),
    (
        "responses",
        [DONE | {"type": "file_search_call", "queries": ["q"], "results": [{"text": "RESULT"}]}],
        "file_search",
        "RESULT",
    ),
    (
        "responses",
        [
            DONE
            | {
                "type": "code_interpreter_call",
                "code": "1",
                "container_id": "c",
                "outputs": [{"type": "logs", "logs": "RESULT"}],
            }
        ],
        "code_interpreter",
        "RESULT",
    ),
    (
        "responses",
        [DONE | {"type": "image_generation_call", "result": "OPAQUE"}],
        "image_generation",
        "image",
    ),
    (
        "responses",
        answered(
            SHELL | {"environment": {"type": "container_reference", "container_id": "c"}}, output=PRINTED
        ),
        "shell",
        "RESULT",
    ),
    ("responses", answered(DONE | {"type": "clock_call"}), "clock", "RESULT"),
    ("responses", answered(SERVER | {"type": "video_read_call"}, **SERVER), "video_read", "RESULT"),
    ("responses", answered(SERVER | {"type": "video_metadata_call"}, **SERVER), "video_metadata", "RESULT"),
    (
        "responses",
        answered(DONE | {"type": "program", "code": "1", "fingerprint": "f"}, result="RESULT"),
        "program",
        "RESULT",
    ),
    (
        "responses",
        [
            SERVER | {"type": "tool_search_call", "arguments": {}, "call_id": None},
            SERVER | {"type": "tool_search_output", "tools": [], "call_id": None},
        ],
        "tool_search",
        "[]",
    ),
    ("responses", answered(FUNCTION), "drop", "RESULT"),
    ("responses", answered(CUSTOM), "drop", "RESULT"),
    ("responses", answered(PATCH), "apply_patch", "RESULT"),
    ("responses", answered(LOCAL, id="c"), "local_shell", "RESULT"),
    ("responses", answered(COMPUTER, output=SCREEN), "computer", "image/png"),
    ("responses", [FUNCTION], "drop", AGENT),
    ("responses", [CUSTOM], "drop", AGENT),
    ("responses", [SHELL], "shell", AGENT),
    ("responses", [LOCAL], "local_shell", AGENT),
    ("responses", [PATCH], "apply_patch", AGENT),
    ("responses", [COMPUTER], "computer", AGENT),
    ("messages", [{"type": "tool_use", "id": "t", "name": "drop", "input": {}}], "drop", AGENT),
    ("messages", [MCP_USE, MCP_RESULT], "drop", "RESULT"),
    ("messages", server_tool("web_search", [PAGE]), "web_search", "RESULT"),
    (
        "messages",
        server_tool("web_fetch", {"type": "web_fetch_result", "url": "RESULT", "content": PDF}),
        "web_fetch",
        "RESULT",
    ),
    ("messages", server_tool("advisor", {"type": "advisor_result", "text": "RESULT"}), "advisor", "RESULT"),
    (
        "messages",
        server_tool("code_execution", RAN | {"type": "code_execution_result"}),
        "code_execution",
        "RESULT",
    ),
    (
        "messages",
        server_tool("bash_code_execution", RAN | {"type": "bash_code_execution_result"}),
        "bash_code_execution",
        "RESULT",
    ),
    (
        "messages",
        server_tool(
            "text_editor_code_execution",
            {"type": "text_editor_code_execution_create_result", "is_file_update": True},
        ),
        "text_editor_code_execution",
        "true",
    ),
    (
        "messages",
        server_tool(
            "tool_search_tool_bm25",
            {"type": "tool_search_tool_search_result", "tool_references": []},
            "tool_search",
        ),
        "tool_search_tool_bm25",
        "[]",
    ),
    ("gemini", [{"functionCall": {"name": "drop"}}], "drop", AGENT),
    (
        "gemini",
        [
            {"functionCall": {"name": "drop"}},
            {"functionResponse": {"name": "drop", "response": {"output": "RESULT"}}},
        ],
        "drop",
        "RESULT",
    ),
    (
        "gemini",
        [
            {"executableCode": {"code": "1"}},
            {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "RESULT"}},
        ],
        "code_execution",
        "RESULT",
    ),
    (
        "gemini",
        [
            {"toolCall": {"id": "a", "toolType": "GOOGLE_SEARCH_WEB"}},
            {"toolResponse": {"id": "a", "response": {"a": "RESULT"}}},
        ],
        "google_search",
        "RESULT",
    ),
    ("gemini", {"groundingMetadata": {"webSearchQueries": ["q"]}}, "google_search", None),
    (
        "gemini",
        {"groundingMetadata": {"groundingChunks": [{"retrievedContext": {"text": "RESULT"}}]}},
        "file_search",
        "RESULT",
    ),
    (
        "gemini",
        {"groundingMetadata": {"groundingChunks": [{"maps": {"title": "RESULT"}}]}},
        "google_maps",
        "RESULT",
    ),
    (
        "gemini",
        {"urlContextMetadata": {"urlMetadata": [{"retrievedUrl": "RESULT"}]}},
        "url_context",
        "RESULT",
    ),
    (
        "chat",
        {"tool_calls": [{"id": "c", "type": "function", "function": {"name": "drop", "arguments": "{}"}}]},
        "drop",
        AGENT,
    ),
    (
        "chat",
        {"tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "drop", "input": "x"}}]},
        "drop",
        AGENT,
    ),
    ("chat", {"function_call": {"name": "drop", "arguments": "{}"}}, "drop", AGENT),
    ("chat", {"annotations": [{"type": "url_citation", "url_citation": CITATION}]}, "web_search", "RESULT"),
    (
        "chat",
        {"executed_tools": [{"index": 0, "type": "python", "arguments": "{}", "output": "RESULT"}]},
        "python",
        "RESULT",
    ),
]
NO_TOOL_USE = {
    "responses": "message reasoning reasoning_deadline current_time_reminder additional_tools compaction"
    " configuration_update mcp_list_tools mcp_approval_response",
    "messages": "text thinking redacted_thinking container_upload compaction fallback mcp_tool_listing",
    "gemini": "text thought thoughtSignature inlineData fileData mediaResolution mediaProcessing partMetadata"
    " audioTranscription videoMetadata speechMetadata documentMetadata spreadsheetMetadata audioMetadata"
    " imageMetadata",
    "chat": "role content refusal audio",
}


def types_in(union):
    members = get_args(get_args(union)[0])
    return {get_args(member.model_fields["type"].annotation)[0] for member in members}


@pytest.mark.parametrize(
    ("dialect", "kinds"),
    [
        ("responses", types_in(ResponseOutputItem)),
        ("messages", types_in(ContentBlock) | types_in(BetaContentBlock)),
        ("gemini", {field.alias for field in google.Part.model_fields.values()}),
        ("chat", set(ChatCompletionMessage.model_fields)),
    ],
)
def test_every_kind_of_item_in_the_sdks_is_classed(dialect, kinds):
    tested = set()
    for items in (items for name, items, *_ in USES if name == dialect):
        for item in items if isinstance(items, list) else [items]:
            tested |= {item["type"]} if "type" in item else item.keys()
    assert kinds - tested == set(NO_TOOL_USE[dialect].split())
    for kind in NO_TOOL_USE[dialect].split():
        item = {"type": kind, "content": [], "text": "", "thinking": ""}
        items = {"gemini": [{kind: ""}], "chat": {kind: None}}.get(dialect, [item])
        message = read(dialect, body_of(dialect, items)).message
        assert message.tool_calls == message.provider_calls == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("dialect", "items", "name", "result"), USES)
def test_a_tool_use_is_read_once_and_is_the_agents_only_if_no_one_ran_it(
    dialect, items, name, result, stream
):
    message = read(dialect, built(dialect, items), stream).message
    [call] = message.tool_calls + message.provider_calls
    assert (call.name, bool(message.tool_calls)) == (name, result == AGENT)
    assert isinstance(json.loads(call.arguments), dict)
    if result is None:
        assert call.result is None
    elif result != AGENT:
        assert result in call.result
        assert "OPAQUE" not in call.model_dump_json()


@pytest.mark.parametrize(
    ("dialect", "items"), [use[:2] for use in USES if use[0] in ("responses", "messages")]
)
def test_a_reply_that_is_sent_back_reaches_the_provider_unchanged(dialect, items):
    history = (
        {"input": items}
        if dialect == "responses"
        else {"messages": [{"role": "assistant", "content": items}]}
    )
    body = {"model": "m", "max_tokens": 9, **history}
    request = DIALECTS[dialect].read_request(json.loads(json.dumps(body)))
    assert prepare(request, Sampling(), "m", DIALECTS[dialect]).body == body
    [reply] = [message for message in request.messages if message.role == "assistant"]
    assert len(reply.tool_calls + reply.provider_calls) == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("dialect", "items"),
    [
        ("responses", [MCP | {"type": "mcp_call", "name": "add"}]),
        ("responses", answered(FUNCTION | {"name": "add", "arguments": '{"n": 1}'})),
        ("messages", [MCP_USE | {"name": "add"}, MCP_RESULT]),
    ],
)
async def test_a_check_sees_a_tool_that_the_provider_ran_and_we_do_not_run_it(model, dialect, items, stream):
    body = built(dialect, items)
    model.plays(lambda _: events(*streamed(dialect, body)) if stream else body)
    task = Adding()
    episode = await play(task, model, dialect=dialect)
    [trace] = vf.Episode.model_validate_json(episode.model_dump_json()).traces
    assert vf.check.tools(trace, forbidden="add").value == 0
    assert vf.check.tools(trace, [("add", {"n": 1})]).value == 1
    assert (len(model.calls), [message.role for message in trace.messages]) == (1, ["user", "assistant"])


@pytest.mark.parametrize(
    ("dialect", "first", "second"),
    [
        (
            "responses",
            MCP | {"type": "mcp_approval_request"},
            MCP | {"type": "mcp_call", "id": "j", "approval_request_id": "i"},
        ),
        ("messages", MCP_USE, MCP_RESULT),
    ],
)
def test_a_call_that_spans_two_replies_counts_once(dialect, first, second):
    replies = [read(dialect, built(dialect, [item])).message for item in (first, second)]
    trace = vf.Trace.model_validate(
        {
            "nodes": [{"parent": None, "sampled": True, "message": reply} for reply in replies],
            "calls": [
                {"node": n, "finish_reason": "stop", "usage": None, "seconds": 0, "attempts": 1}
                for n in (0, 1)
            ],
        }
    )
    assert [call.name for call in trace.tool_calls] == ["drop"]
    del trace.calls[0]
    assert len(trace.tool_calls) == 1


@pytest.mark.parametrize(
    ("item", "tool"), [(COMPUTER, "computer_use_preview"), (SHELL, "shell"), (PATCH, "apply_patch")]
)
def test_a_replay_gives_a_built_in_tools_call_as_the_item_that_it_was(item, tool):
    message = read("responses", built("responses", [item])).message
    body = DIALECTS["responses"].write_response(Response(message, "tool_calls"), {"tools": [{"type": tool}]})
    assert body["output"] == [item | {"id": mock.ANY}]


@pytest.mark.parametrize(
    ("first", "second", "arguments"),
    [
        (
            {"function_call": {"name": "drop", "arguments": '{"n"'}},
            {"function_call": {"arguments": ": 1}"}},
            {"n": 1},
        ),
        (
            {"tool_calls": [{"index": 0, "id": "c", "custom": {"name": "drop", "input": "a"}}]},
            {"tool_calls": [{"index": 0, "custom": {"input": "b"}}]},
            {"input": "ab"},
        ),
    ],
)
def test_a_chat_call_is_joined_from_its_pieces(first, second, arguments):
    head = {"id": "c", "created": 0, "model": "m", "object": "chat.completion.chunk"}
    choices = [{"delta": first}, {"delta": second, "finish_reason": "tool_calls"}]
    chunks = [ChatCompletionChunk(**head, choices=[{"index": 0, **choice}]).to_dict() for choice in choices]
    [call] = parse_reply(DIALECTS["chat"], events(*chunks).text).message.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("drop", arguments)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("dialect", "item"),
    [
        ("responses", {"type": "novelty"}),
        ("messages", {"type": "novelty"}),
        ("gemini", {"novelty": {"a": 1}}),
    ],
)
def test_an_item_of_an_unknown_kind_is_a_fault(dialect, item, stream):
    with pytest.raises(Failure, match="'novelty', which pytest-vf does not know"):
        read(dialect, body_of(dialect, [item]), stream)


@pytest.mark.parametrize(
    ("expected", "arguments", "given", "holds"),
    [
        ([{"a": 1}], "subset", [{"a": 1, "b": 2}], True),
        ([{"a": 1}], "exact", [{"a": 1, "b": 2}], False),
        ([{"a": 1}], "subset", [{"a": True}], False),
        ([{"a": None}], "subset", [{"b": 2}], False),
        ([{"a": {"x": 1}}], "subset", [{"a": {"x": 1, "y": 2}}], False),
        ([{"a": mock.ANY}], "exact", [{"a": True}], True),
        ([{"a": mock.ANY}], "subset", [{"b": 1}], False),
        ([{"a": [{"x": pytest.approx(0.3)}]}], "subset", [{"a": [{"x": 0.1 + 0.2}]}], True),
        ([{"a": 1}, {"a": 1, "b": 2}], "subset", [{"a": 1, "b": 2}, {"a": 1}], True),
        ([{"a": 1}, {"b": 2}], "subset", [{"a": 1, "b": 2}], False),
    ],
)
def test_arguments_compare_by_equality_and_may_be_a_subset(expected, arguments, given, holds):
    calls = [ToolCall(id="c", name="f", arguments=json.dumps(one)) for one in given]
    wanted = [Expected.of(("f", one), arguments) for one in expected]
    assert (problem_with(calls, wanted, "any") is None) == holds
