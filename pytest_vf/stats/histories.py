"""Each case's results over many runs, and how steady they are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import pairwise, takewhile
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, Self

from pytest_vf.records.episode import Cell, reaches
from pytest_vf.records.summary import CellSummary

Outcome = Literal["passed", "failed", "mixed", "error"]


class Result(NamedTuple):
    """How one case did in one run."""

    outcome: Outcome
    reward: float | None
    solved: int
    scored: int
    errors: int
    is_reused: bool
    """Whether every reply came from the cache or from a recording."""

    @classmethod
    def of(cls, cell: CellSummary, case: str) -> Self:
        task = cell.scores[case]
        scored = task.scored
        solved = task.solved
        if solved is None:
            target = cell.reward_range[1] if cell.solved_at is None else cell.solved_at
            solved = sum(reaches(reward, target) for reward in scored)
        outcome: Outcome
        if not scored:
            outcome = "error"
        elif solved == len(scored):
            outcome = "passed"
        else:
            outcome = "mixed" if solved else "failed"
        reward = fmean(scored) if scored else None
        is_cached = case in cell.task_usage and cell.task_usage[case].cached
        is_reused = is_cached or cell.model.startswith("replay:")
        return cls(outcome, reward, solved, len(scored), len(task.rewards) - len(scored), is_reused)

    @property
    def has_failed(self) -> bool:
        return self.solved < self.scored


@dataclass(frozen=True)
class PastRun:
    """What one stored run says about one cell."""

    path: Path
    started: datetime
    commit: str | None
    """Shortened, and with a `+` if tracked files had been edited."""
    is_whole: bool
    mean: float | None
    cost: float | None
    """That of the model under test, for each episode."""
    latency: float | None
    results: dict[str, Result]


class CaseHistory:
    """One case over a cell's runs, which it knows by their positions, the oldest first."""

    def __init__(self, name: str, results: dict[int, Result]) -> None:
        self.name = name
        self.results = results
        self.repeats: set[int] = set()
        """The runs that gave the last result again from reused replies, which is no new evidence."""
        self.counted: dict[int, Result] = {}
        last = None
        for at, result in results.items():
            if not result.scored:
                continue
            if result.is_reused and last == (result.outcome, result.reward):
                self.repeats.add(at)
            else:
                self.counted[at] = result
            last = (result.outcome, result.reward)
        self.failures = [at for at, result in self.counted.items() if result.has_failed]
        self.errors = sum(result.errors for result in results.values())

    @property
    def flips(self) -> int:
        """How often it went between passing and failing, from one run to the next or within one."""
        results = self.counted.values()
        between = sum(old.has_failed != new.has_failed for old, new in pairwise(results))
        return between + sum(result.outcome == "mixed" for result in results)

    @property
    def failing_since(self) -> int | None:
        """The first of the runs in which it has failed ever since, unless its latest result is a pass."""
        streak = list(takewhile(lambda at: self.counted[at].has_failed, reversed(self.counted)))
        return streak[-1] if streak else None

    @property
    def always_passed(self) -> bool:
        return not (self.failures or self.errors)


@dataclass
class CellHistory:
    """The runs of one cell, the oldest first."""

    cell: Cell
    runs: Sequence[PastRun]
    earlier: int
    """How many runs came before these, and were not read."""

    @cached_property
    def cases(self) -> list[CaseHistory]:
        """Every case, the least steady first."""
        results: dict[str, dict[int, Result]] = defaultdict(dict)
        for at, run in enumerate(self.runs):
            for name, result in run.results.items():
                results[name][at] = result
        cases = (CaseHistory(name, own) for name, own in results.items())
        return sorted(cases, key=lambda case: (-case.flips, -len(case.failures), -case.errors, case.name))
