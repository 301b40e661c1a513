"""Tasksets and gates that are in the project, and that pytest did not collect or read."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from pytest_vf.config.projects import project_files
from pytest_vf.config.sources import read_layers
from pytest_vf.episode.tasksets import rules_for
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.formats.format import format_class
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import modules, scope
from pytest_vf.plugin.collect.formats import names_of
from pytest_vf.plugin.collect.taskset_files import may_hold_evals, taskset_names
from pytest_vf.records.ledger import BY_PATH, Scope
from pytest_vf.run.axes import Axes
from pytest_vf.verdict.missing import HOW_TO_CHOOSE, Unjudged, uncollected_cell


class Uncollected:
    """Finds the gates that would otherwise pass because their taskset never came into the run."""

    def __init__(self, config: pytest.Config) -> None:
        self.classes: dict[str, str] = {}
        """Where each taskset that was met is defined, by its casefolded name."""
        self.modules: dict[Path, bool] = {}
        """Those that pytest tried to collect, and whether each was skipped."""
        self._config = config

    def excuse_for(self, name: str, selected: Scope) -> str | None:
        """Say what left out a taskset that config names. A path did only if one outside it has that name."""
        place = self.classes.get(name.casefold())
        if place and not selected.includes(place):
            return BY_PATH
        if "." not in selected.paths:
            elsewhere = [file for file in self._files if not selected.includes(self._place_of(file))]
            if name.casefold() in map(str.casefold, self._tasksets_in(elsewhere)):
                return BY_PATH
        return scope.rules_out(self._config, name)

    def _tasksets_in(self, files: list[Path]) -> Iterator[str]:
        """Give the names of the tasksets that collecting these files would give, in any format."""
        for file in files:
            if modules.has_our_name(file) or modules.is_a_test_file(file, self._config):
                yield self._place_of(file)  # as its eval tests are named
                if may_hold_evals(file):
                    yield from taskset_names(file)
        for name in entry_points(group="pytest_vf.formats").names:
            yield from _sources_of_format(self._config, name, files)

    def _place_of(self, file: Path) -> str:
        return scope.place_of(self._config, file)

    def add_to(self, unjudged: Unjudged, axes: Axes, selected: Scope) -> None:
        """Add the gates that lack a taskset. A baseline names its own, and any other gate covers all."""
        self._add_unread_gates(unjudged, axes)
        kinds = [kind for kind in rules_for("", axes.layers).kinds if kind != "baseline"]
        if not kinds:
            return
        places = [] if axes.config.format else self._missing_files(selected)
        if not (places or axes.cells):
            by = scope.rules_out(self._config, "") if "." in selected.paths else BY_PATH
            if by:
                unjudged.excuse(uncollected_cell("every taskset"), by)
            else:
                reason = "This gate is set, and no taskset was collected. If none is left, remove the gate."
                unjudged.fail(uncollected_cell("the run"), kinds, f"{reason} {HOW_TO_CHOOSE}")
        for place in places:
            if by := scope.rules_out(self._config, place):
                unjudged.excuse(uncollected_cell(place), by)
            else:
                reason = "This file was skipped or ignored, so its tasksets were not collected."
                advice = "If it needs no gate, set the gate under [tool.vf.tasksets.NAME] for the others."
                unjudged.fail(uncollected_cell(place), kinds, f"{reason} {advice} {HOW_TO_CHOOSE}")

    def _missing_files(self, selected: Scope) -> list[str]:
        skipped = [path for path, was_skipped in self.modules.items() if was_skipped and path.is_file()]
        unseen = [file for file in self._files if modules.has_our_name(file) and file not in self.modules]
        places = {self._place_of(file): file for file in (*skipped, *unseen)}
        return [place for place, file in places.items() if selected.includes(place) and may_hold_evals(file)]

    def _add_unread_gates(self, unjudged: Unjudged, axes: Axes) -> None:
        """Add the gates of each `pyproject.toml` between a taskset and the rootdir, which is not read."""
        config = self._config
        files = [config.rootpath / collected.owner.partition("::")[0] for collected in axes.cells.values()]
        read = options.pyprojects(config, config.option)
        for file in project_files(*dict.fromkeys(file.parent for file in files)):
            if file in read or not file.is_relative_to(config.rootpath) or _is_the_config_file(file, config):
                continue
            layers = read_layers({}, {}, None, [file])
            names = ("", *layers.pyproject.get("tasksets", ()))
            kinds = dict.fromkeys(kind for name in names for kind in rules_for(name, layers).kinds)
            place = self._place_of(file)
            reason = "It sets this gate, and is not read, since it lies below pytest's rootdir."
            advice = f"Move its keys to the rootdir's pyproject.toml, or add --vf-config={place}."
            unjudged.fail(uncollected_cell(place), kinds, f"{reason} {advice}")

    @cached_property
    def _files(self) -> list[Path]:
        """All the project's files. A rootdir below its top would hide the tasksets next to that."""
        root = self._config.rootpath
        above = [file.parent for file in project_files(root)]
        return list(scope.files_under(self._config, above[0] if above else root))


def _sources_of_format(config: pytest.Config, name: str, files: list[Path]) -> Iterator[str]:
    """Give each name that a format could give to a taskset in these files. What it cannot read has none."""
    for file in files:
        with suppress(ConfigError, DataError, ImportError, OSError):
            kind = format_class(name)
            for source, fields in kind.sources_in(file).items():
                yield from names_of(config, kind, source, fields, file)


def _is_the_config_file(file: Path, config: pytest.Config) -> bool:
    given = config.getoption("vf_config")
    return bool(given and options.path_of(config, given).resolve() == file.resolve())
