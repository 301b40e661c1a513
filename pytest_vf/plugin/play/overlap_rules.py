"""Decides which eval tests may overlap. Whatever is not known to be safe runs inline.

The body of an overlapped test runs at the same time as others, after its setup and outside pytest's protocol:

    inline:      [setup a, call a, teardown a] [setup b, call b, teardown b]
    overlapped:  setup a, setup b, (bodies of a and b together), [report and teardown b] [and those of a]

So nothing that pytest or a plugin arranges around "the current test" holds for that body. `overlap=True`
vouches for the test's own code and for the project's fixtures that it asks for, and for nothing else.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pytest

from pytest_vf.plugin import private
from pytest_vf.plugin.collect.eval_marker import marker_of
from pytest_vf.tasks.source import is_authors
from pytest_vf.text import count, named

_HOOKS = (
    "pytest_runtest_protocol",
    "pytest_runtest_setup",
    "pytest_runtest_call",
    "pytest_pyfunc_call",
    "pytest_runtest_teardown",
)
_SAFE_PLUGINS = {
    *("_pytest", "pytest_vf", "xdist", "pytest_asyncio", "anyio"),
    *("pytest_timeout", "pytest_rerunfailures", "pytest_cov", "_hypothesis_pytestplugin"),
}
_SAFE_MARKS = {
    *("vf", "vf_eval", "vf_strict", "parametrize", "usefixtures", "skip", "skipif", "xfail"),
    *("asyncio", "anyio", "timeout", "flaky", "xdist_group"),
}
_SAFE_FIXTURES = {"tmp_path", "tmpdir", "cache"}
"""Those of pytest's own fixtures that have function scope and touch nothing of another test."""
_PACKAGES_OF_SAFE_FIXTURES = {"pytest_vf", "pytest_asyncio", "anyio"}


def inline_tests(
    items: Iterable[pytest.Item], *, has_fixed_gateway: bool
) -> tuple[set[pytest.Item], list[str]]:
    """Give the eval tests that run inline, and a warning for each reason why some asked not to in vain."""
    inline = set()
    names_by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for item in items:
        if not marker_of(item).overlap:
            inline.add(item)
        elif reason := next(_obstacles(item, has_fixed_gateway), None):
            inline.add(item)
            names_by_reason[reason][item.name.partition("[")[0]] = None
    warnings = [
        f"{count(len(names), 'test')} with overlap=True will play one case at a time, since {reason}: "
        f"{named(list(names))}."
        for reason, names in names_by_reason.items()
    ]
    return inline, warnings


def why_it_cannot_overlap(fixture: Any, item: Any) -> str | None:
    """Say why this fixture keeps a test from overlapping, if it does."""
    name = fixture.argname
    if not private.ends_with_its_item(fixture, item) or private.is_a_parameter(fixture):
        return None
    if not is_authors(fixture.func):
        is_safe = name in _SAFE_FIXTURES or _package_of(fixture.func) in _PACKAGES_OF_SAFE_FIXTURES
        return None if is_safe else f"the fixture {name!r} is not known to be safe in two tests at once"
    if "request" in fixture.argnames and name not in private.parameters_of(item):
        return f"the fixture {name!r} uses `request`, and so may act on the test that is running"
    return None


def _obstacles(item: Any, has_fixed_gateway: bool) -> Iterator[str]:
    if has_fixed_gateway or "model_env" in item.fixturenames:
        yield "a call through the gateway belongs to the one test that is running"
    if hasattr(item.cls, "doCleanups"):
        yield "unittest runs the methods of a TestCase itself"
    if private.parameters_of(item).get("anyio_backend", "asyncio") != "asyncio":
        yield "the fixture 'anyio_backend' names another event loop than asyncio's"
    if item.get_closest_marker("filterwarnings") or _makes_warnings_errors(item.config):
        yield "pytest sets the filters of warnings for one test at a time"
    yield from _obstacles_in_fixtures(item)
    yield from _obstacles_in_hooks(item)


def _obstacles_in_fixtures(item: Any) -> Iterator[str]:
    if "request" in private.argument_names(item):
        yield "the fixture 'request' works only on pytest's thread"
    fixtures = private.fixtures_of(item)
    for name in private.autouse_names(item):
        if name in fixtures and private.ends_with_its_item(fixtures[name], item):
            yield f"the autouse fixture {name!r} runs around each test, where one of module scope would not"
    for fixture in fixtures.values():
        if reason := why_it_cannot_overlap(fixture, item):
            yield reason


def _obstacles_in_hooks(item: Any) -> Iterator[str]:
    marks = [mark.name for mark in item.iter_markers() if not mark.name.startswith("tag_")]
    unknown_marks = [name for name in marks if name not in _SAFE_MARKS]
    for hook in _HOOKS:
        for found in getattr(item.ihook, hook).get_hookimpls():
            package = _package_of(found.function)
            if package in _SAFE_PLUGINS:
                continue
            if is_authors(found.function):
                yield f"the project's hook {hook} runs around each test"
            elif unknown_marks:
                yield f"the plugin {package} may act on the mark {unknown_marks[0]!r}"


def _makes_warnings_errors(config: pytest.Config) -> bool:
    filters = [*config.getini("filterwarnings"), *(config.getoption("pythonwarnings") or ())]
    actions = (text.partition(":")[0].strip() for text in filters)
    # Python takes any beginning of an action's name.
    return any(action and "error".startswith(action) for action in actions)


def _package_of(function: Any) -> str:
    return str(function.__module__).partition(".")[0]
