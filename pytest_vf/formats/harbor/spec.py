"""A Harbor `task.toml`, as of its schema 1.4. A key that is not here cannot be honoured, and is refused."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from pytest_vf.config.files import open_text
from pytest_vf.errors import DataError
from pytest_vf.formats.refusals import refusals
from pytest_vf.sandbox.sandbox_settings import Network

_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Phase(_Table):
    network_mode: Literal["no-network", "public", "allowlist"] | None = None
    allowed_hosts: list[str] | None = None

    def network(self, otherwise: Network) -> Network:
        if self.network_mode == "allowlist":
            return self.allowed_hosts or "none"
        if self.network_mode is None:
            return otherwise
        return "open" if self.network_mode == "public" else "none"


class Healthcheck(_Table):
    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class Server(_Table):
    name: str
    transport: Literal["sse", "streamable-http", "http", "stdio"] = "sse"
    url: str | None = None
    command: str | None = None
    args: list[str] = []
    headers: dict[str, str] = {}


class Environment(_Phase):
    build_timeout_sec: float = 600
    docker_image: str | None = None
    os: Literal["linux"] = "linux"
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    gpus: Literal[0] | None = None
    gpu_types: Annotated[list[str], Field(max_length=0)] | None = None
    mcp_servers: list[Server] = []
    env: dict[str, str] = {}
    healthcheck: Healthcheck | None = None
    workdir: str | None = None
    skills_dir: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _older_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        table = dict(table)
        for name in table.keys() & {"memory", "storage"}:
            size = re.fullmatch(r"([\d.]+)([KMG])", str(table.pop(name)).strip().upper())
            if not size:
                raise ValueError(f"{name} reads like 512M or 4G")
            table.setdefault(f"{name}_mb", int(float(size[1]) * _MEGABYTES[size[2]]))
        allowed = table.pop("allow_internet", None)
        if allowed is not None:
            table.setdefault("network_mode", "public" if allowed is True else "no-network")
        return table


class AgentPhase(_Phase):
    timeout_sec: float | None = None
    user: str | None = None


class Collect(_Table):
    command: str
    service: Literal["main"] = "main"
    timeout_sec: float = 60
    user: str | None = None


class Verifier(_Phase):
    timeout_sec: float = 600
    env: dict[str, str] = {}
    user: str | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[Collect] = []

    @property
    def is_separate(self) -> bool:
        if self.environment_mode is None:
            return bool(self.environment)
        return self.environment_mode == "separate"


class Artifact(_Table):
    source: str
    destination: str | None = None
    """Where Harbor files it on the host. A verifier finds it at `source`."""
    exclude: list[str] = []
    """Patterns for what to leave out of a folder, as `tar --exclude` reads them."""
    service: Literal["main"] | None = None


class Solution(_Table):
    env: dict[str, str] = {}


class Step(_Table):
    name: Annotated[str, Field(pattern=r"^[\w][\w.-]*$")]
    agent: AgentPhase = AgentPhase()
    verifier: Verifier = Verifier()
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[str | Artifact] = []


class Spec(_Table):
    schema_version: str = Field("1.4", validation_alias=AliasChoices("schema_version", "version"))
    task: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    source: str | None = None
    agent: AgentPhase = AgentPhase()
    verifier: Verifier = Verifier()
    environment: Environment = Environment()
    solution: Solution = Solution()
    steps: list[Step] = []
    multi_step_reward_strategy: Literal["mean", "final"] | None = None
    artifacts: list[str | Artifact] = []


def read_spec(path: Path) -> Spec:
    try:
        with open_text(path) as file:
            return Spec.model_validate(tomllib.loads(file.read()))
    except tomllib.TOMLDecodeError as error:
        raise DataError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise DataError(f"{path}: {refusals(error)}") from None
