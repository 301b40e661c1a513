"""A model behind an HTTP endpoint. All retries happen here."""

import asyncio
import json
import random
import re
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import count

from pytest_vf.config.providers import PROVIDERS
from pytest_vf.config.secrets import public_url
from pytest_vf.config.settings import Price, Provider, Sampling
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import Request, Response
from pytest_vf.dialects.messages import joined
from pytest_vf.dialects.options import BOOKKEEPING
from pytest_vf.errors import Fault, Stopped
from pytest_vf.models.adapting import Adaptation
from pytest_vf.models.failures import Failure, Kind
from pytest_vf.models.health import LONGEST_WAIT, Health
from pytest_vf.models.http import Connection
from pytest_vf.models.ollama import warn_of_a_cut_prompt
from pytest_vf.models.outgoing import Outgoing
from pytest_vf.models.prices import cost_of
from pytest_vf.models.providers import LITELLM, Endpoint
from pytest_vf.models.replies import complaint, embedding_usage
from pytest_vf.models.throttle import Pace, RateLimiter, Throttle
from pytest_vf.models.through_litellm import LiteLlmConnection
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.notices import notices, tell, warn
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage
from pytest_vf.timing.clock import EPISODE_CLOCK, paused

_FIRST_DELAY, _LONGEST_DELAY = 0.5, 30.0
_MOST_PAUSES = 10
_SAMPLING = re.compile(r"\b(temperature|top_p|reasoning_effort|stop|max_tokens)\b")
_jitter = random.Random()  # tasks may seed the global generator


class Remote(Upstream):
    def __init__(
        self,
        endpoint: Endpoint,
        settings: Provider,
        price: Price,
        *,
        timed: bool = True,
        pace: Pace | None = None,
    ) -> None:
        self.name = endpoint.model
        self.full_name = endpoint.full_name or endpoint.model
        self._endpoint, self._settings, self._price = endpoint, settings, price
        self._place = f"{self.name} at {public_url(endpoint.base_url) or 'LiteLLM'}"
        kind = LiteLlmConnection if endpoint.scheme == LITELLM else Connection
        self._connection = kind(endpoint, settings.timeout if timed else None)
        self._health = Health()
        self._throttle = Throttle()
        self._pace = pace or RateLimiter().pace
        self._adaptation = Adaptation(endpoint, "//api.openai.com" in endpoint.base_url)
        self._reported: set[str] = set()

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        self._endpoint.require_key()
        try:
            response = await self._to_its_end(request, sampling, goes_on=bool(turn or request.tools))
        except Failure as failure:
            if failure.kind is Kind.CONTEXT_FULL:
                raise Stopped("context_length") from None
            refused = failure.kind in (Kind.REFUSED, Kind.UNREACHABLE)
            fatal = self._health.is_down(failure) or (refused and await self._health.refuses_everything())
            raise Fault(
                "provider", f"{self._place}: {failure}{self._advice(failure, fatal)}", fatal=fatal
            ) from None
        if response.usage:
            response.usage.cost = cost_of(response.usage, self._endpoint, self._price)
        warn_of_a_cut_prompt(request, response, self._endpoint.base_url, self.full_name)
        return response

    def as_sent(self, request: Request, sampling: Sampling) -> tuple[str, str, Json]:
        """Without what refusals have taught, since a cache's key must not depend on the order of calls."""
        sent = Adaptation(self._endpoint).prepare(request, sampling, stream=self._streams(request))
        self._report(sent)
        return self.full_name, sent.dialect.name, sent.body

    async def embed(self, body: Json) -> tuple[Json, Usage | None]:
        self._endpoint.require_key()
        for attempt in count():
            try:
                text = await self._connection.embed(body)
                break
            except Failure as failure:
                if attempt >= self._settings.retries or not failure.may_pass:
                    raise Fault(
                        "provider", f"{self._place}: {failure}{self._advice(failure, False)}"
                    ) from None
                await asyncio.sleep(min(_LONGEST_DELAY, max(failure.retry_after, _FIRST_DELAY * 2**attempt)))
        if usage := embedding_usage(text):
            usage.cost = cost_of(usage, replace(self._endpoint, model=body["model"]), self._price)
        with suppress(ValueError, KeyError, TypeError):
            if (reply := json.loads(text))["data"]:
                return reply, usage
        raise Fault("provider", f"{self._place}: the reply holds no embeddings: {complaint(text)}")

    async def close(self) -> None:
        await self._connection.close()

    def _streams(self, request: Request) -> bool:
        return request.stream or self._settings.stream

    def _report(self, sent: Outgoing) -> None:
        lost = [name for name in dict.fromkeys(sent.lost) if name not in self._reported]
        self._reported.update(lost)
        if names := ", ".join(name for name in lost if name not in BOOKKEEPING):
            warn(f"{self.full_name} cannot take all that the agent asks for, and is called without {names}.")
        if names := ", ".join(name for name in lost if name in BOOKKEEPING):
            tell(f"{self.full_name} is called without {names}, which would not change its replies")

    async def _to_its_end(self, request: Request, sampling: Sampling, goes_on: bool) -> Response:
        """Anthropic pauses a long turn of its own tools. An agent that speaks its API deals with that."""
        response = await self._with_retries(request, sampling, goes_on)
        pauses = 0
        while response.finish_reason == "paused" and not (
            request.native and request.native.dialect == "messages"
        ):
            if (pauses := pauses + 1) > _MOST_PAUSES:
                raise Failure(Kind.REJECTED, f"the turn was still paused after {_MOST_PAUSES} more calls")
            longer = replace(request, messages=[*request.messages, response.message])
            rest = await self._with_retries(longer, sampling, goes_on=True)
            assert response.native
            assert rest.native
            whole = DIALECTS["messages"].read_response(joined(response.native.body, rest.native.body))
            response = replace(whole, seconds=response.seconds + rest.seconds, attempts=rest.attempts)
        return response

    async def _with_retries(self, request: Request, sampling: Sampling, goes_on: bool) -> Response:
        failures, waited, adaptation = 0, 0.0, self._adaptation
        for attempt in count(1):
            sent = adaptation.prepare(request, sampling, stream=self._streams(request), goes_on=goes_on)
            try:
                response = await self._attempt(request, sent, is_retry=attempt > 1)
                break
            except Failure as failure:
                if changed := adaptation.after(failure, request, sent):
                    adaptation = changed
                    continue
                failures += failure.kind is not Kind.RATE_LIMITED
                backoff = min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** min(attempt - 1, 10))
                delay = max(failure.retry_after, backoff / 2) + _jitter.uniform(0, backoff / 2)
                waited += delay
                spent = failures > self._settings.retries or waited > LONGEST_WAIT
                if spent or not failure.may_pass or self._health.is_down(failure):
                    raise
                with paused(EPISODE_CLOCK) if failure.kind is Kind.RATE_LIMITED else nullcontext():
                    await asyncio.sleep(delay)
        if attempt > 1:  # only a change that helped is kept
            self._adaptation = self._adaptation.with_all_of(adaptation)
        self._report(sent)
        response.attempts = attempt
        return response

    async def _attempt(self, request: Request, sent: Outgoing, is_retry: bool) -> Response:
        with paused(EPISODE_CLOCK):
            await self._throttle.acquire(is_retry=is_retry)
        try:
            if per_minute := self._settings.requests_per_minute:
                with paused(EPISODE_CLOCK):
                    await self._pace(self._place, per_minute)
            start = time.monotonic()
            with self._health.attempt():
                response = await self._send(request, sent)
            self._throttle.answered()
        except Failure as failure:
            if failure.kind is Kind.RATE_LIMITED:
                self._throttle.refused(min(failure.retry_after, LONGEST_WAIT))
                notices.info("%s is rate limited, so the run slows down", self.name)
            raise
        finally:
            self._throttle.release()
        response.seconds = time.monotonic() - start
        return response

    async def _send(self, request: Request, sent: Outgoing) -> Response:
        return await self._connection.send(sent.dialect, sent.body, sent.headers)

    def _advice(self, failure: Failure, fatal: bool) -> str:
        if failure.kind is Kind.UNREACHABLE and "certificate" in str(failure).lower():
            return "\nIf a private authority signed it, name that one's certificate in SSL_CERT_FILE."
        if failure.kind is Kind.RATE_LIMITED:
            return (
                "\nThe rate limit does not lift in time. Resume later, or set provider.requests_per_minute."
            )
        if failure.kind is Kind.UNREACHABLE or (fatal and failure.kind is Kind.TRANSIENT):
            return "\nCheck that the server is running, and --vf-base-url."
        if self._endpoint.scheme == LITELLM:
            return ""
        if failure.status in (401, 403) or (
            failure.kind is Kind.REFUSED and "api key" in str(failure).lower()
        ):
            variable = self._endpoint.key_variable or "the key"
            state = "" if self._endpoint.key else ", which is not set"
            return f"\nCheck {variable}{state}; --vf-api-key-env names another variable."
        if failure.kind is Kind.REFUSED and (named := _SAMPLING.search(str(failure))):
            return f"\nCheck sampling.{named[0]}, or what the agent asks for. Nothing is dropped unasked."
        prefix, colon, _ = self.full_name.partition(":")
        if failure.kind is Kind.REFUSED and colon and not self._endpoint.scheme and prefix in PROVIDERS:
            advice = f"If you mean that provider, add [providers.{prefix}] to your config."
            return f"\nBeside --vf-base-url, `{prefix}:` is part of the model's name. {advice}"
        if failure.kind is Kind.REFUSED and failure.status not in (402, 429):
            return "\nCheck --vf-model, --vf-dialect and --vf-base-url, which usually ends in /v1."
        return ""
