"""All that we need from the private parts of pytest and its plugins. A test guards each use."""

import os
import socket
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

_CURRENT_TEST = "PYTEST_CURRENT_TEST"


def spare_our_modules_the_rewriting(config: pytest.Config) -> None:
    """Have Python import our modules, and not pytest, which rewrites the asserts of every plugin's package.

    pytest cannot use what pip has compiled, so the first run after an install would compile them all again.
    """
    hook = config.pluginmanager.rewrite_hook
    marked: set[str] = getattr(hook, "_must_rewrite", set())  # it has none under --assert=plain
    marked -= {"pytest_vf", "pytest_vf_harnesses", "pytest_vf_runtimes"}


def fixtures_of(item: Any) -> dict[str, Any]:
    """Give the definition of each fixture that an item needs, apart from our own parameters."""
    known = item._fixtureinfo.name2fixturedefs if hasattr(item, "_fixtureinfo") else {}
    return {name: found[-1] for name, found in known.items() if name not in ("vf_job", "vf_repeat")}


def plain_parameters(item: Any) -> dict[str, Any] | None:
    """Give an item's arguments, if all come straight from `parametrize` and it has no fixture."""
    known = item._fixtureinfo.name2fixturedefs
    for name in item.fixturenames:
        if name not in known or not is_a_parameter(known[name][-1]):
            return None
    return {name: item.callspec.params[name] for name in item.fixturenames}


def parameters_of(item: Any) -> Mapping[str, Any]:
    """Give the values that an item is parametrized with, also those of its fixtures."""
    return item.callspec.params if hasattr(item, "callspec") else {}


def argument_names(item: Any) -> tuple[str, ...]:
    return tuple(item._fixtureinfo.argnames)


def fixtures_asked_for(item: Any) -> list[str]:
    """Give the fixtures that its arguments and `usefixtures` name, and those that they need in turn."""
    fixtures = fixtures_of(item)
    marked = (name for mark in item.iter_markers("usefixtures") for name in mark.args)
    names = [*argument_names(item), *marked]
    for name in names:
        names += [other for other in getattr(fixtures.get(name), "argnames", ()) if other not in names]
    return [name for name in dict.fromkeys(names) if name in fixtures]


def autouse_names(item: Any) -> list[str]:
    """Give the names of the fixtures that it has without asking for them."""
    return list(item.session._fixturemanager._getautousenames(item))


def fixtures_set_up(item: Any) -> list[Any]:
    """Give the fixtures that its setup has made or reused, in that order, also by `getfixturevalue`."""
    return list(item._request._fixture_defs.values())


def ends_with_its_item(fixture: Any, item: Any) -> bool:
    """Whether pytest tears the fixture down after this item. Outside a class, class scope does that."""
    return bool(fixture.scope == "function" or (fixture.scope == "class" and item.cls is None))


def is_a_parameter(fixture: Any) -> bool:
    """Whether pytest made this fixture to pass on a value of `parametrize`."""
    return bool(fixture.func.__name__ == "get_direct_param_fixture_func")


def detach_fixture(fixture: Any) -> list[Callable[[], object]]:
    """Give its finalizers, and let the next item make a value of its own while this one lives on."""
    finalizers = fixture._finalizers
    fixture._finalizers = []
    fixture.cached_result = None
    return list(finalizers)


def is_parametrized(metafunc: Any) -> bool:
    return bool(metafunc._calls)


class ParameterId(str):
    """The id of one set of parameters, and how pytest made it."""

    names: tuple[str, ...]
    pieces: list[str]
    """One for each name, unless the user gave the whole id."""
    numbered: list[str]
    """The names whose pieces are only that name and a number."""
    before_counting: str
    """The id without the count that tells it from an equal one."""
    is_from_values: bool


def parameter_ids(item: Any) -> list[str]:
    """Give the parts of an item's id, one for each `parametrize`."""
    return list(item.callspec._idlist) if hasattr(item, "callspec") else []


@contextmanager
def noting_how_ids_are_made() -> Iterator[None]:
    """In this block, pytest gives each set of parameters a `ParameterId`."""
    python: Any = sys.modules["_pytest.python"]
    original = python.IdMaker
    python.IdMaker = _noting_id_maker(original)
    try:
        yield
    finally:
        python.IdMaker = original


@cache
def _noting_id_maker(base: Any) -> Any:
    class NotingIdMaker(base):  # type: ignore[misc]
        def make_unique_parameterset_ids(self) -> list[Any]:
            self.__dict__.update(plain=[], pieces=defaultdict(list), numbered=defaultdict(list))  # frozen
            ids = super().make_unique_parameterset_ids()
            return [self._noted(one, at) if isinstance(one, str) else one for at, one in enumerate(ids)]

        def _noted(self, text: str, at: int) -> ParameterId:
            noted = ParameterId(text)
            noted.names = tuple(self.argnames)
            noted.pieces = self.pieces[at]
            noted.numbered = self.numbered[at]
            noted.before_counting = self.plain[at]
            is_spelt_by_pytest = bool(noted.pieces) and self.idfn is None
            noted.is_from_values = is_spelt_by_pytest or bool(noted.numbered) or text != self.plain[at]
            return noted

        def _resolve_ids(self) -> list[Any]:
            self.plain.extend(super()._resolve_ids())
            return list(self.plain)

        def _idval(self, val: object, argname: str, idx: int) -> str:
            piece: str = super()._idval(val, argname, idx)
            self.pieces[idx].append(piece)
            return piece

        def _idval_from_argname(self, argname: str, idx: int) -> Any:
            self.numbered[idx].append(argname)
            return super()._idval_from_argname(argname, idx)

    return NotingIdMaker


def matches_keyword(config: pytest.Config, what: pytest.Item | set[str]) -> bool:
    """Whether `-k` selects this item, or one with these keywords."""
    from _pytest.mark import KeywordMatcher

    if not (text := config.option.keyword.lstrip()):
        return True
    return _holds(text, KeywordMatcher(what) if isinstance(what, set) else KeywordMatcher.from_item(what))


def matches_marks(config: pytest.Config, what: pytest.Item | set[str]) -> bool:
    from _pytest.mark import MarkMatcher

    if not (text := config.option.markexpr):
        return True
    if isinstance(what, set):
        return _holds(text, lambda name, **_: name in what)
    return _holds(text, MarkMatcher.from_markers(what.iter_markers()))


def _holds(expression: str, matcher: Any) -> bool:
    return bool(_compiled(expression).evaluate(matcher))


@cache
def _compiled(expression: str) -> Any:
    from _pytest.mark.expression import Expression

    return Expression.compile(expression)


def path_of_argument(config: pytest.Config, text: str) -> Path:
    """Give the path that an argument names. Under `--pyargs` it may be the name of a module."""
    from _pytest.main import search_pypath

    return config.invocation_params.dir / ((config.option.pyargs and search_pypath(text)) or text)


def is_set_up(node: Any) -> bool:
    return node in node.session._setupstate.stack


def run_as_phase(work: Callable[[], object], when: Any) -> pytest.CallInfo[Any]:
    """Call `work` as pytest does a phase of a test: it catches everything but a request to leave."""
    return pytest.CallInfo.from_call(work, when, (KeyboardInterrupt, pytest.exit.Exception))


def take_finalizers(item: Any) -> list[Callable[[], object]]:
    """Take the finalizers of an item's fixtures away from pytest, in the order of setup."""
    finalizers = item.session._setupstate.stack[item][0]
    taken = finalizers[1:]
    del finalizers[1:]
    return list(taken)


def tear_down_fixture(fixture: Any, item: Any) -> None:
    if fixture.cached_result is not None:
        fixture.finish(item._request)


def wrap_teardown(fixture: Any, around: Callable[[], AbstractContextManager[object]]) -> None:
    """Have each step of the fixture's next teardown run in a context. Call this before it is set up."""

    def add(finalizer: Callable[[], object]) -> None:
        def wrapped() -> None:
            with around():
                finalizer()

        # pytest also lists here the end of each fixture that depends on this one.
        is_of_another = isinstance(getattr(getattr(finalizer, "func", None), "__self__", None), type(fixture))
        fixture._finalizers.append(finalizer if is_of_another else wrapped)

    fixture._finalizers.append(lambda: vars(fixture).pop("addfinalizer", None))
    fixture.addfinalizer = add


def forbid_reruns(item: Any) -> None:
    """Keep pytest-rerunfailures from repeating an item. It stops once this count passes its limit."""
    item.execution_count = sys.maxsize


def forget_fixtures(item: Any) -> None:
    """Let an item be set up again, as pytest does before a rerun."""
    item._request = False
    item.funcargs = None


def prepare_for_another_setup(item: Any) -> None:
    item._initrequest()


def run_unreported(item: Any, nextitem: pytest.Item) -> list[pytest.TestReport]:
    """Run setup, call and teardown. Their output and the test's instance do not reach the next attempt."""
    from _pytest.runner import runtestprotocol

    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    item._report_sections.clear()
    if vars(item).pop("_instance", None) is not None:
        item._obj = None
    item._initrequest()
    return reports


def capturing(item: pytest.Item, when: str) -> AbstractContextManager[None]:
    manager: Any = item.config.pluginmanager.getplugin("capturemanager")
    return manager.item_capture(when, item) if manager else nullcontext()


def reruns_of(item: pytest.Item) -> int:
    if not item.config.pluginmanager.hasplugin("rerunfailures"):
        return 0
    from pytest_rerunfailures import get_reruns_count

    return get_reruns_count(item) or 0


def restart_timeout(item: pytest.Item) -> None:
    if timeout_of(item):
        from pytest_timeout import _get_item_settings

        settings = _get_item_settings(item)
        if not settings.func_only:
            item.config.hook.pytest_timeout_cancel_timer(item=item)
            item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)


def tear_down_for(session: pytest.Session, nextitem: pytest.Item | None) -> None:
    session._setupstate.teardown_exact(nextitem)


@contextmanager
def keeping_session_fixtures(session: pytest.Session) -> Iterator[None]:
    """In this block, the last item leaves the fixtures of session scope set up, unless the run stops."""
    state: Any = session._setupstate
    original = state.teardown_exact
    in_the_session = SimpleNamespace(listchain=lambda: [session])

    def tear_down(nextitem: object) -> None:
        is_stopping = session.shouldfail or session.shouldstop
        original(nextitem or (None if is_stopping else in_the_session))

    state.teardown_exact = tear_down
    try:
        yield
    finally:
        state.teardown_exact = original


def keep_the_variable_of_the_current_test(config: pytest.Config) -> None:
    """Have pytest empty its variable after each item. Deleting it breaks a thread that copies os.environ."""
    from _pytest import runner

    original = runner._update_current_test_var

    def update(item: pytest.Item, when: Any) -> None:
        if when:
            original(item, when)
        else:
            os.environ[_CURRENT_TEST] = ""

    def undo() -> None:
        runner._update_current_test_var = original
        os.environ.pop(_CURRENT_TEST, None)

    runner._update_current_test_var = update
    config.add_cleanup(undo)


def count_as(terminal: Any, category: str, report: pytest.TestReport) -> None:
    terminal._add_stats(category, [report])


def send_one_at_a_time(gateway: Any) -> None:
    """Lock a gateway's sending, since over a socket execnet interleaves long messages from two threads."""
    lock = threading.RLock()
    send = gateway._send

    def locked(*arguments: Any, **more: Any) -> None:
        with lock:
            send(*arguments, **more)

    gateway._send = locked


def socket_of(gateway: Any) -> socket.socket | None:
    return getattr(gateway._io, "sock", None)


class Workers:
    """The controller's hold on xdist's workers."""

    def __init__(self, config: pytest.Config) -> None:
        self._session: Any = config.pluginmanager.getplugin("dsession")
        self.start_another_like: Callable[[Any], object] = self._session._clone_node

    def replace_only_if(self, condition: Callable[[Any], bool]) -> None:
        def replace(node: Any) -> None:
            if condition(node):
                self.start_another_like(node)

        self._session._clone_node = replace

    def when_none_is_left(self, rescue: Callable[[], bool]) -> None:
        """Call `rescue` when no worker is left. Unless that starts one, end the run: xdist would crash."""
        session = self._session
        original = session.loop_once

        def loop_once() -> None:
            if session._active_nodes or rescue():
                original()
            else:
                session.triggershutdown()

        session.loop_once = loop_once


def let_paths_reach_remote_workers(config: pytest.Config) -> None:
    """Keep xdist from crashing on a path argument that it does not copy. Each host has its own checkout."""
    from xdist import workermanage

    original = workermanage.make_reltoroot

    def lenient(roots: Any, arguments: list[str]) -> Any:
        with suppress(ValueError):
            return original(roots, arguments)
        return arguments

    workermanage.make_reltoroot = lenient
    config.add_cleanup(lambda: setattr(workermanage, "make_reltoroot", original))


def timeout_of(item: pytest.Item) -> float | None:
    if not item.config.pluginmanager.hasplugin("timeout"):
        return None
    from pytest_timeout import _get_item_settings

    return _get_item_settings(item).timeout or None


def is_from_a_time_limit(error: BaseException) -> bool:
    """Whether pytest-timeout raised it. It calls `pytest.fail`, as a test does for a wrong answer."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    places = ((frame.f_globals.get("__name__"), frame.f_code.co_name) for frame in frames)
    return ("pytest_timeout", "timeout_sigalrm") in places


class WorkerPosition:
    """Sets the item with which an xdist worker labels reports. By itself, that is the one it began last."""

    def __init__(self, session: pytest.Session) -> None:
        plugins = session.config.pluginmanager.get_plugins()
        self._worker: Any = next(plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor")
        self._indices = {item: index for index, item in enumerate(session.items)}

    @contextmanager
    def at(self, item: pytest.Item) -> Iterator[None]:
        current = getattr(self._worker, "item_index", 0)
        self._worker.item_index = self._indices.get(item, current)
        try:
            yield
        finally:
            self._worker.item_index = current
