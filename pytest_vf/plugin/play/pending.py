"""An item between its launch and its report."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import pytest

from pytest_vf.episode.job import Job
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.run.worker import Ticket


class Pending(ABC):
    """One item's own episode, the further ones that the run asks for, and what pytest is told of them.

    The async methods run on the worker's event loop, and the others on pytest's thread.
    """

    def __init__(self, item: pytest.Item, job: Job, link: WorkerConnection) -> None:
        self.item = item
        self._job = job
        self._link = link
        self._worker = link.worker
        self._cell = link.plan.items[item.nodeid].cell
        self._unconfirmed: str | None = None
        """Why the item fails as an ordinary test, if it did worse and the run could not confirm that."""

    def ask_for_slot(self) -> Ticket | None:
        """Queue for the item's own episode. In a further pass, that has been played."""
        if self._link.is_in_a_further_pass:
            return None
        return self._worker.ask(self.item.nodeid, self._cell, self._job)

    async def play(self, ticket: Ticket | None) -> None:
        if ticket is None or await self._play_own_episode(ticket):
            name = self.item.nodeid
            self._unconfirmed = await self._worker.confirm(name, self._cell, self._job, self._play_episode)

    @abstractmethod
    async def _play_own_episode(self, ticket: Ticket) -> bool:
        """Play the episode that the item reports, and say whether further ones could follow."""

    @abstractmethod
    async def _play_episode(self, ticket: Ticket) -> object: ...

    @property
    @abstractmethod
    def has_a_result(self) -> bool:
        """Whether there is anything to report. If not, the item is left for a resume."""

    @abstractmethod
    def report(self, nextitem: pytest.Item | None, tear_down: Callable[[], None]) -> None:
        """Log the item's reports. `tear_down` ends the shared fixtures that `nextitem` does not need."""

    @abstractmethod
    def take_in(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        """See, and perhaps change, the report of one phase."""

    def during_a_phase(self) -> AbstractContextManager[None]:
        """Give the context in which pytest's setup, call and teardown run."""
        return nullcontext()

    def call(self) -> bool | None:
        """Stand in for the test's function and give True, or else leave it to pytest."""
        return None

    def give_fixtures(self) -> None:  # noqa: B027
        """Hand pytest the fixtures that were set up ahead of the item's protocol."""

    def tear_down(self) -> None:  # noqa: B027
        """End those fixtures."""

    def drop(self) -> None:  # noqa: B027
        """Clean up in place of a report."""
