"""Reads the services of a Docker Compose file. A key that is not here cannot be honoured, and is refused."""

import graphlib
import math
import re
import shlex
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, field_validator, model_validator

from pytest_vf.config.files import open_text
from pytest_vf.errors import DataError
from pytest_vf.formats.compose_variables import Variables, interpolate, with_env_file
from pytest_vf.formats.refusals import refusals
from pytest_vf.formats.yaml_files import parse_yaml
from pytest_vf.sandbox.sandbox_settings import Service

_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|0[0-7_]+|[1-9][0-9_]*|0x[0-9a-fA-F_]+)",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}


class _Loader(yaml.SafeLoader):
    """Reads scalars as Compose does. To PyYAML, `no` is false and `22:22` is a number."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + kind, re.compile(f"({pattern})$")) for kind, pattern in _SCALARS.items()]
    }


def _bytes_in(size: object) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(size or 0).lower())
    if not found:
        raise ValueError("a size reads like 512m or 4g")
    return float(found[1]) * (1 << 10 * " kmgt".index(found[2] or " "))


# Zero, or a variable that is empty, sets no limit.
_Bytes = Annotated[float, BeforeValidator(_bytes_in)]
_Cpus = Annotated[float, BeforeValidator(lambda cpus: cpus or 0)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    extensions: dict[str, Any] = {}
    """The keys that start with `x-`, which Compose leaves to other tools."""

    @model_validator(mode="before")
    @classmethod
    def _set_extensions_apart(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        extensions = {key: value for key, value in table.items() if str(key).startswith("x-")}
        others = {key: value for key, value in table.items() if key not in extensions and value is not None}
        return {"extensions": extensions, **others}


class _Build(_Table):
    context: str = "."
    dockerfile: str = "Dockerfile"


class _Amounts(_Table):
    cpus: _Cpus = 0
    memory: _Bytes = 0


class _Resources(_Table):
    limits: _Amounts = _Amounts()
    reservations: _Amounts = _Amounts()
    """This is accepted and unused, since it limits nothing."""


class _Deploy(_Table):
    resources: _Resources = _Resources()


class ComposeService(_Table):
    """One service, with its variables filled in."""

    image: str | None = None
    build: _Build | None = None
    command: list[str] | None = None
    entrypoint: list[str] | None = None
    environment: dict[str, str | None] = {}
    working_dir: str | None = None
    user: str | None = None
    healthcheck: dict[str, Any] | None = None
    depends_on: list[str] | dict[str, Any] = []
    expose: list[str] = []
    """This is accepted and unused, since every port is open to the other services."""
    cpus: _Cpus = 0
    mem_limit: _Bytes = 0
    deploy: _Deploy = _Deploy()
    network_mode: str | None = None
    volumes: list[str] = []
    """Where each volume is mounted in the container."""

    @field_validator("build", mode="before")
    @classmethod
    def _as_context(cls, value: object) -> object:
        return {"context": value} if isinstance(value, str) else value

    @field_validator("command", "entrypoint", mode="before")
    @classmethod
    def _as_words(cls, value: object) -> object:
        return shlex.split(value) if isinstance(value, str) else value

    @field_validator("environment", mode="before")
    @classmethod
    def _as_table(cls, value: object) -> object:
        """Read the variables as a table, in which None stands for the outer variable of that name."""
        if isinstance(value, list):
            entries = (str(entry).partition("=") for entry in value)
            return {name: text if equals else None for name, equals, text in entries}
        if isinstance(value, dict):
            return {name: _as_text(text) for name, text in value.items()}
        return value

    @field_validator("volumes", mode="before")
    @classmethod
    def _as_targets(cls, value: object) -> object:
        return list(map(_target_of, value)) if isinstance(value, list) else value

    def source(self, path: Path) -> dict[str, Any]:
        """Return its `image` or its `dockerfile`, given the path of the Compose file."""
        if self.build is None:
            return {"image": self.image} if self.image else {}
        if Path(self.build.dockerfile).parent != Path():
            raise DataError(f"{path}: a dockerfile outside the top of its context is not supported")
        return {"dockerfile": path.parent / self.build.context / self.build.dockerfile}

    def settings(self) -> dict[str, Any]:
        """Return the other settings that a `Sandbox` and a `Service` share."""
        limits = self.deploy.resources.limits
        return {
            "user": self.user,
            "workdir": self.working_dir,
            "env": self.environment,
            "cpus": limits.cpus or self.cpus or None,
            "memory_mb": math.ceil((limits.memory or self.mem_limit) / (1 << 20)) or None,
        }

    def as_sidecar(self, path: Path) -> Service:
        """Return it as a container beside the sandbox, given the path of the Compose file."""
        if self.volumes or self.network_mode:
            raise DataError(f"{path}: volumes or a network_mode of a sidecar are not supported")
        try:
            return Service(
                **self.source(path),
                **self.settings(),
                command=self.command,
                entrypoint=self.entrypoint,
                ready=self.ready_command(),
            )
        except ValidationError as error:
            raise DataError(f"{path}: {refusals(error)}") from None

    def ready_command(self) -> list[str] | None:
        """Return the command of its healthcheck, if it has one."""
        check = self.healthcheck or {}
        test = check.get("test")
        if not test or check.get("disable") in (True, "true"):
            return None
        kind, *words = map(str, test if isinstance(test, list) else ["CMD-SHELL", test])
        return {"CMD": words, "CMD-SHELL": ["sh", "-c", *words]}.get(kind)


S = TypeVar("S", bound=ComposeService)


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return value


def _target_of(volume: object) -> object:
    if isinstance(volume, dict):
        return volume.get("target")
    return str(volume).split(":")[:2][-1]  # SOURCE:TARGET:MODE, or just TARGET


def read_compose(path: Path, variables: Variables) -> dict[str, ComposeService]:
    """Read a file's services. It gets `variables` and those of the `.env` beside it, and no others."""
    variables = with_env_file(path.with_name(".env"), variables)
    return services_in(table_in(path), path, variables, ComposeService)


def services_in(table: dict[str, Any], path: Path, variables: Variables, kind: type[S]) -> dict[str, S]:
    """Return the services of a file's table, in an order in which each follows those that it depends on."""
    other = sorted(key for key in table.keys() - {"services", "version", "name"} if not key.startswith("x-"))
    if other:
        raise DataError(f"{path}: {other[0]} is not supported")
    written = table.get("services") or {}
    if not isinstance(written, dict):
        raise DataError(f"{path}: services must hold each service under its name")
    services = {}
    for name, keys in written.items():
        try:
            services[str(name)] = _service(keys or {}, variables, kind)
        except ValidationError as error:
            raise DataError(f"{path}: service {name}: {refusals(error)}") from None
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path}: service {name}: {error}") from None
    try:
        order = graphlib.TopologicalSorter({name: list(one.depends_on) for name, one in services.items()})
        return {name: services[name] for name in order.static_order() if name in services}
    except graphlib.CycleError:
        raise DataError(f"{path}: its services depend on each other in a circle") from None


def table_in(path: Path) -> dict[str, Any]:
    """Parse a file. The table is shared, and must not be changed."""
    with open_text(path) as file:
        text = file.read()
    try:
        return _parsed(text)
    except DataError:
        return parse_yaml(text, path, _Loader)  # for an error that names the file


@lru_cache(maxsize=16)  # thousands of a catalog's tasks may have the same file
def _parsed(text: str) -> dict[str, Any]:
    return parse_yaml(text, Path(), _Loader)


def _service(keys: object, variables: Variables, kind: type[S]) -> S:
    service = kind.model_validate(_filled(keys, variables))
    if "service_completed_successfully" in str(service.depends_on):
        raise ValueError("service_completed_successfully is not supported")
    service.environment = {
        name: variables[name] if text is None else text
        for name, text in service.environment.items()
        if text is not None or variables.get(name) is not None
    }
    return service


def _filled(value: object, variables: Variables) -> object:
    """Return a copy with the variables filled in. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: _filled(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables) for item in value]
    return interpolate(value, variables) if isinstance(value, str) else value
