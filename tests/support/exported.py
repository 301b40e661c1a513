"""Episodes that have all that an export to ATIF or OpenTelemetry must carry."""

import base64
import json

from pytest_vf.records.episode import Episode, Error, Score, TaskRecord, Timing
from pytest_vf.records.folder import to_line
from pytest_vf.records.graph import Graph
from pytest_vf.records.messages import Message, ProviderCall, Tool, ToolCall, image_part, text_part
from pytest_vf.records.trace import Call, Trace, Usage

START = 1_790_000_000
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
PIXEL_URL = f"data:image/png;base64,{base64.b64encode(PIXEL).decode()}"
CELL = {"taskset": "Tasks", "model": "gemini:m", "harness": "bash", "runtime": "docker", "variant": None}


def user(content):
    return Message(role="user", content=content)


def says(text=None, **fields):
    return Message(role="assistant", content=text, **fields)


def calls(*ids, arguments='{"n": 1}', **fields):
    return says(
        tool_calls=[ToolCall(id=one, name=f"tool_{one}", arguments=arguments) for one in ids], **fields
    )


def result(call_id, content="ok", **fields):
    return Message(role="tool", tool_call_id=call_id, content=content, **fields)


def trace_of(*conversations, start=START, **fields):
    """Each conversation is one call, which ends with its reply. A call takes 1 s, and one starts every 10."""
    trace = Trace(model=CELL["model"], **fields)
    graph = Graph(trace.nodes)
    for number, (*prompt, reply) in enumerate(conversations):
        call = Call(
            node=graph.add_reply(graph.add_history(prompt)[-1], reply),
            model=trace.model,
            finish_reason="tool_calls" if reply.tool_calls else "stop",
            usage=Usage(input_tokens=10, output_tokens=5, cached_tokens=2, cost=0.25),
            start=start and start + 10 * number,
            seconds=1,
            attempts=1,
        )
        trace.calls.append(call)
    trace.usage = Usage.total(call.usage for call in trace.calls)
    return trace


def episode_of(*traces, task="a", **fields):
    scored = {
        "status": "solved",
        "reward": 1,
        "rewards": {"right": Score(score=1, weight=1, reason="It is.")},
    }
    return Episode(
        **CELL,
        rollout=0,
        task=TaskRecord(id=task, hash="h", data={}),
        timing=Timing(start=START - 2, setup=2, total=5),
        traces=list(traces),
        main_trace=0 if traces else None,
        **(fields if "error" in fields else scored | fields),
    )


def delegating():
    """An agent looks at an image, has a sub-agent work, meets a failed tool, and searches at its provider."""
    opening = [Message(role="system", content="Be brief."), user([text_part("Look."), image_part(PIXEL_URL)])]
    first = [*opening, calls("a", reasoning="I will delegate.")]
    inner = [opening[0], user("Count the pixels."), calls("s")]
    second = [*first, result("a", "One pixel."), calls("b", "c")]
    search = ProviderCall(id="p", name="web_search", arguments='{"q": "red"}', result="A colour.")
    results = [result("b", "No such file.", is_error=True), result("c", [image_part(PIXEL_URL)])]
    return trace_of(
        first,
        inner,
        [*inner, result("s"), says("One.")],
        second,
        [*second, *results, says("It is red.", provider_calls=[search])],
        tools=[Tool(name="tool_a", description="Delegates.")],
        sampling={"temperature": 0.5, "stop": ["END"]},
    )


def awkward():
    """A trace with what a strict reader would refuse, if it were passed on as it is."""
    parts = [
        text_part("half \ud83d of a pair"),
        image_part("https://example.com/a.jpg?size=2"),
        image_part("https://example.com/unknown"),
        image_part("data:image/png;base64,A"),
        image_part("data:image/bmp;base64,AAAA"),
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAB"}},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "input_audio", "input_audio": {"data": "AAAC", "format": "mp3"}},
        {"type": "video_url", "video_url": {"url": "https://example.com/a.mp4"}},
    ]
    first = [result("lost"), user("An example."), says("Its answer."), user(parts), calls("a", arguments="{")]
    return trace_of(first, [*first, result("a"), calls("b", arguments='{"n": 1e999}')])


def varied():
    judge = trace_of([user("Is it right?"), says("Yes.")], start=START + 60, agent="judge", grades="right")
    app = trace_of([user("Route this."), says("refund")], [user("Write."), says("Sorry.")], answer="Sorry!")
    app.calls.append(
        Call(node=None, finish_reason="stop", usage=None, start=START + 20, seconds=1, attempts=1)
    )
    return [
        episode_of(delegating(), judge, task="delegating", metrics={"pixels": 1.0, "colour": "red"}),
        episode_of(awkward(), task="../awkward"),
        episode_of(task="broken", error=Error(kind="runtime", message="No image.", phase="setup")),
        episode_of(app, task="test_app.py::test_refund").model_copy(update={"harness": "pytest"}),
    ]


def write_run(folder, episodes):
    """Write as much of a run's folder as an export reads."""
    blank = {name: {} for name in ("settings", "reward_code", "roles", "rules")}
    blank |= dict.fromkeys(("selection", "content", "scorer"), "")
    blank |= {"reward_range": [0, 1], "episodes": 1, "partial": False, "chosen": False}
    cells = [cell._asdict() | blank for cell in {episode.cell for episode in episodes}]
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"format": 2, "cells": cells}))
    (folder / "episodes.jsonl").write_text("".join(f"{to_line(episode)}\n" for episode in episodes))
    return str(folder)
