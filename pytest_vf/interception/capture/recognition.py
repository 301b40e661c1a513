"""Which HTTP requests are model calls, and what we can read of them.

A request is known by where it goes: to a provider's address, to the path of a model API on any host, or to an
entry of `cache_hosts`. Its body counts only where other services use the same path, as with `/messages`.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from yarl import URL

from pytest_vf.dialects import DIALECTS, messages_clouds
from pytest_vf.dialects.dialect import MAX_REQUEST_BYTES, TOO_LARGE, Dialect, Request, WireError, reading
from pytest_vf.interception.capture.destinations import Destinations, address_of
from pytest_vf.records.jsonl import TOO_DEEP, parse_shallow
from pytest_vf.records.messages import Json

_MODEL_PATHS = re.compile(
    r"/chat/completions$|/openai/deployments/.+|:\w*(generateContent|embedContents?|rawPredict)$"
    r"|/model/.+/(converse(-stream)?|invoke(-with-response-stream)?)$"
    r"|/audio/(transcriptions|translations|speech)$|/images/(generations|edits|variations)$",
    re.IGNORECASE,
)
_SHARED_PATHS = re.compile(r"/(messages|responses|completions|embeddings|interactions|rerank)$")
"""Other services have these too, so the body must also have the fields of a model API."""
_INPUTS = {"messages", "prompt", "input", "query"}
_TELEMETRY = "/traces/ingest"
"""Where OpenAI's Agents SDK sends its traces, from a thread of its own."""
_VECTORS = re.compile(r"(/embeddings|/embed|/rerank|:\w*embedContents?|/retrieve)$", re.IGNORECASE)
_HOUSEKEEPING = re.compile(
    r"(/count[_-]tokens(:rawPredict)?|:countTokens|:computeTokens|/input_tokens|/(de)?tokenize|/moderations"
    r"|/guardrail/.+/apply|/cachedContents|/api/show|/(files|uploads|vector_stores)(/[^/]+){0,3})$"
)
_PROBES = re.compile(r"(/v1|/models|/health|/api/tags|/api/version|^)/?$")
_MODEL_IN_PATH = re.compile(r"/deployments/([^/]+)|/model/(.+)/[\w-]+$|/models/(.+):\w+$")


class Outbound(NamedTuple):
    """An HTTP request that some code in this process is about to send."""

    method: str
    url: str
    headers: Mapping[str, str]
    """The names are in lower case."""
    read: Callable[[], bytes | None]
    """Gives the body, or None if that is a stream which only its library can read."""


class Purpose(Enum):
    """What a call is for, as far as its address says."""

    REPLY = auto()
    """A model may generate a reply."""
    VECTORS = auto()
    """A model is paid for embeddings, a ranking or the like."""
    HOUSEKEEPING = auto()
    """A provider counts tokens, moderates, keeps a file or lists something."""
    TOOL = auto()
    """It goes to no provider, but to an entry of `cache_hosts`."""


@dataclass(repr=False)
class AppCall:
    """A call that an app is about to send. We can read it if it has a `request` or is an embedding."""

    method: str
    url: str
    headers: Mapping[str, str]
    raw: bytes | None
    purpose: Purpose
    body: Json = field(default_factory=dict)
    dialect: Dialect | None = None
    request: Request | None = None
    is_embedding: bool = False
    past_limit: str | None = None
    """Which of our limits on a request it breaks."""

    @property
    def is_unread(self) -> bool:
        return not (self.request or self.is_embedding)

    @property
    def is_a_probe(self) -> bool:
        """Whether it only asks a provider if it is up, to which a failure is a proper answer."""
        is_a_look = self.method in ("GET", "HEAD") and self.purpose is Purpose.HOUSEKEEPING
        return is_a_look and bool(_PROBES.search(urlsplit(self.url).path))

    @property
    def model(self) -> str:
        """The model that the app asks for. It is empty if the provider is left to choose."""
        return str(self.body.get("model") or self._model_in_path())

    @property
    def full_name(self) -> str:
        """The model that answers. On Azure, that is the deployment in the path."""
        deployment = urlsplit(self.url).path.partition("/deployments/")[2].partition("/")[0]
        return deployment or self.model

    @property
    def place(self) -> str:
        """The host and the path, without the password or the query, which may be secret."""
        parts = urlsplit(self.url)
        return parts.netloc.rpartition("@")[2] + parts.path

    def _model_in_path(self) -> str:
        found = _MODEL_IN_PATH.search(urlsplit(self.url).path)
        return unquote("".join(found.groups(""))) if found else ""


def recognize(http: Outbound, destinations: Destinations) -> AppCall | None:
    """Read a request as a call that is ours to see, or give None if it is other traffic."""
    address = address_of(http.url)
    path = address.path
    if path.endswith(_TELEMETRY):
        return None
    is_post = http.method == "POST"
    is_for_a_model = bool(is_post and _MODEL_PATHS.search(path)) or destinations.is_provider(address)
    listed = destinations.in_cache_hosts(address)
    if not (is_for_a_model or listed or (is_post and _SHARED_PATHS.search(path))):
        return None
    call = AppCall(http.method, http.url, http.headers, http.read(), _purpose_of(http.method, path))
    _parse_body(call)
    if not (is_for_a_model or (is_post and _SHARED_PATHS.search(path) and _has_a_models_fields(call))):
        call.purpose = Purpose.TOOL
        call.past_limit = None
        return call if listed else None
    if is_post:
        _read_body(call, path)
    if call.is_unread and call.purpose is Purpose.REPLY and listed and listed.path:
        call.purpose = Purpose.VECTORS  # the user has declared that this path generates no reply
    return call


def _purpose_of(method: str, path: str) -> Purpose:
    if method != "POST":
        return Purpose.HOUSEKEEPING
    if _VECTORS.search(path):
        return Purpose.VECTORS
    is_housekeeping = _HOUSEKEEPING.search(path) and not path.endswith(("/completions", "/responses"))
    return Purpose.HOUSEKEEPING if is_housekeeping else Purpose.REPLY


def _parse_body(call: AppCall) -> None:
    raw = call.raw or b""
    if not raw[:100].lstrip().startswith(b"{"):
        return
    if len(raw) > MAX_REQUEST_BYTES:
        call.past_limit = TOO_LARGE
        return
    try:
        call.body = parse_shallow(raw)
    except (ValueError, RecursionError) as error:
        if isinstance(error, RecursionError) or error.args == (TOO_DEEP,):
            call.past_limit = TOO_DEEP


def _has_a_models_fields(call: AppCall) -> bool:
    if call.past_limit:
        return b'"model"' in (call.raw or b"")
    body = call.body
    if isinstance(body.get("prompt"), dict) and "id" in body["prompt"]:  # a stored prompt holds the model
        return True
    return isinstance(body.get("model"), str) and bool(body.keys() & _INPUTS)


def _read_body(call: AppCall, path: str) -> None:
    """Read the call in the dialect of its path, if it has one and the body fits."""
    if call.purpose is not Purpose.REPLY:
        call.is_embedding = path.endswith("/embeddings") and "input" in call.body
        return
    if fields := messages_clouds.fields_in(path):
        if "anthropic_version" in call.body:  # Bedrock has other makers' models on the same path
            body, headers = messages_clouds.for_anthropic(call.body | fields)
            if _read_as(DIALECTS["messages"], call, body):
                call.body = call.body | fields
                call.headers = {**call.headers, **headers}
        return
    url = URL(call.url)
    for dialect in DIALECTS.values():
        fields = dialect.fields_in(url)
        if fields is not None and _read_as(dialect, call, body := call.body | fields):
            call.body = body
            return


def _read_as(dialect: Dialect, call: AppCall, body: Json) -> bool:
    with suppress(WireError), reading("the request"):
        request = dialect.read_request(body)
        if request.messages:
            call.dialect = dialect
            call.request = request
    return call.request is not None
