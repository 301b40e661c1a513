"""Blocking work, kept off the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_shared: dict[Hashable, Future[Any]] = {}


def start_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """Call `function` on a thread of its own.

    A pool would queue one episode behind another's slow hook, and a hung hook would block exit.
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

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return future


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await asyncio.wrap_future(start_thread(function, *args, **kwargs))


async def once(function: Callable[..., T], *args: Hashable) -> T:
    """Like `in_thread`, but all callers with these arguments share one call, and its result or error."""
    if (function, args) not in _shared:
        _shared[function, args] = start_thread(function, *args)
    result: T = await asyncio.wrap_future(_shared[function, args])
    return result
