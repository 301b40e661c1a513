"""Under `--vf-format`, collects another project's files as tasksets, and none of them as tests."""

import re
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from pydantic import Field

from pytest_vf.errors import DataError
from pytest_vf.formats.format import Format, format_class
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import scope
from pytest_vf.plugin.collect.named import BENCHMARK, Named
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
        sources = self._base.sources_in(file).items()
        return [self._taskset(self._own_name(name, file), fields) for name, fields in sources]

    def _load_named(self, name: str) -> tuple[ModuleType, list[type[Format]]]:
        tasksets = [self._taskset(*source) for source in self._base.sources_named(name).items()]
        return _module_of(tasksets), tasksets

    def _own_name(self, name: str, file: Path) -> str:
        """Give a source's longer name if another file has the same short one, or if config uses it.

        With the second rule, the name stays when a file is run alone.
        """
        longer = self._base.longer_name(file)
        if longer is None:
            return name
        configured = map(str.casefold, options.layers(self._config).resolve().tasksets)
        if longer.casefold() in configured or len(self._files_by_name[name]) > 1:
            return longer
        return name

    @cached_property
    def _files_by_name(self) -> dict[str, set[Path]]:
        found = defaultdict(set)
        for file in self._selected_files():
            for name in self._base.sources_in(file):
                found[name].add(file.resolve())
        return found

    def _selected_files(self) -> Iterator[Path]:
        config = self._config
        for argument in config.args:
            top = options.path_of(config, argument.partition("::")[0])
            files = scope.files_under(config, top) if top.is_dir() else [top]
            for file in files:
                below = [path for path in (file, *file.parents) if top in path.parents]
                if not any(
                    config.hook.pytest_ignore_collect(collection_path=p, config=config) for p in below
                ):
                    yield file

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
