"""One attempt at a model call over HTTP."""

from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Dialect, Response
from pytest_vf.errors import ConfigError
from pytest_vf.models.certificates import certificates_for
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.failures import Failure, Kind, classify, retry_after, retry_delay
from pytest_vf.models.replies import MAX_REPLY_BYTES, complaint, failed_generation, parse_reply
from pytest_vf.models.upstream import OWN_CALL
from pytest_vf.records.messages import Json

_CONNECT_SECONDS = 8


class Connection:
    """Sends requests to one endpoint. It raises a `Failure` for whatever goes wrong, and never retries."""

    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        self._timeout = timeout
        self._extra_headers = dict(endpoint.headers)
        self._base = URL(endpoint.base_url)
        self._key = None if self._base.user else endpoint.key
        self._key_header = endpoint.known.key_header
        if self._key and endpoint.has_a_bearer_token:
            self._key_header = "authorization"
            self._key = f"Bearer {self._key}"
        self._is_gemini = endpoint.dialects == ("gemini",)
        self._proxy = proxy_for(self._base)  # aiohttp's trust_env would look it up for every call
        self._session: aiohttp.ClientSession | None = None

    async def send(self, dialect: Dialect, body: Json, headers: dict[str, str]) -> Response:
        url, body = dialect.address(self._base, body)
        try:
            return parse_reply(dialect, await self._post(url, body, self._headers(dialect, headers)))
        except Failure as failure:
            # A provider may report the model's malformed tool call as an error. That is a reply to be scored.
            reply = failed_generation(failure.text) if failure.status == 400 else None
            if not reply:
                raise
            return reply

    async def embed(self, body: Json) -> str:
        path = self._base.path.rstrip("/")
        if self._is_gemini:
            path += "/openai"
        url = self._base.with_path(f"{path}/embeddings").with_query(self._base.query)
        return await self._post(url, body, self._headers(DIALECTS["chat"], {}))

    async def post_at_root(self, path: str, body: Json) -> str:
        """Post to a route that does not stand under `/v1`."""
        url = self._base.with_path(self._base.path.rstrip("/").removesuffix("/v1") + path)
        return await self._post(url.with_query(self._base.query), body, self._headers(DIALECTS["chat"], {}))

    def _headers(self, dialect: Dialect, relayed: dict[str, str]) -> dict[str, str]:
        if self._key_header and self._key:
            own = dialect.headers(None) | {self._key_header: self._key}
        else:
            own = dialect.headers(self._key)
        return {name.lower(): value for name, value in own.items()} | relayed | self._extra_headers

    async def _post(self, url: URL, body: Json, headers: dict[str, str]) -> str:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=certificates_for(self._base)),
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
        except aiohttp.ClientConnectorCertificateError as error:
            failure = Failure(Kind.UNREACHABLE, f"cannot connect: {error.certificate_error}")
            failure.advice = "If a private authority signed it, name that one's certificate in SSL_CERT_FILE."
            raise failure from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = getattr(error, "os_error", f"no answer in {_CONNECT_SECONDS} s")
            raise Failure(Kind.UNREACHABLE, f"cannot connect: {cause}") from None
        except TimeoutError:
            raise Failure(Kind.TRANSIENT, f"no reply in {self._timeout:g} s (provider.timeout)") from None
        except aiohttp.ClientError as error:
            raise Failure(Kind.TRANSIENT, f"the connection broke ({type(error).__name__})") from None
        if reply.status != 200:
            raise _failure_of(reply, text)
        return text

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()


def _failure_of(reply: aiohttp.ClientResponse, text: str) -> Failure:
    message = f"HTTP {reply.status}: {complaint(text)}"
    wait = retry_after(reply.headers) or retry_delay(text)
    failure = Failure(classify(reply.status, text), message, reply.status, wait)
    failure.text = text
    hint = reply.headers.get("x-should-retry")  # the makers' SDKs obey it too
    if hint in ("true", "false") and failure.kind is not Kind.CONTEXT_FULL:
        failure.may_pass = hint == "true"
    return failure


def proxy_for(url: URL) -> str | None:
    """Return the proxy that the environment gives for an address.

    Two libraries are asked about NO_PROXY: urllib knows an entry with a port, and requests one with a range.
    """
    place = f"{url.host_subcomponent}:{url.port}"
    if url.host in ("localhost", "127.0.0.1", "::1") or not getproxies() or proxy_bypass(place):
        return None
    from requests.utils import get_environ_proxies, select_proxy

    proxy = select_proxy(str(url), get_environ_proxies(f"{url.scheme}://{place}"))
    if not proxy:
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.startswith("http"):
        raise ConfigError(
            f"Only HTTP proxies are supported. Set HTTPS_PROXY, or list {url.host} in NO_PROXY."
        )
    return proxy


async def _read(reply: aiohttp.ClientResponse) -> str:
    data = bytearray()
    async for chunk in reply.content.iter_any():
        data += chunk
        if max(len(data), reply.content_length or 0) > MAX_REPLY_BYTES:
            raise Failure(Kind.REJECTED, f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB")
    return data.decode("utf-8-sig", errors="replace")
