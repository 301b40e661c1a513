"""Keeps keys out of everything that is written or shown."""

import re
from typing import Any

_HIDDEN = "[redacted]"
# Hiding a dummy key such as "x", "anything" or "12345678" would garble replies that happen to hold it.
_DUMMY = re.compile(r".{0,7}|[A-Za-z]{0,15}|\d{0,15}")
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=\?)\S+")
_SECRET_NAME = re.compile(r"(key|token|secret|password|authorization|credentials?)$", re.IGNORECASE)
_keys: set[str] = set()


def remember(key: str) -> None:
    if not _DUMMY.fullmatch(key):
        _keys.add(key)


def redact(text: str) -> str:
    for key in tuple(_keys):
        text = text.replace(key, _HIDDEN)
    return text


def public_url(url: str) -> str:
    return _URL_SECRETS.sub(_HIDDEN, url)


def public_config(value: Any, name: str = "") -> Any:
    """A copy of a config without the values whose name or shape marks them as secret."""
    if isinstance(value, dict):
        return {key: public_config(inner, key) for key, inner in value.items()}
    if isinstance(value, list):
        return [public_config(inner, name) for inner in value]
    if not isinstance(value, str):
        return value
    if _SECRET_NAME.search(name):
        return _HIDDEN
    return redact(public_url(value) if value.startswith(("http://", "https://")) else value)


def without_hidden(table: dict[str, Any]) -> dict[str, Any]:
    """What `public_config` left whole."""
    kept = {key: without_hidden(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in kept.items() if _HIDDEN not in str(value)}
