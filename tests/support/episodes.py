"""Plays one episode in the test's own event loop."""

import pytest_vf as vf
from pytest_vf.config.settings import Config
from pytest_vf.episode.context import Shared
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.play import play_job
from pytest_vf.records.episode import Cell


class Echo(vf.Task):
    @vf.reward
    def correct(self, trace):
        return trace.last_reply == self.prompt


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
