"""Pulls or builds an image, once for all workers."""

import hashlib
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

import pytest_vf as vf
from pytest_vf.extend import notices
from pytest_vf_runtimes.docker.engine import across_workers, api, faults

_SECONDS_BETWEEN_NOTES = 5


class Image(NamedTuple):
    id: str
    platform: vf.Platform
    workdir: str | None
    user: str
    entrypoint: list[str]


def pull(name: str) -> Image:
    with faults(f"Cannot pull the image {name}", fatal=True), across_workers(_short_hash(name.encode())):
        if found := inspect(name):
            return found
        notices.info("pulling %s", name)
        received: dict[str, int] = {}
        noted = time.monotonic()
        for event in api().pull(name, stream=True, decode=True):
            if "error" in event:
                raise vf.Fault("runtime", f"Cannot pull the image {name}: {event['error']}", fatal=True)
            if event.get("status") == "Downloading":
                received[event["id"]] = event["progressDetail"].get("current", 0)
            if time.monotonic() > noted + _SECONDS_BETWEEN_NOTES:
                noted = time.monotonic()
                notices.info("pulling %s: %d MB so far", name, sum(received.values()) // 10**6)
        return _existing(name)


def build(dockerfile: Path) -> Image:
    """The tag is a hash of the Dockerfile's folder, so an image is built again only when that changes."""
    if not dockerfile.is_file():
        raise vf.Fault("runtime", f"There is no Dockerfile at {dockerfile}.", fatal=True)
    digest = _context_hash(dockerfile)
    tag = f"vf-built:{digest}"
    with faults(f"Cannot build {dockerfile}", fatal=True), across_workers(digest):
        if found := inspect(tag):
            return found
        notices.info("building %s", dockerfile)
        output: deque[str] = deque(maxlen=30)
        folder = str(dockerfile.parent.resolve())
        for event in api().build(
            folder, tag=tag, dockerfile=dockerfile.name, rm=True, forcerm=True, decode=True
        ):
            output.append(event.get("stream", ""))
            if "error" in event:
                raise vf.Fault("runtime", f"Cannot build {dockerfile}: {event['error']}\n{''.join(output)}")
        return _existing(tag)


def _context_hash(dockerfile: Path) -> str:
    from docker.utils.build import exclude_paths

    folder, ignore = dockerfile.parent, dockerfile.with_name(".dockerignore")
    lines = ignore.read_text(encoding="utf-8-sig").splitlines() if ignore.exists() else []
    patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    pieces = [dockerfile.name]
    for name in sorted(exclude_paths(str(folder), [*patterns, "**/__pycache__", "vf-runs"], dockerfile.name)):
        if (path := folder / name).is_file():
            with path.open("rb") as file:
                pieces += [name, oct(path.stat().st_mode), hashlib.file_digest(file, "sha256").hexdigest()]
    return _short_hash(repr(pieces).encode())


def inspect(name: str) -> Image | None:
    from docker.errors import NotFound

    try:
        return _existing(name)
    except NotFound:
        return None


def _existing(name: str) -> Image:
    found = api().inspect_image(name)
    platform = vf.Platform.named(found["Os"], found["Architecture"])
    config = found.get("Config") or {}
    return Image(
        found["Id"],
        platform,
        config.get("WorkingDir") or None,
        config.get("User") or "0",
        config.get("Entrypoint") or [],
    )


def _short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
