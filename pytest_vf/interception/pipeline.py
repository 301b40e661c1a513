"""Limits, stops, the upstream call and the record: the same for every harness."""

import asyncio
from copy import deepcopy
from dataclasses import replace

from pytest_vf.config.settings import Limits, Sampling
from pytest_vf.dialects.base import Request, Response
from pytest_vf.errors import Fault, Stopped
from pytest_vf.interception.meter import Abandoned, Meter
from pytest_vf.interception.screen import Screen
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.graph import Graph
from pytest_vf.records.messages import Message
from pytest_vf.records.trace import Call, Trace, Usage
from pytest_vf.timing.clock import Clock

_CHARACTERS_PER_TOKEN = 4
_NO_TOKENS = (
    "did not give an id and a logprob for each token. capture_tokens needs chat completions "
    "from a server that takes return_token_ids, as vLLM and SGLang do."
)


class Watcher:
    """A task's say in the calls of its main role."""

    rewrites = False

    async def stop_condition(self, trace: Trace) -> str | None:
        return None

    async def request(self, trace: Trace, request: Request) -> Request:
        return request

    async def response(self, trace: Trace, request: Request, response: Response) -> Response:
        return response


class Pipeline:
    """The model calls of one trace."""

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
        self.screen = Screen()
        self.clock = Clock(limits.timeout, lambda: self.end(Stopped("timeout")))
        self.ended: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        """Resolves to the reason why no more calls are answered."""
        self._upstream = upstream
        self._position = position
        self._sampling = sampling
        self._limits = limits
        self._watcher = watcher
        self._meter = meter
        self._graph = Graph(self.trace.nodes)
        self._turns = 0
        self._tokens = 0

    async def call(self, request: Request) -> Response:
        self.raise_if_ended()
        try:
            return await self._call(request)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # the agent may swallow it, but the episode must not be scored
            self.end(error)
            raise self.ended.result() from None

    async def call_screened(self, request: Request) -> Response:
        """For an agent that must not get a key, even if the model says one."""
        return self.screen.hide(request, await self.call(self.screen.restore_history(request)))

    def end(self, reason: BaseException) -> None:
        """The first reason stands: what follows it is its consequence."""
        if not self.ended.done():
            self.ended.set_result(reason)
            self.clock.stop()
            self.trace.stop_condition = reason.condition if isinstance(reason, Stopped) else "error"

    def raise_if_ended(self) -> None:
        if self.reason is not None:
            raise self.reason

    @property
    def reason(self) -> BaseException | None:
        return self.ended.result() if self.ended.done() else None

    async def _call(self, request: Request) -> Response:
        if not request.messages:
            raise Fault("harness", "The agent called the model with no messages.")
        request = await self._rewritten(request)
        # Recorded first, so that the last tool results are in the trace even if a limit ends it.
        path = self._graph.add_history(request.messages)
        known = {tool.name for tool in self.trace.tools}
        self.trace.tools += [tool for tool in request.tools if tool.name not in known]
        with self.clock.paused():
            if condition := await self._watcher.stop_condition(self.trace) or self._limit_reached():
                raise Stopped(condition)
            if self._meter.exhausted:
                raise Abandoned
            turn, self._turns = self._turns, self._turns + 1
            restored = replace(request, messages=list(map(self._restore, request.messages, path)))
            response = await self._upstream.complete(restored, self._asked_sampling, self._position, turn)
        if not _has_credible_usage(response):
            response = replace(response, usage=None)
        self._count(request, response)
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
            self._record(response, path, None if response.message is sampled else sampled)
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

    def _record(self, response: Response, path: list[int], original: Message | None) -> None:
        trace, usage = self.trace, response.usage
        trace.answer = None
        tokens = response.tokens if self.captures_tokens else None
        parent, added = self._graph.add_tokens(path, tokens[0]) if tokens else (path[-1], [])
        trace.usage = Usage.total([trace.usage, usage]) if trace.calls else usage
        trace.calls.append(
            Call(
                node=self._graph.add_reply(parent, response.message, response.logprobs),
                finish_reason=response.finish_reason,
                usage=usage,
                seconds=round(response.seconds, 4),
                attempts=response.attempts,
                original=original,
            )
        )
        node = trace.nodes[-1]
        node.sampled = original is None
        if tokens:
            node.token_ids, node.mask = added + tokens[1], [False] * len(added) + [True] * len(tokens[1])

    def _count(self, request: Request, response: Response) -> None:
        self._tokens += (tokens := tokens_of(request, response))
        if not response.replayed:
            self._meter.count(self.model, tokens, response.usage.cost if response.usage else None)


def _has_credible_usage(response: Response) -> bool:
    usage, message = response.usage, response.message
    has_content = bool(message.text or message.tool_calls)
    return usage is not None and usage.is_credible and (usage.output_tokens > 0 or not has_content)


def tokens_of(request: Request, response: Response) -> int:
    """Limits and budgets must bind even where the provider counts nothing."""
    if (usage := response.usage) and _has_credible_usage(response):
        return usage.input_tokens + usage.output_tokens
    return estimate_tokens([*request.messages, response.message])


def _with_message(response: Response, message: Message) -> Response:
    ending = "tool_calls" if message.tool_calls else "stop"
    reason = ending if response.finish_reason in ("stop", "tool_calls") else response.finish_reason
    return replace(response, message=message, finish_reason=reason, native=None)


def estimate_tokens(messages: list[Message]) -> int:
    size = sum(len(m.text) + sum(len(call.arguments) for call in m.tool_calls) for m in messages)
    return size // _CHARACTERS_PER_TOKEN + 1
