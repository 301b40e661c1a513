"""Connects each cell to its model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_vf.episode.job import Stage
from pytest_vf.errors import ConfigError, suggest
from pytest_vf.models import replay
from pytest_vf.models.providers import Endpoint, find_endpoint, split_name
from pytest_vf.models.upstream import Upstream
from pytest_vf.tasks.task import folder_of


class Upstreams:
    def __init__(self) -> None:
        self.local: dict[str, tuple[str, str]] = {}
        """The URL and key of each `local:` model, which the run's controller starts."""
        self._by_stage: dict[Stage, Upstream] = {}
        self._remotes: dict[object, Upstream] = {}

    def check(self, stage: Stage) -> None:
        """Find a missing key or an unreadable recording before anything is paid for."""
        if split_name(stage.cell.model)[0] != "local":
            self.of(stage)

    def of(self, stage: Stage) -> Upstream:
        if stage not in self._by_stage:
            scheme, name = split_name(stage.cell.model)
            self._by_stage[stage] = _replay(name, stage) if scheme == "replay" else self._remote(stage)
        return self._by_stage[stage]

    async def close(self) -> None:
        for upstream in self._remotes.values():
            await upstream.close()

    def _remote(self, stage: Stage) -> Upstream:
        from pytest_vf.models.remote import Remote

        model, settings = stage.cell.model, stage.config.provider
        scheme, name = split_name(model)
        if scheme == "local":
            url, key = self.local[model]
            endpoint = Endpoint(name, url, ("chat",), key=key)
        else:
            endpoint = find_endpoint(model, stage.config)
        if (parts := (endpoint, settings, stage.config.price)) not in self._remotes:
            # A local model works through a queue, so a slow call is no sign of a fault.
            self._remotes[parts] = Remote(*parts, timed=scheme != "local")
        return self._remotes[parts]


def _replay(source: str, stage: Stage) -> Upstream:
    taskset, cell = stage.taskset, stage.cell
    provided = taskset.recordings()
    is_default = source == taskset.default_recording
    recording = provided.get(source, source if is_default else None)
    if isinstance(recording, str | Path):
        takes = replay.from_path(folder_of(type(taskset)) / recording, cell)
    elif recording is not None:
        takes = replay.from_rows(_numbered(source, recording), cell)
    elif source and (path := Path(source).expanduser()).exists():
        takes = replay.from_path(path, cell)
    else:
        known = f", nor a recording of {cell.taskset}. {suggest(source, provided)}" if provided else "."
        raise ConfigError(f"replay:{source} is not a file or folder{known}")
    if not takes:
        raise ConfigError(f"replay:{source} has no replies for {cell.taskset} under {cell.harness}.")
    return replay.Replay(source, takes)


def _numbered(source: str, rows: Any) -> Iterator[tuple[str, Any]]:
    return ((f"The recording {source}, row {number}", row) for number, row in enumerate(rows, 1))
