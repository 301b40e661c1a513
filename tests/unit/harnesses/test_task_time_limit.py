"""A task's own time limit counts the model's time, whether a reply is live, cached or replayed."""

import asyncio
import json
from dataclasses import replace

import pytest

import pytest_vf as vf
from pytest_vf.episode.context import Shared
from pytest_vf.models.throttle import RateLimiter
from pytest_vf.report.exports import as_recording
from support import episodes
from support.episodes import play
from support.model_server import Reply, error


class Timed(vf.Task):
    prompt: str = "Go."

    async def run(self, agent, seconds):
        await agent.run(self, timeout=seconds)

    @vf.tool
    async def work(self, seconds: float):
        await asyncio.sleep(seconds)
        return "Worked."

    @vf.reward
    def finished(self, trace):
        return trace.last_reply == "Done."


async def outcome(model, seconds, **settings):
    episode = await play(Timed(), model, fixtures={"seconds": seconds}, **settings)
    return episode.error or (episode.reward, episode.traces[0].stop_condition)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(episodes, "Shared", lambda: replace(Shared(), cache=tmp_path))


@pytest.mark.parametrize(
    ("seconds", "limits", "expected"),
    [
        (0.3, {}, (0, "timeout")),
        (30, {}, (1, "done")),
        (None, {"timeout": 0.5}, (1, "done")),
        (30, {"timeout": 0.5}, (1, "done")),
    ],
)
async def test_only_the_tasks_limit_counts_the_models_time(model, seconds, limits, expected):
    model.latency = 0.8
    model.plays("Done.")
    assert await outcome(model, seconds, limits=limits) == expected


async def test_the_users_limit_holds_beside_the_tasks(model):
    model.plays(Reply(calls=[("work", {"seconds": 20})]), "Done.")
    assert await outcome(model, 30, limits={"timeout": 0.2}) == (0, "timeout")


@pytest.mark.parametrize("status", [429, 500])
async def test_failed_attempts_and_their_waits_do_not_count(model, status):
    model.latency = 0.4
    model.plays(lambda call: error(status, "Later.") if len(model.calls) < 3 else "Done.")
    assert await outcome(model, 1) == (1, "done")


async def test_the_wait_for_our_own_rate_limit_does_not_count(model, monkeypatch):
    monkeypatch.setattr(RateLimiter, "book", lambda *_: 0.8)
    model.plays("Done.")
    assert await outcome(model, 0.5, provider={"requests_per_minute": 1}) == (1, "done")


async def test_a_call_that_was_cut_is_cached_for_that_limit_alone(model, cache):
    model.latency = 0.8
    model.plays("Done.")
    assert await outcome(model, 0.3) == (0, "timeout")
    assert await outcome(model, 0.3, cache_mode="offline") == (0, "timeout")
    assert (await outcome(model, 30, cache_mode="offline")).kind == "provider"
    assert await outcome(model, 30) == (1, "done")
    assert await outcome(model, 30, cache_mode="offline") == (1, "done")
    assert await outcome(model, 0.3, cache_mode="offline") == (0, "timeout")


async def test_a_stored_reply_leaves_no_more_time_for_the_work(model, cache, tmp_path):
    model.latency = 0.7
    model.plays(Reply(calls=[("work", {"seconds": 1})]), "Done.")
    episode = await play(Timed(), model, fixtures={"seconds": 1.5})
    recording = tmp_path / "recording.jsonl"
    recording.write_text("".join(as_recording(lambda: [episode], {})))
    cached = await play(Timed(), model, fixtures={"seconds": 1.5}, cache_mode="offline")
    replayed = await play(Timed(), f"replay:{recording}", fixtures={"seconds": 1.5})
    for one in (episode, cached, replayed):
        [trace] = one.traces
        assert (one.error, trace.stop_condition, len(trace.calls)) == (None, "timeout", 1)
        assert "Worked." not in json.dumps(trace.model_dump())
