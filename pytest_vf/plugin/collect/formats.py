"""Under `--vf-format`, collects another project's files as tasksets, and none of them as tests."""

import re
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from pydantic import Field

from pytest_vf.config.settings import Config
from pytest_vf.errors import DataError
from pytest_vf.formats.format import Format, format_class
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import scope
from pytest_vf.plugin.collect.named import BENCHMARK, Named
from pytest_vf.records.baseline import DEFAULT_BASELINE, read_baseline
from pytest_vf.text import printable


class FormatFile(pytest.Module):
    """A file of the format, with a made-up module that holds its tasksets, since pytest wants one."""

    def __init__(self, *, finder: "Finder", **arguments: Any) -> None:
        super().__init__(**arguments)
        self._finder = finder

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        try:
            return super().collect()
        except DataError as error:
            raise self.CollectError(printable(str(error))) from None

    def _getobj(self) -> ModuleType:
        return _module_of(self._finder.tasksets_in(self.path))


class Finder:
    """The pytest plugin that finds the format's files, and makes a taskset class for each source."""

    def __init__(self, name: str, config: pytest.Config) -> None:
        self._name = name
        self._base = format_class(name)
        self._config = config
        self._made: dict[str, type[Format]] = {}

    def take_names(self, named: Named) -> None:
        """Take each argument that is no path as a task that the format's framework has installed."""
        if not _overrides(self._base, "sources_named"):
            return
        prefix = f"{self._name}:"
        for argument in list(self._config.args):
            head = argument.partition("::")[0]
            if not head.startswith(BENCHMARK) and not options.path_of(self._config, head).exists():
                load = partial(self._load_named, head.removeprefix(prefix))
                named.take(argument, prefix + argument.removeprefix(prefix), load)

    def tasksets_in(self, file: Path) -> list[type[Format]]:
        return [
            self._made.get(repr(fields)) or self._taskset(self._own_name(name, fields, file), fields)
            for name, fields in self._base.sources_in(file).items()
        ]

    def _load_named(self, name: str) -> tuple[ModuleType, list[type[Format]]]:
        tasksets = [self._taskset(*source) for source in self._base.sources_named(name).items()]
        return _module_of(tasksets), tasksets

    def _own_name(self, name: str, fields: dict[str, Any], file: Path) -> str:
        """Give a source the shortest of its names that no other source of the run could have.

        A name that the baseline or config has for it comes first, so that no other selection changes it.
        """
        names = names_of(self._config, self._base, name, fields, file)
        if len(names) == 1:
            return name
        place = scope.place_of(self._config, fields["path"])
        stored = self._names_in_baseline.get(place, "")
        if stored in names or stored.endswith(f"-{name}"):  # the checkout's own name may be a part of it
            return stored
        configured = set(map(str.casefold, self._settings.tasksets))
        chosen = [one for one in names[1:] if one.casefold() in configured]
        unshared = [one for one in names if self._places_by_name[one.casefold()] <= {place}]
        return (chosen or unshared or names)[0]

    @cached_property
    def _settings(self) -> Config:
        return options.layers(self._config).resolve()

    @cached_property
    def _names_in_baseline(self) -> dict[str, str]:
        """The name of each taskset in the baseline, by its place."""
        if not (self._settings.baseline or self._settings.accept):
            return {}
        try:
            cells = read_baseline(
                options.path_of(self._config, self._settings.baseline or DEFAULT_BASELINE)
            ).cells
        except DataError:  # the gate reports it
            return {}
        return {(cell.defined_in or "").partition("::")[0]: cell.taskset for cell in cells}

    @cached_property
    def _places_by_name(self) -> dict[str, set[str]]:
        """Where the selected sources are, by each casefolded name that they could have."""
        found = defaultdict(set)
        seen = set()
        for top, file in self._files_under_arguments():
            with suppress(DataError):  # collecting the file reports it
                for name, fields in self._base.sources_in(file).items():
                    if repr(fields) in seen or self._is_ignored(file, top):
                        continue
                    seen.add(repr(fields))
                    for one in names_of(self._config, self._base, name, fields, file):
                        found[one.casefold()].add(scope.place_of(self._config, Path(str(fields["path"]))))
        return found

    def _files_under_arguments(self) -> Iterator[tuple[Path, Path]]:
        for argument in self._config.args:
            top = options.path_of(self._config, argument.partition("::")[0])
            files = (
                scope.files_under(self._config, top, self._base.skips_subfolders) if top.is_dir() else [top]
            )
            yield from ((top, file) for file in files)

    def _is_ignored(self, file: Path, top: Path) -> bool:
        ignores = partial(self._config.hook.pytest_ignore_collect, config=self._config)
        return any(ignores(collection_path=path) for path in (file, *file.parents) if top in path.parents)

    def _taskset(self, name: str, fields: dict[str, Any]) -> type[Format]:
        key = repr(fields)
        if key not in self._made:
            self._made[key] = self._new_taskset(name, fields)
        return self._made[key]

    def _new_taskset(self, name: str, fields: dict[str, Any]) -> type[Format]:
        """Make a subclass of the format with these defaults."""
        values = {**fields, "name": name, "path": Field(fields.get("path", Path()), exclude=True)}
        recording = _recording_near(fields["path"]) if "path" in fields else None
        if recording:
            values |= {"default_recording": "recording", "recordings": lambda _: {"recording": recording}}
        annotations = {
            key: field.annotation for key, field in self._base.model_fields.items() if key in values
        }
        title = "".join(map(str.capitalize, re.findall(r"[A-Za-z0-9]+", name))) or self._base.__name__
        return type(title, (self._base,), {**values, "__annotations__": annotations, "__module__": __name__})

    def _is_source(self, file: Path) -> bool:
        try:
            return bool(self._base.sources_in(file))
        except DataError:
            return True  # and collecting it reports the error in its place

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        if collection_path.is_dir():
            return self._base.skips_subfolders(collection_path.parent) or None
        return (collection_path.suffix == ".py" and not self._is_source(collection_path)) or None

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        others = yield
        if self._is_source(file_path):
            return [FormatFile.from_parent(parent, path=file_path, finder=self)]
        return others


def names_of(
    config: pytest.Config, kind: type[Format], name: str, fields: dict[str, Any], file: Path
) -> list[str]:
    """Give the names that a source could have: its own, its longer one, and one of its whole path."""
    longer = kind.longer_name(file)
    if longer is None:
        return [name]
    folders = Path(scope.place_of(config, fields["path"])).parent.parts
    return [name, longer, "-".join([*(folder for folder in folders if folder != ".."), name])]


def _recording_near(path: Path) -> Path | None:
    folder = path if path.is_dir() else path.parent
    return next(filter(Path.exists, (folder / "recording.jsonl", folder / "evals/recording.jsonl")), None)


def _module_of(tasksets: list[type[Format]]) -> ModuleType:
    module = ModuleType(__name__)
    for cls in tasksets:
        while cls.__name__ in vars(module):  # `a_b` and `a-b` give the same title
            cls.__name__ += "_"
        vars(module)[cls.__name__] = cls
    return module


def _overrides(cls: type[Format], method: str) -> bool:
    return any(method in vars(base) for base in cls.__mro__ if base is not Format)
