"""What a run and its workers tell each other. Each field is a plain value, so that it can cross processes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args


@dataclass(frozen=True)
class Ask:
    """Asks for a slot in which to play the job of this name."""

    name: str
    cell: int
    image: str = ""
    """What its sandbox is made from. A failure to get that concerns only the jobs that need it too."""
    holds_sandbox: bool = False
    slots: int = 1
    """More than one for a group, whose rollouts play side by side."""


@dataclass(frozen=True)
class Ended:
    """The job has left its slot."""

    name: str
    scored: bool = False
    lines: tuple[str, ...] = ()
    """Its records, unless it was skipped or cut off."""
    may_repeat: bool = False
    """If so, the records are held back until the run is told that they stand."""
    fatal_to: Literal["cell", "image"] | None = None
    episodes: tuple[Any, ...] = ()
    """The same as objects, which saves parsing them. Only a worker in the run's own process sends these."""
    files: tuple[tuple[str, bytes], ...] = ()
    """The path and the content of each file that its episodes attached."""


@dataclass(frozen=True)
class Spent:
    """A model call has cost this much."""

    name: str
    model: str
    tokens: int
    cost: float | None


@dataclass(frozen=True)
class OwnCalls:
    """The record of some model calls that belong to the run, and to no case."""

    line: str


@dataclass(frozen=True)
class Book:
    """Asks for a turn under a model's cap on requests, which holds over all workers."""

    ticket: int
    model: str
    per_minute: float


@dataclass(frozen=True)
class Confirm:
    """Asks whether the task of this job, which has just been played, is to be played again."""

    ticket: int
    name: str


@dataclass(frozen=True)
class Idle:
    """The worker has played all that it was given, and waits for `NextPass`."""

    ticket: int
    skipped: tuple[str, ...] = ()
    """The jobs that its driver skipped, since pytest's own reports of that may still be on their way."""


@dataclass(frozen=True)
class Done:
    """The worker will play nothing more. Only one with a taskset that has aggregates says so."""

    ticket: int


@dataclass(frozen=True)
class Aggregated:
    """The figures of a cell's aggregates."""

    cell: int
    episodes: int
    """How many were scored when it was computed."""
    computed: tuple[Any, ...]


@dataclass(frozen=True)
class Note:
    """Something to tell the user."""

    text: str
    warns: bool = False
    """A warning is repeated in the summary."""


@dataclass(frozen=True)
class SlowHooks:
    """The hooks that are running now, and have been for a while."""

    hooks: tuple[str, ...]


@dataclass(frozen=True)
class Stuck:
    """The worker's event loop is blocked for good."""

    reason: str


@dataclass(frozen=True)
class InternalError:
    traceback: str


@dataclass(frozen=True)
class Begin:
    """The first message that a worker gets."""

    local_models: dict[str, tuple[str, str]]
    measured: tuple[str, ...] = ()
    """The eval tests for which a gate answers."""
    confirmable: tuple[str, ...] = ()
    """The jobs that must ask to `Confirm`."""
    run_name: str = ""
    run_folder: str = ""


@dataclass(frozen=True)
class Grant:
    """The job has its slot."""

    name: str


@dataclass(frozen=True)
class Drop:
    """The job is not to be played."""

    name: str


@dataclass(frozen=True)
class Booked:
    """The answer to `Book`: how long to wait."""

    ticket: int
    delay: float


@dataclass(frozen=True)
class Confirmation:
    """The answer to `Confirm`."""

    ticket: int = -1
    rollouts: tuple[int, ...] = ()
    """Those to play now, if any."""
    failure: str | None = None
    """Why its item fails as an ordinary test, if it does."""
    first_fresh: int | None = None
    """As `Job.first_fresh`."""


@dataclass(frozen=True)
class NextPass:
    """Sent to every worker once all of them are idle."""

    ticket: int = -1
    names: tuple[str, ...] | None = None
    """The jobs that this worker is to ask about again, or None if no worker has any and the run is over."""


@dataclass(frozen=True)
class Records:
    """The last worker that is `Done` gets the lines of each cell that has aggregates. The others get none."""

    ticket: int
    by_cell: dict[int, list[str]]


@dataclass(frozen=True)
class WindDown:
    """Start no episode and no model call. What needs neither may finish."""


@dataclass(frozen=True)
class Stop:
    """Cancel everything."""


ToRun = (
    Ask
    | Ended
    | Spent
    | OwnCalls
    | Book
    | Confirm
    | Idle
    | Done
    | Aggregated
    | Note
    | SlowHooks
    | Stuck
    | InternalError
)
ToWorker = Begin | Grant | Drop | Booked | Confirmation | NextPass | Records | WindDown | Stop
Recipient = Callable[[ToWorker], None]
"""A worker, as its run sees it."""
_BY_NAME = {kind.__name__: kind for kind in (*get_args(ToRun), *get_args(ToWorker))}
CONFIRMING = " confirming"
"""After a job's name, it names the slot of a confirming episode."""


def encode(message: ToRun | ToWorker) -> tuple[Any, ...]:
    return type(message).__name__, *vars(message).values()


def decode(data: tuple[Any, ...]) -> Any:
    return _BY_NAME[data[0]](*data[1:])
