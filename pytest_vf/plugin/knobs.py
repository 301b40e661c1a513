"""Builds tasksets with the values of `[taskset]` and `[tasksets.NAME]`, and notices those that fit none."""

from collections.abc import Iterator

from pytest_vf.config.settings import Config, Table, merge, validate
from pytest_vf.errors import ConfigError, nearest, suggest
from pytest_vf.tasks.taskset import Taskset


class Knobs:
    def __init__(self) -> None:
        self._names: set[str] = set()
        self._fields: set[str] = set()

    def notice(self, cls: type[Taskset]) -> str:
        """Give the name under which config knows this class."""
        name: str = cls.model_fields["name"].default or cls.__name__
        self._names.add(name)
        self._fields.update(cls.model_fields)
        return name

    def build(self, cls: type[Taskset], config: Config) -> Taskset:
        name = self.notice(cls)
        values = {key: value for key, value in config.taskset.items() if key in cls.model_fields}
        values = merge(values, table_for(name, config.tasksets))
        taskset = validate(cls, values, prefix=f"tasksets.{name}.")
        taskset.name = taskset.name or name
        return taskset

    def unused(self, config: Config, flags: Table) -> Iterator[str]:
        """A file may serve tasksets that this run lacks, but a flag or a near miss is a mistake."""
        folded = {name.casefold() for name in self._names}
        strays = [("taskset", key, self._fields) for key in config.taskset if key not in self._fields]
        strays += [("tasksets", key, self._names) for key in config.tasksets if key.casefold() not in folded]
        for section, key, known in strays:
            if key in flags.get(section, ()) or nearest(key, known, cutoff=0.8):
                raise ConfigError(f"{section}.{key} fits no taskset of this run. {suggest(key, known)}")
            yield f"{section}.{key} fits no taskset of this run"


def table_for(name: str, tables: dict[str, Table]) -> Table:
    found: Table = {}
    for key, table in tables.items():
        if key.casefold() == name.casefold():
            found = merge(found, table)
    return found
