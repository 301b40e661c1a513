"""An HTTP server that sends other processes' model calls on from this one, where `capture/` sees them.

Say that a session's fixture has started a service, and the eval test A posts a question to it:

1. The service got `OPENAI_BASE_URL` from `children.py`, so its SDK calls the gateway.
2. `provider_routes.py` gives the provider's URL for that path.
3. The gateway sends the request there with aiohttp, as if A itself did. So A's capture records it, or answers
   it from the cache or from another model, and notes a provider's failure.
4. Whatever aiohttp gets goes back to the service, a chunk at a time.

Nothing in a request says which test caused it. It belongs to the episode that is playing alone, and it is
refused while several are in flight.
"""

import asyncio
import os
import socket
from collections.abc import Callable, Mapping
from secrets import compare_digest
from typing import Any
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from yarl import URL

from pytest_vf.config import secrets
from pytest_vf.errors import ConfigError, Fault, Stopped
from pytest_vf.interception.capture.attribution import NO_APP, OWNER, Owner
from pytest_vf.interception.capture.capture import Capture
from pytest_vf.interception.gateway.provider_routes import Route
from pytest_vf.interception.meter import Abandoned
from pytest_vf.interception.pipeline import ENDED_STATUS
from pytest_vf.models.certificates import certificates_for
from pytest_vf.models.http import proxy_for

_CONNECT_SECONDS = 30
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_OF_ONE_CONNECTION = {
    *("host", "connection", "keep-alive", "te", "trailer", "upgrade", "expect", "proxy-authorization"),
    *("content-length", "transfer-encoding", "content-encoding", "accept-encoding"),
}
"""The headers that are not passed on. aiohttp frames and decompresses each side by itself."""
_OVERLAP = (
    "Another process called a model while several episodes could be playing, so the call has no known owner. "
    "Play one at a time: overlap=False for a test, and --vf-concurrency=1 for a harness."
)


class Gateway:
    """Forwards the requests whose path starts with its secret."""

    def __init__(
        self, secret: str, routes: Mapping[str, Route], stray_call: Callable[[], Fault | None]
    ) -> None:
        """`stray_call` is told of a call that comes while no episode is open, and may refuse it."""
        self._secret = secret
        self._routes = routes
        self._stray_call = stray_call
        self._sessions: dict[tuple[URL, bool], aiohttp.ClientSession] = {}

    async def serve(self, listening: socket.socket, first: socket.socket) -> None:
        """Answer requests until this is cancelled. `first` is a connection that has been accepted already."""
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.SockSite(runner, listening, backlog=4096).start()
            await asyncio.get_running_loop().connect_accepted_socket(server, first)
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()
            for session in self._sessions.values():
                await session.close()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        secret, _, rest = http.rel_url.raw_path.removeprefix("/").partition("/")
        if not compare_digest(secret.encode(errors="replace"), self._secret.encode()):
            return web.Response(status=404)
        if http.headers.get("expect", "").lower() == "100-continue":
            await http.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await http.content.read()
        # Nothing waits between here and the capture's wrapper, or the episode could end meanwhile.
        capture = Capture.alone()
        OWNER.set(Owner(capture) if capture else NO_APP)
        try:
            if capture is None:
                self._refuse_unless_unmarked()
            return await self._forward(http, rest, body, capture)
        except (Fault, Stopped, Abandoned) as reason:
            if capture:  # the service may swallow the refusal
                capture.pipeline.end(reason)
            return _error(ENDED_STATUS, f"pytest-vf refused the call: {reason}")

    def _refuse_unless_unmarked(self) -> None:
        """Raise a fault for a call that no episode owns, unless an ordinary test is running."""
        if in_flight := Capture.all_open():
            fault = Fault("harness", _OVERLAP)
            for capture in in_flight:
                capture.pipeline.end(fault)
            raise fault
        if stray := self._stray_call():
            raise stray

    async def _forward(
        self, http: web.BaseRequest, rest: str, body: bytes, capture: Capture | None
    ) -> web.StreamResponse:
        name, slash, path = rest.partition("/")
        route = self._route_named(name)
        if ".." in unquote(path).replace("\\", "/").split("/"):
            raise Fault("harness", f"The gateway forwards only to paths below the address of {name}.")
        url = route.url_of(slash + path, http.rel_url.raw_query_string)
        may_leave = bool(route.given) or _has_our_key(http, route)
        if not (may_leave or (capture and _answers_by_itself(capture))):
            raise _unknown_key(route)
        session = self._session_for(url, may_leave)
        try:
            if http.headers.get("upgrade", "").lower() == "websocket":
                return await _tunnel(session, url, http)
            reply = await session.request(
                http.method,
                url,
                headers=_passed_on(http.headers),
                data=body or None,
                allow_redirects=False,
                trace_request_ctx=route,
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            problem = f"pytest-vf cannot reach {url.host} ({type(error).__name__})."
            return _error(502, problem)
        async with reply:
            if capture and http.method == "POST" and 300 <= reply.status < 400:
                # The client would follow it, and so go around us.
                raise Fault(
                    "provider", f"{url.host} answered with a redirect. Give {name} its final address."
                )
            return await _relay(reply, http)

    def _route_named(self, name: str) -> Route:
        route = self._routes.get(name)
        if not (route and route.address):
            raise Fault("harness", f"The gateway has no address for {name!r}. Give it one under `providers`.")
        if self._secret in route.address:
            raise Fault(
                "harness",
                f"pytest's own address for {route.provider} is the gateway, which would then call itself. "
                "Give the gateway's variables to the service alone.",
            )
        if not route.address.startswith(("http://", "https://")):
            raise Fault("provider", f"The address of {route.provider} must start with http:// or https://")
        return route

    def _session_for(self, url: URL, may_leave: bool) -> aiohttp.ClientSession:
        """Give the client for a provider. Without `may_leave`, only the capture can answer it."""
        origin = url.origin()
        if (origin, may_leave) not in self._sessions:
            barrier = aiohttp.TraceConfig()
            barrier.on_request_start.append(_refuse_to_send)
            try:
                proxy = proxy_for(origin)
                certificates = certificates_for(origin)
            except ConfigError as error:
                raise Fault("provider", str(error)) from None
            self._sessions[origin, may_leave] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=certificates),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),  # the app has its own limit
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("content-type", "user-agent"),
                response_class=_Response,
                trace_configs=None if may_leave else [barrier],
                proxy=proxy,
            )
        return self._sessions[origin, may_leave]


class _Response(aiohttp.ClientResponse):
    """Makes it a failed call if the app hangs up before the provider has answered, as after its timeout."""

    async def start(self, connection: Any) -> aiohttp.ClientResponse:
        try:
            return await super().start(connection)
        except asyncio.CancelledError:
            raise TimeoutError from None


async def _relay(reply: aiohttp.ClientResponse, http: web.BaseRequest) -> web.StreamResponse:
    """Pass a reply on. The capture reads each chunk first, so the call is recorded before the app has it."""
    headers = _passed_on(reply.headers)
    stream = web.StreamResponse(status=reply.status, headers=headers)
    try:
        if reply.content_length is not None:
            return web.Response(status=reply.status, headers=headers, body=await reply.read())
        await stream.prepare(http)
        async for chunk in reply.content.iter_any():
            await stream.write(chunk)
    except (aiohttp.ClientError, OSError):
        if http.transport:  # a proper ending would make a broken reply look whole
            http.transport.close()
    return stream


async def _tunnel(session: aiohttp.ClientSession, url: URL, http: web.BaseRequest) -> web.StreamResponse:
    """Join the app's websocket to the provider's. The capture counts that as a call which we cannot read."""
    headers = [pair for pair in _passed_on(http.headers) if not pair[0].lower().startswith("sec-websocket-")]
    offered = http.headers.get("sec-websocket-protocol", "").replace(",", " ").split()
    async with session.ws_connect(url, headers=headers, protocols=offered, max_msg_size=0) as provider:
        app = web.WebSocketResponse(
            protocols=[provider.protocol] if provider.protocol else (), max_msg_size=0
        )
        await app.prepare(http)
        await asyncio.gather(_copy(app, provider), _copy(provider, app), return_exceptions=True)
    return app


async def _copy(source: Any, target: Any) -> None:
    try:
        async for message in source:
            if message.type is aiohttp.WSMsgType.TEXT:
                await target.send_str(message.data)
            elif message.type is aiohttp.WSMsgType.BINARY:
                await target.send_bytes(message.data)
    finally:
        await target.close()


def _passed_on(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_CONNECTION]


def _has_our_key(http: web.BaseRequest, route: Route) -> bool:
    """Whether a request has a key, if its provider needs one, and pytest's environment holds each."""
    keys = [value.rpartition(" ")[2] for name in _KEY_HEADERS for value in http.headers.getall(name, ())]
    keys += http.query.getall("key", ())
    if not route.known.key_variables:
        return True
    held = {value.strip() for value in os.environ.values()} - {""}
    return bool(keys) and held.issuperset(keys)


def _answers_by_itself(capture: Capture) -> bool:
    """Whether the cache or a named model takes the place of the app's provider."""
    return capture.pipeline.is_offline or capture.pipeline.replaces_every_model


def _unknown_key(route: Route) -> Fault:
    address = f"providers.{route.provider}.base_url"
    if route.variables:
        address = f"{route.variables[0]} or {address}"
    return Fault(
        "harness",
        f"Another process called {route.provider} with a key that pytest's environment does not hold. "
        f"It may be meant for a private proxy, so it was not sent to {route.known.origin}. "
        f"Give pytest that key in {route.known.key_variables[-1]}, or the address in {address}.",
    )


async def _refuse_to_send(session: object, context: Any, request: object) -> None:
    raise _unknown_key(context.trace_request_ctx)


def _error(status: int, message: str) -> web.Response:
    """Give an error in the shape that the SDKs of OpenAI, Anthropic and Google all read."""
    error = {"type": "api_error", "code": status, "message": secrets.redact(message)}
    return web.json_response({"type": "error", "error": error}, status=status)
