"""A model behind an HTTP endpoint. All retries happen here."""

import asyncio
import json
import random
import re
import time
from contextlib import AsyncExitStack, nullcontext, suppress
from dataclasses import replace
from itertools import count

from pytest_vf.config.secrets import public_url
from pytest_vf.config.settings import Price, Provider, Sampling
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import Dialect, Request, Response, WireError
from pytest_vf.errors import Fault, Stopped
from pytest_vf.models.failures import Failure, Kind
from pytest_vf.models.health import PATIENCE, Health
from pytest_vf.models.http import Connection
from pytest_vf.models.prices import cost_of
from pytest_vf.models.providers import Endpoint
from pytest_vf.models.replies import complaint, embedding_usage
from pytest_vf.models.throttle import Pace, Throttle, Timetable
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.notices import notices
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage
from pytest_vf.timing.clock import EPISODE_CLOCK, paused

_FIRST_DELAY, _LONGEST_DELAY = 0.5, 30.0
_CONVERSATION = ("messages", "input", "system", "instructions", "tools", "tool_choice", "parallel_tool_calls")
_NEW_NAME = re.compile(r"use .?max_completion_tokens.? instead", re.IGNORECASE)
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
        self.name, self.full_name = endpoint.model, endpoint.full_name or endpoint.model
        self._endpoint, self._settings, self._price = endpoint, settings, price
        self._place = f"{self.name} at {public_url(endpoint.base_url)}"
        self._connection = Connection(endpoint, settings.timeout if timed else None)
        self._health, self._throttle, self._pace = Health(), Throttle(), pace or Timetable().pace
        self._wants_completion_tokens = "//api.openai.com" in endpoint.base_url

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        self._endpoint.require_key()
        try:
            response = await self._with_retries(*self._prepare(request, sampling))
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
        return response

    def as_sent(self, request: Request, sampling: Sampling) -> tuple[str, str, Json]:
        dialect, body, _ = self._prepare(request, sampling)
        return self.full_name, dialect.name, body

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

    def _prepare(self, request: Request, sampling: Sampling) -> tuple[Dialect, Json, dict[str, str]]:
        native = request.native
        try:
            if native and native.dialect in self._endpoint.dialects:
                dialect, body, headers = DIALECTS[native.dialect], native.body, native.headers
                if request.rewritten:
                    rest = {name: value for name, value in body.items() if name not in _CONVERSATION}
                    body = dialect.impose(_written(dialect, request) | rest, request.sampling)
            else:
                dialect, headers = DIALECTS[self._endpoint.dialects[0]], {}
                body = dialect.impose(_written(dialect, request), request.sampling)
            body = dialect.impose(body, sampling) | {"model": self.name}
        except WireError as error:
            raise Fault(
                "harness", f"The request cannot be sent in the {dialect.name} dialect: {error}"
            ) from None
        return (
            dialect,
            dialect.with_stream(body) if request.stream or self._settings.stream else body,
            headers,
        )

    async def _with_retries(self, dialect: Dialect, body: Json, headers: dict[str, str]) -> Response:
        failures, waited = 0, 0.0
        for attempt in count(1):
            if dialect.name == "chat" and self._wants_completion_tokens and "max_tokens" in body:
                # Not for every server: many know only the old name.
                body["max_completion_tokens"] = body.pop("max_tokens")
            try:
                response = await self._attempt(dialect, body, headers, is_retry=attempt > 1)
                break
            except Failure as failure:
                if dialect.name == "chat" and "max_tokens" in body and _NEW_NAME.search(str(failure)):
                    self._wants_completion_tokens = True
                    continue
                failures += failure.kind is not Kind.RATE_LIMITED
                backoff = min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** min(attempt - 1, 10))
                delay = max(failure.retry_after, backoff / 2) + _jitter.uniform(0, backoff / 2)
                waited += delay
                spent = failures > self._settings.retries or waited > PATIENCE
                if spent or not failure.may_pass or self._health.is_down(failure):
                    raise
                with paused(EPISODE_CLOCK) if failure.kind is Kind.RATE_LIMITED else nullcontext():
                    await asyncio.sleep(delay)
        response.attempts = attempt
        return response

    async def _attempt(
        self, dialect: Dialect, body: Json, headers: dict[str, str], is_retry: bool
    ) -> Response:
        async with AsyncExitStack() as stack:
            with paused(EPISODE_CLOCK):
                await stack.enter_async_context(self._throttle.place(is_retry=is_retry))
                if self._settings.requests_per_minute:
                    await self._pace(self._place, self._settings.requests_per_minute)
            start = time.monotonic()
            try:
                with self._health.attempt():
                    response = await self._connection.send(dialect, body, headers)
            except Failure as failure:
                if failure.kind is Kind.RATE_LIMITED:
                    self._throttle.refused(min(failure.retry_after, PATIENCE))
                    notices.info("%s is rate limited, so the run slows down", self.name)
                raise
            self._throttle.answered()
        response.seconds = time.monotonic() - start
        return response

    def _advice(self, failure: Failure, fatal: bool) -> str:
        if failure.kind is Kind.UNREACHABLE and "certificate" in str(failure).lower():
            return "\nIf a private authority signed it, name that one's certificate in SSL_CERT_FILE."
        if failure.kind is Kind.RATE_LIMITED:
            return (
                "\nThe rate limit does not lift in time. Resume later, or set provider.requests_per_minute."
            )
        if failure.kind is Kind.UNREACHABLE or (fatal and failure.kind is Kind.TRANSIENT):
            return "\nCheck that the server is running, and --vf-base-url."
        if failure.status in (401, 403):
            variable = self._endpoint.key_variable or "the key"
            state = "" if self._endpoint.key else ", which is not set"
            return f"\nCheck {variable}{state}; --vf-api-key-env names another variable."
        if failure.kind is Kind.REFUSED and (named := _SAMPLING.search(str(failure))):
            return f"\nCheck sampling.{named[0]}, or what the agent asks for. Nothing is dropped unasked."
        if failure.kind is Kind.REFUSED and failure.status not in (402, 429):
            return "\nCheck --vf-model, --vf-dialect and --vf-base-url, which usually ends in /v1."
        return ""


def _written(dialect: Dialect, request: Request) -> Json:
    if request.untranslatable:
        raise WireError(f"it uses {request.untranslatable[0]}")
    return dialect.write_request(request)
