"""The pipeline that every model call of a trace passes. It applies limits, hooks and the cache, and records.

A call is an `Exchange`, which its front end begins and ends. Say that an agent with `max_turns=2` sends its
second request, which holds the result of a tool:

    exchange = pipeline.begin(request, ...)   The tool's result goes into the trace. The limits allow the
                                              turn, the cache is asked, and the agent's clock stops.
    exchange.is_hit                           It is False, so the front end gets the reply from the model.
    exchange.end_with_reply(response)         The clock runs again, the budget is charged, and the reply
                                              goes into the trace and the cache.

For a third request, `begin` raises `Stopped("max_turns")`. Anything that is raised in a pipeline also ends it
and becomes its `reason`, so an agent that swallows a provider's error is still not scored.

A trace has two time limits. `limits.timeout` is for the agent's own work, and `clock` stops during a call. A
task's own limit is for the model's time too, so `task_clock` runs on, and can end a call. A cached or
replayed reply adds its recorded time to that clock, so that the trace ends where it ended before.

There are two kinds of front end. Harnesses and `server.py` use `call` and `embed`, which apply the task's
hooks, fetch the reply from an upstream, and do the steps above. `capture/` does those steps itself for a call
that an app sends with its own client. A call that we cannot read starts with `begin_unread`.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

from pytest_vf.config.settings import AgentSettings, Price, Sampling
from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.errors import Fault, Stopped
from pytest_vf.interception.cache.entry_files import EMBEDDINGS
from pytest_vf.interception.cache.episode_cache import TraceCache
from pytest_vf.interception.exchange import Exchange
from pytest_vf.interception.key_filter import KeyFilter
from pytest_vf.interception.meter import Abandoned
from pytest_vf.interception.recorder import Recorder, ending_of
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.upstream import AppsOwn, Position, Sent, Upstream
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.trace import Trace
from pytest_vf.timing.clock import TASK_CLOCK, Clock

ENDED_STATUS = 402
"""The HTTP status for a call after its episode has ended. No SDK retries it, and most agents stop at it."""
CUT_SHORT = {"length": "reply_length", "paused": "reply_length", "content_filter": "content_filter"}
"""The stop condition for each finish reason of a reply that the model did not finish."""
_NO_SAMPLING = Sampling()
_NO_TOKENS = (
    "did not give an id and a logprob for each token. capture_tokens needs chat completions "
    "from a server that takes return_token_ids, as vLLM and SGLang do."
)


class CallHooks:
    """What a task does at each call of its main role. This base class does nothing."""

    rewrites = False
    stops = False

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
    base_urls: tuple[str, ...] = ()
    """The addresses that the config gives to providers."""
    cache_hosts: tuple[str, ...] = ()


class Pipeline:
    """The model calls of one trace. Its plain methods may be called on any thread."""

    def __init__(
        self,
        *,
        upstream: Upstream,
        routes: Routes,
        position: Position,
        settings: AgentSettings,
        timeout: float | None,
        recorder: Recorder,
        hooks: CallHooks,
        cache: TraceCache | None = None,
        system_prompt: str | None = None,
        serves_embeddings: bool = False,
        task_timeout: float | None = None,
    ) -> None:
        self.trace = recorder.trace
        self.model = upstream.name
        self.routes = routes
        self.recorder = recorder
        self.imposed_system_prompt = system_prompt
        """Text that goes before the agent's own system prompt. A harness may ask for it at any turn."""
        self.serves_embeddings = serves_embeddings
        self.is_offline = cache is not None and cache.is_offline
        self.key_filter = KeyFilter()
        self.clock = Clock(timeout, lambda: self.end(Stopped("timeout")))
        self.task_clock = Clock(task_timeout, self._run_out_of_time)
        self.loop = asyncio.get_running_loop()
        self.reason: BaseException | None = None
        """Why no more calls are answered."""
        self.ended: asyncio.Future[None] = self.loop.create_future()
        self._thread = threading.get_ident()
        self._lock = threading.RLock()
        self._upstream = upstream
        self._position = position
        self._sampling = _sampling_to_send(settings)
        self._limits = settings.limits
        self._needs_tokens = settings.records_tokens
        self._hooks = hooks
        self._cache = cache
        self._turns = 0
        self._task_timeout = task_timeout
        self._in_flight: set[Exchange] = set()

    def begin(self, request: Request | None, *, requested: str, model: str, sent: Sent | None) -> Exchange:
        """Admit a call, or raise what forbids it: a limit, the budget, or a miss in an offline run.

        `request` is None if the call is no turn of the conversation, as an embedding is not. The agent asked
        for the model `requested`, and `model` answers. The cache is asked for `sent`, if that is given.
        """
        with self._ending_on_error():
            path = self.recorder.add_request(request) if request else []
            return self._begin(request, path, requested, model, sent, is_turn=bool(request))

    def begin_unread(self, place: str, sent: Sent | None, *, generates: bool, is_billed: bool) -> Exchange:
        """Admit a call that we cannot read, as `begin` does. It is a turn if it `generates` a reply.

        The trace lists it at once, since a test may look there while the app still has its stream open.
        """
        with self._ending_on_error():
            if self.is_offline and not sent:
                problem = f"The request to {place} has a stream or a file as its body, so it cannot be cached"
                raise Fault("provider", f"{problem}, and the run is offline.")
            exchange = self._begin(None, [], "", "", sent, is_turn=generates)
            self.recorder.add_unread(place, generates=generates, is_billed=is_billed, is_hit=exchange.is_hit)
            exchange.billed_at = place if is_billed else None
            return exchange

    async def call(self, request: Request, upstream: Upstream | None = None) -> Response:
        """Answer a request from `upstream`, or else from the pipeline's own model."""
        upstream = upstream or self._upstream
        with self._ending_on_error():
            if not request.messages:
                raise Fault("harness", "The agent called the model with no messages.")
            named = request.native.body.get("model") if request.native else None
            request = await self._apply_request_hooks(request)
            # It is recorded first, so that the last tool results are in the trace even if a hook stops it.
            path = self.recorder.add_request(request)
            await self._apply_stop_hooks()
            outgoing = self.recorder.with_provider_state(request, path)
            if self._hooks.rewrites:
                outgoing = replace(outgoing, has_intercepts=True)
            if upstream.takes_tokens:
                outgoing = self.recorder.with_earlier_tokens(outgoing, path)
            sent = self._as_sent(upstream, outgoing)
            exchange = self._begin(
                request, path, str(named or upstream.name), upstream.name, sent, is_turn=True
            )
            try:
                response = await self._fetch(exchange, upstream, outgoing)
            except BaseException as error:
                exchange.end_without_reply(error)
                raise
            shown = response.message
            try:
                if not exchange.is_late:
                    shown = await self._apply_response_hooks(request, response)
            finally:  # the call is paid for, even if a hook fails
                exchange.end_with_reply(response, shown)
            if exchange.is_late:
                self.raise_if_ended()
        if shown is response.message:
            return response
        return replace(response, message=shown, finish_reason=ending_of(response, shown), native=None)

    async def call_hiding_keys(self, request: Request, upstream: Upstream | None = None) -> Response:
        """Like `call`, for an agent that must not get an API key even if the model says one."""
        response = await self.call(self.key_filter.restore_history(request), upstream)
        return self.key_filter.hide(request, response)

    async def embed(self, body: Json, upstream: Upstream | None) -> Json:
        """Get embeddings from `upstream`. Without one, our model's server is asked for the body's model."""
        with self._ending_on_error():
            requested = body["model"]
            model = upstream.name if upstream else requested
            full_name = upstream.full_name if upstream else requested
            server = upstream or self._upstream
            sent = Sent(full_name, EMBEDDINGS, body | {"model": model}, server.embeddings_url)
            exchange = self.begin(None, requested=requested, model=model, sent=sent)
            if exchange.is_hit:
                return exchange.end_with_cached_embedding()
            try:
                with self._timing_the_model():
                    reply, usage = await server.embed(sent.body)
            except BaseException as error:
                exchange.end_without_reply(error)
                raise
            exchange.end_with_embedding(reply, usage, len(str(body)))
            return reply

    @property
    def replaces_every_model(self) -> bool:
        """Whether the run has named a model, which answers in place of any that an app asks for."""
        return not isinstance(self._upstream, AppsOwn)

    def must_serve(self, requested: str, is_embedding: bool) -> bool:
        """Whether an app's call must be changed or sent elsewhere, so that the app cannot send it itself."""
        if requested in self.routes.model_map:
            return True
        if is_embedding:
            return False
        has_settings = bool(self.imposed_system_prompt) or self._sampling != _NO_SAMPLING
        has_hooks = self._hooks.rewrites or self._hooks.stops
        return has_settings or has_hooks or self.replaces_every_model

    def upstream_for(self, requested: str, is_embedding: bool) -> Upstream | None:
        """Give what replaces the model that an app asks for, if anything does."""
        if target := self.routes.model_map.get(requested):
            return self.routes.connect(target)
        if is_embedding or not self.replaces_every_model:
            return None
        return self._upstream

    def end(self, reason: BaseException) -> None:
        """Answer no more calls. The first reason stands, since any later one is its consequence."""
        with self._lock:
            if self.reason is not None:
                return
            self.reason = reason
            condition = reason.condition if isinstance(reason, Stopped) else "error"
            if condition == "done" and self.trace.calls:
                condition = CUT_SHORT.get(self.trace.calls[-1].finish_reason, condition)
            self.trace.stop_condition = condition
        self._on_its_loop(self.clock.stop)
        self._on_its_loop(self.task_clock.stop)
        self._on_its_loop(self.ended.set_result, None)

    def raise_if_ended(self) -> None:
        if self.reason is not None:
            raise self.reason

    @property
    def is_on_its_loop(self) -> bool:
        return threading.get_ident() == self._thread

    def _begin(
        self,
        request: Request | None,
        path: list[int],
        requested: str,
        model: str,
        sent: Sent | None,
        *,
        is_turn: bool,
    ) -> Exchange:
        with self._lock:
            turn = self._turns
            if is_turn and (condition := self._limit_reached()):
                raise Stopped(condition)
            if self.recorder.meter.exhausted:
                raise Abandoned
            if is_turn:
                self._turns += 1
        lookup = None
        if self._cache and sent:
            lookup = self._cache.look_up(sent, self.routes.price, self._task_timeout)
            if lookup.is_hit:
                self._count_recorded_time(lookup.entry.waited)
        exchange = Exchange(
            self.recorder,
            requested=requested,
            model=model,
            request=request,
            path=path,
            turn=turn,
            lookup=lookup,
            on_end=self._resume,
        )
        if self.clock.has_run:  # an eval test has no clock, and this spares it two trips to the loop
            with self._lock:
                self._in_flight.add(exchange)
            self._on_its_loop(self.clock.hold, 1)
        return exchange

    def _limit_reached(self) -> str | None:
        if self._limits.max_turns and self._turns >= self._limits.max_turns:
            return "max_turns"
        if self._limits.max_tokens and self.recorder.tokens >= self._limits.max_tokens:
            return "max_tokens"
        return None

    def _resume(self, ended: Exchange) -> None:
        """Start the agent's clock again, which stood still while it waited for this call."""
        with self._lock:
            if ended in self._in_flight:
                self._in_flight.remove(ended)
                self._on_its_loop(self.clock.hold, -1)

    def _run_out_of_time(self) -> None:
        """End the trace at the task's own limit, and with it the calls that are not yet answered."""
        assert self._task_timeout is not None
        with self._lock:
            self.end(Stopped("timeout"))
            for exchange in self._in_flight:
                exchange.mark_late(self._task_timeout)

    def _count_recorded_time(self, seconds: float) -> None:
        """Count the time that a stored reply once took, or raise `Stopped` if it would come too late."""
        if self._task_timeout is None:
            return
        if self.task_clock.used + seconds >= self._task_timeout:
            raise Stopped("timeout")
        self._on_its_loop(self.task_clock.add, seconds)

    @contextmanager
    def _timing_the_model(self) -> Iterator[None]:
        """Let an upstream stop the task's clock, for the waits that are not the model's."""
        token = TASK_CLOCK.set(None if self._task_timeout is None else self.task_clock)
        try:
            yield
        finally:
            TASK_CLOCK.reset(token)

    def _as_sent(self, upstream: Upstream, request: Request) -> Sent | None:
        return upstream.as_sent(request, self._sampling) if self._cache else None

    async def _fetch(self, exchange: Exchange, upstream: Upstream, request: Request) -> Response:
        if exchange.is_hit:
            response = exchange.cached_reply()
        else:
            with self._timing_the_model():
                response = await upstream.complete(request, self._sampling, self._position, exchange.turn)
            if response.replayed:
                self._count_recorded_time(response.seconds)
        if self._needs_tokens and not _has_tokens(response):
            self.recorder.count_reply(request, response, upstream.name)  # it is of no use, but it is paid for
            raise Fault("provider", f"{self.model} {_NO_TOKENS}", fatal=response.tokens is None)
        return response

    async def _apply_request_hooks(self, request: Request) -> Request:
        if self.imposed_system_prompt:
            request = _with_system_prompt(request, self.imposed_system_prompt)
        if not self._hooks.rewrites:
            return request
        copy = replace(request, messages=deepcopy(request.messages), tools=deepcopy(request.tools))
        changed = await self._hooks.request(self.trace, copy)
        return request if changed == request else replace(changed, rewritten=True)

    async def _apply_stop_hooks(self) -> None:
        if not self._hooks.stops:
            return
        with self.clock.paused(), self.task_clock.paused():
            condition = await self._hooks.stop_condition(self.trace)
        if condition:
            raise Stopped(condition)

    async def _apply_response_hooks(self, request: Request, response: Response) -> Message:
        """Give the message that the agent gets. It is the response's own object unless a hook changed it."""
        if not self._hooks.rewrites:
            return response.message
        copy = replace(response, message=response.message.model_copy(deep=True))
        with self.task_clock.paused():
            changed = await self._hooks.response(self.trace, request, copy)
        return response.message if changed.message == response.message else changed.message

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


def _sampling_to_send(settings: AgentSettings) -> Sampling:
    if not settings.records_tokens:
        return settings.sampling
    extra = {"return_token_ids": True, "logprobs": True, **settings.sampling.extra}
    return settings.sampling.model_copy(update={"extra": extra})


def _has_tokens(response: Response) -> bool:
    """Whether it has an id and a logprob for each token of the reply."""
    if response.tokens is None:
        return False
    _, reply_ids = response.tokens
    return len(reply_ids) == len(response.logprobs or ())


def _with_system_prompt(request: Request, text: str) -> Request:
    """Put `text` before the request's own system prompt, in one message."""
    messages = request.messages
    if messages[0].role == "system":
        text = f"{text}\n\n{messages[0].text}"
        messages = messages[1:]
    return replace(request, messages=[Message(role="system", content=text), *messages], rewritten=True)
