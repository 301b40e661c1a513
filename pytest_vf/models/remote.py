"""A model behind an HTTP endpoint. All retries happen here."""

import asyncio
import random
import time
from itertools import count

from pytest_vf.config.secrets import public_url
from pytest_vf.config.settings import Price, Provider, Sampling
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import Dialect, Request, Response, WireError
from pytest_vf.errors import Fault, Stopped
from pytest_vf.models.failures import Failure, Kind
from pytest_vf.models.http import Connection
from pytest_vf.models.prices import cost_of
from pytest_vf.models.providers import Endpoint
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.messages import Json

_FIRST_DELAY, _LONGEST_DELAY = 0.5, 30.0
_PATIENCE = 900.0
"""How long one call may spend waiting to be retried."""
_RETRIES_BEFORE_FIRST_CONTACT = 3
_REFUSALS_TO_STOP = 4
_REFUSAL_GRACE = 5.0
_CONVERSATION = ("messages", "input", "system", "instructions", "tools", "tool_choice", "parallel_tool_calls")
_jitter = random.Random()  # tasks may seed the global generator


class Remote(Upstream):
    def __init__(self, endpoint: Endpoint, settings: Provider, price: Price, *, timed: bool = True) -> None:
        self.name = endpoint.model
        self._endpoint = endpoint
        self._settings = settings
        self._price = price
        self._connection = Connection(endpoint, settings.timeout if timed else None)
        self._in_flight = 0
        self._answered = 0
        self._refusals_in_a_row = 0

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        self._in_flight += 1
        try:
            response = await self._with_retries(*self._prepare(request, sampling))
        except Failure as error:
            failure = error
        else:
            self._answered += 1
            self._refusals_in_a_row = 0
            if response.usage:
                response.usage.cost = cost_of(response.usage, self._endpoint, self._price)
            return response
        finally:
            self._in_flight -= 1
        if failure.kind is Kind.CONTEXT_FULL:
            raise Stopped("context_length")
        fatal = failure.kind in (Kind.REFUSED, Kind.UNREACHABLE) and await self._refuses_everything()
        place = f"{self.name} at {public_url(self._endpoint.base_url)}"
        raise Fault("provider", f"{place}: {failure}{self._advice(failure)}", fatal=fatal)

    async def close(self) -> None:
        await self._connection.close()

    def _prepare(self, request: Request, sampling: Sampling) -> tuple[Dialect, Json, dict[str, str]]:
        native = request.native
        try:
            if native and native.dialect in self._endpoint.dialects:
                dialect, body, headers = DIALECTS[native.dialect], native.body, native.headers
                if request.rewritten:
                    rest = {name: value for name, value in body.items() if name not in _CONVERSATION}
                    body = _written(dialect, request) | rest
            else:
                dialect, headers = DIALECTS[self._endpoint.dialects[0]], {}
                body = dialect.impose(_written(dialect, request), request.sampling)
            body = dialect.impose(body, sampling) | {"model": self.name}
        except WireError as error:
            raise Fault(
                "harness", f"The request cannot be sent in the {dialect.name} dialect: {error}"
            ) from None
        if dialect.name == "chat" and "max_tokens" in body and "//api.openai.com" in self._endpoint.base_url:
            body["max_completion_tokens"] = body.pop("max_tokens")  # its reasoning models refuse the old name
        return (
            dialect,
            dialect.with_stream(body) if request.stream or self._settings.stream else body,
            headers,
        )

    async def _with_retries(self, dialect: Dialect, body: Json, headers: dict[str, str]) -> Response:
        failures, waited = 0, 0.0
        for attempt in count(1):
            start = time.monotonic()
            try:
                response = await self._connection.send(dialect, body, headers)
                break
            except Failure as failure:
                failures += failure.kind is not Kind.RATE_LIMITED
                backoff = min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** min(attempt - 1, 10))
                delay = max(failure.retry_after, backoff / 2) + _jitter.uniform(0, backoff / 2)
                waited += delay
                if failures > self._retries_for(failure.kind) or waited > _PATIENCE:
                    raise
                await asyncio.sleep(delay)
        response.seconds, response.attempts = time.monotonic() - start, attempt
        return response

    def _retries_for(self, kind: Kind) -> int:
        if kind is Kind.UNREACHABLE and not self._answered:
            return min(self._settings.retries, _RETRIES_BEFORE_FIRST_CONTACT)
        return self._settings.retries if kind in (Kind.TRANSIENT, Kind.RATE_LIMITED, Kind.UNREACHABLE) else 0

    async def _refuses_everything(self) -> bool:
        """One prompt may be refused for its content, faster than its neighbours are answered."""
        self._refusals_in_a_row += 1
        deadline = time.monotonic() + _REFUSAL_GRACE
        while self._refusals_in_a_row >= _REFUSALS_TO_STOP:
            if not self._in_flight or time.monotonic() > deadline:
                return True
            await asyncio.sleep(0.05)
        return False

    def _advice(self, failure: Failure) -> str:
        if failure.kind is Kind.UNREACHABLE:
            return "\nCheck that the server is running, and --vf-base-url."
        if failure.status in (401, 403):
            variable = self._endpoint.key_variable or "the key"
            state = "" if self._endpoint.key else ", which is not set"
            return f"\nCheck {variable}{state}; --vf-api-key-env names another variable."
        if failure.kind is Kind.REFUSED and failure.status not in (400, 402, 429):
            return "\nCheck --vf-model, --vf-dialect and --vf-base-url, which usually ends in /v1."
        return ""


def _written(dialect: Dialect, request: Request) -> Json:
    if request.untranslatable:
        raise WireError(f"it uses {request.untranslatable[0]}")
    return dialect.write_request(request)
