"""A model behind an HTTP endpoint. All retries happen here."""

import asyncio
import json
import random
import re
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import count
from urllib.parse import urlsplit

from yarl import URL

from pytest_vf.config.providers import PROVIDERS
from pytest_vf.config.secrets import public_url
from pytest_vf.config.settings import Price, Provider, Sampling
from pytest_vf.dialects import DIALECTS, gemini, messages_api
from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.dialects.request_options import BOOKKEEPING
from pytest_vf.errors import Fault, Stopped
from pytest_vf.models.adapting import Adaptation
from pytest_vf.models.endpoints import LITELLM, Endpoint
from pytest_vf.models.failures import Failure, Kind
from pytest_vf.models.health import LONGEST_WAIT, Health
from pytest_vf.models.http import Connection
from pytest_vf.models.ollama import warn_of_a_cut_prompt
from pytest_vf.models.outgoing import Outgoing
from pytest_vf.models.prices import cost_of, of_embeddings
from pytest_vf.models.replies import complaint, embedding_usage
from pytest_vf.models.throttle import Pace, RateLimiter, Throttle
from pytest_vf.models.through_litellm import LiteLlmConnection
from pytest_vf.models.upstream import Position, Sent, Upstream
from pytest_vf.notices import notices, tell, warn
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage
from pytest_vf.timing.clock import EPISODE_CLOCK, TASK_CLOCK, paused, taken_back_on

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 30.0
_MOST_PAUSES = 10
_SAMPLING = re.compile(r"\b(temperature|top_p|reasoning_effort|stop|max_tokens)\b")
_jitter = random.Random()  # tasks may seed the global generator


class Remote(Upstream):
    """A model at a provider. `timed=False` lifts `provider.timeout`, and `pace` shares a rate limit."""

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
        self.embeddings_url = endpoint.base_url.partition("?")[0].rstrip("/") + "/embeddings"
        self._endpoint = endpoint
        self._settings = settings
        self._price = price
        self._place = f"{self.name} at {public_url(endpoint.base_url) or 'LiteLLM'}"
        kind = LiteLlmConnection if endpoint.scheme == LITELLM else Connection
        self._connection = kind(endpoint, settings.timeout if timed else None)
        self._health = Health()
        self._throttle = Throttle()
        self._pace = pace or RateLimiter().pace
        is_openai = urlsplit(endpoint.base_url).hostname == "api.openai.com"
        self._adaptation = Adaptation(endpoint, wants_completion_tokens=is_openai)
        self._reported: set[str] = set()

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        self._endpoint.require_key()
        try:
            response = await self._whole_turn(request, sampling, continues=bool(turn or request.tools))
        except Failure as failure:
            if failure.kind is Kind.CONTEXT_FULL:
                raise Stopped("context_length") from None
            refused = failure.kind in (Kind.REFUSED, Kind.UNREACHABLE)
            with paused(TASK_CLOCK):  # or this error could become a timeout, which is scored
                fatal = self._health.is_down(failure) or (refused and await self._health.refuses_everything())
            raise self._fault(failure, fatal) from None
        warn_of_a_cut_prompt(request, response, self._endpoint.base_url, self.full_name)
        return response

    def as_sent(self, request: Request, sampling: Sampling) -> Sent:
        """Give what it would send, for the cache's key.

        What refusals have taught is left out, since a key must not depend on the order of calls.
        """
        sent = Adaptation(self._endpoint).prepare(request, sampling, stream=self._streams(request))
        self._report_lost(sent)
        url, _ = sent.dialect.address(URL(self._endpoint.base_url), sent.body)
        headers = sent.headers | dict(self._endpoint.headers)
        return Sent(self.full_name, sent.dialect.name, sent.body, str(url), headers, sent.former_body)

    async def embed(self, body: Json) -> tuple[Json, Usage | None]:
        self._endpoint.require_key()
        for attempt in count():
            try:
                with taken_back_on(Failure, TASK_CLOCK):
                    text = await self._connection.embed(body)
                break
            except Failure as failure:
                if attempt >= self._settings.retries or not failure.may_pass:
                    raise self._fault(failure, fatal=False) from None
                delay = max(failure.retry_after, _FIRST_DELAY * 2**attempt)
                with paused(TASK_CLOCK):
                    await asyncio.sleep(min(_LONGEST_DELAY, delay))
        if usage := embedding_usage(text):
            endpoint = replace(self._endpoint, model=body["model"])
            usage.cost = cost_of(usage, endpoint, self._price, of_embeddings(text))
        with suppress(ValueError, KeyError, TypeError):
            reply = json.loads(text)
            if reply["data"]:
                return reply, usage
        raise Fault("provider", f"{self._place}: the reply holds no embeddings: {complaint(text)}")

    async def close(self) -> None:
        await self._connection.close()

    def _streams(self, request: Request) -> bool:
        return request.stream or self._settings.stream

    def _report_lost(self, sent: Outgoing) -> None:
        """Tell the user, once for each, of the options that the model is called without."""
        lost = [name for name in dict.fromkeys(sent.lost) if name not in self._reported]
        self._reported.update(lost)
        if names := ", ".join(name for name in lost if name not in BOOKKEEPING):
            warn(f"{self.full_name} cannot take all that the agent asks for, and is called without {names}.")
        if names := ", ".join(name for name in lost if name in BOOKKEEPING):
            tell(f"{self.full_name} is called without {names}, which would not change its replies")

    async def _whole_turn(self, request: Request, sampling: Sampling, continues: bool) -> Response:
        """Call the model until its turn is over.

        Gemini pauses a long reply, and goes on from a token. Anthropic pauses a long turn of its own tools,
        and goes on when it is sent back. An agent that speaks Anthropic's API does that itself.
        """
        response = await self._with_retries(request, sampling, continues)
        pauses = 0
        while response.finish_reason == "paused":
            assert response.native
            dialect = response.native.dialect
            if dialect == "messages" and request.native and request.native.dialect == dialect:
                break
            pauses += 1
            if pauses > _MOST_PAUSES:
                raise Failure(Kind.REJECTED, f"the turn was still paused after {_MOST_PAUSES} more calls")
            if dialect == "gemini":
                join = gemini.joined
                extra = sampling.extra | gemini.resumption_of(response.native.body)
                rest = await self._with_retries(
                    request, sampling.model_copy(update={"extra": extra}), continues
                )
            else:
                join = messages_api.joined
                longer = replace(request, messages=[*request.messages, response.message])
                rest = await self._with_retries(longer, sampling, continues=True)
            assert rest.native
            response = replace(
                DIALECTS[dialect].read_response(join(response.native.body, rest.native.body)),
                usage=Usage.total([response.usage, rest.usage]),  # each request has a price of its own
                seconds=response.seconds + rest.seconds,
                attempts=rest.attempts,
            )
        return response

    async def _with_retries(self, request: Request, sampling: Sampling, continues: bool) -> Response:
        """Send a request until it is answered, changing what the server refuses and waiting out the rest."""
        failures = 0
        waited = 0.0
        adaptation = self._adaptation
        for attempt in count(1):
            sent = adaptation.prepare(request, sampling, stream=self._streams(request), continues=continues)
            try:
                response = await self._attempt(request, sent, is_retry=attempt > 1)
                break
            except Failure as failure:
                if changed := adaptation.after(failure, request, sent):
                    adaptation = changed
                    continue
                is_rate_limit = failure.kind is Kind.RATE_LIMITED
                if not is_rate_limit:
                    failures += 1
                backoff = min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** min(attempt - 1, 10))
                delay = max(failure.retry_after, backoff / 2) + _jitter.uniform(0, backoff / 2)
                waited += delay
                is_exhausted = failures > self._settings.retries or waited > LONGEST_WAIT
                if is_exhausted or not failure.may_pass or self._health.is_down(failure):
                    raise
                with paused(TASK_CLOCK), paused(EPISODE_CLOCK) if is_rate_limit else nullcontext():
                    await asyncio.sleep(delay)
        if attempt > 1:  # only a change that helped is kept
            self._adaptation = self._adaptation.with_all_of(adaptation)
        self._report_lost(sent)
        response.attempts = attempt
        if response.usage:
            response.usage.cost = cost_of(response.usage, self._endpoint, self._price, response.native)
        return response

    async def _attempt(self, request: Request, sent: Outgoing, is_retry: bool) -> Response:
        """Wait for a turn under the limits on concurrency and rate, and send the request once."""
        with paused(TASK_CLOCK), paused(EPISODE_CLOCK):
            await self._throttle.acquire(is_retry=is_retry)
        try:
            if per_minute := self._settings.requests_per_minute:
                with paused(TASK_CLOCK), paused(EPISODE_CLOCK):
                    await self._pace(self._place, per_minute)
            start = time.monotonic()
            with self._health.attempt(), taken_back_on(Failure, TASK_CLOCK):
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

    def _fault(self, failure: Failure, fatal: bool) -> Fault:
        message = f"{self._place}: {failure}"
        if advice := failure.advice or self._advice(failure, fatal):
            message += f"\n{advice}"
        return Fault("provider", message, fatal=fatal)

    def _advice(self, failure: Failure, fatal: bool) -> str:
        if failure.kind is Kind.RATE_LIMITED:
            return "The rate limit does not lift in time. Resume later, or set provider.requests_per_minute."
        if failure.kind is Kind.UNREACHABLE or (fatal and failure.kind is Kind.TRANSIENT):
            return "Check that the server is running, and --vf-base-url."
        if self._endpoint.scheme == LITELLM:
            return ""
        is_refused = failure.kind is Kind.REFUSED
        if failure.status in (401, 403) or (is_refused and "api key" in str(failure).lower()):
            variable = self._endpoint.key_variable or "the key"
            state = "" if self._endpoint.key else ", which is not set"
            return f"Check {variable}{state}; --vf-api-key-env names another variable."
        if not is_refused:
            return ""
        if named := _SAMPLING.search(str(failure)):
            return f"Check sampling.{named[0]}, or what the agent asks for. Nothing is dropped unasked."
        prefix, colon, _ = self.full_name.partition(":")
        if colon and not self._endpoint.scheme and prefix in PROVIDERS:
            advice = f"If you mean that provider, add [providers.{prefix}] to your config."
            return f"Beside --vf-base-url, `{prefix}:` is part of the model's name. {advice}"
        if failure.status in (402, 429):  # out of credit, which the provider's message says
            return ""
        return "Check --vf-model, --vf-dialect and --vf-base-url, which usually ends in /v1."
