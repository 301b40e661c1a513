"""The controller's side of the talk with the windows: which episode may start, and when all must end."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable

from pytest_vf.config.settings import Config, default_sandboxes
from pytest_vf.models.throttle import Timetable
from pytest_vf.plugin.xdist.bridge import Message, Recipient
from pytest_vf.run.budget import Budget
from pytest_vf.run.plan import Plan
from pytest_vf.run.slots import Need, Slots


class Scheduler:
    def __init__(self, plan: Plan, settings: Config, on_note: Callable[[str], None]) -> None:
        self.finished = set(plan.done)
        self.suspects: set[str] = set()
        """Episodes that may be what kills their worker."""
        self.stop_reason: str | None = None
        self._plan, self._on_note = plan, on_note
        self._slots: Slots[Recipient] = Slots(settings.concurrency, settings.sandboxes or default_sandboxes())
        self._budget, self._timetable = Budget(settings), Timetable()
        self._lock = threading.RLock()  # workers' messages arrive on execnet's threads
        self._windows: list[Recipient] = []
        self._ended_cells: set[int] = set()
        self._last_word: Message | None = None
        # An early test takes tasks in order. Unless they start so, it waits on one worker's chunk.
        self._lines: dict[str, deque[str]] = defaultdict(deque)
        self._out_of_turn: dict[str, Recipient] = {}
        for nodeid, episode in plan.items.items():
            if plan.cells[episode.cell].rules.early_stop:
                self._lines[plan.cells[episode.cell].taskset].append(nodeid)

    @property
    def has_unfinished(self) -> bool:
        episodes = self._plan.items.items()
        return any(name not in self.finished and e.cell not in self._ended_cells for name, e in episodes)

    def welcome(self, window: Recipient, local_models: dict[str, tuple[str, str]]) -> None:
        with self._lock:
            self._windows.append(window)
            window(self._last_word or ("begin", local_models))

    def receive(self, window: Recipient, message: Message) -> None:
        with self._lock:
            match message:
                case ("ask", nodeid) if nodeid not in self.finished:
                    if self._lines.get(self._plan.cells[self._plan.items[nodeid].cell].taskset):
                        self._out_of_turn[nodeid] = window
                    else:
                        self._queue(nodeid, window)
                    self._grant()
                case ("spent", (model, tokens, cost)) if not self._last_word:
                    if reason := self._budget.spend(model, tokens, cost):
                        self._tell_all(("wind_down", None), reason)
                case ("book", (ticket, model, per_minute)):
                    window(("booked", (ticket, self._timetable.book(model, per_minute))))
                case ("note", text):
                    self._on_note(text)

    def release(self, nodeid: str) -> None:
        with self._lock:
            self.finished.add(nodeid)
            self._slots.release(nodeid)
            self._grant()

    def evict(self, window: Recipient) -> tuple[list[str], list[str]]:
        """Take back a dead worker's episodes: those that it was running, and those that waited."""
        with self._lock:
            self._lines.clear()  # they are requeued out of order, so no turn can be waited for
            while self._out_of_turn:
                self._queue(nodeid := next(iter(self._out_of_turn)), self._out_of_turn.pop(nodeid))
            held = self._slots.evict(window)
            self._grant()
        running, waiting = ([nodeid for nodeid in ids if nodeid not in self.finished] for ids in held)
        return running, waiting

    def end_cell(self, number: int) -> None:
        self._ended_cells.add(number)
        if len(self._ended_cells) == len(self._plan.cells):
            self.stop()

    def stop(self, reason: str | None = None) -> None:
        if self._last_word != ("stop", None):
            self._tell_all(("stop", None), reason)

    def _tell_all(self, message: Message, reason: str | None) -> None:
        with self._lock:
            self._last_word, self.stop_reason = message, self.stop_reason or reason
            for window in self._windows:
                window(message)

    def _queue(self, nodeid: str, window: Recipient) -> None:
        need = Need.SANDBOX if self._plan.items[nodeid].holds_sandbox else Need.PLAIN
        self._slots.ask(nodeid, window, Need.ALONE if nodeid in self.suspects else need)

    def _grant(self) -> None:
        for line in self._lines.values():
            while line and (line[0] in self._out_of_turn or line[0] in self.finished):
                window = self._out_of_turn.pop(nodeid := line.popleft(), None)
                if window and nodeid not in self.finished:
                    self._queue(nodeid, window)
        for nodeid, window in () if self._last_word else self._slots.grants():
            if self._plan.items[nodeid].cell in self._ended_cells:
                self._slots.release(nodeid)
                window(("drop", nodeid))
            else:
                window(("grant", nodeid))
