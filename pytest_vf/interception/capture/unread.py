"""A call that we cannot read, in the form that the cache keeps: a request and its reply as JSON objects."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from pytest_vf.config import secrets
from pytest_vf.dialects import sse
from pytest_vf.dialects.dialect import Native
from pytest_vf.interception.cache.entry_files import UNREAD
from pytest_vf.interception.capture.recognition import AppCall, Purpose
from pytest_vf.models.upstream import Sent
from pytest_vf.records.messages import Json

_KEPT_HEADERS = ("content-type", "location", "link", "x-amzn-bedrock-", "x-goog-upload-")
"""How the names start of the headers that SDKs read. Others may name the account, or change each time."""
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_LONGEST_TEXT = 100_000
_COUNTED = re.compile(
    r"(?P<chat>/completions)$|(?P<responses>/responses)$|(?P<images>/images/\w+)$"
    r"|(?P<gemini>:\w*[gG]enerateContent)$|(?P<converse>/converse(?:-stream)?)$"
)
"""The paths of the APIs whose usage genai-prices reads."""


class Reply(NamedTuple):
    """An HTTP response for the app, which `clients.py` turns into its library's own type."""

    status: int
    headers: Mapping[str, str]
    body: bytes


def as_sent(call: AppCall) -> Sent | None:
    """Give what the cache is asked for, or None if the body is a stream, which cannot be compared."""
    if call.raw is None:
        return None
    parts = urlsplit(call.url)
    request: Json = {"$request": f"{call.method} {parts.path}"}
    if parts.query:
        request["$query"] = _fields_of(parts.query)
    request |= call.body or _body_of(call.raw, call.headers.get("content-type", ""))
    return Sent(call.full_name or parts.hostname or "", UNREAD, request, call.url, call.headers)


def to_entry(reply: Reply) -> Json | None:
    """Give a reply as the cache stores it, or None if base64 would hide a secret in it from the cache."""
    headers = {name: value for name, value in reply.headers.items() if name.startswith(_KEPT_HEADERS)}
    entry: Json = {"status": reply.status, "headers": headers}
    try:
        return entry | {"text": reply.body.decode()}
    except UnicodeDecodeError:
        text = reply.body.decode("latin-1")
    if secrets.redact_values(text) != text:
        return None
    return entry | {"base64": b64encode(reply.body).decode()}


def from_entry(entry: Json) -> Reply:
    body = entry["text"].encode() if "text" in entry else b64decode(entry["base64"])
    return Reply(int(entry["status"]), dict(entry["headers"]), body)


def for_its_usage(call: AppCall, text: str) -> Native | None:
    """Give a reply if genai-prices may find its usage. A stream has that in one of its last events."""
    api = _COUNTED.search(urlsplit(call.url).path)
    if not (api and api.lastgroup and call.purpose is Purpose.REPLY):
        return None
    body: Json = {}
    with suppress(ValueError, RecursionError, AttributeError):
        for data in [text] if text.lstrip().startswith("{") else sse.read_events(text):
            event = {} if data.strip() == "[DONE]" else json.loads(data)
            body |= {name: value for name, value in (event.get("response") or event).items() if value}
        return Native(api.lastgroup, body)
    return None


def _body_of(raw: bytes, media_type: str) -> Json:
    """Give a body that is no JSON object. Text stays text, so that `cache_ignore` applies to it."""
    if not raw:
        return {}
    if boundary := _BOUNDARY.search(media_type):  # which is random
        raw = raw.replace(boundary[1].encode(), b"")
    elif len(raw) <= _LONGEST_TEXT:
        try:
            text = raw.decode()
        except UnicodeDecodeError:
            pass
        else:
            is_form = media_type.startswith("application/x-www-form-urlencoded")
            return {"$form": _fields_of(text)} if is_form else {"$text": text}
    return {"$sha256": sha256(raw).hexdigest()}


def _fields_of(query: str) -> Json:
    fields = parse_qs(query, keep_blank_values=True, errors="backslashreplace")
    return {name: values if values[1:] else values[0] for name, values in sorted(fields.items())}
