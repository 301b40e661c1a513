"""Which episodes may be in flight together: those that need the same fixtures set up."""

from collections.abc import Callable, Container, Hashable
from typing import Any, NamedTuple

import pytest

from pytest_vf.episode.job import Job
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.items import job_of
from pytest_vf.tasks.source import is_authors


class Group(pytest.Item):
    """Items whose episodes may be in flight together.

    It is an item in order to stand in for the unknown next one, so that teardown stops at its parent.
    """

    def runtest(self) -> None:
        raise AssertionError("A group is never run.")


class _Needs(NamedTuple):
    """What the fixtures of one taskset's items ask of a group."""

    parent: Any
    shared: tuple[Any, ...]
    """The fixtures that pytest would tear down after each item, and that a group keeps for all."""
    may_read_marks: bool
    plays_alone: bool


class Groups:
    """Sorts the planned items into groups."""

    def __init__(
        self, jobs: dict[pytest.Item, Job], inline: Container[pytest.Item], note: Callable[[str], None]
    ) -> None:
        self._jobs = jobs
        self._inline = inline
        self._note = note
        self._needs: dict[Hashable, _Needs] = {}
        self._groups: dict[Hashable, Group] = {}
        self._of_item: dict[pytest.Item, Group] = {}

    def of(self, item: Any) -> Group | None:
        if item in self._jobs and item not in self._of_item:
            self._of_item[item] = self._of_a_task(item) if job_of(item) else self._of_a_test(item)
        return self._of_item.get(item)

    def _of_a_test(self, item: Any) -> Group:
        """Group a test by the parameters of its wider fixtures, which pytest tears down when one changes."""
        if item in self._inline:
            return self._group(item.parent, item)
        parameters = private.parameters_of(item)
        wide = tuple(
            (name, id(parameters[name]))
            for name, fixture in private.fixtures_of(item).items()
            if name in parameters and not private.ends_with_its_item(fixture, item)
        )
        return self._group(item.parent, wide)

    def _of_a_task(self, item: Any) -> Group:
        taskset = (item.parent, item.originalname)
        if taskset not in self._needs:
            self._needs[taskset] = self._needs_of(item)
        needs = self._needs[taskset]
        if needs.plays_alone:
            return self._group(needs.parent, item)
        marks = self._marks(item) if needs.may_read_marks else ()
        return self._group(needs.parent, (needs.shared, marks))

    def _group(self, parent: Any, key: Hashable) -> Group:
        if (parent, key) not in self._groups:
            self._groups[parent, key] = Group.from_parent(parent, name="group")
        return self._groups[parent, key]

    def _needs_of(self, item: Any) -> _Needs:
        fixtures = private.fixtures_of(item).values()
        shared = tuple(fixture for fixture in fixtures if private.ends_with_its_item(fixture, item))
        with_request = [fixture for fixture in shared if "request" in fixture.argnames]
        of_the_project = [fixture.argname for fixture in with_request if is_authors(fixture.func)]
        if of_the_project:
            self._note(
                f"{item.originalname} plays one episode at a time, since the fixture {of_the_project[0]!r} "
                "uses `request` and may do something else for each. "
                "Without that, or with module scope, they would share it and overlap."
            )
        is_session_wide = all(fixture.scope == "session" for fixture in fixtures)
        parent = item.session if is_session_wide else item.parent
        return _Needs(parent, shared, bool(with_request), bool(of_the_project))

    def _marks(self, item: pytest.Item) -> tuple[str, ...]:
        """Give the marks that a plugin's fixture may read. Ours differ by task, and are left out."""
        cell = self._jobs[item].resolved.cell
        ours = ("parametrize", "vf_strict", cell.harness, cell.runtime)
        marks = (mark for mark in item.iter_markers() if not mark.name.startswith("tag_"))
        return tuple(repr(mark) for mark in marks if mark.name not in ours)
