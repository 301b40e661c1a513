"""Markers for harnesses, runtimes and tags, and the names that `-m` asks for."""

import re
from collections.abc import Iterable, Iterator

import pytest

from pytest_vf.agents.registry import Axis, installed
from pytest_vf.episode.job import Job
from pytest_vf.errors import ConfigError, nearest

_TOKEN = re.compile(r"""\b(?:not|and|or)(?![^\s()])|[^\s()]+(?:\((?:"[^"]*"|'[^']*'|[^)])*\))?|[()]""")


class Markers:
    """Registers each of our markers, so that `--strict-markers` knows it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._marks: dict[str, pytest.MarkDecorator] = {}
        self._register("vf", "an episode of an eval")
        for axis in ("harness", "runtime"):
            for name in installed(axis):
                self._register(name, f"an episode with the {axis} {name}")

    def of(self, job: Job) -> list[pytest.MarkDecorator]:
        return self.named([job.resolved.cell.harness, job.resolved.cell.runtime], job.task.tags)

    def named(self, axes: Iterable[str], tags: Iterable[str]) -> list[pytest.MarkDecorator]:
        tagged = dict.fromkeys(map(tag_marker, tags))
        for name in tagged.keys() - self._marks.keys():
            self._register(name, "an episode whose task has this tag")
        names = ("vf", *axes, *tagged)
        return [self._marks[name] for name in names if name in self._marks]  # a function has no marker

    def refuse_near_misses(self, items: Iterable[pytest.Item]) -> None:
        """Refuse a misspelt marker: `-m claude-code` would select nothing, and `-m "not dockr"` all."""
        unknown = {name for name, _ in names_in(self._config.getoption("markexpr"))}
        unknown -= {re.split(r"[:(]", line)[0].strip() for line in self._config.getini("markers")}
        if unknown:
            unknown -= {mark.name for item in items for mark in item.iter_markers()}
        for name in sorted(unknown):
            if near := nearest(name, [*installed("harness"), *installed("runtime")], cutoff=0.7):
                raise ConfigError(f"-m names {name!r}, which is no marker. Did you mean {near!r}?")

    def _register(self, name: str, meaning: str) -> None:
        self._config.addinivalue_line("markers", f"{name}: {meaning} (pytest-vf)")
        self._marks[name] = getattr(pytest.mark, name)


def tag_marker(tag: str) -> str:
    return "tag_" + re.sub(r"\W+", "_", tag.casefold()).strip("_")


def marked_axes(config: pytest.Config) -> dict[str, list[str]]:
    """Give the harnesses and the runtimes that `-m` asks for, if it asks for any."""
    axes: tuple[Axis, ...] = ("harness", "runtime")
    marked = {axis: marked_in(config.getoption("markexpr"), axis) for axis in axes}
    return {axis: names for axis, names in marked.items() if names}


def marked_in(expression: str, axis: Axis) -> list[str]:
    return [name for name, negated in names_in(expression) if not negated and name in installed(axis)]


def names_in(expression: str) -> Iterator[tuple[str, bool]]:
    """Give each name of a `-m` expression, and whether it stands under a `not`."""
    groups = [False]
    negated = False
    for token in _TOKEN.findall(expression):
        if token == "(":
            groups.append(negated or groups[-1])
        elif token == ")":
            groups = groups[:-1] or [False]
        elif token not in ("not", "and", "or"):
            yield token.partition("(")[0], negated or groups[-1]
        negated = token == "not"
