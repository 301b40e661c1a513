"""Who stands behind each role of a cell."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

from pytest_vf.agents.harness import Harness
from pytest_vf.agents.registry import harness_class, installed, runtime_class
from pytest_vf.config.imports import is_spec
from pytest_vf.config.settings import AgentSettings, Config, RoleSettings
from pytest_vf.config.tables import Table, merge, validate
from pytest_vf.errors import ConfigError
from pytest_vf.models.endpoints import split_name
from pytest_vf.models.upstream import APP
from pytest_vf.records.episode import TEST_HARNESS, Cell
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.sandbox.sandbox_settings import Sandbox
from pytest_vf.tasks.hooks import MAIN_ROLE
from pytest_vf.tasks.task import folder_of
from pytest_vf.tasks.taskset import Taskset

_ADDRESS = {"base_url", "dialect", "api_key_env"}


@dataclass(frozen=True)
class ConfiguredRuntime:
    """A kind of runtime, with what config says of it."""

    kind: type[Runtime]
    sandbox: Sandbox

    @classmethod
    def named(cls, name: str, config: Config) -> Self:
        kind = runtime_class(name)
        return cls(kind, validate(kind.Settings, config.runtimes.get(name, {}), prefix=f"runtimes.{name}."))


@dataclass(frozen=True, eq=False)
class Role:
    """One party in an episode, such as the agent under test or a judge, with its model and harness."""

    name: str
    model: str | None
    """None if it is not named, which only a replay allows."""
    under_test: bool
    config: Config
    """With this role's own address, prompts, sampling and limits."""
    harness_name: str
    harness: Harness
    own_runtime: ConfiguredRuntime | None = None
    """Given if it does not work in the episode's runtime."""
    trained: bool = True
    lacks_its_harness: bool = False
    """True in a validation, which starts no agent program."""

    @classmethod
    def main(cls, cell: Cell, config: Config, taskset: Taskset, kind: type[Harness] | None) -> Self:
        folder = Path() if cell.harness in config.harness else folder_of(type(taskset))
        harness = build_harness(cell.harness, config, folder, kind)
        return cls(MAIN_ROLE, cell.model, True, config, cell.harness, harness)

    @classmethod
    def other(cls, name: str, cell: Cell, config: Config, taskset: Taskset) -> Self:
        table = layered("agents", config, taskset).get(name, {})
        own = validate(RoleSettings, table, prefix=f"agents.{name}.")
        lacks_its_harness = config.validating and own.harness != "null"
        if config.validating:
            own = own.model_copy(update={"harness": "null", "runtime": None})
        by_user = config.agents.get(name, {})
        folder = Path() if "harness" in by_user else folder_of(type(taskset))
        harness = build_harness(own.harness, config, folder)
        configured = ConfiguredRuntime.named(own.runtime, config) if own.runtime else None
        if configured and not configured.kind.isolated and "runtime" not in by_user:
            raise ConfigError(
                f"Only you can let {name} run on the host: --vf-set=agents.{name}.runtime={own.runtime}"
            )
        shares = own.self_play and own.model is None
        # A judge takes nothing else from the main role, so that no experiment on that one changes it.
        inherited = {"provider"}
        if shares:
            inherited |= _ADDRESS | {"sampling", "limits", "price", "capture_tokens", "tokens"}
        if own.model and split_name(own.model, config)[0] is None and own.base_url is None:
            inherited |= _ADDRESS
        keys = merge(config.model_dump(include=inherited), own.model_dump(exclude_unset=True))
        settings = AgentSettings.model_validate(
            {key: keys[key] for key in keys.keys() & AgentSettings.model_fields}
        )
        models = config.model if shares else [own.model]
        config = config.model_copy(update={**dict(settings), "model": models})
        return cls(
            name,
            cell.model if shares else own.model,
            shares,
            config,
            own.harness,
            harness,
            configured,
            shares if own.trained is None else own.trained,
            lacks_its_harness,
        )

    @property
    def is_apps_own(self) -> bool:
        return self.model == APP and (self.harness.captures or self.harness.names_its_models)

    @property
    def model_map(self) -> Mapping[str, str]:
        return self.config.model_map if self.under_test else {}

    @property
    def shape(self) -> Table:
        """All that bears on what it says. Where its server is and how that is retried does not."""
        shaping = self.config.model_dump(
            include={"system_prompt", "prompt_template", "skills", "sampling", "limits", "tokens"}
        )
        shaping["capture_tokens"] = self.config.records_tokens
        if self.under_test:
            shaping["model_map"] = dict(self.model_map)
        return {**shaping, f"harnesses.{self.harness_name}": self.harness.model_dump(), **self._own_code}

    @property
    def _own_code(self) -> Table:
        if self.harness_name in (*installed("harness"), TEST_HARNESS):
            return {}
        code = getattr(type(self.harness), "function", type(self.harness))
        if is_spec(self.harness_name):
            source = Path(inspect.getfile(inspect.unwrap(code))).read_bytes()
        else:  # one that a script passed, and a script may hold the calls of `evaluate` too
            try:
                source = inspect.getsource(code).encode()
            except (OSError, TypeError):
                return {}
        return {f"the code of {self.harness_name}": sha256(source).hexdigest()[:8]}


def build_harness(name: str, config: Config, folder: Path, kind: type[Harness] | None = None) -> Harness:
    key = name.rpartition(":")[2]  # `file.py:Own` is set under [harnesses.Own]
    return validate(
        kind or harness_class(name, folder), config.harnesses.get(key, {}), prefix=f"harnesses.{key}."
    )


def layered(key: str, config: Config, taskset: Taskset) -> dict[str, Table]:
    """Merge `agents` or `rewards`: the taskset's defaults, then the run's table, then `[tasksets.NAME]`."""
    defaults = type(taskset).model_fields[key].get_default(call_default_factory=True)
    own = getattr(taskset, key)
    return merge(merge(defaults, getattr(config, key)), {} if own == defaults else own)
