"""Tasksets and gates that are in the project, and that pytest did not collect or read."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pytest

from pytest_vf.config.projects import project_files
from pytest_vf.config.sources import read_layers
from pytest_vf.episode.tasksets import rules_for
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import modules, scope
from pytest_vf.plugin.collect.imports import leads_to_us
from pytest_vf.records.scope import BY_PATH, Scope
from pytest_vf.run.axes import Axes
from pytest_vf.verdict.missing import HOW_TO_CHOOSE, Unjudged, nameless


class Uncollected:
    def __init__(self, config: pytest.Config) -> None:
        self.classes: dict[str, str] = {}
        """Where each taskset that was met is defined, by its casefolded name."""
        self.modules: dict[Path, bool] = {}
        """Those that pytest tried to collect, and whether each was skipped."""
        self._config = config

    def excuse_for(self, name: str, selected: Scope) -> str | None:
        """For a taskset that config names. A path excuses it only if something elsewhere has that name."""
        place = self.classes.get(name.casefold())
        if place and not selected.includes(place):
            return BY_PATH
        word = re.compile(rb"\b%s\b" % re.escape(name.encode()), re.IGNORECASE)
        for file in () if "." in selected.paths else self._files:
            if not selected.includes(place := scope.place_of(self._config, file)):
                # A format's taskset is named after its folder, its file, or both.
                names = {place, file.parent.name, file.stem, f"{file.parent.name}-{file.stem}"}
                if name.casefold() in map(str.casefold, names) or word.search(
                    _source_of(file, self._config.rootpath)
                ):
                    return BY_PATH
        return scope.rules_out(self._config, name)

    def add_to(self, unjudged: Unjudged, axes: Axes, selected: Scope) -> None:
        """A baseline names what it is owed. The other gates of a whole run are owed every taskset."""
        self._add_unread_gates(unjudged, axes)
        kinds = [kind for kind in rules_for("", axes.layers).kinds if kind != "baseline"]
        places = self._missing_files(selected) if kinds and not axes.config.format else []
        if kinds and not (places or axes.offered):
            if by := scope.rules_out(self._config, "") if "." in selected.paths else BY_PATH:
                unjudged.excuse(nameless("every taskset"), by)
            else:
                reason = "This gate is set, and no taskset was collected. If none is left, remove the gate."
                unjudged.fail(nameless("the run"), kinds, f"{reason} {HOW_TO_CHOOSE}")
        for place in places:
            if by := scope.rules_out(self._config, place):
                unjudged.excuse(nameless(place), by)
            else:
                reason = "This file was skipped or ignored, so its tasksets were not collected."
                advice = "If it needs no gate, set the gate under [tool.vf.tasksets.NAME] for the others."
                unjudged.fail(nameless(place), kinds, f"{reason} {advice} {HOW_TO_CHOOSE}")

    def _missing_files(self, selected: Scope) -> list[str]:
        skipped = [path for path, was_skipped in self.modules.items() if was_skipped and path.is_file()]
        unseen = [file for file in self._files if modules.has_our_name(file) and file not in self.modules]
        places = {scope.place_of(self._config, file): file for file in (*skipped, *unseen)}
        root = self._config.rootpath
        return [
            place for place, file in places.items() if selected.includes(place) and leads_to_us(file, root)
        ]

    def _add_unread_gates(self, unjudged: Unjudged, axes: Axes) -> None:
        config = self._config
        folders = {(config.rootpath / o.owner.partition("::")[0]).parent: None for o in axes.offered.values()}
        for file in project_files(*folders):
            if file.is_relative_to(config.rootpath) and file not in options.pyprojects(config, config.option):
                layers = read_layers({}, {}, None, [file])
                names = ("", *layers.pyproject.get("tasksets", ()))
                place = scope.place_of(config, file)
                reason = "It sets this gate, and is not read, since it lies below pytest's rootdir."
                advice = f"Move its keys to the rootdir's pyproject.toml, or add --vf-config={place}."
                if not _is_same(file, config.getoption("vf_config"), config):
                    kinds = dict.fromkeys(kind for name in names for kind in rules_for(name, layers).kinds)
                    unjudged.fail(nameless(place), kinds, f"{reason} {advice}")

    @cached_property
    def _files(self) -> list[Path]:
        """A rootdir below the project's top would hide the tasksets beside it."""
        root = self._config.rootpath
        above = [file.parent for file in project_files(root)]
        return list(scope.files_under(self._config, above[0] if above else root))


def _source_of(file: Path, root: Path) -> bytes:
    with suppress(OSError):
        if file.suffix == ".py" and (text := file.read_bytes()) and leads_to_us(file, root):
            return text
    return b""


def _is_same(file: Path, given: str | None, config: pytest.Config) -> bool:
    return bool(given) and options.path_of(config, given or "").resolve() == file.resolve()
