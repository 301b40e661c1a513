import asyncio
import json
import socket
import sys
from typing import ClassVar, Literal

import pytest

import pytest_vf as vf
from pytest_vf.tasks.tools import tools_of
from support.episodes import Adding, Echo, play
from support.model_server import Reply
from support.servers import listening

SERVER = """
import os, sys
from mcp.server import MCPServer
server, notes = MCPServer("notes"), []

@server.tool()
def note(text: str) -> int:
    if text == "die":
        os._exit(1)
    notes.append(text)
    return len(notes)

server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""


def results(model):
    return [message["content"] for message in model.calls[-1].messages if message["role"] == "tool"]


async def test_the_schema_comes_from_annotations_and_docstring(model):
    class Shop(Echo):
        @vf.tool
        async def order(self, json: Literal["a", "b"], trace: vf.Trace, runtime: vf.Runtime, count: int = 1):
            """Place an order.

            Args:
                json: What to order,
                    by letter.
            """
            return {"turns": len(trace.calls), "echo": (await runtime.run(["echo", json * count])).stdout}

    model.plays(
        Reply(calls=[("order", {"json": "a", "count": "2"}), ("order", {"json": "c"}), ("order", "[]")]), ""
    )
    await play(Shop(prompt="x"), model)
    [tool] = [tool["function"] for tool in model.calls[0].body["tools"]]
    assert (tool["description"], tool["parameters"]["required"]) == ("Place an order.", ["json"])
    assert tool["parameters"]["properties"] == {
        "json": {"description": "What to order, by letter.", "enum": ["a", "b"], "type": "string"},
        "count": {"default": 1, "type": "integer"},
    }
    good, wrong, not_an_object = results(model)
    assert json.loads(good) == {"turns": 1, "echo": "aa\n"}
    assert "wrong arguments: json" in wrong
    assert "must be a JSON object" in not_an_object


class Notes(vf.Toolset):
    lines: list[str] = []
    _index: dict = {}

    @vf.tool
    def note(self, text: str) -> int:
        self.lines.append(text)
        return len(self.lines)


async def test_a_toolset_shares_private_attributes_and_no_field(model):
    class Noting(Echo):
        notes: Notes = Notes()

    task = Noting(prompt="x")
    model.script = lambda call: "" if call.turn else Reply(calls=[("note", {"text": "a"})])
    episodes = await asyncio.gather(play(task, model), play(task, model))
    assert [(e.state, e.unrecorded) for e in episodes] == [({"notes": {"lines": ["a"]}}, [])] * 2
    assert task.model_copy(deep=True).notes._index is task.notes._index


def test_tools_that_cannot_work_are_refused():
    class Shared(Echo):
        notes: ClassVar[Notes] = Notes()

    class Blocking(Echo):
        @vf.tool
        def shell(self, runtime: vf.Runtime): ...

    class Opaque(Echo):
        @vf.tool
        def send(self, to: socket.socket): ...

    for cls, cause in [
        (Shared, "must be a field"),
        (Blocking, "async def"),
        (Opaque, "JSON cannot describe"),
    ]:
        with pytest.raises(vf.DataError, match=cause):
            tools_of(cls)


class WithServer(Echo):
    server: vf.McpServer

    async def setup(self, runtime):
        await runtime.write("server.py", SERVER)


@pytest.mark.heavy
async def test_an_outside_server_by_command(model):
    task = WithServer(prompt="x", server=vf.McpServer(command=[sys.executable, "server.py"]))
    model.plays(Reply(calls=[("note", {"text": "a"}), ("note", {"text": "b"}), ("note", {})]), "x")
    assert (await play(task, model)).status == "solved"
    assert results(model)[:2] == ["1", "2"]
    assert results(model)[2].startswith("Error")
    model.plays(Reply(calls=[("note", {"text": "die"})]), "x")
    assert "broke" in (await play(task, model)).error.message


async def test_a_server_that_does_not_start_is_an_error_with_its_output(model):
    episode = await play(WithServer(prompt="x", server=vf.McpServer(command="echo no such tool >&2")), model)
    assert "did not start" in episode.error.message
    assert "no such tool" in episode.error.message


@pytest.fixture
def served():
    with listening(sys.executable, "-c", SERVER) as (origin, _):
        yield f"{origin}/mcp"


@pytest.mark.heavy
async def test_an_outside_server_by_url(model, served):
    model.plays(Reply(calls=[("note", {"text": "a"})]), "x")
    episode = await play(WithServer(prompt="x", server=vf.McpServer(url=f"{served}?token=hunter2")), model)
    assert (episode.status, results(model)) == ("solved", ["1"])
    assert "hunter2" not in episode.model_dump_json()


async def test_a_model_that_misnames_an_argument_is_told_the_real_names(model):
    model.plays(Reply(calls=[("add", {"n": 1, "zz": 2})]), "ok")
    await play(Adding(), model)
    assert model.calls[1].messages[-1]["content"].endswith("Known: n.")
