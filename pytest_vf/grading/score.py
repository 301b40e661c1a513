"""A score that says why."""

from contextvars import ContextVar
from typing import Self, SupportsFloat

LONGEST_LABEL = 200
RULES = 4
"""The version of the ready-made scorers and judges.

Raise it when one of them would grade some reply otherwise, so that gates can say so.
"""
RULES_USED: ContextVar[list[int] | None] = ContextVar("rules_used", default=None)
"""While an episode is scored, this list gets `RULES` each time that a ready-made scorer or judge is used."""


class Score(float):
    """A number with its reason, which a reward may return.

    It is true only if its value is 1.

        return vf.Score(len(reply) < 200, f"It has {len(reply)} characters.")
    """

    reason: str | None
    """Why it got this value. The record and the report show it."""
    labels: tuple[str, str] | None = None
    """From `vf.check.label`: the expected label and the predicted one."""

    def __new__(cls, value: SupportsFloat, reason: str | None = None) -> Self:
        if not isinstance(value, SupportsFloat):
            raise TypeError(f"vf.Score takes a bool or a number, and then a reason; got {value!r}")
        score = super().__new__(cls, value)
        score.reason = None if reason is None else str(reason)
        return score

    @property
    def value(self) -> float:
        """The score as a plain number."""
        return float(self)

    def __bool__(self) -> bool:
        return self.value == 1

    def __repr__(self) -> str:
        return f"Score({self.value:g}, {self.reason!r})"

    def __str__(self) -> str:
        return str(self.value)


def note_use_of_our_rules() -> None:
    """Record that the episode being scored depends on `RULES`."""
    if (used := RULES_USED.get()) is not None:
        used.append(RULES)
