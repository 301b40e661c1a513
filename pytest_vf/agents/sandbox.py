"""What a task asks of its runtime."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from pytest_vf.config.base import Count, Settings


class Sandbox(Settings):
    """Also the keys of `[runtimes.NAME]`, which supply what a task leaves unset."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    image: str | None = None
    dockerfile: Path | None = None
    user: str | None = None
    workdir: Annotated[str, Field(pattern="^/")] | None = None
    cpus: Annotated[float, Field(gt=0)] | None = None
    memory_mb: Count | None = None
    max_processes: Count | None = None
    network: Literal["none", "open"] | None = None
    env: dict[str, str] = {}

    @field_validator("network", mode="before")
    @classmethod
    def _on_or_off(cls, value: object) -> object:
        return {"true": "open", "false": "none"}.get(str(value).lower(), value)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.image and self.dockerfile:
            raise ValueError("give an image or a dockerfile, not both")
        return self

    def with_task(self, task: "Sandbox", folder: Path) -> Self:
        """These settings under a task's own, whose relative paths start at `folder`."""
        own = task.model_dump(exclude_none=True) | {"env": self.env | task.env}
        if task.image or task.dockerfile:
            own |= {"image": task.image, "dockerfile": task.dockerfile and folder / task.dockerfile}
        return self.model_copy(update=own)
