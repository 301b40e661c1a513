"""Verdicts on suites of eval tests, as tables. Each episode is written down, and none is played."""

from itertools import chain, cycle, repeat

import pytest

from pytest_vf.records.baseline import Baseline
from pytest_vf.records.ledger import Scope
from pytest_vf.records.summary import TaskUsage
from pytest_vf.report.verdicts import verdict_line
from support.case_simulation import Simulated, accept, as_baseline


def app(size=40, usual=True, some=0, then=None):
    """Each case gives `usual`, except that the first `some` give `then`. A list is one result for each play.

    Its last result repeats, and a tuple goes round.
    """

    def case(results):
        if isinstance(results, tuple):
            return cycle(results).__next__
        *first, last = results if isinstance(results, list) else [results]
        return chain(first, repeat(last)).__next__

    return {f"t{n}": case(then if n < some else usual) for n in range(size)}


def said(run):
    return "  ".join(verdict_line(run.summary))


HIGH = {"quality": 0.95}
CLAIMS = {"tone": 1, "claim 1": 0.6, "claim 2": 0.5}
# The app of the baseline, its rollouts, the app of the run, the run's options, and the verdict's start.
TABLE = {
    "nothing changed": ({}, 5, {}, {}, "PASS  No case broke. The mean of 40 cases was 1.000 and is 1.000."),
    "one flaky case": ({}, 5, {"some": 1, "then": [False, True]}, {}, "PASS  No case broke."),
    "one broken case": ({}, 5, {"some": 1, "then": False}, {}, "FAIL  1 case broke: t0."),
    "one broken case and one rollout": (
        *({}, 1, {"some": 1, "then": False}, {}),
        "FAIL  1 case did worse than in the baseline: t0. Telling a broken case from a flaky one needs a "
        "baseline of 5 rollouts, and this one has 1.",
    ),
    "all scores fall to 0, after one rollout": (
        *({"size": 6, "usual": HIGH}, 1, {"size": 6, "usual": {"quality": 0}}, {}),
        "FAIL  6 cases did worse",
    ),
    "four scores fall to 0, after three rollouts": (
        *({"usual": HIGH}, 3, {"usual": HIGH, "some": 4, "then": {"quality": 0}}, {}),
        "FAIL  4 cases did worse",
    ),
    "one score falls by a tenth": (
        *({"usual": {"q": 1}}, 5, {"usual": {"q": 1}, "some": 1, "then": {"q": 0.9}}, {}),
        "FAIL  1 case broke",
    ),
    "one score falls by less": (
        *({"usual": HIGH}, 5, {"usual": HIGH, "some": 1, "then": {"quality": 0.86}}, {}),
        "PASS",
    ),
    "all scores fall by less": (
        *({"usual": HIGH}, 5, {"usual": {"quality": 0.86}}, {}),
        "FAIL  The suite got worse: over 40 cases with 1 rollout each, the mean went from 0.950 to 0.860.",
    ),
    "all scores fall by less than the margin": ({"usual": HIGH}, 5, {"usual": {"quality": 0.94}}, {}, "PASS"),
    "the same, in eight files": (
        *({"usual": HIGH}, 5, {"usual": {"quality": 0.86}}, {"files": 8}),
        "FAIL  The suite got worse: over 40 cases",
    ),
    "the claims are gone": ({"usual": CLAIMS}, 5, {"usual": {"tone": 1}}, {}, "FAIL  40 cases broke"),
    "every score is gone": ({"usual": {"claim": 0.7}}, 5, {"usual": {}}, {}, "FAIL  40 cases broke"),
    "claims with ever new names are gone": (
        *({"usual": tuple({f"claim {n}": 0.7} for n in range(5))}, 5, {"usual": {}}, {}),
        "FAIL  40 cases broke",
    ),
    "one reward makes up for another": (
        {"usual": {"safe": 1, "tone": 0.5}},
        5,
        {"usual": {"safe": 1, "tone": 0.5}, "some": 1, "then": {"safe": 0.6, "tone": 1}},
        {},
        "FAIL  1 case broke",
    ),
    "the same, a little and in all cases": (
        *({"usual": {"safe": 1, "tone": 0.5}}, 5, {"usual": {"safe": 0.95, "tone": 0.6}}, {}),
        "FAIL  The suite got worse: over 40 cases with 1 rollout each, safe went from 1.000 to 0.950.",
    ),
    "a new reward": ({"usual": {"a": 1}}, 5, {"usual": {"a": 1, "b": 1}}, {}, "PASS"),
    "eight of 22 fall to a half": (
        *({"size": 22}, 5, {"size": 22, "some": 8, "then": (False, True)}, {}),
        "FAIL  The suite got worse",
    ),
    "the same, with ten rollouts": (
        *({"size": 22}, 5, {"size": 22, "some": 8, "then": (False, True)}, {"rollouts": 10}),
        "FAIL  The suite got worse: over 22 cases with 10 rollouts each, the mean went from 1.000 to 0.818.",
    ),
    "one case fails more often than chance explains": (
        *({}, 20, {"some": 1, "then": (False, False, True)}, {"rollouts": 21}),
        "FAIL  1 case broke",
    ),
    "doubt that more rollouts clear": ({}, 5, {"some": 2, "then": [False, True]}, {}, "PASS"),
    "doubt that more rollouts confirm": (
        *({}, 5, {"some": 2, "then": (False, True)} | {"usual": [True, True, True, False]}, {}),
        "FAIL  The suite got worse: over 40 cases with 4 rollouts each",
    ),
    "doubt that remains": (
        *({"size": 10}, 5, {"size": 10, "some": 2, "then": (False, True)}, {}),
        "INCONCLUSIVE  The suite may have got worse: over 10 cases with 4 rollouts each",
    ),
    "doubt that remains, and may not": (
        *(
            {"size": 10},
            5,
            {"size": 10, "some": 2, "then": (False, True)},
            {"gate": {"inconclusive": "fail"}},
        ),
        "FAIL  The suite may have got worse",
    ),
    "doubt that cannot be played out": (
        *({"size": 4, "usual": HIGH}, 5, {"size": 4, "usual": HIGH, "some": 2, "then": {"quality": 0.87}}),
        {"plays_on": False},
        "INCONCLUSIVE  The suite may have got worse",
    ),
    "an edited case that broke, under a floor": (
        *({}, 5, {"some": 1, "then": False}, {"min_reward": 0.9, "each": {"t0": {"hash": "other"}}}),
        "FAIL  1 case broke: t0. 1 edited since the baseline: t0.",
    ),
    "a case is gone": ({"size": 41}, 5, {}, {}, "FAIL  The run lacks 1 case of the baseline: t40."),
    "a case is gone, and cases are not confirmed": (
        *({"size": 41}, 5, {}, {"confirm": False}),
        "FAIL  The run lacks 1 case",
    ),
    "xfail is new": (
        *({}, 5, {"some": 1, "then": False}, {"each": {"t0": {"xfail": True}}}),
        "FAIL  xfail is new on 1 case: t0.",
    ),
    "a new case passes": ({}, 5, {"size": 41}, {}, "PASS"),
    "a new case fails, under a floor": (
        *({"size": 39}, 5, {"usual": False, "some": 39, "then": True}, {"min_reward": 0.5}),
        "FAIL  1 new case failed: t39.",
    ),
    "a case that always failed": ({"some": 1, "then": False}, 5, {"some": 1, "then": False}, {}, "PASS"),
    "an error": ({}, 5, {"some": 1, "then": None}, {}, "FAIL  1 episode ended in an error."),
    "errors that are tolerated count at their worst": (
        *({}, 5, {"some": 4, "then": None}, {"gate": {"max_error_rate": 0.1}}),
        "FAIL  The suite got worse",
    ),
}


@pytest.mark.parametrize(("before", "rollouts", "after", "options", "start"), TABLE.values(), ids=list(TABLE))
def test_the_verdict(before, rollouts, after, options, start):
    baseline = as_baseline(app(**before), rollouts, files=options.get("files", 1))
    run = Simulated(app(**after), baseline, **options)
    assert said(run).startswith(start)
    assert run.summary.fails == start.startswith("FAIL")


@pytest.mark.parametrize(
    ("rollouts", "most", "then", "plays"),
    [(1, 20, False, 5), (4, 20, {"quality": 0}, 5), (5, 6, {"quality": 0}, 7), (5, 20, False, 7)],
)
def test_how_often_a_suspect_is_played(rollouts, most, then, plays):
    baseline = as_baseline(app(usual=HIGH), rollouts)
    run = Simulated(app(usual=HIGH, some=1, then=then), baseline, gate={"max_confirmations": most})
    assert run.summary.fails
    assert run.cost * 40 == pytest.approx(39 + plays)


def test_confirming_episodes_serve_as_the_suites_rollouts():
    run = Simulated(app(some=2, then=[False, True]), as_baseline(app(), 5))
    assert [len(run.episodes[task, "confirming"]) for task in ("t0", "t2")] == [3, 3]


def test_max_confirmations_also_limits_the_suites_rollouts():
    run = Simulated(app(some=2, then=[False, True]), as_baseline(app(), 5), gate={"max_confirmations": 1})
    assert (run.cost, said(run).split()[0]) == (2, "INCONCLUSIVE")


def test_the_suite_is_not_played_again_once_a_case_has_broken():
    broken = app(some=2, then=False)
    run = Simulated(broken, as_baseline(app(), 5))
    assert {task for task, kind in run.episodes if kind == "confirming"} == {"t0", "t1"}


def with_usage(cell, **fields):
    cell.task_usage = {task: TaskUsage(seconds=[1], **fields) for task in cell.scores}


@pytest.mark.parametrize(
    ("before", "after", "sentence"),
    [
        ({"models": {"a": 1}}, {"models": {"b": 1}}, "The baseline's model is a, and this run's is b."),
        (
            {"models": {"a": 1, "b": 1}},
            {"models": {"a": 1}},
            "The baseline's model is a, b, and this run's is a.",
        ),
        ({"judges": ["a"]}, {"judges": ["b"]}, "FAIL  The run is incomplete"),
    ],
)
def test_another_model_is_named_and_another_judge_refuses(before, after, sentence):
    baseline = as_baseline(app(), 5)
    run = Simulated(app(), baseline)
    with_usage(baseline.cells[0], **before)
    with_usage(run.cells[0], **after)
    assert sentence in said(run)


@pytest.mark.parametrize(("cached", "start"), [(True, "PASS  No case broke. Nothing"), (False, "FAIL")])
def test_a_run_that_repeats_an_unlucky_first_rollout_from_the_cache_passes(cached, start):
    unlucky = {"usual": [{"quality": 0.5}, {"quality": 1}]}
    run = Simulated(app(**unlucky), as_baseline(app(**unlucky), 5), plays_on=False)
    with_usage(run.cells[0], cached=cached)
    assert said(run).startswith(start)


def test_a_penalty_is_worse_when_it_rises():
    baseline = as_baseline(app(usual={"rude": 0.5, "tone": 0.5}), 5)
    baseline.cells[0].penalties = ["rude"]
    assert not Simulated(app(usual={"rude": 0.2, "tone": 0.8}), baseline).summary.fails
    assert Simulated(app(usual={"rude": 0.8, "tone": 0.5}), baseline).summary.fails


@pytest.mark.parametrize(
    ("paths", "is_excused"),
    [(["."], False), (["test_0.py"], False), (["test_0.py::t0"], True), (["test_0.py::t1"], False)],
)
def test_only_a_path_that_does_not_reach_a_gone_case_excuses_it(paths, is_excused):
    each = {task: {"file": "test_0.py"} for task in ("t0", "t1")}
    run = Simulated(app(1), as_baseline(app(2), 5, each=each), each=each)
    run.ledger.scope = Scope(paths=paths)
    assert run.summary.fails != is_excused


def test_a_new_file_of_passing_cases_is_green_unless_nothing_else_pairs():
    baseline = as_baseline({"t0": lambda: True}, 5)
    assert said(Simulated(app(2), baseline, files=2)).startswith("PASS")
    assert said(Simulated(app(2), Baseline())).startswith("FAIL  The run is incomplete")


def rollouts_of(baseline, task="t0"):
    return baseline.cells[0].scores[task].rewards


def test_accept_keeps_a_flaky_case_and_replaces_a_broken_one_with_fresh_rollouts():
    first = accept(app())
    assert rollouts_of(first) == [1] * 5
    assert accept(app(some=1, then=[False, True]), first) == first
    # The seven failures that confirm it do not go into the baseline.
    second = accept(app(some=1, then=[*[False] * 7, True, False]), first)
    assert (rollouts_of(second), rollouts_of(second, "t1")) == ([1, 0, 0, 0, 0], [1] * 5)
    assert rollouts_of(accept(app(), second)) == [1] * 5


@pytest.mark.parametrize("quality", [0.86, 1])
def test_accept_replaces_every_case_if_the_suite_changed_either_way(quality):
    changed = accept(app(usual={"quality": quality}), accept(app(usual=HIGH)))
    assert {tuple(scores.rewards) for scores in changed.cells[0].scores.values()} == {(quality,) * 5}


def test_accept_stores_more_rollouts_where_many_rewards_need_them():
    many = {f"score {n}": 1 for n in range(12)}
    baseline = accept(app(usual=many))
    assert len(rollouts_of(baseline)) == 6
    assert said(Simulated(app(usual=many, some=1, then=many | {"score 3": 0}), baseline)).startswith(
        "FAIL  1 case broke"
    )
