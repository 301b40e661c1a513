"""A container for each episode, on whichever engine `DOCKER_HOST` or the Docker context names."""

import asyncio
from collections.abc import Mapping, Sequence
from copy import copy
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Self

import pytest_vf as vf
from pytest_vf.extend import Service, once
from pytest_vf_runtimes.docker import archives, engine, images, volumes
from pytest_vf_runtimes.docker.container import Container
from pytest_vf_runtimes.docker.processes import DockerProcess
from pytest_vf_runtimes.docker.services import Sidecar
from pytest_vf_runtimes.relay import Relay

DEFAULT_IMAGE = "python:3.12-slim"
_DEFAULT_WORKDIR = "/workspace"
_DEFAULT_MAX_PROCESSES = 4096


class DockerSettings(vf.Sandbox):
    relay_image: str = DEFAULT_IMAGE
    """Lends its Python to the relay of an image that has none."""


class Docker(vf.Runtime):
    Settings = DockerSettings
    scratch = "/.vf"
    sandbox: DockerSettings
    _image: images.Image

    def __init__(self, sandbox: vf.Sandbox) -> None:
        super().__init__(sandbox)
        self._main, self._helper = Container(), Container()
        self._relay: Relay | None = None
        self._sidecars: list[Sidecar] = []
        self._user = ""
        self._starting_relay = asyncio.Lock()

    @classmethod
    def cannot_provide(cls, sandbox: vf.Sandbox) -> str | None:
        # This runs at collection. Later, pytest would reset the warning filters that the import relies on.
        import_module("docker")
        return None

    def diagnose(self) -> str:
        image = self.sandbox.image or DEFAULT_IMAGE
        with engine.faults("Docker failed"):
            state = "is there" if images.inspect(image) else "will be pulled on first use"
            return f"engine {engine.api().version()['Version']}; the image {image} {state}"

    async def prepare(self) -> vf.Platform:
        self._image = await _image_of(self.sandbox)
        self.image_workdir, self.image_entrypoint = self._image.workdir, self._image.entrypoint
        for name, service in (self.sandbox.services or {}).items():
            self._sidecars.append(Sidecar(name, service, (await _image_of(service)).id))
        return self._image.platform

    def as_user(self, user: str | None) -> Self:
        other = copy(self)
        other._user = user or self._image.user
        return other

    async def start(self, programs: Sequence[Path] = ()) -> list[str]:
        sandbox = self.sandbox
        self.workdir = str(PurePosixPath(sandbox.workdir or self._image.workdir or _DEFAULT_WORKDIR))
        mounts = {volumes.MOUNT / str(number): program for number, program in enumerate(programs)}
        binds = [
            f"{await volumes.holding(program, self._image.id)}:{at}:ro" for at, program in mounts.items()
        ]
        memory = sandbox.memory_mb and sandbox.memory_mb << 20
        limits = {
            "network_mode": "default" if sandbox.is_wired else "none",
            "nano_cpus": sandbox.cpus and int(sandbox.cpus * 1e9),
            "mem_limit": memory,
            "memswap_limit": memory,
            "pids_limit": sandbox.max_processes or _DEFAULT_MAX_PROCESSES,
            "binds": binds,
            "extra_hosts": dict.fromkeys(["main", *sandbox.services], "127.0.0.1")
            if sandbox.services
            else None,
        }
        options = {"user": sandbox.user, "working_dir": self.workdir, "environment": sandbox.env}
        await self._main.start(self._image.id, self.scratch, limits, options)
        if self._main.unwritable:
            folders = [vf.Entry(PurePosixPath(folder)) for folder in self._main.unwritable]
            await engine.call(archives.put, self._main.name, folders, self._main.owner)
        for sidecar in self._sidecars:
            await sidecar.start(beside=self._main.name)
        return [str(at / program.name) for at, program in mounts.items()]

    async def stop(self) -> None:
        if self._relay:
            await self._relay.close()
        try:
            await asyncio.gather(self._helper.remove(), *(sidecar.remove() for sidecar in self._sidecars))
        finally:
            await self._main.remove()

    async def start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> vf.Process:
        return await DockerProcess.start(self._main, self.workdir, argv, env, self._user)

    async def put(self, entries: Sequence[vf.Entry]) -> None:
        owner = (0, 0) if self._user in ("0", "root") else self._main.owner
        own = [PurePosixPath(self.workdir), PurePosixPath(self.scratch)] if owner[0] else []
        await engine.call(archives.put, self._main.name, archives.with_folders(entries, own), owner)

    async def get(self, path: PurePosixPath) -> list[vf.Entry]:
        return await engine.call(archives.get, self._main.name, path)

    async def reach(self, port: int) -> int:
        return await (await self._started_relay()).listen_for(port)

    async def expose(self, port: int) -> int:
        return await (await self._started_relay()).expose(port)

    async def _started_relay(self) -> Relay:
        async with self._starting_relay:
            if self._relay is None:
                self._relay = Relay((await self._relay_host()).stdio)
        return self._relay

    async def _relay_host(self) -> Container:
        if self._main.has_relay:
            return self._main
        image = await once(images.pull, self.sandbox.relay_image)
        await self._helper.start(image.id, self.scratch, {"network_mode": f"container:{self._main.name}"}, {})
        if not self._helper.has_relay:
            raise vf.Fault(
                "runtime", "runtimes.docker.relay_image must be an image with python3.", fatal=True
            )
        return self._helper


async def _image_of(source: vf.Sandbox | Service) -> images.Image:
    if source.dockerfile:
        return await once(images.build, source.dockerfile)
    return await once(images.pull, source.image or DEFAULT_IMAGE)
