"""What a worker's model calls use, for a budget that spans the run."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

SPENDER: ContextVar[str] = ContextVar("vf_spender", default="")
"""The name under which the run knows the episode that is calling."""


class Abandoned(BaseException):
    """The episode is left unplayed, as when the budget is spent. It is neither scored nor an error."""


@dataclass
class Meter:
    """Reports each call to the run, which sets `exhausted` when the budget is spent."""

    on_call: Callable[[str, str, int, float | None], None] | None = None
    """Gets the spender, the model's name, the tokens, and the cost if it is known."""
    exhausted: bool = False

    def count(self, model: str, tokens: int, cost: float | None) -> None:
        if self.on_call:
            self.on_call(SPENDER.get(), model, tokens, cost)
