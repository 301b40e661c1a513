"""The real engine and the images that `scripts/engine` makes."""

import base64
import struct
import zlib
from functools import cache

import docker
import pytest

PYTHON, BUSYBOX = "vf-test-python", "vf-test-busybox"
IMAGE_FLAG = f"--vf-set=runtimes.docker.image={PYTHON}"


@cache
def _connect():
    try:
        client = docker.from_env()
        client.images.get(PYTHON)
    except docker.errors.DockerException:
        return None
    return client


def engine():
    return _connect() or pytest.skip("needs a Docker engine with the test images: see scripts/engine")


def png(side=64):
    def chunk(kind, data):
        return struct.pack("!I", len(data)) + kind + data + struct.pack("!I", zlib.crc32(kind + data))

    header = struct.pack("!IIBBBBB", side, side, 8, 2, 0, 0, 0)
    rows = zlib.compress((b"\0" + b"\xff\0\0" * side) * side)
    return base64.b64encode(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    ).decode()


IMAGE_URL = f"data:image/png;base64,{png()}"
