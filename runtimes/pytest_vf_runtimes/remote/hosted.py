"""Sandboxes on a hosted platform, which takes an image's files and drops some or all of its config."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field

import pytest_vf as vf
from pytest_vf.extend import in_thread, once, public_url
from pytest_vf_runtimes.conventions import DEFAULT_WORKDIR
from pytest_vf_runtimes.remote import ANSWER_SECONDS, RemoteRuntime, RemoteSettings
from pytest_vf_runtimes.remote.dockerfiles import DEFAULT_PATH, last_stage
from pytest_vf_runtimes.remote.image_config import ImageConfig, read_config

VM_MEMORY_MB = 4096
"""The memory of a virtual machine whose task sets no limit."""
# A task that names no image should need no registry. This is what matters of the default image's config.
_OF_DEFAULT_IMAGE = ImageConfig(env={"PATH": f"/usr/local/bin:{DEFAULT_PATH}", "LANG": "C.UTF-8"})
_FULL_KB = 1024


class HostedSettings(RemoteSettings):
    images: dict[str, ImageConfig] = Field(default={}, exclude_if=lambda images: not images)
    """The configs of images whose registry is not to be asked, by their names or patterns with `*`."""


class HostedRuntime(RemoteRuntime):
    """A remote runtime that applies the image's ENV, WORKDIR, USER and ENTRYPOINT itself."""

    Settings: ClassVar[type[HostedSettings]] = HostedSettings
    sandbox: HostedSettings
    is_vm: ClassVar[bool] = False
    """Whether a sandbox is a virtual machine, whose memory and disk always have a size."""
    base_config = ImageConfig()
    """The config of the image, or of the one that the Dockerfile starts from."""
    _earlier_kills = 0

    async def prepare(self) -> vf.Platform:
        platform = await super().prepare()
        sandbox = self.sandbox
        if sandbox.dockerfile:
            try:
                stage = last_stage(await in_thread(sandbox.dockerfile.read_text, "utf-8-sig"))
                self.base_config = await self._config_of(stage.base)
                self.image = stage.config(self.base_config)
            except (OSError, ValueError) as error:
                raise vf.Fault("runtime", f"Cannot read {sandbox.dockerfile}: {error}", fatal=True) from None
        elif sandbox.image:
            self.image = self.base_config = await self._config_of(sandbox.image)
        else:
            self.image = _OF_DEFAULT_IMAGE
        self.image_entrypoint = self.image.entrypoint
        return platform

    async def start(self, programs: Sequence[Path] = ()) -> list[str]:
        paths = await super().start(programs)
        self.image_workdir = self.image.workdir
        if self.is_vm:
            self._earlier_kills, _ = await self._shortages()
        return paths

    def helper(self, **settings: object) -> Self:
        other = super().helper(**settings)
        other.base_config = self.base_config
        other.image = ImageConfig(env=self.image.env)  # its PATH leads to python3
        return other

    async def start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> vf.Process:
        # The relay has the image's variables already, but would put the user's HOME over the image's.
        return await super().start_process(argv, {**self.image.env, **self.sandbox.env, **env})

    async def confirm_alive(self) -> None:
        """Also raise a `Fault` if the episode met a limit that it would not have met under Docker."""
        await super().confirm_alive()
        if not self.is_vm:
            return
        kills, is_full = await self._shortages()
        where = f"The sandbox on {self.platform_name}"
        if kills > self._earlier_kills and not self.sandbox.memory_mb:
            problem = f"{where} ran out of the {VM_MEMORY_MB} MB that it has by default. Set memory_mb."
            raise vf.Fault("runtime", problem)
        if is_full:
            raise vf.Fault("runtime", f"{where} has filled its disk. Set a larger storage_mb.")

    def first_folder(self) -> str:
        return self.sandbox.workdir or self.image.workdir or DEFAULT_WORKDIR

    async def _shortages(self) -> tuple[int, bool]:
        """Return how many processes the kernel has killed for memory, and whether the disk is full."""
        script = "grep oom_kill /proc/vmstat; df -Pk /"
        process = await self._command_client.spawn("/", ["sh", "-c", script], {})
        output = (await process.communicate(ANSWER_SECONDS)).stdout
        kills = re.search(r"oom_kill (\d+)", output)
        free = re.search(r"(\d+) +\d+% ", output)
        return int(kills[1]) if kills else 0, bool(free and int(free[1]) < _FULL_KB)

    async def _config_of(self, image: str) -> ImageConfig:
        for pattern, config in self.sandbox.images.items():
            if fnmatchcase(image, pattern):
                return config
        if image == "scratch":
            return ImageConfig()
        try:
            return await once(read_config, image)
        except (OSError, ValueError) as error:
            problem = (
                f"{self.platform_name} does not apply all of an image's ENV, WORKDIR, USER and ENTRYPOINT, "
                f"and those of {image} cannot be read from its registry: {error}\n"
                "Sign in with `docker login`, or state them in the runtime's setting `images`."
            )
            raise vf.Fault("runtime", public_url(problem), fatal=True) from None
