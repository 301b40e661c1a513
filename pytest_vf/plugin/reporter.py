"""Writes the run's three files."""

import json
import platform
import subprocess
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import pytest

from pytest_vf.config.secrets import public_config
from pytest_vf.config.settings import Config
from pytest_vf.plugin.plan import Plan
from pytest_vf.records.episode import Episode
from pytest_vf.records.folder import RunFolder, refuse_if_used
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import Summary
from pytest_vf.report.tally import Tally


class Reporter:
    _folder: RunFolder

    def __init__(self, config: pytest.Config, plan: Plan, settings: Config) -> None:
        self.plan, self.settings = plan, settings
        self.summary: Summary | None = None
        self._start, self._root = config.invocation_params.dir, config.rootpath
        self._out = self._start / Path(settings.out).expanduser() if settings.out else None
        self._broken: OSError | None = None
        selected = Counter(episode.cell for episode in plan.episodes.values())
        self._tallies = {
            cell.cell: Tally(cell.cell, selected[number], cell.partial, cell.reward_range, cell.scorer)
            for number, cell in enumerate(plan.cells)
        }

    @property
    def place(self) -> Path:
        path = self._folder.path
        return path.relative_to(self._start) if path.is_relative_to(self._start) else path

    def check(self) -> None:
        if self._out:
            refuse_if_used(self._out)

    def begin(self) -> None:
        described = {
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": {
                "pytest-vf": version("pytest-vf"),
                "pytest": pytest.__version__,
                "python": platform.python_version(),
            },
            "git": _git_state(self._root),
            "config": public_config(self.settings.model_dump()),
            "cells": [cell.model_dump() for cell in self.plan.cells],
        }
        self._folder = RunFolder.create(self._out, self._start / "vf-runs", described)

    def add(self, line: str) -> Episode:
        if self._broken:
            raise self._broken  # a line after a torn one would make the file unreadable
        try:
            self._folder.append(line)
        except OSError as error:
            self._broken = error
            raise
        episode = Episode.model_validate(json.loads(line))
        self._tallies[episode.cell].add(episode)
        return episode

    def finish(self) -> None:
        cells = [tally.summary() for tally in self._tallies.values()]
        self.summary = Summary(complete=not any(cell.missing for cell in cells), cells=cells)
        self._folder.write_summary(self.summary)


def _git_state(folder: Path) -> Json | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        found = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10, check=True)
        commit, _, dirty = found.stdout.strip().partition("-")
        return {"commit": commit, "dirty": bool(dirty)}
    return None
