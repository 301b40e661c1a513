"""One attempt at a model call over HTTP."""

from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import Dialect, Response
from pytest_vf.errors import ConfigError
from pytest_vf.models.failures import Failure, Kind, classify, retry_after
from pytest_vf.models.providers import Endpoint
from pytest_vf.models.replies import MAX_REPLY_BYTES, complaint, parse_reply
from pytest_vf.models.upstream import OWN_CALL
from pytest_vf.records.messages import Json

_CONNECT_SECONDS = 8


class Connection:
    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        self._key = endpoint.key
        self._timeout = timeout
        self._base = base = URL(endpoint.base_url)
        self._urls = {name: _url_for(base, dialect) for name, dialect in DIALECTS.items()}
        # Looked up once: aiohttp's trust_env would do it on a thread for every call.
        direct = base.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(base.host or "")
        proxy = None if direct else getproxies().get(base.scheme) or getproxies().get("all")
        self._proxy = proxy and (proxy if "://" in proxy else f"http://{proxy}")
        if self._proxy and not self._proxy.startswith("http"):
            raise ConfigError(
                f"Only HTTP proxies are supported. Set HTTPS_PROXY, or list {base.host} in NO_PROXY."
            )
        self._session: aiohttp.ClientSession | None = None

    async def send(self, dialect: Dialect, body: Json, headers: dict[str, str]) -> Response:
        own = dialect.headers(None if self._base.user else self._key)
        headers = {name.lower(): value for name, value in own.items()} | headers
        return parse_reply(dialect, await self._post(self._urls[dialect.name], body, headers))

    async def embed(self, body: Json) -> str:
        url = self._base.with_path(f"{self._base.path.rstrip('/')}/embeddings").with_query(self._base.query)
        return await self._post(url, body, DIALECTS["chat"].headers(None if self._base.user else self._key))

    async def _post(self, url: URL, body: Json, headers: dict[str, str]) -> str:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(total=self._timeout, sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        try:
            async with self._session.post(
                url,
                trace_request_ctx=OWN_CALL,
                json=body,
                headers=headers,
                proxy=self._proxy,
                allow_redirects=False,  # a redirect could take the key to another host
            ) as reply:
                text = await _read(reply)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Failure(Kind.UNREACHABLE, f"cannot connect: {_cause(error)}") from None
        except TimeoutError:
            raise Failure(Kind.TRANSIENT, f"no reply in {self._timeout:g} s (provider.timeout)") from None
        except aiohttp.ClientError as error:
            raise Failure(Kind.TRANSIENT, f"the connection broke ({type(error).__name__})") from None
        if reply.status != 200:
            message = f"HTTP {reply.status}: {complaint(text)}"
            failure = Failure(classify(reply.status, text), message, reply.status, retry_after(reply.headers))
            hint = reply.headers.get("x-should-retry")  # which the makers' SDKs obey too
            if hint in ("true", "false") and failure.kind is not Kind.CONTEXT_FULL:
                failure.may_pass = hint == "true"
            raise failure
        return text

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()


def _cause(error: Exception) -> object:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return error.certificate_error
    return getattr(error, "os_error", f"no answer in {_CONNECT_SECONDS} s")


def _url_for(base: URL, dialect: Dialect) -> URL:
    path = base.path.rstrip("/").removesuffix(dialect.route)
    if dialect.name == "messages" and not path.endswith("/v1"):  # Anthropic's base URLs leave it out
        path += "/v1"
    return base.with_path(path + dialect.route).with_query(base.query)


async def _read(reply: aiohttp.ClientResponse) -> str:
    data = bytearray()
    async for chunk in reply.content.iter_any():
        data += chunk
        if max(len(data), reply.content_length or 0) > MAX_REPLY_BYTES:
            raise Failure(Kind.REJECTED, f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB")
    return data.decode("utf-8-sig", errors="replace")
