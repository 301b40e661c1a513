"""What a process's model calls use, for a budget that spans the run."""

from collections.abc import Callable
from dataclasses import dataclass


class Abandoned(BaseException):
    """The budget is spent. The episode is left unplayed, for a resume, and is neither scored nor an error."""


@dataclass
class Meter:
    on_call: Callable[[str, int, float | None], None] | None = None
    """Gets the model's name, the tokens, and the cost if it is known."""
    exhausted: bool = False
