"""An unreported setup before an episode starts: it may be skipped, and its hooks need their fixtures."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import pytest

from pytest_vf.plugin import private
from pytest_vf.plugin.play.groups import Group, own_fixtures

_LEAVE = (KeyboardInterrupt, pytest.exit.Exception)
_SKIPPING = {"skip", "skipif", "xfail"}


class NoSetup(NamedTuple):
    error: BaseException
    is_skip: bool


class EpisodeFixtures:
    """Function-scoped fixtures, such as an autouse one that patches, stay set up for a whole group."""

    def __init__(self) -> None:
        self._held: ExitStack | None = None
        self._uneventful: set[Any] = set()
        """The collectors under which a setup has passed, and only pytest's own hooks had a say in it."""

    def resolve(
        self, item: Any, group: Group | None, finalizers: list[Callable[[], object]] | None = None
    ) -> dict[str, Any] | NoSetup:
        """With `finalizers`, the item keeps fixtures of its own, and that list gets their teardown."""
        # A test's package may have a setup of its own, which must have run before the test's body.
        is_ready = finalizers is None or private.is_set_up(item.parent)
        if item.parent in self._uneventful and is_ready and (parameters := _without_setup(item)) is not None:
            return parameters
        hook = item.ihook
        setup = pytest.CallInfo.from_call(lambda: hook.pytest_runtest_setup(item=item), "setup", _LEAVE)
        # The teardown of tmp_path reads what this stashes.
        report = hook.pytest_runtest_makereport(item=item, call=setup)
        if not setup.excinfo and finalizers is not None:
            for fixture in own_fixtures(item):
                finalizers += private.detach_fixture(fixture)
        if not setup.excinfo and not self._held:
            self._hold(item)
        teardown = pytest.CallInfo.from_call(
            lambda: hook.pytest_runtest_teardown(item=item, nextitem=group), "teardown", _LEAVE
        )
        values: dict[str, Any] = item.funcargs
        private.forget_fixtures(item)
        if excinfo := setup.excinfo or teardown.excinfo:
            is_hidden_error = hasattr(report, "wasxfail") and not excinfo.errisinstance(
                pytest.xfail.Exception
            )
            return NoSetup(excinfo.value, report.skipped and not is_hidden_error)
        homes = (found.function.__module__ for found in hook.pytest_runtest_setup.get_hookimpls())
        if all(home.startswith(("_pytest.", "pytest_vf.")) for home in homes):
            self._uneventful.add(item.parent)
        return values

    def release(self) -> None:
        """Call this once no episode of the group is in flight."""
        if held := self._held:
            self._held = None
            held.close()

    def _hold(self, item: Any) -> None:
        """pytest gives later items a fixture's cached value until its finalizers run."""
        self._held = ExitStack()
        for finalizer in private.take_finalizers(item):
            self._held.callback(finalizer)
        item.parent.addfinalizer(self._held.close)  # for a run that is interrupted


def _without_setup(item: Any) -> dict[str, Any] | None:
    """Its arguments, if a setup could neither add to them nor skip it."""
    may_skip = any(mark.name in _SKIPPING for mark in item.iter_markers())
    return None if may_skip else private.plain_parameters(item)
