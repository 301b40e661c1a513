"""An eval test as a task, and the tests of a module as a taskset."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pydantic import ConfigDict, Field, PrivateAttr, SkipValidation

from pytest_vf.agents.agent import Agent
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import FORMAT
from pytest_vf.tasks.former.case_hash import FormerIdentity, todays_ids
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.marks import reward
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.taskset import Taskset


class Case(Task):
    """One test with one set of parameters. Its hooks only say what it has, and are never called."""

    model_config = ConfigDict(defer_build=True)  # most runs use one of these classes at most

    parameters: Json
    code: str
    """A digest of the test function's body."""
    file: str
    marks: list[str]
    calls_a_model: bool = Field(default=True, exclude=True)
    has_id_from_values: bool = Field(exclude=True)
    former: SkipValidation[FormerIdentity] = Field(exclude=True, repr=False)
    hash_format: int = Field(default=FORMAT, exclude=True)
    """The format of its id and hash. A resumed run of format 1 keeps those that it began with."""

    @property
    def hash(self) -> str:
        if self.hash_format == 1:
            return self.former.hash_under(self.id)
        return self._hash or digest([self.parameters, self.code])

    @property
    def _former_id(self) -> str | None:
        return None if self.former.id == self.id else self.former.id

    async def run(self) -> None: ...

    @reward
    def passed(self) -> None: ...


class JudgedCase(Case):
    """A test that asks for the fixture `judge`."""

    @reward
    async def passed(self, judge: Agent) -> None: ...  # type: ignore[override]


class CaseWithUser(Case):
    """A test that asks for the fixture `simulated_user`."""

    async def run(self, user: Agent) -> None: ...  # type: ignore[override]


class JudgedCaseWithUser(JudgedCase, CaseWithUser):
    """A test that asks for both."""


def kind_of_case(fixtures: Collection[str]) -> type[Case]:
    """Give the class whose hooks name the roles that these fixtures play."""
    if "simulated_user" in fixtures:
        return JudgedCaseWithUser if "judge" in fixtures else CaseWithUser
    return JudgedCase if "judge" in fixtures else Case


class Occasion(Task):
    """An import or a fixture, whose model calls belong to the run. Its hooks are never called."""

    async def run(self) -> None: ...

    @reward
    def passed(self) -> None: ...


class Cases(Taskset):
    """The eval tests of one module, or those that their marker gives one name."""

    _cases: list[Case] = PrivateAttr([])
    _recording: Path | None = PrivateAttr(None)

    def recordings(self) -> dict[str, Path]:
        return {self._recording.name: self._recording} if self._recording else {}

    def load(self) -> Iterable[Case]:
        return self._cases

    def renamed(self, stored: Mapping[str, str]) -> dict[str, tuple[str, str]]:
        """Map each hash of format 1 to that test's id and hash today. `stored` has the old hashes by id."""
        cases = [case for case in self._cases if case.hash_format != 1]
        return todays_ids(stored, {case.id: (case.hash, case.former) for case in cases})
