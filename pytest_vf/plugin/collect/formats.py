"""Under `--vf-format`, collects another project's files as tasksets, and no Python."""

import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from pydantic import Field

from pytest_vf.errors import DataError
from pytest_vf.formats.base import Format
from pytest_vf.formats.registry import format_class
from pytest_vf.text import printable


class FormatFile(pytest.Module):
    """pytest wants a module, so each file gets one that holds its tasksets."""

    def __init__(self, *, finder: "Finder", **arguments: Any) -> None:
        super().__init__(**arguments)
        self._finder = finder

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        try:
            return super().collect()
        except DataError as error:
            raise self.CollectError(printable(str(error))) from None

    def _getobj(self) -> ModuleType:
        module = ModuleType(__name__)
        vars(module).update((cls.__name__, cls) for cls in self._finder.tasksets_in(self.path))
        return module


class Finder:
    def __init__(self, name: str) -> None:
        self._base = format_class(name)
        self._made: dict[str, type[Format]] = {}

    def tasksets_in(self, file: Path) -> list[type[Format]]:
        return [self._taskset(name, fields) for name, fields in self._base.sources_in(file).items()]

    def _taskset(self, name: str, fields: dict[str, Any]) -> type[Format]:
        if (key := repr(fields)) not in self._made:
            path = fields["path"]
            recording = (path if path.is_dir() else path.parent) / "recording.jsonl"
            recording = recording if recording.exists() else recording.parent / "evals" / recording.name
            values = {**fields, "name": name, "path": Field(path, exclude=True)}
            values |= (
                {"default_recording": "recording", "recordings": lambda _: {"recording": recording}}
                if recording.exists()
                else {}
            )
            annotations = {
                key: field.annotation for key, field in self._base.model_fields.items() if key in values
            }
            title = "".join(map(str.capitalize, re.findall(r"[A-Za-z0-9]+", name))) or self._base.__name__
            namespace = {**values, "__annotations__": annotations, "__module__": __name__}
            self._made[key] = type(title, (self._base,), namespace)
        return self._made[key]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        if collection_path.is_dir():
            return self._base.skips_subfolders(collection_path.parent) or None
        return collection_path.suffix == ".py" or None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        try:
            is_ours = bool(self._base.sources_in(file_path))
        except DataError:
            is_ours = True  # and collecting it reports the error in its place
        return FormatFile.from_parent(parent, path=file_path, finder=self) if is_ours else None
