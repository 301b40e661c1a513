"""What a run has spent, and whether it can afford to start another episode.

An episode that the budget cuts off is paid for and lost, so each one in flight has a share set aside.
The share shrinks towards an episode's mean cost as more of them finish.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from pytest_vf.config.settings import Config
from pytest_vf.records.episode import reaches

_DOUBT = 8
"""After n episodes of a cell have finished, the next is given 1 + 8/n times their mean."""
_BEFORE_ANY_FINISHED = 500
"""Until then, it is given this many times what the costliest episode has used so far."""


@dataclass
class _Account:
    """What one cell has used."""

    spent: float = 0
    running: int = 0
    finished: int = 0
    signs: int = 0
    """Calls and endings: until an episode has finished, each lets one more start."""


class Budget:
    """One limit, on tokens or on dollars."""

    def __init__(self, limit: float, in_dollars: bool) -> None:
        self._limit = limit
        self._in_dollars = in_dollars
        self._cells: dict[int, _Account] = defaultdict(_Account)
        self._running: dict[str, tuple[int, float]] = {}
        self._spent = 0.0
        self._costliest = 0.0
        self._has_sign = False

    @classmethod
    def all_of(cls, settings: Config) -> list["Budget"]:
        limits = ((settings.budget_tokens, False), (settings.budget_cost, True))
        return [cls(limit, in_dollars) for limit, in_dollars in limits if limit]

    @property
    def episodes_left(self) -> float:
        finished = sum(account.finished for account in self._cells.values())
        if not (self._spent and finished):
            return math.inf
        return (self._limit - self._spent) * finished / self._spent

    @property
    def reason_to_stop(self) -> str:
        if reaches(self._spent, self._limit):
            return f"The budget of {self._shown(self._limit)} is spent."
        rest = self._shown(self._limit - self._spent)
        return (
            f"The budget of {self._shown(self._limit)} is spent, but for {rest}: too little for an episode."
        )

    def can_start(self, cell: int) -> bool:
        left = self._limit - self._spent
        own = self._cells[cell]
        if not self._running:
            return not own.finished or reaches(left, own.spent / own.finished)
        if not self._has_sign or (not own.finished and own.running > own.signs):
            return False
        shares = (account.running * self._share(account) for account in self._cells.values())
        return left >= sum(shares) + self._share(own)

    def start(self, name: str, cell: int) -> None:
        self._running[name] = cell, 0
        self._cells[cell].running += 1

    def spend(self, name: str, model: str, tokens: int, cost: float | None) -> str | None:
        """Count a model call, and give the reason to stop if there is one now."""
        amount = cost if self._in_dollars else tokens
        if amount is None:
            advice = (
                "Set price.input and price.output, and price.search if the provider runs searches. "
                "If it draws images, use budget_tokens."
            )
            return f"A budget needs the cost of {model}, which is unknown. {advice}"
        self._spent += amount
        if name in self._running:
            cell, used = self._running[name]
            self._running[name] = cell, used + amount
            self._costliest = max(self._costliest, used + amount)
            self._has_sign = True
            self._cells[cell].spent += amount
            self._cells[cell].signs += 1
        return self.reason_to_stop if reaches(self._spent, self._limit) else None

    def end(self, name: str, scored: bool) -> None:
        """Release a job's share. One that broke or was skipped says nothing about what an episode costs."""
        if name not in self._running:
            return
        cell, used = self._running.pop(name)
        self._has_sign = True
        account = self._cells[cell]
        account.running -= 1
        account.signs += 1
        if scored:
            account.finished += 1
        else:
            account.spent -= used

    def _share(self, account: _Account) -> float:
        if not account.finished:
            return self._costliest * _BEFORE_ANY_FINISHED
        # With what those in flight have used, since the first to finish are the cheapest.
        return account.spent / account.finished * (1 + _DOUBT / account.finished)

    def _shown(self, amount: float) -> str:
        return f"${amount:g}" if self._in_dollars else f"{amount:,.0f} tokens"
