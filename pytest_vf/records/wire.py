"""Sends episodes and samples as msgpack with numpy arrays, which is exact and needs no pickle."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import PER_TOKEN

MEDIA_TYPE = "application/msgpack"
_ARRAY = 1
_BIG_INTEGER = 2
"""The codes of our two msgpack extension types."""
_DTYPES = {"token_ids": np.int64, "mask": np.bool_, **dict.fromkeys(PER_TOKEN, np.float64)}
_TEXT = "surrogatepass"  # a model can write half of a surrogate pair


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value, default=_encode, unicode_errors=_TEXT)
    return packed


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=_decode, unicode_errors=_TEXT)


def load_samples(path: str | Path) -> Iterator[Json]:
    """Read the training samples that `vf export --as msgpack` wrote, one at a time."""
    with Path(path).open("rb") as file:
        yield from msgpack.Unpacker(file, ext_hook=_decode, unicode_errors=_TEXT, max_buffer_size=0)


def to_wire(episode: Episode) -> Json:
    """Return an episode's record with its per-token lists as arrays, and with its tensors."""
    record = episode.to_record(float_decimals=None)
    for trace, dumped in zip(episode.traces, record["traces"], strict=True):
        for node, fields in zip(trace.nodes, dumped["nodes"], strict=True):
            fields |= {name: np.array(fields[name], dtype) for name, dtype in _DTYPES.items() if fields[name]}
            fields["tensors"] = node.tensors
    return record


def from_wire(record: Json) -> Episode:
    for node in (node for trace in record["traces"] for node in trace["nodes"]):
        node |= {name: node[name].tolist() for name in _DTYPES if isinstance(node.get(name), np.ndarray)}
    return Episode.model_validate(record)


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int):
        return msgpack.ExtType(_BIG_INTEGER, hex(value).encode())
    raise TypeError(f"{type(value).__name__} cannot go on the wire; an array must hold numbers")


def _decode(code: int, data: bytes) -> Any:
    if code == _BIG_INTEGER:
        return int(data, 16)
    name, shape, buffer = msgpack.unpackb(data)
    if code != _ARRAY or np.dtype(name).kind not in "biufc":
        raise ValueError("only arrays of numbers are on the wire")
    return np.frombuffer(buffer, name).reshape(shape).copy()
