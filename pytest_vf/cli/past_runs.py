"""Reads the stored runs that make a history, in such a way that no episode counts twice."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pydantic import AwareDatetime, BaseModel, Field

from pytest_vf.cli.stored_runs import summary_of
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records import migrate
from pytest_vf.records.episode import Cell, CellRecord
from pytest_vf.records.folder import RunFolder, validated
from pytest_vf.records.summary import CellSummary
from pytest_vf.stats.histories import CellHistory, PastRun, Result
from pytest_vf.text import count


class _Git(BaseModel):
    commit: str
    dirty: bool


class _Settings(BaseModel):
    rescore: str | None = None
    validating: bool = Field(default=False, alias="validate")


class _Heading(BaseModel):
    """The part of `config.json` that a history needs."""

    id: str | None = None
    merged_from: list[str] = []
    started: AwareDatetime
    git: _Git | None = None
    config: _Settings
    cells: list[CellRecord]


class _Found(NamedTuple):
    folder: RunFolder
    heading: _Heading
    plays: frozenset[str]
    """The ids of the runs that played its episodes: its own, or those of its shards."""
    size: int


class PastRuns:
    """The history of each cell over its `last` runs in these folders, with notes on what was left out."""

    def __init__(self, folders: Iterable[RunFolder], last: int) -> None:
        self._damaged: list[str] = []
        self._left_out = Counter[str]()
        self.histories = self._histories(self._distinct(list(self._played(folders))), last)

    @property
    def notes(self) -> list[str]:
        counts = [f"Left out: {count(runs, 'run')} {why}." for why, runs in self._left_out.items()]
        return [*counts, *self._damaged]

    def _played(self, folders: Iterable[RunFolder]) -> Iterator[_Found]:
        """Yield the runs in which a model was played."""
        for folder in folders:
            with self._reading(folder):
                heading = validated(_Heading, folder.config(), str(folder.path / "config.json"))
                if heading.config.validating:
                    self._left_out["of --vf-validate"] += 1
                elif heading.config.rescore:
                    self._left_out["of --vf-rescore"] += 1
                else:
                    plays = heading.merged_from or [heading.id or _made_up_id(folder.path)]
                    size = folder.episodes_file.stat().st_size
                    yield _Found(folder, heading, frozenset(plays), size)

    def _distinct(self, runs: list[_Found]) -> list[_Found]:
        """Of the runs that share episodes, keep the fullest. Give the latest first."""
        seen: set[str] = set()
        kept = []
        for run in sorted(runs, key=lambda run: (-len(run.plays), -run.size)):
            if seen.isdisjoint(run.plays):
                seen |= run.plays
                kept.append(run)
            else:
                self._left_out["whose episodes a copy or a merged run holds"] += 1
        return sorted(kept, key=lambda run: (run.heading.started, run.folder.path), reverse=True)

    def _histories(self, runs: Sequence[_Found], last: int) -> list[CellHistory]:
        by_cell: dict[Cell, list[PastRun]] = defaultdict(list)
        earlier = Counter[Cell]()
        # Runs of format 1 have other ids for some eval tests, which a later run's ledger translates.
        renamed: dict[Cell, dict[str, tuple[str, str]]] = defaultdict(dict)
        for run in runs:
            cells = {record.cell for record in run.heading.cells}
            full = {cell for cell in cells if len(by_cell[cell]) == last}
            earlier.update(full)
            if full and full == cells:
                continue
            with self._reading(run.folder):
                summary = summary_of(run.folder)
                for entry in summary.ledger.cells:
                    renamed[entry.cell].update(entry.renamed)
                for cell in summary.cells:
                    if cell.scores and cell.cell not in full:
                        todays = migrate.with_todays_ids(cell, renamed[cell.cell])
                        assert isinstance(todays, CellSummary)
                        by_cell[cell.cell].append(_past_run(run, todays))
        ordered = sorted(by_cell, key=lambda cell: [axis or "" for axis in cell])
        return [CellHistory(cell, by_cell[cell][::-1], earlier[cell]) for cell in ordered if by_cell[cell]]

    @contextmanager
    def _reading(self, folder: RunFolder) -> Iterator[None]:
        """Note a damaged folder, and go on with the others."""
        try:
            yield
        except (ConfigError, DataError, OSError, KeyError) as error:
            self._damaged.append(f"Left out: {folder.path}, which cannot be read. {error}")


def _made_up_id(path: Path) -> str:
    """Identify a run that stored no id. Two may start in one second, so its first episode counts too."""
    with (path / "episodes.jsonl").open("rb") as episodes:
        return sha256((path / "config.json").read_bytes() + episodes.readline()).hexdigest()


def _past_run(run: _Found, cell: CellSummary) -> PastRun:
    commit = None
    if git := run.heading.git:
        commit = git.commit[:8] + "+" * git.dirty
    cost = None
    if cell.usage and cell.usage.cost is not None:
        cost = cell.usage.cost / max(1, cell.episodes)
    return PastRun(
        path=run.folder.path,
        started=run.heading.started,
        commit=commit,
        is_whole=not (cell.partial or cell.unfinished) and all(task.scored for task in cell.scores.values()),
        mean=cell.mean,
        cost=cost,
        latency=cell.latency,
        results={case: Result.of(cell, case) for case in cell.scores},
    )
