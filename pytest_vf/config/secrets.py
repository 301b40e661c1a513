"""Keeps keys out of everything that is written or shown."""

import json
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from string import Template
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pytest_vf.config.placeholders import is_placeholder, is_trivial
from pytest_vf.config.providers import PROVIDERS
from pytest_vf.config.tables import AXES

HIDDEN = "[redacted]"
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=\?)\S+")
_SECRET_NAME = re.compile(r"(key|token|secret|password|authorization|credentials?)$", re.IGNORECASE)
_PROVIDER_VARIABLES = [variable for one in PROVIDERS.values() for variable in one.key_variables]
_FROM_A_VARIABLE = re.compile(r"(\w+ )?\$(\{[A-Z_][A-Z0-9_]*\}|[A-Z_][A-Z0-9_]*)")
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_keys: set[str] = set()
_phrases: set[str] = set()


def remember(key: str) -> None:
    """Hide this key from now on. One that looks made up is hidden only in a provider's errors."""
    if is_trivial(key):
        return
    known = _phrases if is_placeholder(key) else _keys
    known.update(_spellings(key))


def remember_credentials(url: str, headers: Mapping[str, str], body: Mapping[str, Any]) -> None:
    """Hide the credentials that a request carries from now on. The headers' names are in lower case."""
    sent = [headers[name].rpartition(" ")[2] for name in _KEY_HEADERS if name in headers]
    for key in sent + parse_qs(urlsplit(url).query).get("key", []):
        remember(key)


def is_named_as_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def variables_in(values: Iterable[object]) -> Iterator[str]:
    """Yield the variables that the values of headers name, as in "Bearer ${TOKEN}"."""
    return (name for value in values for name in Template(str(value)).get_identifiers())


def keys_in(text: str) -> list[str]:
    return [key for key in tuple(_keys) if key in text]


def json_holds_key(text: str) -> bool:
    return any(_escaped(key) in text for key in tuple(_keys))


def redact(text: str) -> str:
    return _hide(text, tuple(_keys))


def redact_complaint(text: str) -> str:
    """Hide keys in a provider's error, also those of plain words, since no score depends on it."""
    return _hide(text, (*_keys, *_phrases))


def redact_values(value: Any, keys: Collection[str] | None = None) -> Any:
    """Return a copy of JSON values without these keys, or else without all that are remembered."""
    keys = tuple(_keys) if keys is None else keys
    if isinstance(value, dict):
        return {redact_values(name, keys): redact_values(inner, keys) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [redact_values(inner, keys) for inner in value]
    return _hide(value, keys) if isinstance(value, str) else value


class RedactingFormatter(logging.Formatter):
    def __init__(self, inner: logging.Formatter | None) -> None:
        super().__init__()
        self._inner = inner or logging.Formatter()

    def format(self, record: logging.LogRecord) -> str:
        return redact(self._inner.format(record))


def public_url(url: str) -> str:
    """Return the URL with its secrets hidden, so that it can go in a message or a record."""
    return _URL_SECRETS.sub(HIDDEN, url)


def public_config(config: Any) -> Any:
    """Return a copy of a config without keys, or values whose name or shape marks them as secret."""
    return _public(config, "", {*_keys, *_keys_of_environment(config)})


def comparable_config(config: Any, passed: Iterable[str] = ()) -> Any:
    """Hide secrets as `public_config` does, but alike in every process, whatever it has remembered.

    The values of the `passed` variables are left out too, so that they can change between two tries.
    """
    values = [os.environ.get(name, "") for name in passed]
    keys = [value for value in values if not is_trivial(value)]
    return _public(config, "", {*keys, *_keys_of_environment(config)})


def could_be(one: Any, other: Any) -> bool:
    """Whether the two are equal, but for what is hidden in either."""
    return one == other or _fits(one, other) or _fits(other, one)


def _fits(hidden: Any, whole: Any) -> bool:
    visible = json.dumps(hidden).split(HIDDEN)
    pattern = ".+".join(map(re.escape, visible))
    return bool(re.fullmatch(pattern, json.dumps(whole)))


def without_hidden(table: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a stored config in which `public_config` hid nothing."""
    kept = {key: without_hidden(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in kept.items() if HIDDEN not in str(value)}


def _public(value: Any, name: str, keys: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _public(inner, key, keys) for key, inner in value.items()}
    if isinstance(value, list):
        return [_public(inner, name, keys) for inner in value]
    if not isinstance(value, str):
        return value
    if is_named_as_secret(name) and not _FROM_A_VARIABLE.fullmatch(value):
        return HIDDEN
    text = public_url(value) if value.startswith(("http://", "https://")) else value
    return text if name in AXES else _hide(text, keys)


def _keys_of_environment(config: Any) -> Iterator[str]:
    """Yield the keys in the variables of the built-in providers, and in those that the config names.

    An xdist controller stores the config, but calls no model, and so has remembered no key.
    """
    for variable in (*_PROVIDER_VARIABLES, *_key_variables(config)):
        key = os.environ.get(variable, "").strip()
        if not is_placeholder(key):
            yield from _spellings(key)


def _key_variables(config: Any) -> Iterator[str]:
    """Yield the variables that `api_key_env` and `headers` name, at any depth of a config."""
    if not isinstance(config, dict):
        return
    for name, value in config.items():
        if name == "api_key_env" and isinstance(value, str):
            yield value
        yield from _key_variables(value)
        if name == "headers" and isinstance(value, dict):
            yield from variables_in(value.values())


def _hide(text: str, keys: Iterable[str]) -> str:
    for key in sorted((key for key in keys if key in text), key=len, reverse=True):  # one may hold another
        text = text.replace(key, HIDDEN)
    return text


def _spellings(key: str) -> set[str]:
    """Return the ways to write a key, since a tool call's arguments or a traceback may quote it."""
    return {key, _escaped(key), _escaped(key).replace("/", "\\/"), repr(key)[1:-1]}


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]
