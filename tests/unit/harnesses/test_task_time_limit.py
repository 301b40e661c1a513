"""A task's own time limit counts the model's time, whether a reply is live, cached or replayed."""

import asyncio
import json
import time
from dataclasses import replace

import pytest

import pytest_vf as vf
from pytest_vf.episode.context import Shared
from pytest_vf.models import remote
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


@pytest.fixture(autouse=True)
async def skipped_sleeps(model):
    """A sleep moves time forward at once. So the limits can be far longer than any delay of the machine."""
    loop = asyncio.get_running_loop()
    real_time = time.monotonic
    real_sleep = asyncio.sleep
    skipped = 0

    async def skip(seconds):
        nonlocal skipped
        for _ in range(round(seconds)):  # in steps, so that each timer rings when it is due
            skipped += 1
            await real_sleep(0)

    async def sleep(seconds):
        # The model sleeps on another loop, and the timers are on this one.
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(skip(seconds), loop))

    with pytest.MonkeyPatch.context() as patch:  # which ends before the model's server stops
        patch.setattr(time, "monotonic", lambda: real_time() + skipped)
        patch.setattr(asyncio, "sleep", sleep)
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(episodes, "Shared", lambda: replace(Shared(), cache=tmp_path))


@pytest.mark.parametrize(
    ("seconds", "limits", "expected"),
    [
        (30, {}, (0, "timeout")),
        (3000, {}, (1, "done")),
        (None, {"timeout": 50}, (1, "done")),
        (3000, {"timeout": 50}, (1, "done")),
    ],
)
async def test_only_the_tasks_limit_counts_the_models_time(model, seconds, limits, expected):
    model.latency = 80
    model.plays("Done.")
    assert await outcome(model, seconds, limits=limits) == expected


async def test_the_users_limit_holds_beside_the_tasks(model):
    model.plays(Reply(calls=[("work", {"seconds": 2000})]), "Done.")
    assert await outcome(model, 3000, limits={"timeout": 20}) == (0, "timeout")


@pytest.mark.parametrize("status", [429, 500])
async def test_failed_attempts_and_their_waits_do_not_count(model, status, monkeypatch):
    monkeypatch.setattr(remote, "_FIRST_DELAY", 30)
    model.latency = 40
    model.plays(lambda call: error(status, "Later.") if len(model.calls) < 3 else "Done.")
    assert await outcome(model, 65) == (1, "done")


async def test_the_wait_for_our_own_rate_limit_does_not_count(model, monkeypatch):
    monkeypatch.setattr(RateLimiter, "book", lambda *_: 80)
    model.plays("Done.")
    assert await outcome(model, 50, provider={"requests_per_minute": 1}) == (1, "done")


async def test_a_call_that_was_cut_is_cached_for_that_limit_alone(model, cache):
    model.latency = 80
    model.plays("Done.")
    assert await outcome(model, 30) == (0, "timeout")
    assert await outcome(model, 30, cache_mode="offline") == (0, "timeout")
    assert (await outcome(model, 3000, cache_mode="offline")).kind == "provider"
    assert await outcome(model, 3000) == (1, "done")
    assert await outcome(model, 3000, cache_mode="offline") == (1, "done")
    assert await outcome(model, 30, cache_mode="offline") == (0, "timeout")


async def test_a_stored_reply_leaves_no_more_time_for_the_work(model, cache, tmp_path):
    model.latency = 70
    model.plays(Reply(calls=[("work", {"seconds": 100})]), "Done.")
    episode = await play(Timed(), model, fixtures={"seconds": 150})
    recording = tmp_path / "recording.jsonl"
    recording.write_text("".join(as_recording(lambda: [episode], {})))
    cached = await play(Timed(), model, fixtures={"seconds": 150}, cache_mode="offline")
    replayed = await play(Timed(), f"replay:{recording}", fixtures={"seconds": 150})
    for one in (episode, cached, replayed):
        [trace] = one.traces
        assert (one.error, trace.stop_condition, len(trace.calls)) == (None, "timeout", 1)
        assert "Worked." not in json.dumps(trace.model_dump())
