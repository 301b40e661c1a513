"""Which episode a call belongs to. A context variable says so, and follows tasks, threads and pools."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any, NamedTuple


class Owner(NamedTuple):
    """Whom the running code works for."""

    capture: Any
    """A `Capture`, or None for code that is known to be no app's."""
    thread: threading.Thread | None = None
    """The thread that has inherited this owner, if any. It might go on to work for other episodes."""


NO_APP = Owner(None)
FIXTURE_TASK = "vf-fixture"
"""The name of a task that holds a fixture, and so may outlive the episode in which it made a call."""
OWNER: ContextVar[Owner | None] = ContextVar("vf_owner", default=None)
Patch = tuple[Any, str, Callable[[Any], Any]]
"""A class or a module, the name of a function in it, and what wraps that."""


def _thread_start(original: Any) -> Any:
    """Make a new thread inherit the owner of the code that starts it."""

    @wraps(original)
    def start(thread: Any) -> None:
        owner = OWNER.get()
        if owner and owner.capture:
            run = thread.run

            def run_for_the_owner() -> None:
                OWNER.set(Owner(owner.capture, thread))
                run()

            thread.run = run_for_the_owner
        original(thread)

    return start


def _pool_submit(original: Any) -> Any:
    """Make each piece of a pool's work belong to the owner of the code that submits it."""

    @wraps(original)
    def submit(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner = OWNER.get()
        if owner is None and threading.current_thread() is threading.main_thread():
            owner = NO_APP

        def work() -> Any:
            token = OWNER.set(owner)
            try:
                return function(*args, **kwargs)
            finally:
                OWNER.reset(token)

        context = copy_context()
        context.run(OWNER.set, None)  # a thread that the pool starts now will work for others too
        return context.run(original, pool, work)

    return submit


PATCHES: list[Patch] = [
    (threading.Thread, "start", _thread_start),
    (ThreadPoolExecutor, "submit", _pool_submit),
]
