"""Blocking work, kept off the event loop."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_IDLE_SECONDS = 5
_RETRY_PAUSES = (0.5, 2.0)
_shared: dict[Hashable, Future[Any]] = {}
_sharing = threading.Lock()
_work: SimpleQueue[Callable[[], None]] = SimpleQueue()
_idle = 0
_counting = threading.Lock()


def start_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """Call `function` on an idle thread, or else on a new one.

    A ThreadPoolExecutor would let a hung hook block exit.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except StopIteration as error:  # an asyncio future cannot hold one
            future.set_exception(RuntimeError("StopIteration").with_traceback(error.__traceback__))
        except BaseException as error:
            future.set_exception(error)

    _work.put(partial(contextvars.copy_context().run, work))
    _count_idle(0)
    return future


def _count_idle(change: int) -> None:
    """Change the count of idle threads, and start a thread if work is waiting and none is idle.

    Each thread comes here as it takes work, and so starts the next only if more is still waiting. Thus a few
    threads do a burst of short calls, and a call that blocks holds up no other.
    """
    global _idle
    with _counting:
        _idle += change
        if _idle <= 0 and not _work.empty():
            threading.Thread(target=_serve, daemon=True).start()
            _idle += 1


def _serve() -> None:
    """Do the work that is queued, until none has come for a while."""
    while True:
        try:
            work = _work.get(timeout=_IDLE_SECONDS)
        except Empty:
            return
        finally:
            with suppress(RuntimeError):  # at the system's limit, work waits for the threads that exist
                _count_idle(-1)
        work()
        del work  # which holds the call's arguments and result
        _count_idle(+1)


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a blocking function on a thread, so that other episodes go on meanwhile."""
    return await asyncio.wrap_future(start_thread(function, *args, **kwargs))


async def once(function: Callable[..., T], *args: Hashable) -> T:
    """Like `in_thread`, but all callers with these arguments share one call and its result.

    The call is tried three times before those who wait get its error. The next caller then starts anew.
    """
    with _sharing:  # callers may be on the loops of different threads
        call = _shared.get((function, args))
        if call is None or (call.done() and call.exception() is not None):
            call = _shared[function, args] = start_thread(_with_retries, function, *args)
    result: T = await asyncio.wrap_future(call)  # a running call ignores a waiter's cancellation
    return result


def _with_retries(function: Callable[..., T], *args: Hashable) -> T:
    pauses = () if function is import_module else _RETRY_PAUSES  # an import fails the same way again
    for pause in pauses:
        with suppress(Exception):
            return function(*args)
        time.sleep(pause)
    return function(*args)
