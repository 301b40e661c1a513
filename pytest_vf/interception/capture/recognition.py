"""Which HTTP requests are model calls."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlsplit

from yarl import URL

from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import Dialect, Request, WireError, reading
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
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


@dataclass(repr=False)
class AppCall:
    """With neither `dialect` nor `is_embedding`, it is of an API that we cannot read."""

    url: str
    headers: Mapping[str, str]
    """By lower-case name."""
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
        """On Azure, the deployment in the path decides which model answers."""
        deployment = urlsplit(self.url).path.partition("/deployments/")[2].partition("/")[0]
        return deployment or self.model

    @property
    def place(self) -> str:
        """Without what may be secret in a URL."""
        parts = urlsplit(self.url)
        return parts.netloc.rpartition("@")[2] + parts.path

    @property
    def keys(self) -> list[str]:
        sent = [self.headers[name].rpartition(" ")[2] for name in _KEY_HEADERS if name in self.headers]
        return sent + parse_qs(urlsplit(self.url).query).get("key", [])


def recognize(url: str, headers: Mapping[str, str], raw: bytes) -> AppCall | None:
    """For a POST. A route alone is not enough, since chat services have `/messages` too."""
    path = urlsplit(url).path.rstrip("/")
    call = AppCall(url, headers, raw)
    if _OTHER_ROUTES.search(path):
        if (fields := _GEMINI.fields_in(URL(url))) is not None:
            with suppress(WireError), reading("the request"):
                if (request := _GEMINI.read_request(body := parse_shallow(raw) | fields)).messages:
                    call.body, call.dialect, call.request = body, _GEMINI, request
        return call
    is_azure = "/openai/deployments/" in path  # which may name the model in the path alone
    if not (is_azure or b'"model"' in raw) or path.endswith(_NO_GENERATION):
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(body := parse_shallow(raw), dict):
            call.body = body
    if not (call.body.keys() & _INPUTS and (is_azure or isinstance(call.body.get("model"), str))):
        return None
    call.is_embedding = path.endswith("/embeddings") and "input" in call.body
    for dialect in DIALECTS.values():
        with suppress(WireError), reading("the request"):
            if path.endswith(dialect.route) and (request := dialect.read_request(call.body)).messages:
                call.dialect, call.request = dialect, request
    return call
