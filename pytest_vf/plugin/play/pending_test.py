"""An overlapped eval test between its launch and its report. Its body runs off pytest's thread."""

import asyncio
import inspect
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import pytest

from pytest_vf.episode.cases import CaseEpisode
from pytest_vf.errors import ConfigError, Fault
from pytest_vf.plugin import private
from pytest_vf.plugin.play.fixtures import NoSetup
from pytest_vf.plugin.play.held import HeldReports
from pytest_vf.plugin.play.logs import show_log, start_log
from pytest_vf.run.background import BackgroundLoop
from pytest_vf.threads import in_thread

# These change or watch the whole process, or need pytest's thread.
_NOT_BESIDE_OTHERS = {
    *("monkeypatch", "capsys", "capsysbinary", "capfd", "capfdbinary", "capteesys", "caplog", "recwarn"),
    *(
        "request",
        "subtests",
        "pytester",
        "mocker",
        "freezer",
        "respx_mock",
        "httpx_mock",
        "requests_mock",
        "vcr",
    ),
}


def refuse_if_unfit(item: Any) -> None:
    fixtures = private.fixtures_of(item)
    asked = private.fixtures_asked_for(item)
    shared = {name for name in private.autouse_fixtures(item) if fixtures[name].scope == "function"}
    unfit = [name for name in (*private.argument_names(item), *asked) if name in _NOT_BESIDE_OTHERS]
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if unfit := [name for name in unfit if name not in params]:
        problem = f"the fixture {unfit[0]!r} acts on the whole process, or on pytest's thread"
    elif unfit := [name for name in asked if name in shared]:
        problem = f"the fixture {unfit[0]!r} is shared with the other tests in flight, because of autouse"
    elif params.get("anyio_backend", "asyncio") != "asyncio":
        problem = "the fixture 'anyio_backend' names another event loop than asyncio's"
    elif hasattr(item.cls, "doCleanups"):
        problem = "it is a unittest.TestCase"
    else:
        return
    raise ConfigError(f"{item.nodeid} cannot have overlap=True: {problem}. Leave out overlap for this test.")


@dataclass(eq=False, repr=False)
class PendingTest:
    item: Any
    episode: CaseEpisode
    values: dict[str, Any] | NoSetup
    finalizers: list[Callable[[], object]]
    """Of its own fixtures, which are torn down when it is reported."""
    first: HeldReports | None = None
    """If this is a confirming episode: the attempt that will be reported."""
    result: BaseException | bool | None = None
    """None until the body ends, and for ever if it is cancelled."""
    _log: Sequence[str] = ()

    async def play(self, function: Any, loop: BackgroundLoop, timeout: float | None) -> None:
        if isinstance(self.values, NoSetup):
            self.result = self.values.error
            return
        self._log, start = start_log(), time.monotonic()
        body = partial(function, **{name: self.values[name] for name in private.argument_names(self.item)})
        try:
            async with asyncio.timeout(timeout):
                with self.episode.capture.applied():
                    is_async = inspect.iscoroutinefunction(function)
                    work = (
                        asyncio.wrap_future(loop.submit(_awaited(body)))
                        if is_async
                        else in_thread(_called, body)
                    )
                    self.result = await work or True
        except TimeoutError:
            self.result = Fault("task", f"The test did not end in {timeout:g} s.")
        self.episode.seconds = time.monotonic() - start

    def give_fixtures(self) -> None:
        """So that pytest does not make them a second time."""
        private.forbid_reruns(self.item)  # its fixtures are torn down with this attempt
        if isinstance(self.values, NoSetup):
            raise self.values.error
        self.item.funcargs.update(self.values)

    def tear_down(self) -> None:
        with ExitStack() as stack:
            while self.finalizers:
                stack.callback(self.finalizers.pop(0))

    def replay(self) -> None:
        __tracebackhide__ = True
        if isinstance(self.result, BaseException):
            raise self.result

    def attach_to(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        if call.when == "call":
            report.duration = self.episode.seconds
            show_log(report, self._log)


def _called(body: Callable[[], object]) -> BaseException | None:
    try:
        body()
    except BaseException as error:
        return error
    return None


async def _awaited(body: Callable[[], Any]) -> BaseException | None:
    try:
        await body()
    except BaseException as error:
        current = asyncio.current_task()
        if current and current.cancelling():
            raise
        return error
    return None
