"""Pulls or builds an image, once for all workers."""

import hashlib
import os
import re
import shutil
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

import pytest_vf as vf
from pytest_vf.extend import notices
from pytest_vf_runtimes.conventions import short_hash
from pytest_vf_runtimes.docker.engine import across_workers, api, faults

_SECONDS_BETWEEN_NOTES = 5
_LINES_SHOWN = 30
_PLATFORM_VARIABLE = "DOCKER_DEFAULT_PLATFORM"
_COMMONEST_PLATFORM = "linux/amd64"
_ONLY_IN_BUILDKIT = re.compile(
    rb"\s--(mount|network|security|chmod|checksum|exclude)=|^\s*(COPY|ADD)\s.*--(link|parents)\b"
    rb"|<<-?[\"']?[A-Za-z]|\b(TARGET|BUILD)(ARCH|OS|PLATFORM)\b",
    re.MULTILINE,
)
_FOR_OTHER_MACHINES = re.compile("no matching manifest|no match for platform")
_WITHOUT_BUILDKIT = (
    "If it needs BuildKit, as RUN --mount does, install the docker command and its buildx plugin."
)


class Image(NamedTuple):
    id: str
    platform: vf.Platform
    workdir: str | None
    user: str
    entrypoint: list[str]
    command: list[str]


def pull(name: str) -> Image:
    """Return an image, pulling it if need be: for `DOCKER_DEFAULT_PLATFORM`, or else for the engine's."""
    platform = os.environ.get(_PLATFORM_VARIABLE) or None
    with faults(f"Cannot pull the image {name}", fatal=True), across_workers(short_hash(name)):
        found = inspect(name)
        if found and (not platform or found.platform == _platform_named(platform)):
            return found
        notices.info("pulling %s", name)
        problem = _pull(name, platform)
        if problem and not platform and _FOR_OTHER_MACHINES.search(problem):
            notices.info("%s is not made for this engine, so it is tried as %s", name, _COMMONEST_PLATFORM)
            if not _pull(name, _COMMONEST_PLATFORM):  # if this fails too, the first error says more
                problem = None
        if problem:
            raise vf.Fault("runtime", f"Cannot pull the image {name}: {problem}", fatal=True)
        return _existing(name)


def _platform_named(text: str) -> vf.Platform:
    """Read a platform as Docker writes it, such as `linux/arm64/v8`."""
    system, _, rest = text.partition("/")
    machine, _, _ = rest.partition("/")
    return vf.Platform.named(system, machine)


def _pull(name: str, platform: str | None) -> str | None:
    """Pull an image, and return what went wrong, if anything."""
    from docker.errors import APIError

    received: dict[str, int] = {}
    noted = time.monotonic()
    try:
        for event in api().pull(name, stream=True, decode=True, platform=platform):
            if "error" in event:
                return str(event["error"])
            if event.get("status") == "Downloading":
                received[event["id"]] = event["progressDetail"].get("current", 0)
            if time.monotonic() > noted + _SECONDS_BETWEEN_NOTES:
                noted = time.monotonic()
                notices.info("pulling %s: %d MB so far", name, sum(received.values()) // 10**6)
    except APIError as error:
        return str(error.explanation)
    return None


def build(dockerfile: Path) -> Image:
    """Return the image of a Dockerfile. Its tag is a hash of the folder, so only a change builds it again."""
    if not dockerfile.is_file():
        raise vf.Fault("runtime", f"There is no Dockerfile at {dockerfile}.", fatal=True)
    digest = _context_hash(dockerfile)
    tag = f"vf-built:{digest}"
    with faults(f"Cannot build {dockerfile}", fatal=True), across_workers(digest):
        if found := inspect(tag):
            return found
        notices.info("building %s", dockerfile)
        builder = _build_with_buildkit if _takes_buildkit(dockerfile) else _build_with_the_sdk
        problem = builder(dockerfile.parent.resolve() / dockerfile.name, tag)
        if problem:
            raise vf.Fault("runtime", f"Cannot build {dockerfile}: {problem}")
        return _existing(tag)


def _takes_buildkit(dockerfile: Path) -> bool:
    """Whether the Dockerfile has syntax that only BuildKit knows, and BuildKit is installed.

    Any other goes to the SDK's builder, which works with more engines and needs no `docker` command.
    """
    is_needed = _ONLY_IN_BUILDKIT.search(dockerfile.read_bytes())
    return bool(is_needed and shutil.which("docker") and not _docker_build("--help").returncode)


def _docker_build(*arguments: str | Path) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        ["docker", "build", *arguments],
        env={"DOCKER_BUILDKIT": "1", "BUILDKIT_PROGRESS": "plain", **os.environ},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )


def _build_with_buildkit(dockerfile: Path, tag: str) -> str | None:
    """Build an image with the `docker` command, and return what went wrong, if anything."""
    network = "default" if api().networks(names=["bridge"]) else "none"
    done = _docker_build(f"--network={network}", "--tag", tag, "--file", dockerfile, dockerfile.parent)
    if done.returncode:
        return "\n".join(["", *done.stderr.splitlines()[-_LINES_SHOWN:], ""])
    return None


def _build_with_the_sdk(dockerfile: Path, tag: str) -> str | None:
    """Build an image with the engine's classic builder, and return what went wrong, if anything."""
    from docker.errors import APIError

    output: deque[str] = deque(maxlen=_LINES_SHOWN)
    options = {
        "rm": True,
        "forcerm": True,
        "decode": True,
        "platform": os.environ.get(_PLATFORM_VARIABLE) or None,
    }
    try:
        for event in api().build(str(dockerfile.parent), tag=tag, dockerfile=dockerfile.name, **options):
            output.append(event.get("stream", ""))
            if "error" in event:
                return f"{event['error']}\n{''.join(output)}{_WITHOUT_BUILDKIT}"
    except APIError as error:
        return f"{error.explanation}\n{_WITHOUT_BUILDKIT}"
    return None


def _context_hash(dockerfile: Path) -> str:
    from docker.utils.build import exclude_paths

    folder = dockerfile.parent
    ignore = dockerfile.with_name(".dockerignore")
    lines = ignore.read_text(encoding="utf-8-sig").splitlines() if ignore.exists() else []
    patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    pieces = [dockerfile.name]
    if platform := os.environ.get(_PLATFORM_VARIABLE):
        pieces.append(platform)
    for name in sorted(exclude_paths(str(folder), [*patterns, "**/__pycache__", "vf-runs"], dockerfile.name)):
        path = folder / name
        if path.is_file():
            with path.open("rb") as file:
                pieces += [name, oct(path.stat().st_mode), hashlib.file_digest(file, "sha256").hexdigest()]
    return short_hash(repr(pieces))


def inspect(name: str) -> Image | None:
    """Return the image of this name, or None if the engine does not have it."""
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
        config.get("Cmd") or [],
    )
