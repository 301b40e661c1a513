"""Makes a sandbox of a Harbor environment's settings and folder."""

import graphlib
import os
import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from pytest_vf.config import secrets
from pytest_vf.errors import DataError
from pytest_vf.formats.harbor.spec import Environment, refusals
from pytest_vf.formats.yaml_files import read_yaml
from pytest_vf.sandbox.sandbox_settings import Sandbox, Service

COMPOSE = "docker-compose.yaml"
_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-([^}]*))?\}")


class _Build(BaseModel):
    model_config = ConfigDict(extra="forbid")

    context: str = "."
    dockerfile: str = "Dockerfile"


class _Composed(BaseModel):
    """One service of a Compose file."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    image: str | None = None
    build: str | _Build | None = None
    command: list[str] | None = None
    entrypoint: list[str] | None = None
    environment: dict[str, str | None] = {}
    working_dir: str | None = None
    user: str | None = None
    healthcheck: dict[str, Any] | None = None
    depends_on: list[str] | dict[str, Any] = []
    expose: list[str] = []
    """This is accepted and unused, since every port is open to the other services."""

    @field_validator("command", "entrypoint", mode="before")
    @classmethod
    def _as_words(cls, value: object) -> object:
        return shlex.split(value) if isinstance(value, str) else value

    @field_validator("environment", mode="before")
    @classmethod
    def _as_table(cls, value: object) -> object:
        """Read the variables as a table, in which None stands for the host's variable of that name."""
        if isinstance(value, list):
            entries = (str(entry).partition("=") for entry in value)
            value = {name: text if equals else None for name, equals, text in entries}
        if not isinstance(value, dict):
            return value or {}
        return {name: str(text).lower() if isinstance(text, bool) else text for name, text in value.items()}

    def source(self, folder: Path) -> dict[str, Any]:
        if self.build is None:
            return {"image": self.image} if self.image else {}
        build = _Build(context=self.build) if isinstance(self.build, str) else self.build
        if "/" in build.dockerfile:
            raise DataError(
                f"{folder / COMPOSE}: a dockerfile outside the top of its context is not supported"
            )
        return {"dockerfile": folder / build.context.replace("${CONTEXT_DIR}", ".") / build.dockerfile}


def resolved(env: Mapping[str, str | None], passed: Collection[str]) -> dict[str, str]:
    """Fill in each `${NAME}`. A stranger's task gets a variable of the host only if it is `passed`."""

    def value_of(found: re.Match[str]) -> str:
        if found[1] in passed and found[1] in os.environ:
            secrets.remember(os.environ[found[1]])
            return os.environ[found[1]]
        if found[2] is None:
            raise DataError(f"The task asks for ${found[1]}. Set it, and list it in taskset.pass_env.")
        return found[2]

    values = {}
    for name, text in env.items():
        if text is None:
            if name not in passed or name not in os.environ:
                continue
            text = f"${{{name}}}"
        found = _VARIABLE.fullmatch(text)
        values[name] = value_of(found) if found else text
    return values


def is_defined_in(folder: Path) -> bool:
    return (folder / "Dockerfile").is_file() or (folder / COMPOSE).is_file()


def sandbox_of(spec: Environment, folder: Path, passed: Collection[str], **more: Any) -> Sandbox:
    composed = _read_compose(folder / COMPOSE) if (folder / COMPOSE).is_file() else {}
    main = composed.pop("main", _Composed())
    idles = main.command is None or " ".join(main.command).endswith(("sleep infinity", "tail -f /dev/null"))
    if main.entrypoint or main.healthcheck or main.user or not idles:
        raise DataError(
            f"{folder / COMPOSE}: a command, entrypoint, user or healthcheck of main is not supported"
        )
    source = main.source(folder) or {"image": spec.docker_image}
    if not any(source.values()):
        if not (folder / "Dockerfile").is_file():
            raise DataError(
                f"{folder} has no Dockerfile, and the task names no docker_image. Add one of them."
            )
        source = {"dockerfile": folder / "Dockerfile"}
    try:
        return Sandbox(
            **source,
            workdir=spec.workdir or main.working_dir,
            cpus=spec.cpus,
            memory_mb=spec.memory_mb,
            prepare_timeout=spec.build_timeout_sec,
            env=resolved(main.environment | spec.env, passed),
            services={name: _service(one, folder, passed) for name, one in composed.items()} or None,
            **more,
        )
    except ValidationError as error:
        raise DataError(f"{folder}: {refusals(error)}") from None


def _read_compose(path: Path) -> dict[str, _Composed]:
    """Read the services, in an order in which each follows those that it depends on."""
    table = read_yaml(path)
    other = sorted(key for key in table.keys() - {"services", "version", "name"} if not key.startswith("x-"))
    if other:
        raise DataError(f"{path}: {other[0]} is not supported")
    services = {}
    for name, keys in (table.get("services") or {}).items():
        try:
            services[name] = _Composed.model_validate(keys or {})
        except ValidationError as error:
            raise DataError(f"{path}: service {name}: {refusals(error)}") from None
        if "service_completed_successfully" in str(services[name].depends_on):
            raise DataError(f"{path}: service {name}: service_completed_successfully is not supported")
    try:
        order = graphlib.TopologicalSorter({name: list(one.depends_on) for name, one in services.items()})
        return {name: services[name] for name in order.static_order() if name in services}
    except graphlib.CycleError:
        raise DataError(f"{path}: its services depend on each other in a circle") from None


def _service(one: _Composed, folder: Path, passed: Collection[str]) -> Service:
    test = (one.healthcheck or {}).get("test") or ["NONE"]
    kind, *words = ["CMD-SHELL", test] if isinstance(test, str) else map(str, test)
    ready = {"CMD": words, "CMD-SHELL": ["sh", "-c", *words]}.get(kind)
    settings = one.model_dump(include={"command", "entrypoint", "user"})
    return Service(
        **one.source(folder),
        **settings,
        workdir=one.working_dir,
        env=resolved(one.environment, passed),
        ready=ready,
    )
