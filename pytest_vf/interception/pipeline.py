"""Limits, stops, the upstream call and the record: the same for every harness."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

from pytest_vf.config.settings import Limits, Price, Sampling
from pytest_vf.dialects.base import Request, Response
from pytest_vf.errors import Fault, Stopped
from pytest_vf.interception.cache.episode import EMBEDDINGS, EpisodeCache, Lookup, Sent
from pytest_vf.interception.key_filter import KeyFilter
from pytest_vf.interception.meter import Abandoned, Meter
from pytest_vf.interception.recorder import Recorder, Route, ending_of
from pytest_vf.models.providers import Endpoint
from pytest_vf.models.upstream import AppsOwn, Position, Upstream
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.trace import Trace
from pytest_vf.timing.clock import Clock

ENDED_STATUS = 402
"""For a call after its episode has ended. No SDK retries this status, and most agents stop at it."""
CUT_SHORT = {"length": "reply_length", "content_filter": "content_filter"}
_NO_SAMPLING = Sampling()
_NO_TOKENS = (
    "did not give an id and a logprob for each token. capture_tokens needs chat completions "
    "from a server that takes return_token_ids, as vLLM and SGLang do."
)


class Watcher:
    """A task's say in the calls of its main role."""

    rewrites = stops = False

    async def stop_condition(self, trace: Trace) -> str | None:
        return None

    async def request(self, trace: Trace, request: Request) -> Request:
        return request

    async def response(self, trace: Trace, request: Request, response: Response) -> Response:
        return response


class Routes(NamedTuple):
    """Where an app's calls can go besides the pipeline's own model."""

    connect: Callable[[str | Endpoint], Upstream]
    model_map: Mapping[str, str]
    price: Price
    is_alone: bool = False
    """Whether the run plays one episode at a time."""


class Pipeline:
    """The model calls of one trace. Its plain methods may be called on any thread."""

    routes: Routes

    def __init__(
        self,
        upstream: Upstream,
        position: Position,
        sampling: Sampling,
        limits: Limits,
        watcher: Watcher,
        meter: Meter,
    ) -> None:
        self.trace = Trace(agent=position.agent)
        self.model = upstream.name
        self.imposed_system_prompt: str | None = None
        self.captures_tokens = False
        self.serves_embeddings = False
        """Over HTTP. Not for a sandbox, which could then spend the user's key on any model."""
        self.cache: EpisodeCache | None = None
        self.is_in_run = True
        """Whether its calls count towards the episode's latency."""
        self.recorder = Recorder(self.trace, meter)
        self.key_filter = KeyFilter()
        self.clock = Clock(limits.timeout, lambda: self.end(Stopped("timeout")))
        self.loop = asyncio.get_running_loop()
        self.reason: BaseException | None = None
        """Why no more calls are answered."""
        self.ended: asyncio.Future[None] = self.loop.create_future()
        self._thread = threading.get_ident()
        self._lock = threading.RLock()
        self._upstream = upstream
        self._position = position
        self._sampling = sampling
        self._limits = limits
        self._watcher = watcher
        self._meter = meter
        self._turns = 0

    async def call(self, request: Request, upstream: Upstream | None = None) -> Response:
        with self._ending_on_error():
            return await self._call(request, upstream or self._upstream)

    async def embed(self, body: Json, upstream: Upstream | None) -> Json:
        """Without `upstream`, the pipeline's own server is asked for the model that the request names."""
        with self._ending_on_error(), self.clock.paused():
            self.admit(None)
            model = upstream.name if upstream else body["model"]
            start = time.monotonic()
            sent = body | {"model": model}
            lookup = self.look_up(Sent(upstream.full_name if upstream else model, EMBEDDINGS, sent))
            if (route := Route(body["model"], model, lookup)).is_hit:
                return self.recorder.add_cached_embedding(route)
            reply, usage = await (upstream or self._upstream).embed(sent)
            self.recorder.add_embedding(route, reply, usage, len(str(body)), time.monotonic() - start)
            return reply

    def look_up(self, sent: Sent) -> Lookup | None:
        if self.cache is None:
            return None
        with self._ending_on_error():
            return self.cache.look_up(self.trace.agent, sent, self.recorder.normalize, in_run=self.is_in_run)

    async def call_hiding_keys(self, request: Request) -> Response:
        """For an agent that must not get a key, even if the model says one."""
        return self.key_filter.hide(request, await self.call(self.key_filter.restore_history(request)))

    def must_serve(self, requested: str, is_embedding: bool) -> bool:
        """Whether an app's call cannot simply go where the app sent it."""
        if is_embedding or requested in self.routes.model_map:
            return requested in self.routes.model_map
        changes = self.imposed_system_prompt or self._watcher.rewrites or self._asked_sampling != _NO_SAMPLING
        return bool(changes or self._watcher.stops or not isinstance(self._upstream, AppsOwn))

    def upstream_for(self, requested: str, is_embedding: bool) -> Upstream | None:
        """What replaces the model that an app asks for, if anything does."""
        if target := self.routes.model_map.get(requested):
            return self.routes.connect(target)
        return None if is_embedding or isinstance(self._upstream, AppsOwn) else self._upstream

    def admit(self, request: Request | None) -> list[int]:
        """For a call that its app sends by itself. Gives what `record` needs."""
        with self._ending_on_error(), self._lock:
            path = self.recorder.add_request(request) if request else []
            self._check_limits(is_a_turn=request is not None)
            return path

    def record(self, request: Request, path: list[int], response: Response, route: Route) -> None:
        self.recorder.count(request, response, route.model)
        self.recorder.add_reply(request, path, response, route, response.message, with_ids=False)

    def pause_clock(self, is_paused: bool) -> None:
        if self.clock.has_run:
            self._on_its_loop(self.clock.hold, 1 if is_paused else -1)

    def end(self, reason: BaseException) -> None:
        """The first reason stands: what follows it is its consequence."""
        with self._lock:
            if self.reason is not None:
                return
            self.reason = reason
            condition = reason.condition if isinstance(reason, Stopped) else "error"
            calls = self.trace.calls
            is_cut = condition == "done" and calls and calls[-1].finish_reason in CUT_SHORT
            self.trace.stop_condition = CUT_SHORT[calls[-1].finish_reason] if is_cut else condition
        self._on_its_loop(self.clock.stop)
        self._on_its_loop(self.ended.set_result, None)

    def raise_if_ended(self) -> None:
        if self.reason is not None:
            raise self.reason

    @property
    def is_on_its_loop(self) -> bool:
        return threading.get_ident() == self._thread

    def _on_its_loop(self, function: Callable[..., None], *args: object) -> None:
        if self.is_on_its_loop:
            function(*args)
        else:
            with suppress(RuntimeError):  # the run is over
                self.loop.call_soon_threadsafe(function, *args)

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        self.raise_if_ended()
        try:
            yield
        except (asyncio.CancelledError, KeyboardInterrupt):
            raise
        except BaseException as error:  # the agent may swallow it, but the episode must not be scored
            self.end(error)
            raise self.reason or error from None

    def _check_limits(self, is_a_turn: bool) -> None:
        if is_a_turn and (condition := self._limit_reached()):
            raise Stopped(condition)
        if self._meter.exhausted:
            raise Abandoned
        self._turns += is_a_turn

    async def _call(self, request: Request, upstream: Upstream) -> Response:
        if not request.messages:
            raise Fault("harness", "The agent called the model with no messages.")
        requested = str((request.native and request.native.body.get("model")) or upstream.name)
        request = await self._rewritten(request)
        # Recorded first, so that the last tool results are in the trace even if a limit ends it.
        path = self.recorder.add_request(request)
        with self.clock.paused():
            if condition := await self._watcher.stop_condition(self.trace):
                raise Stopped(condition)
            with self._lock:
                turn = self._turns
                self._check_limits(is_a_turn=True)
            restored = replace(request, messages=list(map(self._restore, request.messages, path)))
            if upstream.takes_tokens:
                restored = self.recorder.with_earlier_tokens(restored, path)
            response, lookup = await self._complete(upstream, restored, turn)
        self.recorder.count(request, response, upstream.name)
        if self.captures_tokens and not (
            response.tokens and len(response.tokens[1]) == len(response.logprobs or ())
        ):
            raise Fault("provider", f"{self.model} {_NO_TOKENS}", fatal=response.tokens is None)
        shown = response.message
        route = Route(requested, upstream.name, lookup)
        try:
            if self._watcher.rewrites:
                copy = replace(response, message=shown.model_copy(deep=True))
                message = (await self._watcher.response(self.trace, request, copy)).message
                shown = shown if message == shown else message
        finally:  # the call is paid for, even if the hook fails
            self.recorder.add_reply(request, path, response, route, shown, self.captures_tokens)
        if shown is response.message:
            return response
        return replace(response, message=shown, finish_reason=ending_of(response, shown), native=None)

    async def _complete(
        self, upstream: Upstream, request: Request, turn: int
    ) -> tuple[Response, Lookup | None]:
        sent = self.cache and upstream.as_sent(request, self._asked_sampling)
        lookup = self.look_up(Sent(*sent)) if sent else None
        if lookup and lookup.is_hit:
            return lookup.response(), lookup
        try:
            return await upstream.complete(request, self._asked_sampling, self._position, turn), lookup
        except BaseException as error:
            if lookup and isinstance(error, Stopped):
                lookup.store_limit(error.condition)
            elif lookup:
                lookup.give_up()
            raise

    @property
    def _asked_sampling(self) -> Sampling:
        if not self.captures_tokens:
            return self._sampling
        return self._sampling.model_copy(
            update={"extra": {"return_token_ids": True, "logprobs": True, **self._sampling.extra}}
        )

    async def _rewritten(self, request: Request) -> Request:
        if text := self.imposed_system_prompt:
            own = request.messages[:1] if request.messages[0].role == "system" else []
            system = Message(role="system", content="\n\n".join([text, *(message.text for message in own)]))
            request = replace(request, messages=[system, *request.messages[len(own) :]], rewritten=True)
        if not self._watcher.rewrites:
            return request
        copy = replace(request, messages=deepcopy(request.messages), tools=deepcopy(request.tools))
        changed = await self._watcher.request(self.trace, copy)
        return request if changed == request else replace(changed, rewritten=True)

    def _limit_reached(self) -> str | None:
        if self._limits.max_turns and self._turns >= self._limits.max_turns:
            return "max_turns"
        if self._limits.max_tokens and self.recorder.tokens >= self._limits.max_tokens:
            return "max_tokens"
        return None

    def _restore(self, message: Message, index: int) -> Message:
        """An agent cannot carry another dialect's signed reasoning, but the trace has it."""
        stored = self.trace.nodes[index].message
        if stored.provider_state is None or stored is message:
            return message
        return message.model_copy(
            update={"reasoning": stored.reasoning, "provider_state": stored.provider_state}
        )
