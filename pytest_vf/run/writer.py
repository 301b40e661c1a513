"""Writes the folder of a run that is being played."""

import json
import os
import platform
import secrets
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from pytest_vf.config.files import write_whole
from pytest_vf.config.secrets import public_config, redact_bytes
from pytest_vf.config.settings import Config
from pytest_vf.errors import ConfigError
from pytest_vf.records.attachments import stored_file
from pytest_vf.records.baseline import DEFAULT_BASELINE, Baseline, baseline_text
from pytest_vf.records.episode import Episode
from pytest_vf.records.folder import RunFolder, refuse_if_used
from pytest_vf.records.ledger import Ledger
from pytest_vf.records.messages import Json
from pytest_vf.records.playing import PLAYING, WRITE_EVERY, Playing
from pytest_vf.records.run_calls import RUN_CALLS, read_run_calls
from pytest_vf.records.stored import StoredCell
from pytest_vf.records.summary import CellSummary, ScoredCell, Summary
from pytest_vf.records.syncing import Syncer
from pytest_vf.records.trace import Trace
from pytest_vf.report import markdown
from pytest_vf.run.plan import Origin, Plan
from pytest_vf.run.project_files import ProjectFiles
from pytest_vf.run.protocol import Aggregated
from pytest_vf.run.resume import refuse_if_the_project_changed
from pytest_vf.run.sharding import SHARD_FILE, ShardRecord
from pytest_vf.stats.tally import Tally


class RunWriter:
    _syncer: Syncer

    def __init__(self, plan: Plan, settings: Config, origin: Origin) -> None:
        self.failure: str | None = None
        """Why the folder cannot be written, once it cannot."""
        self._plan = plan
        self._settings = settings
        self._origin = origin
        self._out = origin.path_of(settings.out) if settings.out else None
        self.tallies = {cell.cell: Tally.of(cell) for cell in plan.cells}
        self.aggregated: dict[int, Aggregated] = {}
        self.own_traces: list[Trace] = []
        """Those of the calls that belong to the run, and to no case."""
        self.folder = RunFolder(origin.path_of(settings.resume or ""))
        if self._out:
            refuse_if_used(self._out)
        if settings.resume and self.folder.config().get("project"):
            refuse_if_the_project_changed(self.folder, self._project_files())

    @property
    def place(self) -> Path:
        """The folder, as it is shown."""
        path = self.folder.path
        start = self._origin.folder
        return path.relative_to(start) if path.is_relative_to(start) else path

    def begin(self) -> Iterator[Episode]:
        """Claim the folder, and give the episodes that a resumed run keeps."""
        done = set(self._plan.episodes_of(self._plan.done))
        if self._settings.resume:
            self.folder.reopen(keep=done)
            self.own_traces = [record.traces[0] for record in read_run_calls(self.folder.path)]
        else:
            self.folder = RunFolder.create(self._out, self._origin.folder / "vf-runs", self._description())
        self._syncer = Syncer(self.folder.path.parent)
        if self._settings.rescore:
            self._inherit_attempts(RunFolder(self._origin.path_of(self._settings.rescore)))
        for _, replaced in self.folder.attempts():
            with self._noting_failure():
                self._inherit_files(replaced)
            self.tallies[replaced.cell].add_attempt(replaced)
        kept = 0
        for episode in self.folder.episodes(with_confirming=True):
            self.tallies[episode.cell].add(episode)
            if not episode.confirming:
                kept += 1
                yield episode
        if kept != len(done):
            raise ConfigError(
                f"{self.place} has changed meanwhile, or holds an episode twice. Start a new run."
            )

    def add(self, lines: Sequence[str], parsed: Sequence[Episode] = ()) -> list[Episode]:
        """Append records, and give those that were written. `parsed` saves parsing their lines."""
        episodes: list[Episode] = []
        if self.failure:  # nothing may follow a torn line
            return episodes
        with self._noting_failure():
            for at, line in enumerate(lines):
                episode = parsed[at] if parsed else Episode.model_validate(json.loads(line))
                self._inherit_files(episode)
                self.folder.append(line)
                episodes.append(episode)
                self.tallies[episode.cell].add(episode)
                self._syncer.add(self.folder.episodes_file)
        return episodes

    def add_attempts(self, lines: Sequence[str]) -> None:
        """Keep the records of errors that a rerun has replaced."""
        with self._noting_failure():
            self.folder.add_attempts(lines)
        for line in lines:
            replaced = Episode.model_validate(json.loads(line))
            self.tallies[replaced.cell].add_attempt(replaced)

    def add_files(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Write the files of some episodes. Call this first, so that no record names a missing file."""
        with self._noting_failure():
            write_files(files, self.folder.path, self._syncer)

    def add_own_calls(self, line: str) -> Episode:
        """Append the record of some calls that belong to the run, and give it."""
        record = Episode.model_validate(json.loads(line))
        self.own_traces += record.traces
        with self._noting_failure():
            _append(self.folder.path / RUN_CALLS, f"{line}\n")
        return record

    def lines_to_aggregate(self) -> dict[int, list[str]]:
        numbers = {cell.cell: number for number, cell in enumerate(self._plan.cells) if cell.has_aggregates}
        if not numbers:
            return {}
        found = defaultdict(list)
        for cell, line in self.folder.scored_lines():
            if cell in numbers:
                found[numbers[cell]].append(line)
        return dict(found)

    def summaries(self) -> tuple[list[CellSummary], list[str]]:
        """Give each cell's summary, and a sentence for each aggregate that could not be computed."""
        cells = [tally.summary() for tally in self.tallies.values()]
        problems = []
        for number, cell in enumerate(cells):
            found = self.aggregated.get(number)
            if found and found.episodes == cell.episodes - cell.errors:
                figures, intervals, failures = found.computed
                cell.aggregates |= figures
                cell.aggregate_intervals |= intervals
                problems += failures
        return cells, problems

    def write(self, summary: Summary, baselines: list[ScoredCell]) -> None:
        with self._noting_failure():
            self._syncer.finish()
            if baselines:
                self.folder.write_baseline(baseline_text(Baseline(cells=baselines)))
            self.folder.write_summary(summary)
            write_step_summary(summary)

    def keep_for_the_merge(self, ledger: Ledger, baselines: Mapping[str, Baseline]) -> None:
        """Store what `vf merge` needs of a shard besides its episodes."""
        record = ShardRecord(
            root=str(self._origin.root),
            portable_contents=self._plan.portable_contents,
            ledger=ledger,
            baselines=dict(baselines),
        )
        with self._noting_failure():
            write_whole(self.folder.path / SHARD_FILE, [json.dumps(record.model_dump()).encode()])

    def keep_traceback(self, text: str) -> str:
        """Store the traceback of a bug of ours, and give a sentence that says where it is."""
        with suppress(OSError):
            _append(self.folder.path / "internal-errors.log", f"{text.rstrip()}\n\n")
        return f"pytest-vf met an internal error. Its traceback is in {self.place / 'internal-errors.log'}."

    @contextmanager
    def telling_what_plays(self, started: Callable[[], dict[str, float]]) -> Iterator[None]:
        """Keep `playing.json` up to date from a thread of its own, so that no episode waits for it."""
        path = self.folder.path / PLAYING
        is_over = threading.Event()

        def keep_writing() -> None:
            while not is_over.is_set():
                jobs = started()
                now = time.monotonic()
                playing = Playing(ages={name: now - since for name, since in jobs.items()})
                with suppress(OSError):  # no result depends on it
                    write_whole(path, [json.dumps(playing.model_dump()).encode()], synced=False)
                is_over.wait(WRITE_EVERY)

        thread = threading.Thread(target=keep_writing, name="vf-playing", daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
            with suppress(OSError):
                path.unlink()

    def close(self) -> None:
        self.folder.close()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = f"Cannot write to {error.filename or self.place}: {error.strerror}."

    def _inherit_attempts(self, earlier: RunFolder) -> None:
        """Copy the attempts of a run that is rescored, since its scores still came from later tries."""
        planned = set(self._plan.episodes_of(self._plan.items))
        with self._noting_failure():
            self.folder.add_attempts(
                line for line, one in earlier.attempts() if (one.cell, one.task.id, one.rollout) in planned
            )

    def _inherit_files(self, episode: Episode) -> None:
        """In a rescore, copy the files that the episode had in the earlier run."""
        if self._settings.rescore:
            files = read_files(episode, self._origin.path_of(self._settings.rescore))
            write_files(((path, redact_bytes(data)) for path, data in files), self.folder.path, self._syncer)

    def _project_files(self) -> ProjectFiles:
        names = [self._settings.cache, self._settings.out, DEFAULT_BASELINE, *self._plan.baselines.values()]
        names += [cell.rules.baseline for cell in self._plan.cells]
        ours = [self._origin.path_of(name) for name in names if name]
        return ProjectFiles(self._origin.root, [*ours, *self._origin.outputs])

    def _description(self) -> Json:
        is_a_shard = bool(self._plan.shard)
        project = None
        if is_a_shard or any(cell.is_eval_test for cell in self._plan.cells):
            project = self._project_files().snapshot(is_portable=is_a_shard).model_dump()
        return {
            "id": secrets.token_hex(16),
            "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "versions": {
                "pytest-vf": version("pytest-vf"),
                "pytest": version("pytest"),
                "python": platform.python_version(),
            },
            "git": _git_state(self._origin.root),
            "project": project,
            "selected_by": self._origin.selected_by,
            "scope": self._plan.scope.model_dump(),
            "given": public_config(self._origin.given),
            "config": public_config(self._settings.model_dump(by_alias=True)),
            "cells": [cell.model_dump(include=set(StoredCell.model_fields)) for cell in self._plan.cells],
        }


def read_files(episode: Episode, run: Path) -> Iterator[tuple[str, bytes]]:
    """Give the path and the content of each of an episode's files that its run's folder still has."""
    for path in episode.files.values():
        if file := stored_file(run, path):
            yield path, file.read_bytes()


def write_files(files: Iterable[tuple[str, bytes]], run: Path, syncer: Syncer) -> None:
    for path, data in files:
        file = run / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        syncer.add(file)


def write_step_summary(summary: Summary) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        _append(Path(path), markdown.render(summary))


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)


def _git_state(folder: Path) -> Json | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        found = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10, check=True)
        commit, _, dirty = found.stdout.strip().partition("-")
        return {"commit": commit, "dirty": bool(dirty)}
    return None
