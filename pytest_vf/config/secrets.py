"""Keeps keys out of everything that is written or shown."""

import json
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator
from string import Template
from typing import Any

from pytest_vf.config.base import AXES
from pytest_vf.config.placeholders import is_placeholder, is_trivial
from pytest_vf.config.providers import PROVIDERS

HIDDEN = "[redacted]"
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=\?)\S+")
_SECRET_NAME = re.compile(r"(key|token|secret|password|authorization|credentials?)$", re.IGNORECASE)
_PROVIDER_VARIABLES = [variable for one in PROVIDERS.values() for variable in one.key_variables]
_FROM_A_VARIABLE = re.compile(r"(\w+ )?\$(\{[A-Z_][A-Z0-9_]*\}|[A-Z_][A-Z0-9_]*)")
_keys: set[str] = set()
_phrases: set[str] = set()


def remember(key: str) -> None:
    if not is_trivial(key):
        (_phrases if is_placeholder(key) else _keys).update(_spellings(key))


def is_named_as_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def variables_in(values: Iterable[object]) -> Iterator[str]:
    """Those that the values of headers name, as in "Bearer ${TOKEN}"."""
    return (name for value in values for name in Template(str(value)).get_identifiers())


def keys_in(text: str) -> list[str]:
    return [key for key in tuple(_keys) if key in text]


def json_holds_key(text: str) -> bool:
    return any(_escaped(key) in text for key in tuple(_keys))


def redact(text: str) -> str:
    return _hide(text, tuple(_keys))


def redact_complaint(text: str) -> str:
    """For a provider's error, which no score depends on. A key of plain words may be a real passphrase."""
    return _hide(text, (*_keys, *_phrases))


def redact_values(value: Any, keys: Collection[str] | None = None) -> Any:
    """A copy of JSON values without these keys, or else without all that are remembered."""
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
    """A copy of a config without keys, and without the values whose name or shape marks them as secret."""
    return _public(config, "", {*_keys, *_keys_of_environment(config)})


def comparable_config(config: Any, passed: Iterable[str] = ()) -> Any:
    """Like `public_config`, but the same in every process, whatever it has remembered.

    The values of the `passed` variables are left out too, so that they can change between two tries.
    """
    values = (value for name in passed if not is_trivial(value := os.environ.get(name, "")))
    return _public(config, "", {*values, *_keys_of_environment(config)})


def could_be(one: Any, other: Any) -> bool:
    """Whether the two are equal, but for what is hidden in either."""
    return one == other or any(
        re.fullmatch(".+".join(map(re.escape, json.dumps(hidden).split(HIDDEN))), json.dumps(whole))
        for hidden, whole in ((one, other), (other, one))
    )


def without_hidden(table: dict[str, Any]) -> dict[str, Any]:
    """What `public_config` left whole."""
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
    """An xdist controller stores the config, but calls no model, and so has remembered no key."""
    for variable in (*_PROVIDER_VARIABLES, *_key_variables(config)):
        if not is_placeholder(key := os.environ.get(variable, "").strip()):
            yield from _spellings(key)


def _key_variables(value: Any) -> Iterator[str]:
    for name, inner in value.items() if isinstance(value, dict) else ():
        yield from [inner] if name == "api_key_env" and isinstance(inner, str) else _key_variables(inner)
        yield from variables_in(inner.values()) if name == "headers" and isinstance(inner, dict) else ()


def _hide(text: str, keys: Iterable[str]) -> str:
    for key in sorted((key for key in keys if key in text), key=len, reverse=True):  # one may hold another
        text = text.replace(key, HIDDEN)
    return text


def _spellings(key: str) -> set[str]:
    """Text may quote a key, as a tool call's arguments and a traceback do."""
    return {key, _escaped(key), _escaped(key).replace("/", "\\/"), repr(key)[1:-1]}


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]
