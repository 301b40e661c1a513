"""A thread that names the hooks which are slow, or which block the event loop."""

import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType

from pytest_vf.episode.context import Shared
from pytest_vf.run.protocol import Note, SlowHooks, Stuck, ToRun
from pytest_vf.timing.stalls import Heartbeat

_LOOK_EVERY = 0.1
_LOOKS_TO_BLAME = 3
_SLOW = 0.5
_VERY_SLOW = 60
_GRACE = 10
"""Nothing can interrupt code that blocks the loop. This long after its limit, the run gives up on it."""


class Watchdog:
    """Looks at the event loop on which it is made, ten times a second."""

    def __init__(self, shared: Shared, hook_timeout: float | None, send: Callable[[ToRun], None]) -> None:
        self.heartbeat = Heartbeat()
        self._shared = shared
        self._limit = hook_timeout
        self._send = send
        self._stopped = threading.Event()
        self._said: set[ToRun] = set()
        self._slow: tuple[str, ...] = ()
        self._blocker: FrameType | None = None
        self._looks = 0
        threading.Thread(target=self._watch, name="vf-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self.heartbeat.stop()

    def _watch(self) -> None:
        while not self._stopped.wait(_LOOK_EVERY):
            slow = (*self._look_at_the_loop(), *self._look_at_the_hooks())
            if slow != self._slow:
                self._slow = slow
                self._send(SlowHooks(slow))

    def _look_at_the_loop(self) -> list[str]:
        frame = self.heartbeat.blocker() if self.heartbeat.stalled_for else None
        self._looks = self._looks + 1 if frame is self._blocker else 1
        self._blocker = frame
        if frame is None or self._looks < _LOOKS_TO_BLAME:
            return []
        code = frame.f_code
        name = f"{code.co_qualname} ({Path(code.co_filename).name}:{code.co_firstlineno})"
        advice = "Make it a plain def, or move the blocking call to asyncio.to_thread."
        self._say(Note(f"{name} blocked the event loop, and so held up every episode. {advice}", warns=True))
        if self._limit and self._looks * _LOOK_EVERY > self._limit + _GRACE:
            self._say(Stuck(f"{name} did not return in {self._limit:g} s. The limit is hook_timeout."))
        return [name]

    def _look_at_the_hooks(self) -> list[str]:
        slow = []
        for clock, (hook, job) in self._shared.running_hooks.copy().items():
            if clock and clock.used > _SLOW:
                name = hook.function.__qualname__ if hook.is_method else hook.name
                slow.append(f"{name} on task {job.task.id}")
                if clock.used > _VERY_SLOW:
                    self._say(Note(f"{name} has been running for over {_VERY_SLOW} s"))
        return slow

    def _say(self, message: ToRun) -> None:
        if message not in self._said:
            self._said.add(message)
            self._send(message)
