"""A container for each episode, from Podman's command, with no daemon."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest_vf as vf
from pytest_vf.extend import notices, once
from pytest_vf_runtimes.conventions import DEFAULT_IMAGE, DEFAULT_WORKDIR
from pytest_vf_runtimes.stdio import StdioRuntime


class Podman(StdioRuntime):
    launcher = "podman"
    scratch = "/tmp/.vf"
    lacks = ("services",)
    _image: Any
    """What `podman image inspect` says of it."""

    async def prepare(self) -> vf.Platform:
        sandbox = self.sandbox
        if sandbox.dockerfile:
            self._image = await once(_build, sandbox.dockerfile)
        else:  # Podman assumes no registry
            self._image = await once(_pull, sandbox.image or f"docker.io/library/{DEFAULT_IMAGE}")
        self.image_workdir = self._image["Config"].get("WorkingDir")
        self.image_entrypoint = self._image["Config"].get("Entrypoint") or ()
        self.image_command = self._image["Config"].get("Cmd") or ()
        self.workdir = sandbox.workdir or self.image_workdir or self.workdir
        return vf.Platform.named(self._image["Os"], self._image["Architecture"])

    def command(self, mounts: Mapping[str, Path]) -> list[str]:
        sandbox = self.sandbox
        memory = sandbox.memory_mb and f"{sandbox.memory_mb}m"
        options = {
            "network": None if sandbox.is_wired else "none",
            "user": sandbox.user,
            "cpus": sandbox.cpus,
            "memory": memory,
            "memory-swap": memory,
            "pids-limit": sandbox.max_processes,
        }
        user = sandbox.user or self._image["Config"].get("User")
        if user and self.workdir == DEFAULT_WORKDIR:  # that user could not make the folder
            options["mount"] = f"type=volume,dst={DEFAULT_WORKDIR},U=true"
        argv = ["podman", "run", "--interactive", "--rm", "--entrypoint=", "--workdir=/", "--log-driver=none"]
        argv += ["--no-healthcheck", "--http-proxy=false", "--init=false", "--label=pytest-vf"]
        argv += [f"--{name}={value}" for name, value in options.items() if value]
        argv += [f"--volume={source}:{inside}:ro" for inside, source in mounts.items()]
        return [*argv, self._image["Id"]]


def _pull(name: str) -> Any:
    with suppress(vf.Fault):
        return _inspect(name)
    notices.info("pulling %s", name)
    return _inspect(Podman.call("pull", "--quiet", name))


def _build(dockerfile: Path) -> Any:
    notices.info("building %s", dockerfile)
    output = Podman.call("build", "--quiet", "--layers", "--file", dockerfile, dockerfile.parent)
    return _inspect(output.split()[-1])


def _inspect(name: str) -> Any:
    return json.loads(Podman.call("image", "inspect", name))[0]
