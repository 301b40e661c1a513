"""Brings the model calls that an app makes with its own HTTP clients into the pipeline of their episode.

Say that the eval tests A and B overlap, and each calls `OpenAI().chat.completions.create(...)` in a pool:

1. Each has a `Capture`. While any is open, `patching.py` keeps the `send` method of each HTTP library
   wrapped, with the wrappers of `clients.py`.
2. A's body runs inside `capture.applied()`, which sets the context variable `OWNER`. `attribution.py` carries
   that into the pool's thread, so the wrapper knows that the request is A's and not B's.
3. `recognition.py` knows a model call by where it goes. Any other traffic passes untouched.
4. `Capture._take` decides who answers it:

       the run names a model, or changes the request   `Served`: the pipeline fetches the reply
       the cache has the reply                         a `Reply`, at once
       neither                                         `Observed`: the app sends it, and we read along

   In each case the call is an exchange of A's pipeline, and the app gets its own library's kind of response.
   A call that we cannot read is an exchange too, but no other model can answer it.

`sockets.py` sees the connections that go around those wrappers, and `forks.py` deals with a forked process.

A call on a thread that has no owner could be A's or B's. It makes both errors, since a guess could give a
wrong score. If only one episode can be playing, every call is that one's.
"""

import asyncio
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pytest_vf.config import secrets
from pytest_vf.errors import Fault, Stopped
from pytest_vf.interception.cache.entry_files import EMBEDDINGS
from pytest_vf.interception.capture import forks, unread
from pytest_vf.interception.capture.attribution import FIXTURE_TASK, OWNER, Owner
from pytest_vf.interception.capture.clients import Handling, Passed
from pytest_vf.interception.capture.destinations import Address, Destinations, address_of, is_gateway
from pytest_vf.interception.capture.observed import Observed
from pytest_vf.interception.capture.patching import Patches
from pytest_vf.interception.capture.recognition import AppCall, Outbound, Purpose, recognize
from pytest_vf.interception.capture.served import Served, from_cache, refusal
from pytest_vf.interception.capture.unread import Reply
from pytest_vf.interception.exchange import Exchange
from pytest_vf.interception.pipeline import Pipeline
from pytest_vf.models.upstream import Sent
from pytest_vf.notices import warn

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
    _page: ClassVar[forks.SharedPage] = forks.SharedPage()
    _newest_destinations: ClassVar[Destinations | None] = None
    _parent: ClassVar[forks.Parent | None] = None
    """Set in a process that was forked from one that has opened a capture."""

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
        self.faults: dict[object, Fault] = {}
        """The provider's errors that no retry has made good yet, by their request."""
        self.unfinished: set[Observed | Served] = set()
        self.lets_calls_out = lets_calls_out
        self._is_alone = is_alone
        self._endpoint = endpoint
        self._loop_thread = threading.current_thread()
        self._callers: set[threading.Thread | asyncio.Task[Any]] = set()
        self._destinations = Destinations(pipeline.routes.base_urls, pipeline.routes.cache_hosts)
        self._refused_in_forks, _ = self._page.refusals()
        self._open.append(self)
        Capture._newest_destinations = self._destinations
        self._tell_forks()
        _PATCHES.acquire()

    @classmethod
    def all_open(cls) -> list["Capture"]:
        """Give the captures that are taking calls, the oldest first."""
        return list(cls._open)

    @classmethod
    def alone(cls) -> "Capture | None":
        """Give the capture that takes a call with no owner, if there is one."""
        return cls._capture_for(None, cls.all_open())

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
        refused, place = self._page.refusals()
        if refused > self._refused_in_forks and self in self._open:
            self.faults[forks.REFUSED] = Fault("harness", f"A call to {place} {forks.REFUSED}")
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
        self.fault()  # which looks at the forks only while this is open
        try:
            self._open.remove(self)
        except ValueError:
            return
        self._tell_forks()
        _PATCHES.release()
        for call in list(self.unfinished):
            call.abandon()
        if fault := self.fault():
            self.pipeline.end(fault)

    @classmethod
    def _intercept(cls, http: Outbound) -> Handling:
        """Decide what becomes of a request that any code in this process is about to send."""
        owner = OWNER.get()
        captures = list(cls._open)
        if owner and not owner.capture:
            return None
        if not captures:
            return cls._parent.intercept(http) if cls._parent else None
        address = address_of(http.url)
        if is_gateway(address):
            return None  # it is seen when the gateway forwards it
        capture = cls._capture_for(owner, captures)
        if (
            capture
            and capture._endpoint
            and urlsplit(http.url).netloc == urlsplit(capture._endpoint[0]).netloc
        ):
            return Passed(_key_headers(capture._endpoint[1], http))
        if any(one._endpoint and http.url.startswith(f"{one._endpoint[0]}/") for one in captures):
            return None  # our server knows the episode by its key
        if "upgrade" in http.headers:  # aiohttp opens a websocket in this way
            cls._on_connection(address)
            return Passed()
        destinations = (capture or captures[-1])._destinations
        call = recognize(http, destinations)
        if call is None:
            return Passed() if destinations.is_providers_server(address) else None
        if capture is None:
            cls._refuse_unattributed(call.place, owner, [one for one in captures if not one._endpoint])
            return None
        if capture._endpoint and call.purpose is not Purpose.TOOL:
            return None
        capture._note_caller(owner)
        return capture._take(call)

    @classmethod
    def _on_connection(cls, address: Address) -> None:
        """Deal with a connection that is about to be made, if it goes around us to a provider."""
        owner = OWNER.get()
        captures = list(cls._open)
        if (owner and not owner.capture) or is_gateway(address):
            return
        if not captures:
            if cls._parent:
                cls._parent.on_connection(address)
            return
        capture = cls._capture_for(owner, captures)
        if not (capture or captures[-1])._destinations.is_providers_server(address):
            return
        if capture is None:
            cls._refuse_unattributed(address.server, owner, [one for one in captures if not one._endpoint])
        elif not capture._endpoint:
            capture._take_connection(address.server)

    @classmethod
    def _after_fork(cls) -> None:
        """Forget the parent's captures, whose pipelines do not run in this process."""
        if cls._newest_destinations:
            cls._parent = forks.Parent(cls._page, cls._newest_destinations)
            cls._newest_destinations = None
            _PATCHES.keep_in_a_fork()  # a pool that an ordinary test starts may later work for an eval test
        cls._page = forks.SharedPage()
        cls._open.clear()

    @classmethod
    def _tell_forks(cls) -> None:
        cls._page.takes_calls = any(not one._endpoint for one in list(cls._open))

    @staticmethod
    def _capture_for(owner: Owner | None, captures: list["Capture"]) -> "Capture | None":
        if owner and owner.capture in captures:
            capture: Capture = owner.capture
            return capture
        return next((one for one in reversed(captures) if one._is_alone), None)

    @staticmethod
    def _refuse_unattributed(place: str, owner: Owner | None, captures: list["Capture"]) -> None:
        """Raise a fault for a call of no known episode, unless it is pytest's own thread that makes it."""
        thread = threading.current_thread()
        plays_episodes = any(capture._loop_thread is thread for capture in captures)
        is_pytests_own = thread is threading.main_thread() and not plays_episodes and not owner
        if not captures or is_pytests_own:
            return
        problem = f"A call to {place} on {thread.name!r} belongs to no known episode."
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
        if fault := self._what_forbids(call):
            pipeline.end(fault)
        if isinstance(pipeline.reason, Fault):
            return refusal(call, pipeline.reason)
        must_serve = pipeline.must_serve(call.model, call.is_embedding) or not self.lets_calls_out
        if must_serve and not call.is_unread:
            return Served(self, call)
        try:
            exchange = self.context.copy().run(self._begin, call)
            if exchange.is_hit:
                return from_cache(call, exchange)
        except Fault as fault:
            pipeline.end(fault)
            return refusal(call, pipeline.reason)
        return Observed(self, call, exchange)

    def _begin(self, call: AppCall) -> Exchange:
        if call.is_unread:
            if call.purpose is Purpose.REPLY and self.pipeline.must_serve(call.model, is_embedding=False):
                warn(f"{call.place} cannot be read, so sampling, system_prompt and hooks do not apply there.")
            return self.pipeline.begin_unread(
                call.place,
                unread.as_sent(call),
                generates=call.purpose is Purpose.REPLY,
                is_billed=call.purpose in (Purpose.REPLY, Purpose.VECTORS),
            )
        api = call.dialect.name if call.dialect else EMBEDDINGS
        sent = Sent(call.full_name, api, call.body, call.url, call.headers)
        return self.pipeline.begin(call.request, requested=call.model, model=call.model, sent=sent)

    def _what_forbids(self, call: AppCall) -> Fault | None:
        """Give the fault of a call that may not be sent as it is, and that we cannot answer either."""
        pipeline = self.pipeline
        model_map = pipeline.routes.model_map
        if call.past_limit:
            return Fault("harness", f"The request to {call.place} was not sent: {call.past_limit}.")
        if call.purpose in (Purpose.HOUSEKEEPING, Purpose.TOOL):
            return None
        generates = call.purpose is Purpose.REPLY
        replaces_all = pipeline.replaces_every_model or not self.lets_calls_out
        if call.is_unread and (call.model in model_map or (generates and replaces_all)):
            problem = f"pytest-vf cannot read the call to {call.place}, so no other model can answer it."
            return Fault("provider", f"{problem} It was not sent.")
        if generates and model_map and not (call.model or replaces_all):
            problem = (
                f"The call to {call.place} names no model, so model_map cannot tell whether to replace it."
            )
            return Fault("provider", f"{problem} It was not sent.")
        return None

    def _take_connection(self, place: str) -> None:
        """Count a connection as a call that we cannot read, or refuse it if the run needs more of us."""
        pipeline = self.pipeline
        if pipeline.is_offline:
            cause = "the run is offline"
        elif pipeline.replaces_every_model or pipeline.routes.model_map or not self.lets_calls_out:
            cause = "no other model can answer there"
        else:
            begin = partial(pipeline.begin_unread, place, None, generates=True, is_billed=True)
            self.context.copy().run(begin).end_unread(None)
            return
        problem = f"A connection to {place} goes around pytest-vf, as a websocket does."
        fault = Fault("provider", f"{problem} It was refused, since {cause}.")
        pipeline.end(fault)
        raise fault


def _key_headers(key: str, http: Outbound) -> dict[str, str]:
    """Give a request to our server this episode's key. A shared client still holds an earlier episode's."""
    keys = {"authorization": f"Bearer {key}", "x-api-key": key, "x-goog-api-key": key}
    return {name: value for name, value in keys.items() if name in http.headers}


_PATCHES = Patches(Capture._intercept, Capture._on_connection)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Capture._after_fork)
