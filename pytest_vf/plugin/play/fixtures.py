"""Sets an item up, unreported, before its episode starts. It may be skipped, and it needs its fixtures."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import pytest

from pytest_vf.errors import ConfigError
from pytest_vf.plugin import private
from pytest_vf.plugin.play.groups import Group
from pytest_vf.plugin.play.overlap_rules import why_it_cannot_overlap

_SKIPPING = {"skip", "skipif", "xfail"}


class NoSetup(NamedTuple):
    """Why an item has no fixtures."""

    error: BaseException
    is_skip: bool


class EpisodeFixtures:
    """Sets fixtures up ahead of episodes. A taskset's function-scoped ones stay for a whole group."""

    def __init__(self) -> None:
        self._held: ExitStack | None = None
        self._uneventful: set[Any] = set()
        """The collectors under which a setup has passed, and only pytest's own hooks had a say in it."""

    def resolve(
        self, item: Any, group: Group | None, finalizers: list[Callable[[], object]] | None = None
    ) -> dict[str, Any] | NoSetup:
        """Give the values of an item's fixtures.

        With `finalizers`, the item keeps fixtures of its own, and that list gets their teardown.
        """
        # A test's package may have a setup of its own, which must have run before the test's body.
        is_ready = finalizers is None or private.is_set_up(item.parent)
        if is_ready and item.parent in self._uneventful:
            parameters = _without_setup(item)
            if parameters is not None:
                return parameters
        hook = item.ihook
        setup = private.run_as_phase(lambda: hook.pytest_runtest_setup(item=item), "setup")
        # The teardown of tmp_path reads what this stashes.
        report = hook.pytest_runtest_makereport(item=item, call=setup)
        obstacle = None
        if not setup.excinfo and finalizers is not None:
            obstacle = _keep_own_fixtures(item, finalizers)
        elif not setup.excinfo and not self._held:
            self._hold(item)
        teardown = private.run_as_phase(
            lambda: hook.pytest_runtest_teardown(item=item, nextitem=group), "teardown"
        )
        values: dict[str, Any] = item.funcargs
        private.forget_fixtures(item)
        failure = setup.excinfo or teardown.excinfo
        if failure:
            is_hidden_error = hasattr(report, "wasxfail") and not failure.errisinstance(
                pytest.xfail.Exception
            )
            return NoSetup(failure.value, report.skipped and not is_hidden_error)
        if obstacle:
            return NoSetup(ConfigError(f"Leave out overlap=True for this test: {obstacle}."), is_skip=False)
        homes = (found.function.__module__ for found in hook.pytest_runtest_setup.get_hookimpls())
        if all(home.startswith(("_pytest.", "pytest_vf.")) for home in homes):
            self._uneventful.add(item.parent)
        return values

    def release(self) -> None:
        """Tear down the fixtures that a group has shared. Call this once none of it is in flight."""
        if held := self._held:
            self._held = None
            held.close()

    def _hold(self, item: Any) -> None:
        """Keep this item's fixtures for its group. pytest reuses a value until its finalizers have run."""
        self._held = ExitStack()
        for finalizer in private.take_finalizers(item):
            self._held.callback(finalizer)
        item.parent.addfinalizer(self._held.close)  # for a run that is interrupted


def _keep_own_fixtures(item: Any, finalizers: list[Callable[[], object]]) -> str | None:
    """Take over the teardown of a test's fixtures, and say why it must not overlap after all, if so.

    Only now can we see the fixtures that another one has fetched with `getfixturevalue`.
    """
    own = [fixture for fixture in private.fixtures_set_up(item) if private.ends_with_its_item(fixture, item)]
    for fixture in own:
        finalizers += private.detach_fixture(fixture)
    return next(filter(None, (why_it_cannot_overlap(fixture, item) for fixture in own)), None)


def _without_setup(item: Any) -> dict[str, Any] | None:
    """Give its arguments, if a setup could neither add to them nor skip it."""
    may_skip = any(mark.name in _SKIPPING for mark in item.iter_markers())
    return None if may_skip else private.plain_parameters(item)
