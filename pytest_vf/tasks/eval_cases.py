"""An eval test as a task, and the tests of a module as a taskset."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import Field, PrivateAttr, SkipValidation

from pytest_vf.agents.agent import Agent
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import FORMAT
from pytest_vf.tasks.former.case_hash import FormerIdentity
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.marks import reward
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.taskset import Taskset


class Case(Task):
    """One test with one set of parameters. Its hooks only say what it has, and are never called."""

    parameters: Json
    code: str
    """A digest of the test function's body."""
    file: str
    marks: list[str]
    has_id_from_values: bool = Field(exclude=True)
    former: SkipValidation[FormerIdentity] = Field(exclude=True, repr=False)
    hash_format: int = Field(default=FORMAT, exclude=True)
    """It is 1 in the resume of a run of that format, which keeps the ids and hashes that it began with."""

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
    @reward
    async def passed(self, judge: Agent) -> None: ...  # type: ignore[override]


class Cases(Taskset):
    _cases: list[Case] = PrivateAttr([])
    _recording: Path | None = PrivateAttr(None)

    def recordings(self) -> dict[str, Path]:
        return {self._recording.name: self._recording} if self._recording else {}

    def load(self) -> Iterable[Case]:
        return self._cases

    def renamed(self, stored: Mapping[str, str]) -> dict[str, tuple[str, str]]:
        """By a hash of format 1, that test's id and hash today. The hash is empty if the test was edited.

        `stored` has the hashes of a baseline or a recording, by id. A numbered case is found by its hash
        alone, since its number changes when a row is added above it.
        """
        cases = {case.id: case for case in self._cases if case.hash_format != 1}
        found = {
            case.former.hash_under(case.former.id): (case.id, case.hash)
            for case in cases.values()
            if case._former_id
        }
        unclaimed = [case for case in cases.values() if case.id not in stored]
        for task, old_hash in stored.items():
            if old_hash in found:
                continue
            if case := cases.get(task):
                found[old_hash] = task, case.hash if case.former.hash_under(task) == old_hash else ""
                continue
            siblings = (case for case in unclaimed if case.id.partition("[")[0] == task.partition("[")[0])
            if case := next((one for one in siblings if one.former.hash_under(task) == old_hash), None):
                found[old_hash] = case.id, case.hash
        return found
