"""The gates' power, false alarms and cost, in seeded simulations."""

import random

import pytest

from support.case_simulation import KINDS, Simulated, accept, app_of, simulate, worse

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("files", [1, 8])
@pytest.mark.parametrize(("drop", "power"), [(0.15, 0.9), (0.1, 0.7)])
def test_a_steady_suite_that_gets_a_little_worse_is_red(drop, power, files):
    assert simulate("steady", drop, files=files, trials=400).red >= power


@pytest.mark.parametrize("kind", KINDS)
def test_an_unchanged_suite_is_seldom_red_and_costs_little(kind):
    found = simulate(kind, trials=400)
    assert found.red <= 0.05
    assert found.episodes <= 1.35


@pytest.mark.parametrize(("cases", "rollouts"), [(10, 1), (200, 1), (10, 10)])
def test_other_sizes_keep_alpha_too(cases, rollouts):
    assert simulate("worst", cases=cases, rollouts=rollouts, trials=100).red <= 0.05


def test_twenty_accepts_leave_the_power_as_it_was():
    chance = random.Random(0)
    caught = []
    for _ in range(20):
        app = app_of("steady", 40, chance)
        first = last = accept(app)
        for _ in range(20):
            last = accept(app, last)
        changed = worse(app, 0.15, chance)
        caught += [[Simulated(changed, one).summary.fails for one in (first, last)] for _ in range(15)]
    before, after = (sum(column) / len(caught) for column in zip(*caught, strict=True))
    assert after >= max(0.9, before - 0.03)


def test_an_accepted_improvement_that_is_reverted_is_red():
    assert simulate("steady", 0.25, reverted=True, trials=100).red >= 0.98
    # A single case is accepted as better once it passes seven times in a row, as a steady one does in 97%.
    assert simulate("steady", 1, only={"t39"}, reverted=True, trials=200).red >= 0.93


@pytest.mark.parametrize(("kind", "mean"), [("steady", 0.955), ("typical", 0.9), ("flaky", 0.5)])
def test_the_drop_that_pass_names_is_caught_about_four_times_in_five(kind, mean):
    named = simulate(kind, trials=20).unseen
    assert 0.72 <= simulate(kind, named / mean, trials=200).red <= 0.92
