"""The real scheduler and budget, on simulated episodes."""

import heapq
import random

import pytest

from pytest_vf.config.settings import Config
from pytest_vf.run.budget import Budget
from pytest_vf.run.protocol import Ask, Begin, Grant, Spent
from pytest_vf.run.scheduler import Scheduler


def simulate(episodes, budget, seed=0, concurrency=64):
    """Each episode is the tokens of its calls. Gives how many finish, the tokens, and the most in flight."""
    scheduler, draw = Scheduler(Config(budget_tokens=budget, concurrency=concurrency)), random.Random(seed)
    calls, now = [], 0
    finished = spent = peak = 0

    def call(name, turn):
        heapq.heappush(calls, (now + draw.uniform(0.5, 1.5), name, turn))

    def worker(message):
        if isinstance(message, Grant):
            call(message.name, 0)

    scheduler.attach(worker, Begin({}))
    for number in range(len(episodes)):
        scheduler.ask(worker, Ask(str(number), 0))
    while calls:
        peak = max(peak, len(calls))
        now, name, turn = heapq.heappop(calls)
        spent += (tokens := episodes[int(name)][turn])
        scheduler.spend(Spent(name, "m", tokens, None))
        if is_last := turn + 1 == len(episodes[int(name)]):
            finished += 1
        if is_last or scheduler.ending:
            scheduler.release(name, scored=is_last)
        else:
            call(name, turn + 1)
    return finished, spent, peak


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "turns", [[15] * 10, [100 * n for n in range(1, 11)], [15]], ids=["flat", "growing", "one"]
)
def test_a_budget_worth_30_of_60_episodes_finishes_nearly_30(turns, seed):
    finished, spent, _ = simulate([turns] * 60, 30 * sum(turns), seed)
    assert 27 <= finished <= 30
    assert spent <= 30 * sum(turns) + max(turns)


@pytest.mark.parametrize("seed", range(10))
def test_little_is_lost_when_episodes_differ_in_length(seed):
    draw = random.Random(seed)
    episodes = [[15] * draw.randint(1, 19) for _ in range(60)]
    finished, _, _ = simulate(episodes, sum(map(sum, episodes[:30])), seed)
    assert finished >= 24


def test_a_generous_budget_still_fills_every_slot():
    assert simulate([[15] * 10] * 200, 10**7) == (200, 30_000, 64)


def test_an_episode_that_costs_more_than_the_budget_is_the_only_one_to_start():
    assert simulate([[15] * 10] * 5, 100) == (0, 105, 1)


def test_a_broken_episode_says_nothing_about_the_cost_of_a_whole_one():
    budget = Budget(100, in_dollars=False)
    for name, tokens, scored in (("broken", 1, False), ("whole", 60, True)):
        budget.start(name, 0)
        budget.spend(name, "m", tokens, None)
        budget.end(name, scored)
    assert (budget.can_start(0), budget.can_start(1)) == (False, True)
    assert "but for 39 tokens" in budget.reason_to_stop


def test_a_cost_that_is_unknown_stops_only_a_budget_in_dollars():
    assert "price.input" in Budget(5, in_dollars=True).spend("a", "m", 1, None)
    assert Budget(5, in_dollars=False).spend("a", "m", 1, None) is None
