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
from pytest_vf.interception.counting import CHARACTERS_PER_TOKEN, has_credible_usage, tokens_of
from pytest_vf.interception.meter import Abandoned, Meter
from pytest_vf.interception.screen import Screen
from pytest_vf.models.providers import Endpoint
from pytest_vf.models.upstream import AppsOwn, Position, Upstream
from pytest_vf.records.graph import Graph
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.trace import Call, Trace, Usage
from pytest_vf.timing.clock import Clock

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
        self.screen = Screen()
        self.clock = Clock(limits.timeout, lambda: self.end(Stopped("timeout")))
        self.loop = asyncio.get_running_loop()
        self.reason: BaseException | None = None
        """Why no more calls are answered."""
        self.ended: asyncio.Future[None] = self.loop.create_future()
        self._thread, self._lock = threading.get_ident(), threading.RLock()
        self._upstream = upstream
        self._position = position
        self._sampling = sampling
        self._limits = limits
        self._watcher = watcher
        self._meter = meter
        self._graph = Graph(self.trace.nodes)
        self._turns = 0
        self._tokens = 0

    async def call(self, request: Request, upstream: Upstream | None = None) -> Response:
        with self._ending_on_error():
            return await self._call(request, upstream or self._upstream)

    async def embed(self, body: Json, upstream: Upstream | None) -> Json:
        """Without `upstream`, the pipeline's own server is asked for the model that the request names."""
        with self._ending_on_error(), self.clock.paused():
            self.admit(None)
            model, start = upstream.name if upstream else body["model"], time.monotonic()
            reply, usage = await (upstream or self._upstream).embed(body | {"model": model})
            self.record_without_reply(
                body["model"], model, "stop", usage, len(str(body)), time.monotonic() - start
            )
            return reply

    async def call_screened(self, request: Request) -> Response:
        """For an agent that must not get a key, even if the model says one."""
        return self.screen.hide(request, await self.call(self.screen.restore_history(request)))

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
            path = self._add_history(request) if request else []
            self._check_limits(is_a_turn=request is not None)
            return path

    def record(self, request: Request, response: Response, path: list[int], model: str) -> None:
        self._record(self._counted(request, response, model), path, None, model, model)

    def record_without_reply(
        self, requested: str, model: str, ending: str, usage: Usage | None, size: int, seconds: float
    ) -> None:
        """An embedding, or a stream that its app left. `size` is the request's, in characters."""
        tokens = usage.input_tokens if usage else size // CHARACTERS_PER_TOKEN + 1
        self._meter.count(model, tokens, usage.cost if usage else None)
        names: Json = {"requested_model": requested, "model": model}
        self._add(
            Call(node=None, finish_reason=ending, usage=usage, seconds=round(seconds, 4), attempts=1, **names)
        )

    def record_unread(self, place: str) -> None:
        """The trace's usage is unknown from now on, and so is what a budget in dollars has left."""
        with self._lock:
            self.trace.unrecorded_calls.append(place)
            self.trace.usage = None
        self._meter.count(place, 0, None)

    def pause_clock(self, is_paused: bool) -> None:
        if self.clock.has_run:
            self._on_its_loop(self.clock.hold, 1 if is_paused else -1)

    def end(self, reason: BaseException) -> None:
        """The first reason stands: what follows it is its consequence."""
        with self._lock:
            if self.reason is not None:
                return
            self.reason = reason
            self.trace.stop_condition = reason.condition if isinstance(reason, Stopped) else "error"
        self._on_its_loop(self.clock.stop)
        self._on_its_loop(self.ended.set_result, None)

    def raise_if_ended(self) -> None:
        if self.reason is not None:
            raise self.reason

    @property
    def calls_seen(self) -> int:
        return len(self.trace.calls) + len(self.trace.unrecorded_calls)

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

    def _add_history(self, request: Request) -> list[int]:
        with self._lock:
            known = {tool.name for tool in self.trace.tools}
            self.trace.tools += [tool for tool in request.tools if tool.name not in known]
            return self._graph.add_history(request.messages)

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
        path = self._add_history(request)
        with self.clock.paused():
            if condition := await self._watcher.stop_condition(self.trace):
                raise Stopped(condition)
            with self._lock:
                turn = self._turns
                self._check_limits(is_a_turn=True)
            restored = replace(request, messages=list(map(self._restore, request.messages, path)))
            response = await upstream.complete(restored, self._asked_sampling, self._position, turn)
        response = self._counted(request, response, upstream.name)
        if self.captures_tokens and not (
            response.tokens and len(response.tokens[1]) == len(response.logprobs or ())
        ):
            raise Fault("provider", f"{self.model} {_NO_TOKENS}", fatal=response.tokens is None)
        sampled = response.message
        try:
            if self._watcher.rewrites:
                copy = replace(response, message=sampled.model_copy(deep=True))
                message = (await self._watcher.response(self.trace, request, copy)).message
                response = response if message == sampled else _with_message(response, message)
        finally:  # the call is paid for, even if the hook fails
            self._record(
                response, path, None if response.message is sampled else sampled, requested, upstream.name
            )
        return response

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
        if self._limits.max_tokens and self._tokens >= self._limits.max_tokens:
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

    def _record(
        self, response: Response, path: list[int], original: Message | None, requested: str, model: str
    ) -> None:
        tokens = response.tokens if self.captures_tokens else None
        with self._lock:
            self.trace.answer = None
            parent, added = self._graph.add_tokens(path, tokens[0]) if tokens else (path[-1], [])
            self._add(
                Call(
                    node=self._graph.add_reply(parent, response.message, response.logprobs),
                    requested_model=requested,
                    model=model,
                    finish_reason=response.finish_reason,
                    usage=response.usage,
                    seconds=round(response.seconds, 4),
                    attempts=response.attempts,
                    original=original,
                )
            )
            node = self.trace.nodes[-1]
            node.sampled = original is None
            if tokens:
                node.token_ids, node.mask = added + tokens[1], [False] * len(added) + [True] * len(tokens[1])

    def _add(self, call: Call) -> None:
        with self._lock:
            trace = self.trace
            trace.usage = Usage.total([trace.usage, call.usage]) if self.calls_seen else call.usage
            trace.calls.append(call)

    def _counted(self, request: Request, response: Response, model: str) -> Response:
        if response.usage and not has_credible_usage(response):
            response = replace(response, usage=None)
        with self._lock:
            self._tokens += (tokens := tokens_of(request, response))
        if not response.replayed:
            self._meter.count(model, tokens, response.usage.cost if response.usage else None)
        return response


def _with_message(response: Response, message: Message) -> Response:
    ending = "tool_calls" if message.tool_calls else "stop"
    reason = ending if response.finish_reason in ("stop", "tool_calls") else response.finish_reason
    return replace(response, message=message, finish_reason=reason, native=None)
