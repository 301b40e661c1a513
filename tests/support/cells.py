"""Summaries of cells, made from rewards alone."""

from functools import lru_cache
from statistics import fmean

from pytest_vf.config.rules import Rules
from pytest_vf.records.baseline import Baseline
from pytest_vf.records.ledger import CellLedger, Ledger
from pytest_vf.records.summary import CellSummary, TaskScores
from pytest_vf.verdict.decide import decide
from pytest_vf.verdict.pairing import digest_of


def cell_of(rewards, *, hashes=None, each=None, **fields):
    """Tasks t0, t1, ... Each has a reward or a list of them, where None is an error.

    `hashes` has those of the tasks that changed, and `each(n)` more fields of a task.
    """
    rows = [row if isinstance(row, list) else [row] for row in rewards]
    scores = {f"t{n}": scores_of("same", *row) for n, row in enumerate(rows)}
    for task, changed in (hashes or {}).items():
        scores[task] = scores_of(changed, *scores[task].rewards)
    if each:
        scores = {task: one.model_copy(update=each(n)) for n, (task, one) in enumerate(scores.items())}
    return cell_with(scores, **fields)


def cell_with(scores, **fields):
    """`fields` replace what follows from the scores."""
    rows = [one.rewards for one in scores.values()]
    every = [reward for row in rows for reward in row]
    low, high = fields.get("reward_range", (0, 1))

    def mean(errors_at):
        counted = rows
        if None in every:
            filled = ([errors_at if reward is None else reward for reward in row] for row in rows)
            counted = ([reward for reward in row if reward is not None] for row in filled)
        means = [sum(row) / len(row) for row in counted if row]
        return fmean(means) if means else None

    derived = {
        "taskset": "Tasks",
        "model": "model",
        "harness": "null",
        "runtime": "subprocess",
        "variant": None,
        "tasks": len(rows),
        "episodes": len(every),
        "solved": sum(one.solved for one in scores.values()),
        "errors": every.count(None),
        "missing": 0,
        "truncated": 0,
        "partial": False,
        "mean": (plain := mean(None)),
        "ci": None,
        "mean_range": (mean(low), mean(high)) if None in every else (plain, plain) if rows else None,
        "reward_range": (low, high),
        "pass_at": {},
        "pass_all": {},
        "metrics": {},
        "usage": None,
        "latency": None,
        "scorer": "scorer",
        "scores": scores,
    }
    return CellSummary(**derived | fields)


def judged(cells, olds=None, *, stopped_after=None, **rules):
    """The verdict on these cells under the same rules. `olds` are the cells of their baseline."""
    rules = Rules(**{"baseline": None if olds is None else "old"} | rules)
    entries = [CellLedger(**cell.cell._asdict(), rules=rules) for cell in cells]
    if stopped_after:
        entries[0].stopped_after = stopped_after
        entries[0].baseline_digest = digest_of(olds[0])
    ledger = Ledger(cells=entries, baselines={"": "old"})
    return decide(cells, ledger, {} if olds is None else {"old": Baseline(cells=olds)})


@lru_cache
def scores_of(task_hash, *rewards):
    """Shared between cells, since a simulation needs millions. Do not change one."""
    return TaskScores(hash=task_hash, rewards=rewards, solved=rewards.count(1))
