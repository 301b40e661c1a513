"""The binary event stream of AWS, in which Bedrock sends what others send as server-sent events.

A frame is its length, the length of its headers, a checksum of those two, the headers, the payload, and a
checksum of it all. Anthropic's events are payloads of the form `{"bytes": BASE64}`.
"""

import json
import struct
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from zlib import crc32

from pytest_vf.dialects import sse

MEDIA_TYPE = "application/vnd.amazon.eventstream"
_PRELUDE = struct.Struct(">III")
_CHECKSUM = struct.Struct(">I")
_STRING = 7


def _header(name: str, value: str) -> bytes:
    return bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING, len(value)) + value.encode()


_IS_AN_EVENT = _header(":message-type", "event")
_OF_A_CHUNK = _header(":event-type", "chunk") + _header(":content-type", "application/json") + _IS_AN_EVENT


def to_sse(data: bytes) -> tuple[bytes, int]:
    """Give the whole frames at the start of `data` as server-sent events, and how many bytes they took."""
    events = []
    start = 0
    while start + _PRELUDE.size <= len(data):
        length, headers_length, _ = _PRELUDE.unpack_from(data, start)
        payload_start = start + _PRELUDE.size + headers_length
        end = start + length
        if not payload_start + _CHECKSUM.size <= end <= len(data):
            break
        headers = data[start + _PRELUDE.size : payload_start]
        events.append(_as_event(headers, data[payload_start : end - _CHECKSUM.size]))
        start = end
    return b"".join(events), start


def from_sse(events: Iterable[bytes]) -> bytes:
    """Give server-sent events as frames."""
    frames = []
    for data in sse.read_events(b"".join(events).decode()):
        payload = json.dumps({"bytes": b64encode(data.encode()).decode()}).encode()
        length = _PRELUDE.size + len(_OF_A_CHUNK) + len(payload) + _CHECKSUM.size
        lengths = struct.pack(">II", length, len(_OF_A_CHUNK))
        frame = lengths + _CHECKSUM.pack(crc32(lengths)) + _OF_A_CHUNK + payload
        frames.append(frame + _CHECKSUM.pack(crc32(frame)))
    return b"".join(frames)


def _as_event(headers: bytes, payload: bytes) -> bytes:
    if _IS_AN_EVENT not in headers:  # it is an exception or an error
        return sse.event({"error": {"message": (payload or headers).decode(errors="replace")}})
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        payload = b64decode(json.loads(payload)["bytes"])
    return b"".join(b"data: " + line + b"\n" for line in payload.splitlines()) + b"\n"
