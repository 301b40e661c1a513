"""Builds tasksets with the values of `[taskset]` and `[tasksets.NAME]`, and notices keys that fit none."""

from collections.abc import Iterator

from pytest_vf.agents.registry import installed
from pytest_vf.config.rules import Rules
from pytest_vf.config.settings import Config
from pytest_vf.config.sources import Layers, underscored
from pytest_vf.config.tables import Table, merge, validate
from pytest_vf.episode.job import ResolvedCell
from pytest_vf.errors import ConfigError, nearest, suggest
from pytest_vf.tasks.hooks import MAIN_ROLE, Hooks
from pytest_vf.tasks.taskset import Taskset

Source = Taskset | type[Taskset]


class TasksetBuilder:
    """Builds tasksets, and remembers their names, fields, roles and rewards in order to find stray keys."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._fields: set[str] = set()
        self._roles: set[str] = set()
        self._rewards: set[str] = set()
        self._harnesses = set(installed("harness"))

    def notice(self, source: Source) -> str:
        """Give the name under which config knows this taskset."""
        cls = class_of(source)
        own: str = source.name if isinstance(source, Taskset) else cls.model_fields["name"].default
        name = own or cls.__name__
        self._names.add(name)
        self._fields.update(cls.model_fields)
        return name

    def notice_hooks(self, resolved: ResolvedCell, kinds: list[Hooks]) -> None:
        roles = {role for hooks in kinds for role in hooks.roles}
        rewards = {hook.name for hooks in kinds for hook in hooks.all_rewards}
        for section, known in (("agents", roles), ("rewards", rewards)):
            for key in getattr(resolved.taskset, section).keys() - known:
                if nearest(key, known, cutoff=0.8):
                    raise ConfigError(
                        f"{resolved.cell.taskset} has no {section}.{key}. {suggest(key, known)}"
                    )
        self._roles |= roles
        self._rewards |= rewards
        self._harnesses |= {
            resolved.role(name).harness_name.rpartition(":")[2] for name in (MAIN_ROLE, *roles)
        }

    def build(self, source: Source, config: Config, arm: str | None) -> Taskset:
        """Make a taskset with the values of config. Fields that were set on an instance win over those."""
        cls = class_of(source)
        name = self.notice(source)
        values = {key: value for key, value in config.taskset.items() if key in cls.model_fields}
        own = table_for(name, config.tasksets)
        values = merge(values, {key: value for key, value in own.items() if not _is_rule(key, cls)})
        if isinstance(source, Taskset):
            values |= {key: getattr(source, key) for key in source.model_fields_set}
        taskset = validate(cls, merge(values, cls.arms[arm] if arm else {}), prefix=f"tasksets.{name}.")
        if isinstance(source, Taskset):  # which keeps its private attributes
            taskset = source.model_copy(update=dict(taskset))
        taskset.name = taskset.name or name
        return taskset

    def rules(self, source: Source, layers: Layers, variant: Table) -> Rules:
        return rules_for(self.notice(source), layers, variant, class_of(source))

    def unused(self, config: Config, flags: Table) -> Iterator[str]:
        """Give a note for each key that fits no taskset. A flag or a near miss is a mistake, and raises."""
        folded = {name.casefold() for name in self._names}
        strays = [("taskset", key, self._fields) for key in config.taskset if key not in self._fields]
        strays += [("tasksets", key, self._names) for key in config.tasksets if key.casefold() not in folded]
        for section, known in (
            ("agents", self._roles),
            ("rewards", self._rewards),
            ("harnesses", self._harnesses),
        ):
            strays += [(section, key, known) for key in getattr(config, section) if key not in known]
        for section, key, known in strays:
            if key in flags.get(section, ()) or nearest(key, known, cutoff=0.8):
                raise ConfigError(f"{section}.{key} fits no taskset of this run. {suggest(key, known)}")
            yield f"{section}.{key} fits no taskset of this run"


def rules_for(name: str, layers: Layers, variant: Table | None = None, cls: type[Taskset] = Taskset) -> Rules:
    """Give a taskset's rules. Within one source its own key wins, but a stronger source wins over both."""
    found: Table = {}
    for layer in (*layers[:-1], variant or {}, layers.flags):
        found = merge(found, {key: value for key, value in layer.items() if key in Rules.model_fields})
        own = table_for(name, layer.get("tasksets", {}))
        found = merge(found, {key: value for key, value in own.items() if _is_rule(key, cls)})
    return validate(Rules, found, prefix=f"tasksets.{name}.")


def class_of(source: Source) -> type[Taskset]:
    return type(source) if isinstance(source, Taskset) else source


def _is_rule(key: str, cls: type[Taskset]) -> bool:
    return key in Rules.model_fields and key not in cls.model_fields


def table_for(name: str, tables: dict[str, Table]) -> Table:
    found: Table = {}
    for key, table in tables.items():
        if key.casefold() == name.casefold():
            found = merge(found, underscored(table))
    return found
