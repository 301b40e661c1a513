"""What a task asks of its runtime."""

import re
from operator import not_
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from pytest_vf.config.tables import Count, Seconds, Settings

Network = Literal["none", "open"] | list[str]
_HOST = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*(:\d{1,5})?", re.ASCII)


class Service(Settings):
    """A further container, which the sandbox reaches by its name. The two share one set of ports."""

    image: str | None = None
    dockerfile: Path | None = None
    command: list[str] | None = None
    entrypoint: list[str] | None = None
    user: str | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    # A resume compares a digest of the dump, and stored digests have no keys for these.
    cpus: float | None = Field(default=None, gt=0, exclude_if=not_)
    memory_mb: Count | None = Field(default=None, exclude_if=not_)
    ready: list[str] | None = None
    """A command in it that succeeds once it is up."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.image is None) == (self.dockerfile is None):
            raise ValueError("give an image or a dockerfile")
        return self


class Sandbox(Settings):
    """What a task needs of its runtime, such as an image, limits and a network policy.

    The config table `[runtimes.NAME]` has the same keys, and supplies those that a task leaves unset.

        class FixBug(vf.Task):
            sandbox: vf.Sandbox = vf.Sandbox(image="python:3.12-slim", memory_mb=512)
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    image: str | None = None
    dockerfile: Path | None = None
    user: str | None = None
    workdir: Annotated[str, Field(pattern="^/")] | None = None
    cpus: Annotated[float, Field(gt=0)] | None = None
    memory_mb: Count | None = None
    storage_mb: Count | None = None
    """The disk space that the task needs. It is no limit, and a local runtime uses this machine's disk."""
    max_processes: Count | None = None
    network: Network | None = None
    setup_network: Network | None = None
    """The policy until `setup` ends. By default it is `network`."""
    services: dict[str, Service] | None = None
    prepare_timeout: Seconds | None = None
    """The time limit for pulling and building the image."""
    env: dict[str, str] = {}

    @field_validator("network", "setup_network", mode="before")
    @classmethod
    def _policy(cls, value: object) -> object:
        if not isinstance(value, list):
            return {"true": "open", "false": "none"}.get(str(value).lower(), value)
        for host in value:
            if not _HOST.fullmatch(str(host)):
                raise ValueError("a host reads example.com, *.example.com or example.com:8080")
        return [str(host).lower() for host in value] or "none"

    @property
    def is_wired(self) -> bool:
        """Whether it has a network of its own. Otherwise what a policy allows goes through the relay."""
        return self.network == "open" and self.setup_network in (None, "open")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.image and self.dockerfile:
            raise ValueError("give an image or a dockerfile, not both")
        return self

    def with_task(self, task: "Sandbox", folder: Path) -> Self:
        """Return these settings overridden by a task's own, whose relative paths start at `folder`."""
        update = task.model_dump(exclude_none=True)
        update["env"] = self.env | task.env
        if task.services:
            update["services"] = {
                name: one.model_copy(update={"dockerfile": one.dockerfile and folder / one.dockerfile})
                for name, one in task.services.items()
            }
        if task.image or task.dockerfile:  # either one replaces both of ours
            update["image"] = task.image
            update["dockerfile"] = task.dockerfile and folder / task.dockerfile
        return self.model_copy(update=update)
