import asyncio
import sys

import numpy as np
import pytest

import pytest_vf as vf
from support.episodes import Echo, play
from support.model_server import Reply, error


def giving(value):
    class Giving(vf.Task):
        @vf.reward
        def given(self):
            return value() if callable(value) else value

    return Giving(prompt="hello")


@pytest.mark.parametrize(
    "value", [float("nan"), float("inf"), None, "1", 1.5, -0.1, [1], lambda: 1 / 0, sys.exit]
)
async def test_a_bad_reward_is_an_error_that_keeps_the_transcript(model, value):
    episode = await play(giving(value), model)
    assert (episode.status, episode.reward, episode.error.kind) == ("error", None, "task")
    assert episode.traces[0].last_reply == "hello"


@pytest.mark.parametrize("value", [True, 1, np.True_, np.float32(1), 0.1 + 0.2 + 0.7])
async def test_every_kind_of_one_is_solved(model, value):
    assert (await play(giving(value), model)).status == "solved"


async def test_rewards_are_weighted_and_metrics_are_not_summed(model):
    class Weighted(Echo):
        @vf.reward(weight=-0.5, range=(0, 10))
        async def length(self, trace):
            return len(trace.last_reply)

        @vf.metric
        def scaled(self, factor):
            return 7 * factor

    episode = await play(Weighted(prompt="abc"), model, fixtures={"factor": 2})
    assert (episode.reward, episode.status, episode.metrics) == (-0.5, "unsolved", {"scaled": 14})


class Talker(Echo):
    async def run(self, agent):
        async with agent.chat() as chat:
            while True:
                await chat.say(self.prompt)


@pytest.mark.parametrize(("limit", "value", "turns"), [("max_turns", 3, 3), ("max_tokens", 20, 2)])
async def test_a_limit_ends_the_run_and_is_scored(model, limit, value, turns):
    episode = await play(Talker(prompt="x"), model, limits={limit: value})
    [trace] = episode.traces
    assert (episode.status, trace.stop_condition, len(model.calls), len(trace.branches)) == (
        "solved",
        limit,
        turns,
        1,
    )


async def test_a_stop_hook_is_named_in_the_trace(model):
    class Stopping(Talker):
        @vf.stop
        def twice(self, trace):
            return len(trace.calls) == 2

    [trace] = (await play(Stopping(prompt="x"), model)).traces
    assert (trace.stop_condition, len(trace.calls), trace.truncated) == ("twice", 2, False)


async def test_waiting_for_the_model_is_not_on_the_agents_clock(model):
    model.latency = 1.5
    episode = await play(Echo(prompt="x"), model, limits={"timeout": 1})
    assert (episode.status, episode.traces[0].stop_condition) == ("solved", "done")


async def test_a_task_cannot_swallow_a_fault_into_a_score(model):
    class Swallowing(Echo):
        async def run(self, agent):
            await asyncio.gather(agent.run(self), return_exceptions=True)

    model.plays(error(400))
    assert (await play(Swallowing(prompt="x"), model)).error.kind == "provider"


async def test_config_dresses_the_prompt_and_imposes_the_sampling(model):
    task = Echo(prompt="x", system_prompt="own")
    settings = {"system_prompt": "theirs", "prompt_template": "{a} {prompt}!", "sampling": {"temperature": 0}}
    episode = await play(task, model, **settings)
    messages = [{"role": "system", "content": "theirs"}, {"role": "user", "content": "{a} x!"}]
    assert model.calls[0].body == {"model": "scripted", "temperature": 0, "messages": messages}
    assert episode.task.hash == task.hash


async def test_usage_is_summed_and_unknown_usage_is_null(model):
    model.plays(Reply("x", usage=(10, 5)), Reply("x", usage=(20, 7)), Reply("x", usage=None))
    usage = (await play(Talker(prompt="x"), model, limits={"max_turns": 2})).traces[0].usage
    assert (usage.input_tokens, usage.output_tokens) == (30, 12)
    assert (await play(Echo(prompt="x"), model)).traces[0].usage is None
