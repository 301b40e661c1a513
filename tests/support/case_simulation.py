"""Suites of eval tests that exist only as numbers, played, judged and accepted by the product's own code.

An app is a dict of functions, one for each case. Each gives an episode: True or False for a test that only
asserts, a dict of scores for one that passes with those, or None for an error.
"""

import math
import random
from functools import partial
from statistics import fmean
from typing import NamedTuple

from pytest_vf.config.rules import Rules
from pytest_vf.records.baseline import Baseline
from pytest_vf.records.ledger import CellLedger, Ledger
from pytest_vf.records.summary import TaskScores
from pytest_vf.verdict.accepting import accepted, chosen_by_the_gates
from pytest_vf.verdict.cell import gated_cells
from pytest_vf.verdict.decide import decide
from pytest_vf.verdict.further import Played, for_a_case, for_the_suites
from support.cells import cell_with

BASELINE = "baseline.json"


class Simulated:
    """One run, with every further episode that it asks for. `each` has more fields of some cases."""

    def __init__(
        self, app, baseline, *, rollouts=1, files=1, accept=False, plays_on=True, each=None, **rules
    ):
        self.app, self.baselines, self.each = app, {BASELINE: baseline}, each or {}
        self.episodes = {}
        rules = Rules(**{"baseline": BASELINE, "confirm": True} | rules)
        self.cells = []
        for file in range(files):
            own = {task: self._play(task, "own", rollouts) for task in list(app)[file::files]}
            self.cells.append(cell_with(own, taskset=f"test_{file}.py", harness="pytest"))
        entries = [CellLedger(**cell.cell._asdict(), rules=rules, tasks=cell.tasks) for cell in self.cells]
        self.ledger = Ledger(cells=entries, baselines={"": BASELINE}, accepting=accept)
        if plays_on:
            self._confirm()

    @property
    def gated(self):
        return gated_cells(self.cells, self.ledger, self.baselines)

    @property
    def summary(self):
        return decide(self.cells, self.ledger, self.baselines)

    @property
    def cost(self):
        """Episodes for each case."""
        return sum(map(len, self.episodes.values())) / len(self.app)

    def accepted(self):
        taken = {gated: chosen_by_the_gates(gated, self.ledger) for gated in self.gated}
        return accepted(self.baselines[BASELINE], taken, self.cells, self.ledger)

    def _confirm(self):
        cells = {gated.cell.cell: gated for gated in self.gated}
        for gated in cells.values():
            for task in gated.cell.scores if self.ledger.accepting else gated.paired:
                while self._fill(gated, task, for_a_case(gated, task, Played.of(gated, task), self.ledger)):
                    pass
        while orders := for_the_suites(self.gated, self.ledger):
            for (cell, task), order in orders.items():
                self._fill(cells[cell], task, order)

    def _fill(self, gated, task, order):
        lacking = order.rollouts - Played.of(gated, task).count(order.fresh) if order else 0
        if lacking > 0:
            kind = "fresh" if order.fresh else "confirming"
            getattr(gated.cell, kind)[task] = self._play(task, kind, lacking)
        return lacking > 0

    def _play(self, task, kind, rollouts):
        episodes = self.episodes.setdefault((task, kind), [])
        episodes += [self.app[task]() for _ in range(rollouts)]
        return scores_from(episodes, **self.each.get(task, {}))


def scores_from(episodes, **fields):
    named = [_named(episode) for episode in episodes]
    return TaskScores(
        **{"hash": "same"} | fields,
        rewards=[_total(episode) for episode in episodes],
        solved=sum(episode not in (False, None) for episode in episodes),
        named_rollouts={name: [one.get(name) for one in named] for name in sorted(set().union(*named))},
    )


def _named(episode):
    if isinstance(episode, dict):
        return {"passed": 1.0, **episode}
    return {} if episode is None else {"passed": float(episode)}


def _total(episode):
    if isinstance(episode, dict):
        return math.fsum(episode.values()) / len(episode) if episode else 1.0
    return None if episode is None else float(episode)


def accept(app, baseline=None, **options):
    """What `pytest --vf-accept` makes of this baseline."""
    return Simulated(app, baseline or Baseline(), accept=True, **options).accepted()


def as_baseline(app, rollouts, **options):
    """What `vf accept` makes of a first run."""
    return Baseline(cells=Simulated(app, Baseline(), rollouts=rollouts, plays_on=False, **options).cells)


def _judge(chance, usual, noise):
    return round(min(1, max(0, chance.gauss(usual, noise))), 2)


def _case_of(kind, number, cases, chance):
    """One case of a suite of this kind, as it is before any change."""
    rate = chance.betavariate(3.6, 0.4)
    usual = chance.uniform(0.6, 0.95)
    steady = 0.6 if number < cases // 10 else 0.995

    def several():
        scores = {"tone": _judge(chance, usual, 0.1), "short": float(chance.random() < 0.97)}
        return chance.random() < steady and scores | {"cited": float(chance.random() < rate)}

    def sometimes():
        return {"tone": _judge(chance, usual, 0.1)} | ({"tool": 0.9} if chance.random() < 0.5 else {})

    def claims():
        return {
            f"claim {chance.random()}": float(chance.random() < rate) for _ in range(chance.randint(1, 3))
        }

    return {
        "steady": lambda: chance.random() < steady,
        "typical": lambda: chance.random() < rate,
        "flaky": lambda: chance.random() < 0.5,
        # This is the rate at which an unchanged case is most often called broken.
        "worst": lambda: chance.random() < 0.42,
        "noisy judge": lambda: {"tone": _judge(chance, usual, 0.15)},
        "several rewards": several,
        "sometimes recorded": sometimes,
        "changing names": claims,
    }[kind]


KINDS = ("steady", "typical", "flaky", "worst", "noisy judge", "several rewards", "sometimes recorded")
KINDS += ("changing names",)


def app_of(kind, cases, chance):
    return {f"t{number}": _case_of(kind, number, cases, chance) for number in range(cases)}


def worse(app, share, chance, only=None):
    """The app with this share of its episodes failing, in every case or `only` in some."""

    def play(case):
        return chance.random() >= share and case()

    return {task: partial(play, case) if only is None or task in only else case for task, case in app.items()}


class Found(NamedTuple):
    red: float
    inconclusive: float
    episodes: float
    """For each case."""
    unseen: float | None
    """The mean size of the drop that a green run says could go unseen."""


def simulate(
    kind="steady", drop=0.0, *, cases=40, only=None, accepts=1, reverted=False, trials=300, **options
):
    """Accept a suite, make it worse by `drop`, and run it against that baseline.

    With `reverted`, the worse app is accepted first and the better one second.
    """
    chance = random.Random(f"{kind} {cases} {drop}")
    outcomes = []
    for _ in range(trials):
        app = app_of(kind, cases, chance)
        changed = worse(app, drop, chance, only)
        baseline = accept(changed, **options) if reverted else None
        for _ in range(accepts):
            baseline = accept(app, baseline, **options)
        run = Simulated(changed, baseline, **options)
        summary = run.summary
        [suite] = [gate for gate in summary.gates if gate.kind == "suite"]
        outcomes.append(
            (summary.fails, not summary.fails and suite.verdict != "pass", run.cost, suite.detectable)
        )
    *columns, drops = zip(*outcomes, strict=True)
    return Found(*map(fmean, columns), None if None in drops else fmean(drops))
