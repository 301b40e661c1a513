"""Which episodes may be in flight together: those that need the same fixtures set up."""

import ast
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import pytest

from pytest_vf.episode.job import Job
from pytest_vf.plugin import private
from pytest_vf.records.episode import TEST_HARNESS
from pytest_vf.tasks.source import is_authors, syntax_of

_SAME_FOR_A_GROUP = {
    *(f"request.{name}" for name in ("addfinalizer", "config", "fixturenames", "getfixturevalue")),
    *(f"request.{name}" for name in ("cls", "instance", "module", "path", "session")),
    *(f"request.node.{name}" for name in ("get_closest_marker", "iter_markers")),
}


class Group(pytest.Item):
    """It is an item in order to stand in for the unknown next one, so that teardown stops at its parent."""

    def runtest(self) -> None:
        raise AssertionError("A group is never run.")


class _Needs(NamedTuple):
    """Of the fixtures of one taskset's items."""

    parent: Any
    short_lived: tuple[Any, ...]
    """The fixtures that pytest would tear down after each item."""
    source: str | None
    """Of those that may read marks."""
    alone_for: str | None
    """One that looks at its item, and so cannot be shared."""


class Groups:
    def __init__(self, jobs: dict[pytest.Item, Job], note: Callable[[str], None]) -> None:
        self._jobs, self._note = jobs, note
        self._needs: dict[Hashable, _Needs] = {}
        self._groups: dict[Hashable, Group] = {}
        self._of_item: dict[pytest.Item, Group] = {}

    def of(self, item: Any) -> Group | None:
        if item in self._jobs and item not in self._of_item:
            self._of_item[item] = self._find(item)
        return self._of_item.get(item)

    def _find(self, item: Any) -> Group:
        if (taskset := (item.parent, item.originalname)) not in self._needs:
            self._needs[taskset] = self._needs_of(item)
        parent, fixtures, source, alone_for = self._needs[taskset]
        marks = source is not None and self._marks(item, source)
        key = item if alone_for else (parent, fixtures, marks, self._wide_parameters(item))
        if key not in self._groups:
            self._groups[key] = Group.from_parent(parent, name="group")
        return self._groups[key]

    def _needs_of(self, item: Any) -> _Needs:
        fixtures = private.fixtures_of(item).values()
        own = own_fixtures(item) if self._is_test(item) else []
        short_lived = tuple(f for f in fixtures if f.scope in ("function", "class") and f not in own)
        trees = {
            fixture.argname: syntax_of(fixture.func) if is_authors(fixture.func) else ast.parse("")
            for fixture in short_lived
            if "request" in fixture.argnames
        }
        alone_for = next((name for name, tree in trees.items() if not tree or _looks_at_its_item(tree)), None)
        if alone_for:
            self._note(
                f"{item.originalname} plays one episode at a time, since the fixture {alone_for!r} uses "
                "`request` and may do something else for each. Without that, they would share it and overlap."
            )
        source = "".join(ast.unparse(tree) for tree in trees.values() if tree) if trees else None
        is_session_wide = not self._is_test(item) and all(fixture.scope == "session" for fixture in fixtures)
        return _Needs(item.session if is_session_wide else item.parent, short_lived, source, alone_for)

    def _is_test(self, item: pytest.Item) -> bool:
        return self._jobs[item].resolved.cell.harness == TEST_HARNESS

    def _wide_parameters(self, item: Any) -> tuple[tuple[str, int], ...]:
        """pytest tears a fixture down when its parameter changes."""
        if not (self._is_test(item) and hasattr(item, "callspec")):
            return ()
        own = own_fixtures(item)
        wide = [name for name, fixture in private.fixtures_of(item).items() if fixture not in own]
        return tuple((name, id(value)) for name, value in item.callspec.params.items() if name in wide)

    def _marks(self, item: pytest.Item, source: str) -> tuple[str, ...]:
        """Ours differ from task to task, so they count only where a fixture names them."""
        cell = self._jobs[item].resolved.cell
        ours = ("parametrize", "vf_eval", "vf_strict", cell.harness, cell.runtime)
        return tuple(
            repr(mark)
            for mark in item.iter_markers()
            if not (mark.name in ours or mark.name.startswith("tag_")) or repr(mark.name) in source
        )


def own_fixtures(item: Any) -> list[Any]:
    """Those that each overlapped eval test has for itself, in the order of setup."""
    fixtures = private.fixtures_of(item)
    shared = private.autouse_fixtures(item)
    done: dict[str, None] = {}

    def visit(name: str, above: tuple[str, ...]) -> None:
        if name in fixtures and name not in done and name not in above:
            for other in fixtures[name].argnames:
                visit(other, (*above, name))
            done[name] = None

    for name in item.fixturenames:
        visit(name, ())
    return [fixtures[name] for name in done if fixtures[name].scope == "function" and name not in shared]


def _looks_at_its_item(tree: ast.AST) -> bool:
    nodes = list(ast.walk(tree))
    uses = sum(isinstance(node, ast.Name) and node.id == "request" for node in nodes)
    return uses > sum(isinstance(n, ast.Attribute) and ast.unparse(n) in _SAME_FOR_A_GROUP for n in nodes)
