"""Writes the run's three files."""

import json
import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from shlex import join

import pytest

from pytest_vf.config.secrets import public_config
from pytest_vf.config.settings import Config
from pytest_vf.errors import ConfigError
from pytest_vf.plugin import options
from pytest_vf.plugin.collect.markers import marked_in
from pytest_vf.plugin.output import commands
from pytest_vf.records.episode import Episode
from pytest_vf.records.folder import RunFolder, refuse_if_used
from pytest_vf.records.messages import Json
from pytest_vf.records.stored import StoredCell
from pytest_vf.records.summary import CellSummary, Gate, Summary
from pytest_vf.report import markdown
from pytest_vf.run.plan import Plan
from pytest_vf.stats.tally import Tally


class RunWriter:
    _folder: RunFolder

    def __init__(self, config: pytest.Config, plan: Plan, settings: Config) -> None:
        self.plan, self.settings = plan, settings
        self.summary: Summary | None = None
        self._config = config
        self._out = options.path_of(config, settings.out) if settings.out else None
        self._failure: OSError | None = None
        self._tallies = {cell.cell: Tally.of(cell) for cell in plan.cells}

    @property
    def place(self) -> Path:
        path, start = self._folder.path, self._config.invocation_params.dir
        return path.relative_to(start) if path.is_relative_to(start) else path

    @property
    def is_broken(self) -> bool:
        return self._failure is not None

    def check(self) -> None:
        if self._out and not self.settings.resume:
            refuse_if_used(self._out)

    def begin(self) -> Iterator[Episode]:
        """Claim the folder, and give the episodes that a resumed run keeps."""
        done = set(self.plan.episodes_of(self.plan.done))
        if self.settings.resume:
            self._folder = RunFolder(options.path_of(self._config, self.settings.resume))
            self._folder.reopen(keep=done)
        else:
            root = self._config.invocation_params.dir / "vf-runs"
            self._folder = RunFolder.create(self._out, root, self._description())
        self._config.add_cleanup(self._folder.close)
        kept = 0
        for episode in self._folder.episodes():
            self._tallies[episode.cell].add(episode)
            kept += 1
            yield episode
        if kept != len(done):
            raise ConfigError(f"{self.place} has changed meanwhile, or holds an episode twice.")

    def add(self, line: str) -> Episode:
        if self._failure:
            raise self._failure  # a line after a torn one would make the file unreadable
        try:
            self._folder.append(line)
        except OSError as error:
            self._failure = error
            raise
        episode = Episode.model_validate(json.loads(line))
        self._tallies[episode.cell].add(episode)
        return episode

    def summaries(self) -> list[CellSummary]:
        return [tally.summary() for tally in self._tallies.values()]

    def conclude(self, cells: list[CellSummary], gates: list[Gate]) -> Summary:
        self.summary = Summary(complete=not any(cell.missing for cell in cells), cells=cells, gates=gates)
        return self.summary

    def write(self, summary: Summary) -> None:
        self._folder.write_summary(summary)
        if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(step_summary).open("a", encoding="utf-8") as file:
                file.write(markdown.render(summary))

    def _given(self) -> Json:
        """With the axes that `-m` named, so that a resume or a rescore needs no flag of its own."""
        given, markexpr = options.layers(self._config).given, self._config.getoption("markexpr")
        for axis in ("harness", "runtime"):
            if marked := marked_in(markexpr, axis):
                given[axis] = [*getattr(self.settings, axis), *marked]
        return given

    def _description(self) -> Json:
        return {
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": {
                "pytest-vf": version("pytest-vf"),
                "pytest": pytest.__version__,
                "python": platform.python_version(),
            },
            "git": _git_state(self._config.rootpath),
            "selected_by": join(commands.selection(self._config)),
            "given": public_config(self._given()),
            "config": public_config(self.settings.model_dump(by_alias=True)),
            "cells": [cell.model_dump(include=set(StoredCell.model_fields)) for cell in self.plan.cells],
        }


def _git_state(folder: Path) -> Json | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        found = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10, check=True)
        commit, _, dirty = found.stdout.strip().partition("-")
        return {"commit": commit, "dirty": bool(dirty)}
    return None
