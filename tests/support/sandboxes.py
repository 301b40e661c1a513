"""The real engine and the images that `scripts/engine` makes."""

import base64
import os
import shutil
import struct
import subprocess
import tempfile
import zlib
from functools import cache
from pathlib import Path

import docker
import pytest
from filelock import FileLock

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


def in_docker(**settings):
    engine()
    return {"image": PYTHON, **settings}


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def bubblewrap():
    program("bwrap")
    return {}


@cache
def _exported():
    """The test image as an archive, for the runtimes that have a store of their own."""
    image = engine().images.get(PYTHON)
    path = Path(tempfile.gettempdir(), f"vf-test-{image.short_id[-12:]}.tar")
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with path.with_suffix(".part").open("wb") as file:
                file.writelines(image.save(named=True))
            path.with_suffix(".part").rename(path)
    return path


@cache
def podman():
    if "CONTAINERS_CONF" not in os.environ:  # as root it asks for limits that a nested machine cannot give
        config = _exported().with_suffix(".conf")
        limits = 'default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]'
        config.write_text(f'[containers]\n{limits}\n[engine]\nruntime = "runc"\n')  # as Docker's engine uses
        os.environ["CONTAINERS_CONF"] = str(config)
    subprocess.run([program("podman"), "load", "--quiet", "--input", _exported()], check=True)
    return {"image": PYTHON}


def apptainer():
    program("apptainer")
    return {"image": f"docker-archive:{_exported()}"}


def png(side=64):
    def chunk(kind, data):
        return struct.pack("!I", len(data)) + kind + data + struct.pack("!I", zlib.crc32(kind + data))

    header = struct.pack("!IIBBBBB", side, side, 8, 2, 0, 0, 0)
    rows = zlib.compress((b"\0" + b"\xff\0\0" * side) * side)
    return base64.b64encode(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    ).decode()


IMAGE_URL = f"data:image/png;base64,{png()}"
