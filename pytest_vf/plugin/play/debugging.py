"""Sets one collected task up, with its fixtures, and plays nothing."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

import pytest

from pytest_vf.episode.context import EpisodeContext, Shared
from pytest_vf.episode.job import Job
from pytest_vf.episode.play import set_up
from pytest_vf.errors import Fault
from pytest_vf.notices import LISTENER
from pytest_vf.plugin.collect.items import job_of
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.text import one_line, printable

Visit = Callable[[Runtime], Awaitable[int]]


def in_runtime_of(nodeid: str, flags: Sequence[str], visit: Visit) -> int:
    """Call `visit` with the runtime of this task. Give its exit code, or else pytest's."""
    plugin = _Debugging(visit)
    code = pytest.main([nodeid, *flags, "-qq", "-s", "-n0", "--no-header", "--disable-warnings"], [plugin])
    return int(code) if plugin.code is None else plugin.code


class _Debugging:
    def __init__(self, visit: Visit) -> None:
        self.code: int | None = None
        self._visit = visit

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.setuponly = True  # so no run begins, and no model is needed

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed:
            return None
        jobs = [(item, job) for item in session.items if (job := job_of(item))]
        if len({(job.resolved, job.task.id) for _, job in jobs}) != 1:
            some = "".join(f"\n  {one_line(item.nodeid)}" for item, _ in jobs[:5])
            raise pytest.UsageError(
                f"Name one task, such as:{some}" if some else "Name one task, by its node id."
            )
        item, job = jobs[0]
        LISTENER.set(lambda text, warns: print(text))
        try:
            item.ihook.pytest_runtest_setup(item=item)
            fixtures = {name: getattr(item, "funcargs", {})[name] for name in job.hooks.fixtures}
            self.code = asyncio.run(self._enter(job, fixtures))
        except (Fault, pytest.skip.Exception) as error:
            raise pytest.UsageError(printable(str(error))) from None
        return True

    async def _enter(self, job: Job, fixtures: Mapping[str, Any]) -> int:
        if not job.shares_runtime:
            raise pytest.UsageError(
                "Nothing here uses a runtime. Name a harness that does, as in -docker-bash]."
            )
        async with AsyncExitStack() as stack:
            shared = Shared()
            stack.push_async_callback(shared.close)
            context = EpisodeContext(shared, job, 0, fixtures)
            await set_up(context, stack)
            assert context.runtime
            return await self._visit(context.runtime)
