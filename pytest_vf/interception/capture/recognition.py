"""Which HTTP requests are model calls."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from yarl import URL

from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Dialect, Request, WireError, reading
from pytest_vf.records.jsonl import parse_shallow
from pytest_vf.records.messages import Json

# Gemini, Vertex, Bedrock and uploads, whose bodies name no model.
_OTHER_ROUTES = re.compile(
    r":(\w*(generateContent|embedContents?|rawPredict)|predict)$|/model/.+/(converse|invoke)[\w-]*$"
    r"|/audio/(transcriptions|translations)$|/images/(edits|variations)$",
    re.IGNORECASE,
)
_GEMINI = DIALECTS["gemini"]
_INPUTS = {"messages", "message", "prompt", "input", "inputs", "contents", "query", "texts"}
_NO_GENERATION = ("/count_tokens", "/input_tokens", "/tokenize")


@dataclass(repr=False)
class AppCall:
    """A model call that an app is about to send. We can read it if it has a `request` or is an embedding."""

    url: str
    headers: Mapping[str, str]
    """The names are in lower case."""
    raw: bytes
    body: Json = field(default_factory=dict)
    dialect: Dialect | None = None
    request: Request | None = None
    is_embedding: bool = False

    @property
    def model(self) -> str:
        return str(self.body.get("model") or "")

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


def recognize(url: str, headers: Mapping[str, str], raw: bytes) -> AppCall | None:
    """Read a POST request as a model call, or give None if it is other traffic.

    A route alone is not enough to tell, since chat services have `/messages` too.
    """
    path = urlsplit(url).path.rstrip("/")
    if _OTHER_ROUTES.search(path):
        return _as_gemini(url, headers, raw) or AppCall(url, headers, raw)
    is_azure = "/openai/deployments/" in path  # which may name the model in the path alone
    if not (is_azure or b'"model"' in raw) or path.endswith(_NO_GENERATION):
        return None
    try:
        body = parse_shallow(raw)
    except (ValueError, RecursionError):
        return None
    if not isinstance(body, dict) or not body.keys() & _INPUTS:
        return None
    if not (is_azure or isinstance(body.get("model"), str)):
        return None
    for dialect in DIALECTS.values():
        if path.endswith(dialect.route) and (request := _request_in(body, dialect)):
            return AppCall(url, headers, raw, body, dialect, request)
    return AppCall(url, headers, raw, body, is_embedding=path.endswith("/embeddings") and "input" in body)


def _as_gemini(url: str, headers: Mapping[str, str], raw: bytes) -> AppCall | None:
    fields = _GEMINI.fields_in(URL(url))
    if fields is None:
        return None
    with suppress(WireError), reading("the request"):
        body = parse_shallow(raw) | fields
        if request := _request_in(body, _GEMINI):
            return AppCall(url, headers, raw, body, _GEMINI, request)
    return None


def _request_in(body: Json, dialect: Dialect) -> Request | None:
    with suppress(WireError), reading("the request"):
        request = dialect.read_request(body)
        if request.messages:
            return request
    return None
