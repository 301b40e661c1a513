"""An unreported setup before an episode starts: it may be skipped, and its hooks need their fixtures."""

from typing import Any

import pytest

from pytest_vf.plugin import private
from pytest_vf.plugin.collect.items import PARAMETER

_LEAVE = (KeyboardInterrupt, pytest.exit.Exception)
_SKIPPING = {"skip", "skipif", "xfail"}


class Rehearsals:
    def __init__(self) -> None:
        self._uneventful: set[Any] = set()
        """The collectors under which a setup has passed, and only pytest's own hooks had a say in it."""

    def fixtures_for(self, item: Any, anchor: pytest.Item | None) -> dict[str, Any] | BaseException:
        """Or what ended the setup. Those of a wider scope than the item's stay set up."""
        if item.parent in self._uneventful and _is_bare(item):
            return {}
        hook = item.ihook
        setup = pytest.CallInfo.from_call(lambda: hook.pytest_runtest_setup(item=item), "setup", _LEAVE)
        # The teardown of tmp_path reads what this stashes.
        hook.pytest_runtest_makereport(item=item, call=setup)
        teardown = pytest.CallInfo.from_call(
            lambda: hook.pytest_runtest_teardown(item=item, nextitem=anchor), "teardown", _LEAVE
        )
        values: dict[str, Any] = item.funcargs
        private.forget_fixtures(item)
        if excinfo := setup.excinfo or teardown.excinfo:
            return excinfo.value
        homes = (found.function.__module__ for found in hook.pytest_runtest_setup.get_hookimpls())
        if all(home.startswith(("_pytest.", "pytest_vf.")) for home in homes):
            self._uneventful.add(item.parent)
        return values


def _is_bare(item: Any) -> bool:
    return item.fixturenames == [PARAMETER] and not any(m.name in _SKIPPING for m in item.iter_markers())
