"""A container for each episode, on whichever engine `DOCKER_HOST` or the Docker context names."""

import asyncio
from collections.abc import Mapping, Sequence
from copy import copy
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Self

import pytest_vf as vf
from pytest_vf.extend import Service, once
from pytest_vf_runtimes.conventions import DEFAULT_IMAGE, DEFAULT_WORKDIR, program_paths
from pytest_vf_runtimes.docker import engine, images, tar_streams, volumes
from pytest_vf_runtimes.docker.containers import Container, SandboxContainer, ServiceContainer, limits_of
from pytest_vf_runtimes.docker.processes import DockerProcess
from pytest_vf_runtimes.relay.ports import Relay

_DEFAULT_MAX_PROCESSES = 4096


class DockerSettings(vf.Sandbox):
    relay_image: str = DEFAULT_IMAGE
    """The image in which the relay runs if the task's image has no Python."""


class Docker(vf.Runtime):
    Settings = DockerSettings
    scratch = "/.vf"
    sandbox: DockerSettings
    _image: images.Image

    def __init__(self, sandbox: vf.Sandbox) -> None:
        super().__init__(sandbox)
        self._main = SandboxContainer()
        self._helper = SandboxContainer()
        """Runs the relay in the main container's network. It is started only if that has no Python."""
        self._relay: Relay | None = None
        self._services: dict[str, ServiceContainer] = {}
        self._target: Container = self._main
        """Where commands run and files are."""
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
        self.image_workdir = self._image.workdir
        self.image_entrypoint = self._image.entrypoint
        self.image_command = self._image.command
        for name, service in (self.sandbox.services or {}).items():
            self._services[name] = ServiceContainer(name, service, await _image_of(service))
        return self._image.platform

    def as_user(self, user: str | None) -> Self:
        other = copy(self)
        other._user = user or self._image.user
        return other

    def in_service(self, name: str) -> Self:
        service = self._services[name]
        other = copy(self)
        other._target = service
        other._image = service.image
        other._user = ""
        other.workdir = service.workdir
        return other

    async def start(self, programs: Sequence[Path] = ()) -> list[str]:
        sandbox = self.sandbox
        self.workdir = str(PurePosixPath(sandbox.workdir or self._image.workdir or DEFAULT_WORKDIR))
        paths = program_paths(programs)
        binds = []
        for path, program in paths.items():
            volume = await volumes.holding(program, self._image.id)
            binds.append(f"{volume}:{PurePosixPath(path).parent}:ro")
        host_config: dict[str, object] = {
            "network_mode": "default" if sandbox.is_wired else "none",
            **limits_of(sandbox),
            "pids_limit": sandbox.max_processes or _DEFAULT_MAX_PROCESSES,
            "binds": binds,
        }
        if sandbox.services:
            host_config["extra_hosts"] = dict.fromkeys(["main", *sandbox.services], "127.0.0.1")
        options = {"user": sandbox.user, "working_dir": self.workdir, "environment": sandbox.env}
        await self._main.start(self._image.id, self.scratch, host_config, options)
        if self._main.unwritable:
            folders = [vf.Entry(PurePosixPath(folder)) for folder in self._main.unwritable]
            await engine.call(tar_streams.put, self._main.name, folders, self._main.owner)
        for service in self._services.values():
            await service.start(network_of=self._main)
        return list(paths)

    async def stop(self) -> None:
        if self._relay:
            await self._relay.close()
        try:
            await asyncio.gather(*(one.remove() for one in (self._helper, *self._services.values())))
        finally:
            await self._main.remove()

    async def start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> vf.Process:
        return await DockerProcess.start(self._target, self.workdir, argv, env, self._user)

    async def put(self, entries: Sequence[vf.Entry]) -> None:
        uid, gid = (0, 0) if self._user in ("0", "root") else self._target.owner
        owned = [PurePosixPath(self.workdir), PurePosixPath(self.scratch)] if uid else []
        entries = tar_streams.with_folders(entries, owned)
        await engine.call(tar_streams.put, self._target.name, entries, (uid, gid))

    async def get(self, path: PurePosixPath) -> list[vf.Entry]:
        return await engine.call(tar_streams.get, self._target.name, path)

    async def reach(self, port: int) -> int:
        relay = await self._started_relay()
        return await relay.listen_for(port)

    async def expose(self, port: int) -> int:
        relay = await self._started_relay()
        return await relay.expose(port)

    async def _started_relay(self) -> Relay:
        async with self._starting_relay:
            if self._relay is None:
                container = await self._container_with_relay()
                self._relay = Relay(container.stdio)
        return self._relay

    async def _container_with_relay(self) -> SandboxContainer:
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
