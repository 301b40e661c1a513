"""A case's old and new rollouts, as the series of numbers that the tests compare."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from pytest_vf.records.episode import PASSED
from pytest_vf.records.summary import TaskScores

TOTAL = ""
"""The name of the series of total rewards. No reward can have it."""
ANY_SCORE = "(any score)"
"""Whether an eval test recorded any score. It shows the loss of scores whose names keep changing."""


class Series(NamedTuple):
    """One reward's scores in the baseline's rollouts of a case, and in the run's."""

    old: list[float]
    new: list[float]

    @property
    def drop(self) -> float:
        return math.fsum(self.old) / len(self.old) - math.fsum(self.new) / len(self.new)

    def mirrored(self) -> "Series":
        return Series([-value for value in self.old], [-value for value in self.new])


def series_of(
    old: TaskScores, new: TaskScores, penalties: Collection[str], errors_at: float | None = None
) -> dict[str, Series]:
    """Return the series of the total and of each named reward, turned so that lower is worse.

    A reward that an episode lacks is 0. The baseline's errors are left out. So are the run's, unless
    `errors_at` gives them a total.
    """
    old_kept = [at for at, reward in enumerate(old.rewards) if reward is not None]
    filled = [errors_at if reward is None else reward for reward in new.rewards]
    new_kept = [at for at, reward in enumerate(filled) if reward is not None]
    found = {TOTAL: Series(old.scored, [reward for reward in filled if reward is not None])}
    if old.named_rollouts is None or new.named_rollouts is None:
        return found
    names = sorted({*old.named_rollouts, *new.named_rollouts})
    for name in names:
        series = Series(_values(old, name, old_kept), _values(new, name, new_kept))
        found[name] = series.mirrored() if name in penalties else series
    if PASSED in names and len(names) > 1:
        found[ANY_SCORE] = Series(_has_a_score(old, old_kept), _has_a_score(new, new_kept))
    return found


def joined(first: TaskScores, more: TaskScores | None) -> TaskScores:
    """Return a case's own rollouts, followed by those further ones that have a score."""
    if more is None:
        return first
    kept = [at for at, reward in enumerate(more.rewards) if reward is not None]
    changes = {
        "rewards": [*first.rewards, *more.scored],
        "solved": (first.solved or 0) + (more.solved or 0),
        "named_rewards": {},
        "named_rollouts": None,
    }
    if first.named_rollouts is not None and more.named_rollouts is not None:
        changes["named_rollouts"] = {
            name: _column(first, name, range(len(first.rewards))) + _column(more, name, kept)
            for name in sorted({*first.named_rollouts, *more.named_rollouts})
        }
    return TaskScores.model_validate(vars(first) | changes)


def _column(scores: TaskScores, name: str, rollouts: Iterable[int]) -> list[float | None]:
    values = (scores.named_rollouts or {}).get(name)
    return [values[at] if values else None for at in rollouts]


def _values(scores: TaskScores, name: str, rollouts: list[int]) -> list[float]:
    return [value or 0.0 for value in _column(scores, name, rollouts)]


def _has_a_score(scores: TaskScores, rollouts: list[int]) -> list[float]:
    columns = [values for name, values in (scores.named_rollouts or {}).items() if name != PASSED]
    return [float(any(values[at] is not None for values in columns)) for at in rollouts]
