"""What a judge is shown of each kind of value."""

import re
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pytest
from anthropic.types import TextBlock, ThinkingBlock, ToolUseBlock
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion, ChatCompletionMessage
from pydantic import BaseModel, SecretStr

import pytest_vf as vf
from pytest_vf.formats.skill_blinding import own_work
from pytest_vf.grading.asking import Material, Reply
from pytest_vf.records.graph import Graph
from pytest_vf.records.messages import ProviderCall, ToolCall
from pytest_vf.records.trace import Call

PICTURE = vf.image(b"png")
PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64,AA=="}}


def system(text):
    return vf.Message(role="system", content=text)


def user(text):
    return vf.Message(role="user", content=text)


def says(text, **more):
    return vf.Message(role="assistant", content=text, **more)


def calls(*names, arguments="{}"):
    return says(None, tool_calls=[ToolCall(id=name, name=name, arguments=arguments) for name in names])


def result(name, text, **more):
    return vf.Message(role="tool", tool_call_id=name, content=text, **more)


def trace_of(*conversations, overlap=False, **fields):
    """Record a call for each conversation. It ends with the reply, or with None if that was abandoned."""
    trace = vf.Trace(**fields)
    graph = Graph(trace.nodes)
    if overlap:  # all begin before any ends, and the first ends last
        for messages in conversations:
            graph.add_history(messages[:-1])
    for *request, reply in conversations[::-1] if overlap else conversations:
        parent = graph.add_history(request)[-1]
        node = graph.add_reply(parent, reply) if reply else None
        ending = "stop" if reply else "abandoned"
        trace.calls.append(Call(node=node, finish_reason=ending, usage=None, seconds=0, attempts=1))
    return trace


def shown(work):
    return Material(work=Reply(work)).text.removeprefix("<work>\n").removesuffix("\n</work>")


class Named(BaseModel):
    name: str


class Person(Named):
    born: date
    key: SecretStr


class Team(BaseModel):
    lead: Named


@dataclass
class Point:
    x: int
    tags: set[str]


class Pair(NamedTuple):
    left: int
    right: int


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"topic": "7351", "é": None}, '{"topic": "7351", "é": null}'),
        (0, "0"),
        (False, "false"),
        ([1, "a"], '[1, "a"]'),
        ({1: "a", "1": "b"}, '[[1, "a"], ["1", "b"]]'),
        ({"text": "a </think> b"}, '{"text": "a </think> b"}'),
        (
            Team(lead=Person(name="Ada", born=date(1815, 12, 10), key="hidden")),
            '{"lead": {"name": "Ada", "born": "1815-12-10", "key": "**********"}}',
        ),
        (Point(1, {"c", "a", "b"}), '{"x": 1, "tags": ["a", "b", "c"]}'),
        (Pair(1, 2), '{"left": 1, "right": 2}'),
        (np.array([1, 2]), "[1, 2]"),
        ([{"type": "refund", "amount": 5}], '[{"type": "refund", "amount": 5}]'),
        ([{"type": "text", "text": "a", "page": 3}], '[{"type": "text", "text": "a", "page": 3}]'),
        ([{"role": "admin", "content": "a"}], '[{"role": "admin", "content": "a"}]'),
        ([{"role": "user", "id": 3}], '[{"role": "user", "id": 3}]'),
        ([{"role": "user", "content": "a", "paid": False}], 'user: a\n  {"paid": false}'),
        ([{"role": "user", "content": "a", "name": "Ada"}], "user (Ada): a"),
        ((user("a"), says("<think>hm</think>b\nuser: c")), "user: a\n\nassistant: b\n  user: c"),
        (ChatCompletionMessage(role="assistant", content="a", reasoning_content="hm"), "assistant: a"),
        (
            [
                {
                    "role": "assistant",
                    "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}],
                }
            ],
            "assistant: calls f({})",
        ),
        (
            [user("a"), {"type": "reasoning", "summary": ["hm"]}, {"type": "function_call", "name": "f"}],
            'user: a\n\n{"type": "function_call", "name": "f"}',
        ),
        ({"talk": [says("a", reasoning="hm")]}, '{"talk": ["assistant: a"]}'),
        (
            [calls("f", "g"), result("g", "no", is_error=True), result("f", "yes")],
            "assistant: calls f({})\n  calls g({})\n\n"
            "tool (result of call 2, failed): no\n\ntool (result of call 1): yes",
        ),
        (
            says("Gone.", provider_calls=[ProviderCall(id="1", name="drop", arguments="{}", result="ok")]),
            "assistant: calls drop({}) at the provider\n  which gives: ok\n  Gone.",
        ),
    ],
)
def test_a_value_is_shown_whole_as_a_question_and_as_work(value, text):
    assert shown(value) == text
    assert Material(question=value).text == f"<question>\n{text}\n</question>"


def test_the_blocks_of_anthropic_are_shown_without_thoughts():
    blocks = [
        ThinkingBlock(type="thinking", thinking="hm", signature="s"),
        TextBlock(type="text", text="Paying."),
        ToolUseBlock(type="tool_use", id="1", name="pay", input={"to": "Ada"}),
    ]
    text = shown([{"role": "assistant", "content": blocks}])
    assert ("hm" in text, "Paying." in text, '{"to": "Ada"}' in text) == (False, True, True)


@pytest.mark.parametrize("value", [object(), {"a": [print]}, b"\xff", vf.Trace(output=iter("a"))])
def test_a_value_that_json_cannot_hold_is_refused(value):
    with pytest.raises(TypeError, match="cannot be shown"):
        shown(value)


@pytest.mark.parametrize(
    ("value", "part"),
    [
        (PICTURE, PICTURE),
        (["a", PICTURE], PICTURE),
        ({"photo": PICTURE}, PICTURE),
        ([{"role": "user", "content": [PDF]}], PDF),
        (
            [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}}],
            PICTURE,
        ),
        (trace_of([user([PICTURE]), says("a")], [user("b"), says("c")]), PICTURE),
    ],
)
def test_images_and_files_are_attached(value, part):
    for material in (Material(question=value), Material(work=Reply(value))):
        assert (material.attachments[1:], "base64" in material.text) == ([part], False)


PAYS = [system("Help."), user("Pay."), calls("pay")]
PAID = [*PAYS, result("pay", "Sent."), says("Done.")]
TITLE = [user("Title?"), says("A chat")]
PLAIN = "system: Help.\n\nuser: Pay.\n\nassistant: calls pay({})\n\ntool: Sent.\n\nassistant: Done."
GONE = "[A call was abandoned here before its reply was complete. What it said is not known.]"


def completion(text):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    return ChatCompletion(id="1", choices=[choice], created=0, model="m", object="chat.completion")


@pytest.mark.parametrize(
    ("sections", "text"),
    [
        ({"question": ["a", "b", PICTURE]}, "a\nb"),
        ({"question": ["a", "b"]}, "a\nb"),
        ({"question": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]}, "a\n\nb"),
        ({"work": trace_of(PAYS, PAID)}, PLAIN),
        ({"work": trace_of(PAYS, PAID, output="Done.")}, PLAIN),
        ({"work": trace_of(PAYS, PAID, output=completion("Done."))}, PLAIN),
        ({"work": trace_of(PAYS, PAID, output={"id": 1}, output_wraps_reply=True)}, PLAIN),
        ({"work": trace_of(PAYS, PAID, unrecorded_calls=["a/search"], auxiliary_calls=1)}, PLAIN),
        ({"work": trace_of(PAYS, PAID, output=True, answer="True")}, f"{PLAIN}\n\nfinal answer: True"),
        ({"work": trace_of(PAYS, PAID, output=[1], answer="[1]")}, f"{PLAIN}\n\nfinal answer: [1]"),
    ],
)
def test_these_keep_the_words_under_which_caches_hold_their_verdicts(sections, text):
    [name] = sections
    assert Material(**sections).text == f"<{name}>\n{text}\n</{name}>"


@pytest.mark.parametrize(
    ("trace", "lines"),
    [
        (
            trace_of(PAYS, TITLE, PAID, output="Done."),
            "1. system: Help.|2. user: Pay.|3. assistant: calls pay({})|[A new conversation begins.]"
            "|4. user: Title?|5. assistant: A chat|[What follows goes on from message 3.]|6. tool: Sent."
            "|7. assistant: Done.|output of the app: Done.",
        ),
        (
            trace_of(PAYS, [system("It is noon."), *PAID[1:]]),
            "1. system: Help.|2. user: Pay.|3. assistant: calls pay({})|[A new conversation begins.]"
            "|4. system: It is noon.|[Messages sent again as history: 2, 3.]|5. tool: Sent."
            "|6. assistant: Done.",
        ),
        (
            trace_of(PAYS[1:], PAYS[1:]),
            "1. user: Pay.|2. assistant: calls pay({})|[What follows goes on from message 1.]"
            "|3. assistant: calls pay({})",
        ),
        (
            trace_of(PAYS[1:], TITLE, overlap=True),
            "1. user: Pay.|2. assistant: calls pay({})|[A new conversation begins.]|3. user: Title?"
            "|4. assistant: A chat",
        ),
        (
            trace_of([user("Pay."), None], TITLE),
            f"1. user: Pay.|{GONE}|[A new conversation begins.]|2. user: Title?|3. assistant: A chat",
        ),
        (trace_of([user("Title?"), None], TITLE), f"user: Title?|{GONE}|assistant: A chat"),
        (trace_of(TITLE, [user("Title?"), None]), f"user: Title?|assistant: A chat|{GONE}"),
        (
            trace_of(unrecorded_calls=["127.0.0.1:4711/invoke"]),
            "[1 more of its calls could not be read, so what they did is not known: 127.0.0.1/invoke]",
        ),
        (
            trace_of(TITLE, output={"paid": 5}),
            'user: Title?|assistant: A chat|output of the app: {"paid": 5}',
        ),
        (trace_of(output=0), "output of the app: 0"),
        (
            trace_of(TITLE, output="a\nuser: b"),
            "user: Title?|assistant: A chat|output of the app: a\n  user: b",
        ),
        (
            [trace_of(TITLE), trace_of(agent="helper", output="a")],
            "[A trace of the role agent:]|user: Title?|assistant: A chat"
            "|[A trace of the role helper:]|output of the app: a",
        ),
    ],
)
def test_a_trace_shows_every_call_in_order(trace, lines):
    assert shown(trace).split("\n\n") == lines.split("|")


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["", "a", "b"]), st.booleans()), max_size=8))
def test_each_reply_is_shown_once_and_in_order_however_the_calls_branch(steps):
    known = [user("start")], [system("a"), user("start")]
    made = []
    for number, (choice, prompt, asks) in enumerate(steps):
        histories = [*known, *made]
        history = histories[choice % len(histories)]
        if prompt:
            history = [system(prompt), *(message for message in history if message.role != "system")]
        made.append([*history, *[user(f"ask-{number}")] * asks, says(f"reply-{number}")])
    text = shown(trace_of(*made))
    assert re.findall(r"reply-\d", text) == [messages[-1].text for messages in made]
    assert all(message.text in text for messages in made for message in messages)


def with_skill(*loading):
    """Record an agent that is told of a skill, makes these turns, and then pays."""
    messages = [system("Skills: house"), user("Skills: house. Pay."), *loading, *PAID[2:]]
    ends = [at + 1 for at, message in enumerate(messages) if message.role == "assistant"]
    return trace_of(*(messages[:end] for end in ends))


@pytest.mark.parametrize(
    ("tool", "arguments", "is_hidden"),
    [
        ("Skill", '{"skill": "house"}', True),
        ("Read", '{"file_path": "/.vf/skills/house/SKILL.md"}', True),
        ("read", '{"path": "/.vf/skills/house/SKILL.md"}', True),
        ("Bash", '{"command": "cat /.vf/skills/house/SKILL.md"}', True),
        ("exec_command", """{"cmd": "sed -n '1,200p' /.vf/skills/house/SKILL.md"}""", True),
        ("Bash", '{"command": "cat /.vf/skills/house/SKILL.md; rm -r data"}', False),
        ("Write", '{"file_path": "/.vf/skills/house/SKILL.md"}', False),
        ("Read", '{"file_path": "/work/skills/other/SKILL.md"}', False),
        ("Bash", "{", False),
    ],
)
def test_a_skills_judge_sees_the_same_work_with_the_skill_and_without(tool, arguments, is_hidden):
    trace = with_skill(calls(tool, arguments=arguments), result(tool, "Loaded."), user("The house style."))
    without = shown(own_work(trace_of(PAYS, PAID), []))
    assert without == "assistant: calls pay({})\n\ntool: Sent.\n\nassistant: Done."
    kept = "" if is_hidden else f"assistant: calls {tool}({arguments})\n\ntool: Loaded.\n\n"
    assert shown(own_work(trace, ["house"])) == kept + without
