"""The pipeline over HTTP, for agents that are programs. One server serves a whole process."""

import asyncio
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from secrets import token_urlsafe
from typing import Any, TypeVar

from aiohttp import web

from pytest_vf.config.secrets import remember_credentials
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import (
    MAX_REQUEST_BYTES,
    RELAYED_HEADERS,
    TOO_LARGE,
    Dialect,
    Request,
    WireError,
    reading,
)
from pytest_vf.errors import ConfigError, Fault, Stopped
from pytest_vf.interception.counting import estimate_tokens
from pytest_vf.interception.meter import Abandoned
from pytest_vf.interception.pipeline import ENDED_STATUS, Pipeline
from pytest_vf.interception.toolbox import Toolbox
from pytest_vf.models.upstream import APP, Upstream
from pytest_vf.records.jsonl import parse_shallow
from pytest_vf.records.messages import Json, Message, ToolCall
from pytest_vf.threads import once

T = TypeVar("T")
KEEP_ALIVE_SECONDS = 10.0
_MAKERS = {"chat": "openai", "responses": "openai", "messages": "anthropic", "gemini": "gemini"}
_NO_EPISODE = "This key belongs to no running episode."

_Answer = asyncio.Task[Json | str]
"""A response body, or the reason why there is none."""


@dataclass
class _Client:
    """One conversation that holds a secret of the server."""

    pipeline: Pipeline
    toolbox: Toolbox
    context: Context = field(default_factory=copy_context)
    """The episode's context variables, so that its log, clocks and spending follow its calls."""
    calls: set[asyncio.Task[Any]] = field(default_factory=set)
    last: tuple[bytes, _Answer] | None = None
    """The body of the latest request, and its answer."""
    undelivered: dict[bytes, _Answer] = field(default_factory=dict)
    """The answers whose connection broke, by the body of their request."""

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work in the episode's context. It outlives a broken connection, but not the conversation."""
        task = asyncio.create_task(work, context=self.context.copy())
        self.calls.add(task)
        task.add_done_callback(self.calls.discard)
        return task


class Server:
    """Serves each dialect's API on loopback. The API key of a request says whose pipeline it goes to."""

    def __init__(self) -> None:
        self._clients: dict[str, _Client] = {}
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.port: int = self._listener.getsockname()[1]
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        for prefix in ("/v1", "/v1/v1", "/v1beta", "/v1/v1beta"):  # some SDKs add a version to a base URL
            for dialect in DIALECTS.values():
                app.router.add_post(prefix + dialect.route, partial(self._handle, dialect))
            app.router.add_post(f"{prefix}/messages/count_tokens", self._count_tokens)
        app.router.add_post("/v1/embeddings", self._embed)
        app.router.add_post("/mcp/{secret}", self._serve_tools)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        self._started = asyncio.create_task(self._start())

    async def close(self) -> None:
        await asyncio.gather(self._started, return_exceptions=True)
        await self._runner.cleanup()

    @asynccontextmanager
    async def admit(self, pipeline: Pipeline, toolbox: Toolbox) -> AsyncIterator[str]:
        """Give a secret that reaches this pipeline alone, until the block ends."""
        if self._started.done() and self._started.exception():  # a failure is not kept for later episodes
            self._started = asyncio.create_task(self._start())
        await asyncio.shield(self._started)
        if toolbox.tools:  # slow enough to stall the loop, and to time an agent out
            await once(import_module, "pytest_vf.interception.mcp_server")
        secret = f"vf-{token_urlsafe(24)}"
        client = _Client(pipeline, toolbox)
        self._clients[secret] = client
        try:
            yield secret
        finally:
            del self._clients[secret]
            for call in client.calls:
                call.cancel()

    async def _start(self) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener, backlog=4096).start()

    def _client_of(self, http: web.Request) -> _Client | None:
        bearer = http.headers.get("authorization", "").partition(" ")[2]
        keys = (
            bearer,
            http.headers.get("x-api-key"),
            http.headers.get("x-goog-api-key"),
            http.query.get("key"),
        )
        return next((self._clients[key] for key in keys if key in self._clients), None)

    async def _count_tokens(self, http: web.Request) -> web.Response:
        """Answer Anthropic's `count_tokens` with an estimate, since most models cannot be asked."""
        dialect = DIALECTS["messages"]
        if self._client_of(http) is None:
            return _refusal(dialect, 401, _NO_EPISODE)
        try:
            with reading("the request"):
                messages = dialect.read_request(await http.json()).messages
        except WireError as error:
            return _refusal(dialect, 400, str(error))
        return web.json_response({"input_tokens": estimate_tokens(messages)})

    async def _embed(self, http: web.Request) -> web.Response:
        dialect = DIALECTS["chat"]
        client = self._client_of(http)
        if client is None:
            return _refusal(dialect, 401, _NO_EPISODE)
        if not client.pipeline.serves_embeddings:
            return _refusal(
                dialect, 404, "pytest-vf serves embeddings to a function harness, and not to a program."
            )
        try:
            with reading("the request"):
                body = await http.json()
                upstream = client.pipeline.upstream_for(str(body["model"]), is_embedding=True)
        except WireError as error:
            return _reject(client, dialect, 400, str(error))
        try:
            work = asyncio.create_task(client.pipeline.embed(body, upstream), context=client.context.copy())
            return web.json_response(await work)
        except (Fault, Stopped, Abandoned):
            return _refusal(dialect, ENDED_STATUS, "The episode has ended.")

    async def _serve_tools(self, http: web.Request) -> web.Response:
        client = self._clients.get(http.match_info["secret"])
        if client is None or not client.toolbox.tools:
            raise web.HTTPNotFound
        from pytest_vf.interception import mcp_server

        return await mcp_server.respond(http, client.toolbox, partial(_use_tool, client))

    async def _handle(self, dialect: Dialect, http: web.Request) -> web.StreamResponse:
        client = self._client_of(http)
        if client is None:
            return _refusal(dialect, 401, _NO_EPISODE)
        fields = dialect.fields_in(http.rel_url)
        if fields is None:
            return _refusal(dialect, 404, "pytest-vf serves generateContent, and its stream with alt=sse.")
        try:
            if (http.content_length or 0) > MAX_REQUEST_BYTES:
                raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, http.content_length or 0)
            raw = await http.read()
            with reading("the request"):
                sent = parse_shallow(raw) | fields
                remember_credentials("", {}, sent)  # its key is our own secret, which ends with the episode
                request = dialect.read_request(sent)
        except web.HTTPRequestEntityTooLarge:
            return _reject(client, dialect, 413, TOO_LARGE)
        except WireError as error:
            return _reject(client, dialect, 400, str(error))
        assert request.native
        request.native.headers = {
            name: http.headers[name] for name in RELAYED_HEADERS if name in http.headers
        }
        answer = _earlier_answer(client, http, raw) or _start_call(client, dialect, request)
        client.last = (raw, answer)
        try:
            if request.stream:
                return await _stream(dialect, http, answer, request.native.body)
            await asyncio.wait([answer])
            body = _outcome(answer)
            if isinstance(body, str):
                return _refusal(dialect, ENDED_STATUS, body)
            return web.json_response(body)
        except (asyncio.CancelledError, ConnectionError):
            client.undelivered[raw] = answer
            raise


def _earlier_answer(client: _Client, http: web.Request, raw: bytes) -> _Answer | None:
    """Give a resent request the answer that it had, so that it is one turn.

    An agent that samples one prompt twice gets two answers, since neither request is a retry.
    """
    if answer := client.undelivered.pop(raw, None):
        return answer
    is_retry = http.headers.get("x-stainless-retry-count", "0") != "0"
    if not (is_retry and client.last):
        return None
    last_raw, last_answer = client.last
    return last_answer if last_raw == raw else None


def _start_call(client: _Client, dialect: Dialect, request: Request) -> _Answer:
    async def call() -> Json | str:
        assert request.native
        try:
            upstream = _programs_own(client.pipeline, dialect, request.native.body)
            response = await client.pipeline.call_hiding_keys(request, upstream)
            return dialect.body_of(response, request.native.body)
        except asyncio.CancelledError:
            raise
        except Stopped as stopped:
            return f"The episode has ended: {stopped.condition}."
        except BaseException as error:
            client.pipeline.end(error)
            return "The episode has ended with an error."  # its details are not for the sandbox

    return client.start(call())


def _programs_own(pipeline: Pipeline, dialect: Dialect, body: Json) -> Upstream | None:
    """Under the model `app`, give the model that the program asks for, at the maker of the API it speaks."""
    model = str(body.get("model") or APP)
    if pipeline.replaces_every_model or model == APP:
        return None
    try:
        mapped = pipeline.upstream_for(model, is_embedding=False)
        return mapped or pipeline.routes.connect(f"{_MAKERS[dialect.name]}:{model}")
    except ConfigError as error:
        raise Fault("provider", str(error), fatal=True) from None


async def _use_tool(client: _Client, call: ToolCall) -> Message:
    async def use() -> Message | None:
        try:
            client.pipeline.raise_if_ended()
            return await client.toolbox.answer(call)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            client.pipeline.end(error)
            return None

    work = client.start(use())
    await asyncio.wait([work])
    result = None if work.cancelled() else work.result()
    return result or Message(role="tool", content="The episode has ended.", is_error=True)


def _outcome(answer: _Answer) -> Json | str:
    return "The episode has ended." if answer.cancelled() else answer.result()


async def _stream(dialect: Dialect, http: web.Request, answer: _Answer, request: Json) -> web.StreamResponse:
    # The status line waits too, so that a quick refusal can still be an HTTP error.
    await asyncio.wait([answer], timeout=KEEP_ALIVE_SECONDS)
    body = _outcome(answer) if answer.done() else None
    if isinstance(body, str):
        return _refusal(dialect, ENDED_STATUS, body)
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    await stream.prepare(http)
    while not answer.done():
        await stream.write(dialect.keep_alive)
        await asyncio.wait([answer], timeout=KEEP_ALIVE_SECONDS)
    body = _outcome(answer)
    if isinstance(body, str):
        await stream.write(dialect.write_stream_error(ENDED_STATUS, body))
    else:
        await stream.write(b"".join(dialect.write_stream(body, request)))
    with suppress(ConnectionError):  # agents hang up as soon as they have the last event
        await stream.write_eof()
    return stream


def _reject(client: _Client, dialect: Dialect, status: int, problem: str) -> web.Response:
    """Refuse a request that is the agent's mistake, and end its episode as an error."""
    client.pipeline.end(Fault("harness", f"The agent sent a request that cannot be served: {problem}"))
    return _refusal(dialect, status, problem)


def _refusal(dialect: Dialect, status: int, message: str) -> web.Response:
    body = dialect.write_error(status, message)
    return web.json_response(body, status=status, headers={"x-should-retry": "false"})
