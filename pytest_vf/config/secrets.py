"""Keeps secrets out of everything that is stored or shown.

A secret is known by where it comes from, and never by its look:

- a variable whose name ends in KEY, TOKEN, SECRET or PASSWORD, or that the config names as holding one;
- the password of a URL;
- a credential of a request, which `credentials.py` finds.

Its value is hidden wherever it appears, if it has 12 characters or more. Any text may hold a shorter one by
chance, so that is hidden only in its own field. Hiding applies to the copy that is stored or shown. What a
model, an app or a reward gets is left alone, since a score depends on it.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from string import Template
from typing import Any
from urllib.parse import quote

from pytest_vf.config import credentials
from pytest_vf.config.credentials import URL_PASSWORD, Field
from pytest_vf.config.providers import PROVIDERS
from pytest_vf.config.tables import AXES

HIDDEN = "[redacted]"
_SHORTEST = 12
_CUT = "..."
_SHORTEST_END = 8
_SECRET_VARIABLES = ("KEY", "TOKEN", "SECRET", "PASSWORD")
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=\?)\S+")
_SECRET_SETTING = re.compile(r"(key|token|secret|password|authorization|credentials?)$", re.IGNORECASE)
_FROM_A_VARIABLE = re.compile(r"(\w+ )?\$(\{[A-Z_][A-Z0-9_]*\}|[A-Z_][A-Z0-9_]*)")
_PROVIDER_VARIABLES = [variable for one in PROVIDERS.values() for variable in one.key_variables]
_STAYS_IN_A_DIGEST = re.compile(r".{0,7}|[A-Za-z]{0,15}|\d{0,15}")
"""Runs have stored digests that depend on this, so it must not change."""


class _Known:
    """The secrets that this process has met, in all their spellings. None is ever forgotten."""

    def __init__(self) -> None:
        self.sent: set[str] = set()
        """Those that go to a server as credentials. The others are only in variables or in the config."""
        self.logins: set[str] = set()
        """Each `://user:password` that is in a variable or the config, and so is no example."""
        self._values: set[str] = set()
        self._variables: set[str] = set()
        self._environment: dict[Any, Any] = {}

    def add(self, values: Iterable[str]) -> None:
        self._values.update(_spellings(value for value in values if value not in self._values))

    def add_logins(self, texts: Iterable[str]) -> None:
        self.logins.update(login[0] for text in texts for login in URL_PASSWORD.finditer(text))

    def add_variables(self, names: Iterable[str]) -> None:
        self._variables.update(names)
        self._environment = {}

    def now(self) -> tuple[str, ...]:
        """Return them all. Variables that have changed are read again, since an app may load a `.env`."""
        if _raw_environment() != self._environment:
            current = dict(_raw_environment())
            changed = current.items() - self._environment.items()
            self.add(_in_variables(changed, self._variables))
            self.add_logins(os.fsdecode(value) for _, value in changed)
            self._environment = current
        return tuple(self._values)


_known = _Known()


def remember(key: str) -> None:
    """Hide a key that is sent to a server from now on. Agents do not get it, even if the server echoes it."""
    if key not in _known.sent:
        _known.add([key])
        _known.sent.update(_spellings([key]))


def remember_credentials(url: str, headers: Mapping[str, str], body: Mapping[str, Any]) -> None:
    """Hide the credentials that a request carries from now on."""
    for key in (*credentials.in_url(url), *credentials.in_headers(headers), *credentials.in_body(body)):
        remember(key)
    remember_environment()


def remember_config(config: Any) -> None:
    """Hide the secrets that a config holds or names from now on, whether or not a model needs them."""
    _known.add_variables(_variables_named_in(config))
    _known.add(_written_in(config))
    _known.add_logins(value for _, value in _settings_in(config) if isinstance(value, str))


def remember_environment() -> None:
    """Hide the secrets that are in variables now, also after a test has unset them."""
    _known.now()


def variables_in(values: Iterable[object]) -> Iterator[str]:
    """Yield the variables that the values of headers name, as in "Bearer ${TOKEN}"."""
    return (name for value in values for name in Template(str(value)).get_identifiers())


def keys_in(text: str) -> list[str]:
    """Return the secrets that a text holds."""
    found = [key for key in _known.now() if key in text]
    return found + [login[2] for login in URL_PASSWORD.finditer(text) if _is_real(login)]


def holds_known_key(text: str) -> bool:
    """Whether a text holds a secret from a variable, the config or a request. A URL alone makes none."""
    return any(key in text for key in _known.now())


def sent_keys_in(text: str) -> list[str]:
    """Return the keys in a text that are sent to a server as credentials."""
    return [key for key in tuple(_known.sent) if key in text]


def json_holds_key(text: str) -> bool:
    """Whether any string in this JSON may hold a secret."""
    if any(_escaped(key) in text for key in _known.now()):
        return True
    return bool(URL_PASSWORD.search(text))


def redact(text: str) -> str:
    """Hide the secrets in a message. No score depends on it, so a URL's password goes however short."""
    keys = _known.now()
    text = _hide(text, keys)
    if _CUT in text:
        for key in keys:
            text = _hide_the_ends(text, key)
    return URL_PASSWORD.sub(rf"\1{HIDDEN}", text)


def redact_bytes(data: bytes) -> bytes:
    """Hide the secrets in a file, whether it has them in UTF-8 or in UTF-16. Every other byte stays."""
    # Latin-1 has one character for each byte, so the rules for text apply to any file.
    text = data.decode("latin-1")
    keys = [key.encode(errors="replace").decode("latin-1") for key in _known.now()]
    text = _without_secrets(text, credentials.DATA, keys)
    if _CUT in text:
        for key in keys:
            text = _hide_the_ends(text, key)
    data = text.encode("latin-1")
    if b"\0" in data:
        for key in sorted(_known.now(), key=len, reverse=True):
            for encoding in ("utf-16-le", "utf-16-be"):
                data = data.replace(key.encode(encoding, "surrogatepass"), HIDDEN.encode(encoding))
    return data


def redact_sent(text: str) -> str:
    """Hide only the keys that are sent to a server, in a text that a score or a gate depends on."""
    return _hide(text, tuple(_known.sent))


def redact_values(value: Any, keys: Collection[str] | None = None) -> Any:
    """Return a copy of JSON values without secrets, or else without just these keys.

    A request's credential fields are hidden whatever they hold, so the copy is the same with dummy keys.
    """
    if keys is None:
        return _without_secrets(value, credentials.BODY, _known.now())
    if isinstance(value, dict):
        return {redact_values(name, keys): redact_values(inner, keys) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [redact_values(inner, keys) for inner in value]
    return _hide(value, keys) if isinstance(value, str) else value


def redact_data(value: Any) -> Any:
    """Return a copy of JSON values without secrets. They are no request, so a field's name means nothing."""
    return _without_secrets(value, credentials.DATA, _known.now())


def public_url(url: str) -> str:
    """Return the URL with its secrets hidden, so that it can go in a message or a record."""
    return _URL_SECRETS.sub(HIDDEN, url)


def public_config(config: Any) -> Any:
    """Return a copy of a config without secrets, or values whose name or shape marks them as secret."""
    remember_config(config)
    return _public(config, "", _known.now())


def comparable_config(config: Any, passed: Iterable[str] | None = None) -> Any:
    """Hide secrets as `public_config` does, but alike in every process, whatever requests it has seen.

    With `passed`, the copy is only for a digest. It lacks the values of those variables and the providers'
    keys, so that they can change between two tries. No other variable has any effect on it.
    """
    if passed is None:
        named = set(_variables_named_in(config))
        values = [*_in_variables(dict(_raw_environment()).items(), named), *_written_in(config)]
        return _public(config, "", _spellings(values))
    given = [os.environ.get(name, "") for name in passed]
    keys = _spellings(os.environ.get(name, "") for name in _PROVIDER_VARIABLES)
    return _public(config, "", keys | {value for value in given if not _STAYS_IN_A_DIGEST.fullmatch(value)})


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
    if _SECRET_SETTING.search(name) and not _FROM_A_VARIABLE.fullmatch(value):
        return HIDDEN
    text = public_url(value) if value.startswith(("http://", "https://")) else value
    return text if name in AXES else _hide(text, keys)


def _raw_environment() -> Mapping[Any, Any]:
    """Return the table behind `os.environ`. It is far quicker to compare, and safe to copy among threads."""
    return getattr(os.environ, "_data", os.environ)


def _in_variables(variables: Iterable[tuple[Any, Any]], named: Collection[str]) -> Iterator[str]:
    for variable in variables:
        name, value = map(os.fsdecode, variable)
        if name in named or name.upper().endswith(_SECRET_VARIABLES):
            yield value
        yield from credentials.passwords_in(value)


def _settings_in(config: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a config with its name, at any depth. The items of a list have its name."""
    if isinstance(config, list):
        for inner in config:
            yield from _settings_in(inner, name)
        return
    yield name, config
    if isinstance(config, dict):
        for key, inner in config.items():
            yield from _settings_in(inner, key)


def _variables_named_in(config: Any) -> Iterator[str]:
    for name, value in _settings_in(config):
        if name in ("api_key_env", "pass_env") and isinstance(value, str):
            yield from value.replace(",", " ").split()
        elif name == "headers" and isinstance(value, dict):
            yield from variables_in(value.values())


def _written_in(config: Any) -> Iterator[str]:
    """Yield the credentials that a config spells out: in a URL, a header, or a field for the requests."""
    for name, value in _settings_in(config):
        if name == "headers" and isinstance(value, dict):
            literal = {header: str(text) for header, text in value.items() if not any(variables_in([text]))}
            yield from credentials.in_headers(literal)
        elif name == "extra":
            yield from credentials.in_body(value)
        elif name == "base_url" and isinstance(value, str):
            yield from credentials.in_url(value)
        elif isinstance(value, str):
            yield from credentials.passwords_in(value)


def _without_secrets(value: Any, field: Field, keys: Collection[str]) -> Any:
    if isinstance(value, dict):
        copy = {}
        for name, inner in value.items():
            below = field if field.holds == "data" else credentials.field_in(field, name)
            copy[_without_secrets(name, credentials.DATA, keys)] = _without_secrets(inner, below, keys)
        return copy
    if isinstance(value, list | tuple):
        return [_without_secrets(inner, field, keys) for inner in value]
    if field.holds == "credential":
        return HIDDEN
    if not isinstance(value, str) or len(value) < _SHORTEST:
        return value
    if field.holds == "address":
        value = credentials.url_with(HIDDEN, value)
    return URL_PASSWORD.sub(_without_a_real_password, _hide(value, keys))


def _without_a_real_password(login: re.Match[str]) -> str:
    return login[1] + HIDDEN if _is_real(login) else login[0]


def _is_real(login: re.Match[str]) -> bool:
    """Whether a URL's password in data is a secret. Models often write examples such as `user:pass@host`."""
    return len(login[2]) >= _SHORTEST or login[0] in _known.logins


def _hide(text: str, keys: Iterable[str]) -> str:
    for key in sorted((key for key in keys if key in text), key=len, reverse=True):  # one may hold another
        text = text.replace(key, HIDDEN)
    return text


def _hide_the_ends(text: str, key: str) -> str:
    """Hide what is left of a key on either side of a cut, since pytest shortens a value in its middle."""
    if key[:_SHORTEST_END] not in text and key[-_SHORTEST_END:] not in text:
        return text
    for length in range(len(key) - 1, _SHORTEST_END - 1, -1):
        text = text.replace(key[:length] + _CUT, HIDDEN + _CUT).replace(_CUT + key[-length:], _CUT + HIDDEN)
    return text


def _spellings(values: Iterable[str]) -> set[str]:
    """Return the ways to write those that are long enough, since JSON, Python or a URL may quote them."""
    found = set()
    for key in map(str.strip, values):
        if len(key) >= _SHORTEST and HIDDEN not in key:
            found |= {key, _escaped(key), _escaped(key).replace("/", "\\/"), repr(key)[1:-1]}
            found |= {json.dumps(key, ensure_ascii=False)[1:-1], quote(key, safe="", errors="replace")}
    return found


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]
