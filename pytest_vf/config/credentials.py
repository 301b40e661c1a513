"""Where a request carries credentials: in its address, its headers and the fields of its body.

A field is known by its path, since a name alone says too little. `tools[0].authorization` is the token of
an MCP server. An `authorization` in a tool's schema, or among the arguments of its call, is the app's data.
"""

import re
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

URL_PASSWORD = re.compile(r"""(://[^\s/?#:"\\]*:)(?!\$)([^\s/?#"\\<>{}\[\]]+)(?=@)""")
"""The start of a URL, and its password. A template such as `${PASSWORD}` or `<password>` is none."""
_PAIR = re.compile(r"(?<![\w.-])([\w.-]+)=([^&;,#\s]*)")
_CREDENTIAL_NAME = re.compile(
    r"(key|token|secret|password|pwd|\bauth|authorization|authentication|credentials?|cookie)$",
    re.IGNORECASE,
)
_CREDENTIAL_PARAMETER = (
    r"(key|token|auth|sig|\w*((api|access|subscription)key|(api|access|auth|security)token"
    r"|secret|password|credential|authorization))"
)
"""It is narrower than a header's name, since `sort_key` and `pageToken` say what a request asks for."""
_PLAIN_HEADERS = ("accept", "contenttype", "useragent")

# These patterns read a path in lower case and without `_` or `-`, since Gemini takes either spelling.
_DATA = re.compile(r"messages|contents?|args|arguments|result|response|variables|properties|inputexamples")
_HOLDER = r"\.(tools|mcpservers|datasources|enhancements|environment|resources|auth)\.(.*\.)?"
_CREDENTIAL_FIELD = re.compile(
    rf"""(
        \.(apikey|authorizationtoken|clientsecret|refreshtoken)
        | ^\.token
        | \.\$(query|form)\.{_CREDENTIAL_PARAMETER}  # as a call that we cannot read is stored
        | {_HOLDER}(authorization|apikeystring|accesstoken|idtoken|password|privatekey|secretvalue)
        | \.auth\.token
        | \.datasources\.(.*\.)?(key|keyid|encodedapikey|embeddingkey|connectionstring)  # Azure
        | \.(tools|\w*transport)\.headers\.[^.]+  # of an MCP server
        | \.domainsecrets\.value  # OpenAI's containers
        | \.allowlist\.transform\.[^.]+  # the headers that Gemini's environments add
        | \.env\.[^.]*(key|token|secret|password)(\.value)?
    )$""",
    re.VERBOSE,
)
_ADDRESS_FIELD = re.compile(rf"{_HOLDER}(url|serverurl|endpoint)$")


class Field(NamedTuple):
    """A place in a request's body. The items of a list have the place of the list."""

    path: str = ""
    holds: Literal["credential", "address", "data"] | None = None
    """Nothing below a field that holds data, such as a conversation, is a credential."""


BODY = Field()
DATA = Field(holds="data")


@lru_cache(maxsize=4096)
def field_in(parent: Field, name: object) -> Field:
    """Return the field of this name in an object."""
    step = _plain(str(name))
    path = f"{parent.path}.{step}"
    if parent.holds == "data" or _DATA.fullmatch(step):
        return DATA
    if _CREDENTIAL_FIELD.search(path) and step not in _PLAIN_HEADERS:
        return Field(path, "credential")
    if _ADDRESS_FIELD.search(path):
        return Field(path, "address")
    return Field(path)


def in_headers(headers: Mapping[str, str]) -> Iterator[str]:
    for name, value in headers.items():
        if name.lower() == "cookie":
            yield from (pair[2] for pair in _PAIR.finditer(value))
        elif _CREDENTIAL_NAME.search(name) and not name.lower().endswith("idempotency-key"):
            yield from _parts_of(value)


def in_url(url: str) -> Iterator[str]:
    yield from passwords_in(url)
    for name, value in _PAIR.findall(url.partition("?")[2]):
        if _is_credential_parameter(name):
            yield value
            yield unquote(value)


def in_body(value: Any, field: Field = BODY) -> Iterator[str]:
    if field.holds == "data":
        return
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from in_body(inner, field_in(field, name))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from in_body(inner, field)
    elif isinstance(value, str) and field.holds == "credential":
        yield from _parts_of(value)
    elif isinstance(value, str) and field.holds == "address":
        yield from in_url(value)


def passwords_in(text: str) -> Iterator[str]:
    """Yield the password of each URL in a text, as it is written and as it is meant."""
    for _, password in URL_PASSWORD.findall(text):
        yield password
        yield unquote(password)


def url_with(mark: str, url: str) -> str:
    """Return a URL with a mark in place of each of its credentials."""

    def marked(pair: re.Match[str]) -> str:
        return f"{pair[1]}={mark}" if _is_credential_parameter(pair[1]) else pair[0]

    address, question_mark, query = URL_PASSWORD.sub(rf"\1{mark}", url).partition("?")
    return address + question_mark + _PAIR.sub(marked, query)


def _parts_of(credential: str) -> Iterator[str]:
    """Yield a credential without its scheme, and each secret in it, since a server may echo only that."""
    scheme, _, rest = credential.strip().partition(" ")
    if scheme.startswith("AWS4-"):
        # The signature is left out. It holds for one request, and each call would add another.
        yield rest.partition("Credential=")[2].partition("/")[0]
        return
    if scheme.lower() == "basic":
        with suppress(ValueError):
            yield b64decode(rest).decode().partition(":")[2]
    has_a_scheme = rest and scheme.isalpha() and " " not in rest
    yield rest if has_a_scheme else credential
    yield from passwords_in(credential)
    for name, value in _PAIR.findall(credential):  # as in a connection string
        if _CREDENTIAL_NAME.search(name):
            yield value


def _is_credential_parameter(name: str) -> bool:
    return bool(re.fullmatch(_CREDENTIAL_PARAMETER, _plain(name)))


def _plain(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())
