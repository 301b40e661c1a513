"""Matches today's tasks with an earlier run's episodes, which are then scored without being played."""

from collections import defaultdict
from collections.abc import Iterable

from pytest_vf.episode.job import Job
from pytest_vf.errors import ConfigError
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.ledger import ON_PURPOSE, Scope
from pytest_vf.records.stored import CURRENT
from pytest_vf.records.summary import RewardInputs
from pytest_vf.report.table import label
from pytest_vf.tasks.identity import digest


class Rescore:
    """An earlier run, with an index of where in its file each episode is."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.cells = folder.cells()
        self._scope = folder.scope() or Scope()
        self._by_id: dict[tuple[Cell, str, int], int] = {}
        self._by_prompt: dict[tuple[Cell, str, int], dict[str, int]] = defaultdict(dict)
        self._offsets: dict[Job, list[int]] = {}
        for offset, episode in folder.located():
            if episode.confirming:
                continue
            self._by_id[episode.cell, episode.task.id, episode.rollout] = offset
            if prompt := episode.task.data.get("prompt"):
                self._by_prompt[episode.cell, digest(prompt), episode.rollout][episode.task.id] = offset

    def match(self, jobs: dict[str, Job]) -> tuple[dict[str, Job], dict[str, str]]:
        """Return the jobs that the earlier run selected, and a reason to skip each that it did not play."""
        present = {job.task.id for job in jobs.values()}
        for job in jobs.values():
            found = (self._find(job, rollout, present) for rollout in job.rollouts)
            offsets = [offset for offset in found if offset is not None]
            if len(offsets) == len(job.rollouts):
                self._offsets[job] = offsets
        if not self._offsets:
            cells = "; ".join(map(label, self.cells))
            raise ConfigError(
                f"No episode of {self.folder.path} is among those selected. Its cells are: {cells}"
            )
        if self.folder.is_complete():
            return {name: job for name, job in jobs.items() if job in self._offsets}, {}
        reason = f"{self.folder.path} did not play it"
        return jobs, {name: reason for name, job in jobs.items() if job not in self._offsets}

    def chose_to_omit(self, job: Job) -> bool:
        """Whether the earlier run left this job out on purpose."""
        cell = job.resolved.cell
        if cell in self.cells:
            return self.cells[cell].chosen
        return any(one.cell == cell and one.by in ON_PURPOSE for one in self._scope.left_out)

    def episodes_of(self, job: Job) -> list[Episode]:
        return list(map(self.folder.episode_at, self._offsets[job]))

    def kept_code(self, cell: Cell, jobs: Iterable[Job]) -> dict[str, str]:
        """For each reward that keeps its old score, return the digest of the code that gave that score."""
        old = self.cells[cell].reward_code if cell in self.cells else {}
        names = (hook.name for job in jobs for hook in job.hooks.rewards if job.needs_runtime(hook))
        return {name: old.get(name, "") for name in names}

    def keep_inputs(self, cell: Cell, jobs: Iterable[Job], inputs: RewardInputs) -> None:
        """Give each reward that keeps its old score the inputs under which it got that score."""
        old_inputs = self.cells[cell].reward_inputs if cell in self.cells else {}
        for name in self.kept_code(cell, jobs):
            inputs[name] = old_inputs.get(name, {})
            inputs[name + CURRENT] = old_inputs.get(name + CURRENT, {})
            if not inputs[name + CURRENT]:  # so the cell can be compared only as one of format 1
                inputs.pop(CURRENT, None)

    def _find(self, job: Job, rollout: int, present: set[str]) -> int | None:
        """Find the offset of a job's old episode. `present` has the ids of all of today's tasks."""
        cell = job.resolved.cell
        task = job.task
        if (cell, task.id, rollout) in self._by_id:
            return self._by_id[cell, task.id, rollout]
        # Correcting a gold answer changes an id that comes from the hash.
        alike = self._by_prompt.get((cell, digest(task.prompt), rollout), {})
        orphans = [offset for name, offset in alike.items() if name not in present]
        return orphans[0] if len(orphans) == 1 else None
