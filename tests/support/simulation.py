"""Seeded pairs of simulated models, judged by the gate itself."""

from collections import Counter

import numpy as np

from pytest_vf.config.rules import Rules
from pytest_vf.verdict.cell import early_alpha
from pytest_vf.verdict.early import EarlyTest
from pytest_vf.verdict.pairing import comparable
from support.cells import cell_of, judged


def verdicts(tasks, rollouts, *, continuous=False, drop=0.0, early=False, trials=1000):
    """The share of each verdict. Tasks' pass rates come from Beta(1.6, 0.4), whose mean is 0.8."""
    random = np.random.default_rng([tasks, rollouts, continuous])
    rates = random.beta(1.6, 0.4, (trials, tasks, 1)).clip(1e-6, 1 - 1e-6)

    def rewards(means):
        shape = (trials, tasks, rollouts)
        drawn = random.beta(4 * means, 4 * (1 - means), shape) if continuous else random.random(shape) < means
        return (trial.tolist() for trial in drawn.astype(float))

    pairs = zip(rewards(rates * (1 - drop / 0.8)), rewards(rates), strict=True)
    counts = Counter(played(new, cell_of(old), early_stop=early)[0].verdict for new, old in pairs)
    return {name: counts[name] / trials for name in ("regressed", "pass", "inconclusive", "incomplete")}


def played(rows, old, **keys):
    """The gates of a run under these rules. `rows` has the rewards of the baseline's tasks, in order."""
    rules = Rules(baseline="old", **keys)
    if rules.early_stop:
        by_task = dict(zip(old.scores, rows, strict=True))
        planned = [task for task, row in by_task.items() for _ in row]
        before = comparable(old, dict.fromkeys(by_task, "same"), allow_changed=False)
        test = EarlyTest(planned, before, rules, (old.reward_range, 1), early_alpha(rules, cells=1))
        for done, (task, row) in enumerate(by_task.items(), 1):
            for reward in row:
                test.add(task, reward)
            if test.decided:
                cell = cell_of(rows[:done], missing=sum(map(len, rows[done:])))
                return judged([cell], [old], stopped_after=list(test.by_task), **keys).gates
    return judged([cell_of(rows)], [old], **keys).gates
