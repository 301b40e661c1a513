"""Plays one episode in the test's own event loop."""

import json
from contextlib import contextmanager

import pytest_vf as vf
from pytest_vf.config.settings import Config
from pytest_vf.episode.context import Shared
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.play import play_job
from pytest_vf.notices import LISTENER
from pytest_vf.records.episode import Cell
from pytest_vf.records.messages import ToolCall
from pytest_vf.records.trace import Call, Node


class Echo(vf.Task):
    @vf.reward
    def correct(self, trace):
        return trace.last_reply == self.prompt


class Adding(Echo):
    prompt: str = "ok"
    added: list[int] = []

    @vf.tool
    def add(self, n: int):
        self.added.append(n)


@contextmanager
def listening():
    """Gives a list of what the user is told, where a warning starts with `!`."""
    told = []
    token = LISTENER.set(lambda text, warns: told.append("!" * warns + text))
    try:
        yield told
    finally:
        LISTENER.reset(token)


async def play(task, model, harness="null", runtime="subprocess", fixtures=None, **settings):
    """`model` is a scripted server or a model's name."""
    name = model if isinstance(model, str) else "scripted"
    config = Config.model_validate({"base_url": getattr(model, "url", None), **settings})
    resolved = ResolvedCell(Cell("Tasks", name, harness, runtime, None), config, vf.Taskset(name="Tasks"))
    shared = Shared()
    try:
        return (await play_job(shared, Job(resolved, task, (0,)), fixtures or {})).episodes[0]
    finally:
        await shared.close()


def attached(episode):
    """The content of each file of an episode from `play`, by name, as a run would store it."""
    stored = dict(episode._attachments.to_store())
    return {name: stored[path] for name, path in episode.files.items()}


def trace_with_calls(calls):
    """Each call is a name and its arguments."""
    made = [
        ToolCall(id=str(n), name=name, arguments=given if isinstance(given, str) else json.dumps(given))
        for n, (name, given) in enumerate(calls)
    ]
    node = Node(message=vf.Message(role="assistant", tool_calls=made), parent=None, sampled=True)
    call = Call(node=0, finish_reason="tool_calls", usage=None, seconds=0, attempts=1)
    return vf.Trace(agent="agent", model="m", nodes=[node], calls=[call])
