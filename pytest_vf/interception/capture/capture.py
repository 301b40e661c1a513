"""Brings the model calls that an app makes with its own HTTP clients into the pipeline of their episode.

Say that the eval tests A and B overlap, and each calls `OpenAI().chat.completions.create(...)` in a pool:

1. Each has a `Capture`. While any is open, `patching.py` keeps the `send` method of each HTTP library
   wrapped, with the wrappers of `clients.py`.
2. A's body runs inside `capture.applied()`, which sets the context variable `OWNER`. `attribution.py` carries
   that into the pool's thread, so the wrapper knows that the request is A's and not B's.
3. `recognition.py` reads the request as a model call. Any other traffic passes untouched.
4. `Capture._take` decides who answers it:

       the run names a model, or changes the request   `Served`: the pipeline fetches the reply
       the cache has the reply                         a `Reply`, at once
       neither                                         `Observed`: the app sends it, and we read along

   In each case the call is an exchange of A's pipeline, and the app gets its own library's kind of response.

A call on a thread that has no owner could be A's or B's. It makes both errors, since a guess could give a
wrong score. If only one episode can be playing, every call is that one's.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pytest_vf.config import secrets
from pytest_vf.errors import Fault, Stopped
from pytest_vf.interception.cache.entry_files import EMBEDDINGS
from pytest_vf.interception.cache.episode_cache import Sent
from pytest_vf.interception.capture.attribution import FIXTURE_TASK, OWNER, Owner
from pytest_vf.interception.capture.clients import Handling
from pytest_vf.interception.capture.observed import Observed
from pytest_vf.interception.capture.patching import Patches
from pytest_vf.interception.capture.recognition import AppCall, recognize
from pytest_vf.interception.capture.served import Reply, Served, from_cache, refusal
from pytest_vf.interception.pipeline import Pipeline

_GRACE_SECONDS = 0.2
_ADVICE = (
    "Make the call in a task or a thread that the episode starts, or through a ThreadPoolExecutor. "
    "Or play one episode at a time: overlap=False for a test, and --vf-concurrency=1 for a harness."
)


class Capture:
    """Takes an app's model calls for one pipeline, until it is closed.

    Make it on the episode's event loop. Its methods are called on the app's threads.
    """

    _open: ClassVar[list["Capture"]] = []

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        is_alone: bool,
        endpoint: tuple[str, str] | None = None,
        lets_calls_out: bool = True,
    ) -> None:
        """Pass `is_alone` if no other episode can be playing in this process.

        `endpoint` is the origin and key of our server, for an app that was told to call that. Its other calls
        are then left alone. Without `lets_calls_out`, the pipeline answers every call, and one that we cannot
        read is a fault.
        """
        self.pipeline = pipeline
        self.context = copy_context()
        self.faults: dict[bytes, Fault] = {}
        """The provider's errors that no retry has made good yet, by the body of their request."""
        self.unfinished: set[Observed | Served] = set()
        self.lets_calls_out = lets_calls_out
        self._is_alone = is_alone
        self._endpoint = endpoint
        self._loop_thread = threading.current_thread()
        self._callers: set[threading.Thread | asyncio.Task[Any]] = set()
        self._open.append(self)
        _PATCHES.acquire()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Own the calls that are made in this block, and in the tasks and threads that start there."""
        token = OWNER.set(Owner(self))
        try:
            yield
        finally:
            OWNER.reset(token)

    def fault(self) -> Fault | None:
        """Give a provider's error that still stands, even if the app has swallowed it."""
        for call in list(self.unfinished):
            if isinstance(call, Observed):
                call.note_failure()
        faults = list(self.faults.values())
        return faults[0] if faults else None

    def check_callers(self) -> None:
        """End the pipeline with a fault if a thread or a task that made calls is still running.

        Call this once the app has returned. It may wait a moment, so keep it off the app's event loop.
        """
        deadline = time.monotonic() + _GRACE_SECONDS
        while self.running_caller() and time.monotonic() < deadline:
            time.sleep(_GRACE_SECONDS / 20)
        if caller := self.running_caller():
            problem = f"{caller} made model calls and outlived its episode, so they may be other episodes'."
            self.pipeline.end(Fault("harness", f"{problem} {_ADVICE}"))

    def running_caller(self, but: object = None) -> str | None:
        """Name a thread or a task, other than `but`, that made calls and could go on to serve others."""
        self._callers.discard(but)
        if self._is_alone:
            return None
        for caller in list(self._callers):
            if isinstance(caller, threading.Thread) and caller.is_alive():
                return f"The thread {caller.name!r}"
            if isinstance(caller, asyncio.Task) and not caller.done() and caller.get_name() != FIXTURE_TASK:
                return f"The task {caller.get_name()!r}"
        return None

    def close(self) -> None:
        """Stop taking calls. A provider's error that still stands ends the pipeline."""
        try:
            self._open.remove(self)
        except ValueError:
            return
        _PATCHES.release()
        for call in list(self.unfinished):
            call.abandon()
        if fault := self.fault():
            self.pipeline.end(fault)

    @classmethod
    def _intercept(cls, url: str, headers: Mapping[str, str], read: Callable[[], bytes]) -> Handling:
        """Decide what becomes of a POST request that any code in this process is about to send."""
        owner = OWNER.get()
        captures = list(cls._open)
        if not captures or (owner and not owner.capture):
            return None
        capture: Capture | None
        if owner and owner.capture in captures:
            capture = owner.capture
        else:
            capture = next((one for one in reversed(captures) if one._is_alone), None)
        if capture and capture._endpoint:
            return _key_headers(capture._endpoint, url, headers)
        if any(one._endpoint and url.startswith(f"{one._endpoint[0]}/") for one in captures):
            return None  # our server knows the episode by its key
        call = recognize(url, headers, read())
        if call is None:
            return None
        if capture is None:
            cls._refuse_unattributed(call, owner, [one for one in captures if not one._endpoint])
            return None
        capture._note_caller(owner)
        return capture._take(call)

    @staticmethod
    def _refuse_unattributed(call: AppCall, owner: Owner | None, captures: list["Capture"]) -> None:
        """Raise a fault for a call of no known episode, unless it is pytest's own thread that makes it."""
        thread = threading.current_thread()
        plays_episodes = any(capture._loop_thread is thread for capture in captures)
        is_pytests_own = thread is threading.main_thread() and not plays_episodes and not owner
        if not captures or is_pytests_own:
            return
        problem = f"A call to {call.place} on {thread.name!r} belongs to no known episode."
        fault = Fault("harness", f"{problem} {_ADVICE}")
        if not owner or owner.thread:  # otherwise it is left over from an episode that has ended
            for capture in captures:
                capture.pipeline.end(fault)
        raise fault

    def _note_caller(self, owner: Owner | None) -> None:
        if owner and owner.thread:
            self._callers.add(owner.thread)
        with suppress(RuntimeError):  # no loop is running
            if task := asyncio.current_task():
                self._callers.add(task)

    def _take(self, call: AppCall) -> Observed | Served | Reply:
        pipeline = self.pipeline
        secrets.remember_credentials(call.url, call.headers, call.body)
        if isinstance(pipeline.reason, Stopped):
            raise pipeline.reason
        if not (call.request or call.is_embedding):
            return self._take_unreadable(call)
        if pipeline.must_serve(call.model, call.is_embedding) or not self.lets_calls_out:
            return Served(self, call)
        api = call.dialect.name if call.dialect else EMBEDDINGS
        sent = Sent(call.full_name, api, call.body, call.url, call.headers)
        if pipeline.reason is not None:
            return Served(self, call)  # which tells the app that the episode has ended
        try:
            exchange = pipeline.begin(call.request, requested=call.model, model=call.model, sent=sent)
        except Fault:
            return refusal(call, pipeline)
        if exchange.is_hit:
            return from_cache(call, exchange)
        return Observed(self, call, exchange)

    def _take_unreadable(self, call: AppCall) -> Observed:
        pipeline = self.pipeline
        if pipeline.is_offline:
            effect = "the cache has no reply from there. The run is offline"
        elif not self.lets_calls_out:
            effect = "it was not called"
        else:
            exchange = pipeline.begin(None, requested=call.model, model=call.model, sent=None)
            return Observed(self, call, exchange)
        fault = Fault("provider", f"pytest-vf cannot read the API at {call.place}, so {effect}.")
        pipeline.end(fault)
        raise fault


def _key_headers(endpoint: tuple[str, str], url: str, headers: Mapping[str, str]) -> dict[str, str] | None:
    """Give a request to our server this episode's key. A shared client still holds an earlier episode's."""
    origin, key = endpoint
    if urlsplit(url).netloc != urlsplit(origin).netloc:
        return None
    keys = {"authorization": f"Bearer {key}", "x-api-key": key, "x-goog-api-key": key}
    return {name: value for name, value in keys.items() if name in headers}


_PATCHES = Patches(Capture._intercept)
