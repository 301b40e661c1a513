"""Wrappers for the one method through which each HTTP library sends a request."""

import asyncio
import io
import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, partial, wraps
from typing import Any

from pytest_vf.interception.capture.attribution import NO_APP, OWNER, Patch
from pytest_vf.interception.capture.observed import Observed
from pytest_vf.interception.capture.served import Reply, Served
from pytest_vf.models.upstream import OWN_CALL

Handling = Observed | Served | Reply | dict[str, str] | None
"""What becomes of a request. With a dict it is sent with those headers, and with None it is left alone."""
Intercept = Callable[[str, Mapping[str, str], Callable[[], bytes]], Handling]
"""Decides that from the request's URL, its headers, and a function that reads its body."""
LIBRARIES = ("httpx", "httpx2", "requests", "aiohttp")


def patches(name: str, library: Any, intercept: Intercept) -> list[Patch]:
    """Give the patches for one of `LIBRARIES`."""
    if name == "requests":
        return [(library.Session, "send", partial(_requests_send, library, intercept))]
    if name == "aiohttp":
        return [(library.ClientSession, "_request", partial(_aiohttp_request, library, intercept))]
    return [
        (library.Client, "send", partial(_httpx_send, library, intercept)),
        (library.AsyncClient, "send", partial(_httpx_send_later, library, intercept)),
    ]


@contextmanager
def _sending(observed: Observed) -> Iterator[None]:
    """Capture nothing more while a request is sent. LiteLLM's httpx sends through aiohttp, as one call."""
    token = OWNER.set(NO_APP)
    try:
        with _reading(observed):
            yield
    finally:
        OWNER.reset(token)


@contextmanager
def _reading(observed: Observed) -> Iterator[None]:
    """Tell `observed` of an error that the library raises."""
    try:
        yield
    except Exception as error:
        observed.broke(error)
        raise


def _lowered(headers: Any) -> dict[str, str]:
    lowered = {}
    for name, value in headers.items():
        lowered[str(name).lower()] = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return lowered


def _as_bytes(body: object) -> bytes:
    """Give a request's body. A file or a generator is left unread, and counts as empty."""
    if isinstance(body, str):
        return body.encode()
    return bytes(body) if isinstance(body, bytes | bytearray) else b""


def _decide(
    intercept: Intercept, request: Any, read: Callable[[], bytes]
) -> Observed | Served | Reply | None:
    if request.method != "POST":
        return None
    handling = intercept(str(request.url), _lowered(request.headers), read)
    if isinstance(handling, dict):
        request.headers.update(handling)
        return None
    return handling


def _httpx_body(library: Any, request: Any) -> bytes:
    with suppress(library.RequestNotRead):
        return _as_bytes(request.content)
    return b""


def _httpx_response(library: Any, reply: Reply, request: Any) -> Any:
    stream = library.ByteStream(reply.body)
    response = library.Response(reply.status, headers=reply.headers, stream=stream, request=request)
    response.elapsed = timedelta()
    return response


def _observe_httpx(library: Any, observed: Observed, response: Any) -> Any:
    if response.is_closed:
        observed.begin(response.status_code)
        observed.feed(response.content)
        observed.finish()
    else:
        headers = {"content-encoding": response.headers.get("content-encoding", "identity")}

        def decompress(raw: bytes) -> Any:
            return library.Response(200, headers=headers, content=raw).content

        observed.begin(response.status_code, decompress)
        response.stream = _httpx_tee(library)(observed, response.stream)
    return response


@cache
def _httpx_tee(library: Any) -> type:
    """Give a stream class that shows us each chunk. It must derive from that library's own classes."""

    class Tee(library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, observed: Observed, source: Any) -> None:
            self._observed = observed
            self._source = source

        def __getattr__(self, name: str) -> Any:
            return getattr(self._source, name)

        def __iter__(self) -> Iterator[bytes]:
            return _tee(self._observed, self._source)

        async def __aiter__(self) -> AsyncIterator[bytes]:
            with _reading(self._observed):
                async for chunk in self._source:
                    self._observed.feed(chunk)
                    yield chunk
            self._observed.finish()

        def close(self) -> None:
            self._observed.abandon()
            self._source.close()

        async def aclose(self) -> None:
            self._observed.abandon()
            await self._source.aclose()

    return Tee


def _httpx_send(library: Any, intercept: Intercept, original: Any) -> Any:
    @wraps(original)
    def send(client: Any, request: Any, **options: Any) -> Any:
        handling = _decide(intercept, request, partial(_httpx_body, library, request))
        if handling is None:
            return original(client, request, **options)
        if isinstance(handling, Served):
            handling = handling.reply()
        if isinstance(handling, Reply):
            response = _httpx_response(library, handling, request)
            if not options.get("stream"):
                response.read()
            return response
        with _sending(handling):
            response = original(client, request, **options)
        return _observe_httpx(library, handling, response)

    return send


def _httpx_send_later(library: Any, intercept: Intercept, original: Any) -> Any:
    @wraps(original)
    async def send(client: Any, request: Any, **options: Any) -> Any:
        handling = _decide(intercept, request, partial(_httpx_body, library, request))
        if handling is None:
            return await original(client, request, **options)
        if isinstance(handling, Served):
            handling = await handling.reply_later()
        if isinstance(handling, Reply):
            response = _httpx_response(library, handling, request)
            if not options.get("stream"):
                await response.aread()
            return response
        with _sending(handling):
            response = await original(client, request, **options)
        return _observe_httpx(library, handling, response)

    return send


def _tee(observed: Observed, chunks: Iterable[bytes]) -> Iterator[bytes]:
    with _reading(observed):
        for chunk in chunks:
            observed.feed(chunk)
            yield chunk
    observed.finish()


def _requests_response(library: Any, reply: Reply, request: Any) -> Any:
    response = library.Response()
    response.status_code = reply.status
    response.raw = io.BytesIO(reply.body)
    response.encoding = "utf-8"
    response.url = request.url
    response.request = request
    response.headers.update(reply.headers)
    return response


def _requests_send(library: Any, intercept: Intercept, original: Any) -> Any:
    @wraps(original)
    def send(session: Any, request: Any, **options: Any) -> Any:
        handling = _decide(intercept, request, lambda: _as_bytes(request.body))
        if handling is None:
            return original(session, request, **options)
        if isinstance(handling, Served):
            handling = handling.reply()
        if isinstance(handling, Reply):
            return _requests_response(library, handling, request)
        with _sending(handling):
            response = original(session, request, **options)
        handling.begin(response.status_code)
        if not options.get("stream", session.stream):
            handling.feed(response.content)
            handling.finish()
            return response
        read = response.iter_content

        def iter_content(chunk_size: int | None = 1, decode_unicode: bool = False) -> Any:
            chunks = _tee(handling, read(chunk_size))
            if decode_unicode:
                return library.utils.stream_decode_response_unicode(chunks, response)
            return chunks

        response.iter_content = iter_content
        return response

    return send


def _aiohttp_request(library: Any, intercept: Intercept, original: Any) -> Any:
    @wraps(original)
    async def request(session: Any, method: str, url: Any, **options: Any) -> Any:
        if method.upper() != "POST" or options.get("trace_request_ctx") is OWN_CALL:
            return await original(session, method, url, **options)
        headers = _lowered(session.headers) | _lowered(dict(options.get("headers") or {}))
        address = session._build_url(url)
        handling = intercept(str(address), headers, partial(_aiohttp_body, session, options))
        if isinstance(handling, Served):
            handling = await handling.reply_later()
        if isinstance(handling, Reply):
            raises = options.get("raise_for_status", session.raise_for_status)
            return await _aiohttp_response(library, original, session, handling, raises)
        if not isinstance(handling, Observed):
            if handling:
                options["headers"] = headers | handling
            return await original(session, method, url, **options)
        with _sending(handling):
            response = await original(session, method, url, **options)
        handling.begin(response.status)
        response.content = _AiohttpTee(handling, response.content)
        return response

    return request


def _aiohttp_body(session: Any, options: Mapping[str, Any]) -> bytes:
    if options.get("json") is None:
        return _as_bytes(options.get("data"))
    serialize = getattr(session, "json_serialize", None) or json.dumps
    return _as_bytes(serialize(options["json"]))


async def _aiohttp_response(library: Any, original: Any, session: Any, reply: Reply, raises: Any) -> Any:
    """Make an aiohttp response by reading it from a socket, since there is no public way to build one."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"\r\n\r\n")
        fields = {**reply.headers, "content-length": len(reply.body), "connection": "close"}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        writer.write(f"HTTP/1.1 {reply.status} OK\r\n{head}\r\n".encode() + reply.body)
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    try:
        async with library.ClientSession(connector=session.connector, connector_owner=False) as direct:
            address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
            return await original(direct, "GET", address, raise_for_status=raises)
    finally:
        server.close()


class _AiohttpTee:
    """Stands in for a response's `StreamReader`."""

    def __init__(self, observed: Observed, source: Any) -> None:
        self._observed = observed
        self._source = source

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._source, name)
        is_read = name in ("read", "readany", "readline", "readuntil", "readexactly", "readchunk")
        return partial(self._read, found) if is_read else found

    def __aiter__(self) -> AsyncIterator[Any]:
        return self._each(self.readline)

    def iter_any(self) -> AsyncIterator[Any]:
        return self._each(self.readany)

    def iter_chunked(self, size: int) -> AsyncIterator[Any]:
        return self._each(partial(self.read, size))

    def iter_chunks(self) -> AsyncIterator[Any]:
        return self._each(self.readchunk)

    async def _read(self, read: Any, *args: Any, **kwargs: Any) -> Any:
        with _reading(self._observed):
            data = await read(*args, **kwargs)
        self._observed.feed(data[0] if isinstance(data, tuple) else data)
        if self._source.at_eof():
            self._observed.finish()
        return data

    async def _each(self, read: Any) -> AsyncIterator[Any]:
        while True:
            data = await read()
            if data in (b"", (b"", False)):  # the second is how `readchunk` says that the stream has ended
                return
            yield data
