"""Wrappers for the one method through which each HTTP library sends a request."""

import asyncio
import io
import json
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, partial, wraps
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from pytest_vf.dialects import aws_events
from pytest_vf.interception.capture.attribution import NO_APP, OWNER, Patch
from pytest_vf.interception.capture.observed import Observed
from pytest_vf.interception.capture.recognition import Outbound
from pytest_vf.interception.capture.served import Served
from pytest_vf.interception.capture.unread import Reply
from pytest_vf.models.upstream import OWN_CALL


class Passed(NamedTuple):
    """A request that is sent unrecorded, with these changes. Its connection does not go around us."""

    headers: Mapping[str, str] = {}
    url: str | None = None


Handling = Observed | Served | Reply | Passed | None
"""What becomes of a request. With None it is left alone."""
Intercept = Callable[[Outbound], Handling]
LIBRARIES = ("httpx", "httpx2", "requests", "aiohttp", "botocore.httpsession")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def patches(name: str, library: Any, intercept: Intercept) -> list[Patch]:
    """Give the patches for one of `LIBRARIES`."""
    if name == "requests":
        return [(library.Session, "send", partial(_requests_send, library, intercept))]
    if name == "botocore.httpsession":
        return [(library.URLLib3Session, "send", partial(_botocore_send, intercept))]
    if name == "aiohttp":
        return [(library.ClientSession, "_request", partial(_aiohttp_request, library, intercept))]
    return [
        (library.Client, "send", partial(_httpx_send, library, intercept)),
        (library.AsyncClient, "send", partial(_httpx_send_later, library, intercept)),
    ]


@contextmanager
def _sending(handling: Observed | Passed) -> Iterator[None]:
    """Capture nothing more while a request is sent. LiteLLM's httpx sends through aiohttp, as one call."""
    token = OWNER.set(NO_APP)
    try:
        yield
    except Exception as error:
        if isinstance(handling, Observed):
            handling.broke(error)
        raise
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


def _as_bytes(body: object) -> bytes | None:
    """Give a request's body, or None for a file or a generator, which is left unread."""
    if body is None:
        return b""
    if isinstance(body, str):
        return body.encode()
    if isinstance(body, io.BytesIO):
        return body.getvalue()[body.tell() :]
    return bytes(body) if isinstance(body, bytes | bytearray) else None


def _decide(intercept: Intercept, request: Any, read: Callable[[], bytes | None]) -> Handling:
    """Decide what becomes of a request object, and make the changes to one that is passed."""
    handling = intercept(Outbound(request.method, str(request.url), _lowered(request.headers), read))
    if isinstance(handling, Passed):
        request.headers.update(handling.headers)
        if handling.url:
            request.url = type(request.url)(handling.url)
            request.headers["host"] = urlsplit(handling.url).netloc
    return handling


def _httpx_body(library: Any, request: Any) -> bytes | None:
    with suppress(library.RequestNotRead):
        return _as_bytes(request.content)
    # An upload is such a stream. httpx keeps what it has read, and sends that.
    return _as_bytes(request.read()) if isinstance(request.stream, library.SyncByteStream) else None


def _httpx_response(library: Any, reply: Reply, request: Any) -> Any:
    stream = library.ByteStream(reply.body)
    response = library.Response(reply.status, headers=reply.headers, stream=stream, request=request)
    response.elapsed = timedelta()
    return response


def _observe_httpx(library: Any, observed: Observed | Passed, response: Any) -> Any:
    if isinstance(observed, Passed):
        return response
    if response.is_closed:
        observed.begin(response.status_code, _lowered(response.headers))
        observed.feed(response.content)
        observed.finish()
    else:
        headers = {"content-encoding": response.headers.get("content-encoding", "identity")}

        def decompress(raw: bytes) -> Any:
            return library.Response(200, headers=headers, content=raw).content

        observed.begin(response.status_code, _lowered(response.headers), decompress)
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
        if isinstance(handling, Passed):
            return response
        handling.begin(response.status_code, _lowered(response.headers))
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


def _botocore_send(intercept: Intercept, original: Any) -> Any:
    @wraps(original)
    def send(session: Any, request: Any) -> Any:
        handling = _decide(intercept, request, lambda: _as_bytes(request.body))
        if handling is None:
            return original(session, request)
        if isinstance(handling, Served):
            handling = handling.reply()
        if isinstance(handling, Reply):
            return _botocore_response(handling, request)
        with _sending(handling):
            response = original(session, request)
        if isinstance(handling, Observed):
            _observe_botocore(handling, request, response)
        return response

    return send


def _botocore_response(reply: Reply, request: Any) -> Any:
    raw = import_module("urllib3").HTTPResponse(io.BytesIO(reply.body), preload_content=False)
    return import_module("botocore.awsrequest").AWSResponse(request.url, reply.status, reply.headers, raw)


def _observe_botocore(observed: Observed, request: Any, response: Any) -> None:
    """Read along. botocore takes events from `raw.stream`, and any other streamed body from `raw.read`."""
    headers = _lowered(response.headers)
    observed.begin(response.status_code, headers)
    if not request.stream_output or response.status_code >= 300:
        with _reading(observed):
            observed.feed(response.content)
        observed.finish()
        return
    raw = response.raw
    if headers.get("content-type") == aws_events.MEDIA_TYPE:
        stream = raw.stream
        raw.stream = lambda *args, **kwargs: _tee(observed, stream(*args, **kwargs))
        return
    original = raw.read

    def read(*args: Any, **kwargs: Any) -> Any:
        with _reading(observed):
            data = original(*args, **kwargs)
        observed.feed(data)
        if raw.isclosed():
            observed.finish(is_whole=not raw.length_remaining)
        return data

    raw.read = read


def _aiohttp_request(library: Any, intercept: Intercept, original: Any) -> Any:
    @wraps(original)
    async def request(session: Any, method: str, url: Any, **options: Any) -> Any:
        headers = _lowered(session.headers) | _lowered(dict(options.get("headers") or {}))
        handling: Handling = Passed()
        if options.get("trace_request_ctx") is not OWN_CALL:
            address = session._build_url(url).extend_query(options.get("params") or {})
            read = partial(_aiohttp_body, session, options)
            handling = intercept(Outbound(method.upper(), str(address), headers, read))
        if handling is None:
            return await original(session, method, url, **options)
        if isinstance(handling, Served):
            handling = await handling.reply_later()
        if isinstance(handling, Reply):
            raises = options.get("raise_for_status", session.raise_for_status)
            return await _aiohttp_response(library, original, session, handling, raises)
        if isinstance(handling, Passed):
            if handling.headers:
                options["headers"] = {**headers, **handling.headers}
            if handling.url:
                url = handling.url
                options.pop("params", None)
        with _sending(handling):
            response = await original(session, method, url, **options)
        if isinstance(handling, Observed):
            _observe_aiohttp(handling, response, session, options)
        return response

    return request


def _observe_aiohttp(observed: Observed, response: Any, session: Any, options: Mapping[str, Any]) -> None:
    headers = _lowered(response.headers)
    is_decompressed = options.get("auto_decompress")
    if is_decompressed is None:
        is_decompressed = session.auto_decompress
    if is_decompressed or headers.get("content-encoding", "identity") == "identity":
        observed.begin(response.status, headers)
    else:
        observed.begin(response.status, headers, partial(zlib.decompress, wbits=_GZIP_OR_ZLIB))
    if response.content.at_eof():  # there is no body, so the app may never read
        observed.finish()
    response.content = _AiohttpTee(observed, response.content)


def _aiohttp_body(session: Any, options: Mapping[str, Any]) -> bytes | None:
    if options.get("json") is not None:
        serialize = getattr(session, "json_serialize", None) or json.dumps
        return _as_bytes(serialize(options["json"]))
    data = options.get("data")
    if isinstance(data, dict) and all(isinstance(value, str | int | float) for value in data.values()):
        return urlencode(data).encode()
    return _as_bytes(data)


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
            with _sending(Passed()):
                return await original(direct, "GET", address, raise_for_status=raises, allow_redirects=False)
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
