"""A run's folder: `config.json`, `episodes.jsonl` and `summary.json`."""

import json
import secrets
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Self

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json

from pytest_vf.config.files import locked, open_text, write_whole
from pytest_vf.config.secrets import json_holds_key
from pytest_vf.config.tables import M, explain
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records import migrate
from pytest_vf.records.episode import FORMAT as EPISODE_FORMAT
from pytest_vf.records.episode import Cell, Episode, redact_record
from pytest_vf.records.jsonl import parse_json
from pytest_vf.records.ledger import Ledger, Scope
from pytest_vf.records.messages import Json
from pytest_vf.records.stored import StoredCell
from pytest_vf.records.summary import FORMAT, Summary

GATED_AGAINST = "gated-against.json"
"""A copy of the baseline's scores, since a report is often made elsewhere, or after `vf accept`."""
ATTEMPTS = "attempts.jsonl"
"""The records that a resume or a rerun has replaced."""

_SPACED = json.JSONEncoder(allow_nan=False)
_BY_TASK = ("task_usage", "fresh", "confirming", "scores")


def to_line(episode: Episode) -> str:
    """Return an episode's line of `episodes.jsonl`, with any key hidden."""
    line = _strict_json(episode.to_record())
    if json_holds_key(line):
        return _strict_json(redact_record(json.loads(line)))
    return line


class RunFolder:
    """Reads and writes the files of one run. A writer holds a lock on the folder until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._config = path / "config.json"
        self.episodes_file = path / "episodes.jsonl"
        self._summary = path / "summary.json"
        self._attempts = path / ATTEMPTS
        self._held = ExitStack()
        self._appending: BinaryIO | None = None

    @classmethod
    def create(cls, out: Path | None, root: Path, config: Json) -> Self:
        """Claim `out`, or else a new folder under `root`."""
        folder = cls(out or root / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")
        with folder._writing():
            folder.path.mkdir(parents=True, exist_ok=True)
            refuse_if_used(folder.path)
            folder.episodes_file.touch(exist_ok=False)  # two runs may race for one folder
            if out is None:
                (root / ".gitignore").write_text("*\n")
            folder._replace("config.json", [json.dumps({"format": FORMAT, **config}, indent=2)])
            folder._claim()
        return folder

    def reopen(self, keep: Container[tuple[Cell, str, int]]) -> None:
        """Claim the folder for a resume, and move the lines that it will play again to the attempts."""

        def is_kept(episode: Episode) -> bool:
            if episode.confirming:
                return episode.reward is not None
            return (episode.cell, episode.task.id, episode.rollout) in keep

        with self._writing():
            self._claim()
            self._summary.unlink(missing_ok=True)  # no gate may pass on it if this try is killed too
            self.add_attempts(line for _, line, episode in self._lines() if not is_kept(episode))
            self._replace("episodes.jsonl", (line for _, line, episode in self._lines() if is_kept(episode)))

    def close(self) -> None:
        if self._appending:
            with suppress(OSError):  # `append` has reported it
                self._appending.close()
        self._held.close()

    def append(self, line: str) -> None:
        self._appending = self._appending or self.episodes_file.open("ab")
        self._appending.write(f"{line}\n".encode("ascii"))
        self._appending.flush()

    def add_attempts(self, lines: Iterable[str]) -> None:
        """Keep records that are being replaced. One that a killed resume has already kept is not doubled."""
        if new := list(lines):
            known = (line for line, _ in self.attempts())
            self._replace(ATTEMPTS, dict.fromkeys([*known, *new]))

    def attempts(self) -> Iterator[tuple[str, Episode]]:
        """Yield the line and the episode of each record that was replaced, the oldest first."""
        if self._attempts.is_file():
            yield from ((line, episode) for _, line, episode in _lines_of(self._attempts))

    def write_summary(self, summary: Summary) -> None:
        self._replace("summary.json", [summary_text(summary)])

    def write_baseline(self, text: str) -> None:
        self._replace(GATED_AGAINST, [text.removesuffix("\n")])

    def config(self) -> Json:
        if not self._config.is_file():
            raise ConfigError(f"{self.path} is not a run folder: it has no config.json")
        return read_record(self._config)

    def scope(self) -> Scope | None:
        """Return what the run selected, if it recorded that."""
        found = self.config().get("scope")
        return Scope.model_validate(found) if found else None

    def cells(self) -> dict[Cell, StoredCell]:
        config = self.config()
        cells = [validated(StoredCell, cell, str(self._config)) for cell in config.get("cells", ())]
        migrate.upgrade_stored_cells(cells, config)
        return {cell.cell: cell for cell in cells}

    def first_ledger(self) -> Ledger:
        """Return the ledger as it was when the run began, for a run that has no summary."""
        entries = [cell.ledger() for cell in self.cells().values()]
        return Ledger(scope=migrate.scope_of(self.config()), cells=entries, shard=self.shard())

    def shard(self) -> str | None:
        """Say which part of a run this is, as in "1/3", or return None if it is no shard."""
        shard: str | None = self.config().get("config", {}).get("shard")
        return shard

    def summary(self) -> Summary | None:
        """Return the summary, or None if the run has not ended."""
        if not self._summary.exists():
            return None
        record = read_record(self._summary)
        return parse_summary(record, self._summary, self if self._config.is_file() else None)

    def is_complete(self) -> bool:
        return self._summary.exists() and read_summary(self._summary).complete

    def episodes(self, with_confirming: bool = False) -> Iterator[Episode]:
        return (episode for _, _, episode in self._lines() if with_confirming or not episode.confirming)

    def shown_episodes(self, with_confirming: bool = False) -> Iterator[Episode]:
        """Yield the episodes without the secrets that are known now, which their run may not have known."""
        for _, line, episode in self._lines():
            if with_confirming or not episode.confirming:
                yield Episode(**json.loads(to_line(episode))) if json_holds_key(line) else episode

    def located(self) -> Iterator[tuple[int, Episode]]:
        """Yield each episode with the offset that `episode_at` takes."""
        return ((offset, episode) for offset, _, episode in self._lines())

    def lines(self) -> Iterator[tuple[str, Episode]]:
        """Yield the line and the episode of each record, confirming ones included."""
        return ((line, episode) for _, line, episode in self._lines())

    def scored_lines(self) -> Iterator[tuple[Cell, str]]:
        """Yield each episode's cell and line, leaving out errors and confirming episodes."""
        for _, line, episode in self._lines():
            if episode.reward is not None and not episode.confirming:
                yield episode.cell, line

    def episode_at(self, offset: int) -> Episode:
        return next(self._lines(offset))[2]

    def _lines(self, offset: int = 0) -> Iterator[tuple[int, str, Episode]]:
        """Yield the offset, the text and the episode of each line, from this offset on."""
        if not self.episodes_file.is_file():
            raise DataError(f"{self.path} is not a run folder: it has no episodes.jsonl")
        return _lines_of(self.episodes_file, offset)

    def _claim(self) -> None:
        try:
            self._held.enter_context(locked(self._config, wait=False))
        except BlockingIOError:
            raise ConfigError(
                f"Another pytest is still writing to {self.path}. Wait for it to end."
            ) from None
        except OSError:
            pass  # some network file systems have no locks

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(f"Cannot write the run to {self.path}: {error.strerror}") from None

    def _replace(self, name: str, lines: Iterable[str]) -> None:
        write_whole(self.path / name, (f"{line}\n".encode() for line in lines))


def _lines_of(path: Path, offset: int = 0) -> Iterator[tuple[int, str, Episode]]:
    with path.open("rb") as file:
        file.seek(offset)
        for number, raw in enumerate(file, 1):
            if line := raw.decode("utf-8-sig", errors="replace").strip():
                try:
                    record = parse_json(line, path, number)
                except DataError:
                    if raw.endswith(b"\n"):
                        raise
                    return  # the run was killed while it wrote this line
                place = f"{path}, line {number}"
                check_format(record, place, EPISODE_FORMAT)
                yield offset, line, validated(Episode, record, place)
            offset += len(raw)


def read_summary(path: Path) -> Summary:
    """Read a run's summary from its folder, or from a copy of its `summary.json`."""
    file = summary_file(path)
    return parse_summary(read_record(file), file)


def summary_file(path: Path) -> Path:
    """Return the file to read for a path that may be a run's folder."""
    file = path / "summary.json" if path.is_dir() else path
    if not file.exists() and (path / "episodes.jsonl").exists():
        raise DataError(
            f"{path} has no summary.json, because that run did not end. Finish it with --vf-resume."
        )
    if file.name in ("episodes.jsonl", "config.json"):
        raise DataError(f"{file} is not a summary. Name its folder, or the summary.json beside it.")
    return file


def parse_summary(record: Json, path: Path, folder: RunFolder | None = None) -> Summary:
    """Make a summary of today's format. The run's `folder` can supply what an older one lacks."""
    if "complete" not in record:
        raise DataError(f"{path} is not a run's summary. Name a run's folder, or its summary.json.")
    summary = validated(Summary, record, str(path))
    migrate.upgrade_summary(summary, folder)
    return summary


def summary_text(summary: Summary) -> str:
    """Return the text of `summary.json`, which has one line for each task."""
    record = summary.model_dump(exclude={"cells": {"__all__": set(_BY_TASK)}})
    for cell, written in zip(summary.cells, record["cells"], strict=True):
        by_task = cell.model_dump(include=set(_BY_TASK), exclude_defaults=True)
        for field in _BY_TASK:
            written[field] = {task: _OneLine(one) for task, one in by_task.get(field, {}).items()}
    return _line_per_task(record)


def refuse_if_used(path: Path) -> None:
    if path.is_dir() and any(path.iterdir()):
        raise ConfigError(f"{path} is not empty. Give --vf-out a new folder.")


def check_format(record: Any, place: str, newest: int) -> None:
    """Refuse a record that is not ours, or that a later version wrote."""
    found = record.get("format") if isinstance(record, dict) else None
    if not isinstance(found, int):
        raise DataError(f"{place}: not a pytest-vf record")
    if not 1 <= found <= newest:
        raise DataError(f"{place}: format {found!r}, but this pytest-vf reads format {newest}. Upgrade it.")


def validated(model: type[M], record: Any, place: str) -> M:
    try:
        return model.model_validate(record)
    except ValidationError as error:
        raise DataError(f"{place}: {explain(error, model)[0]}") from None


def read_record(path: Path) -> Json:
    with open_text(path) as file:
        record: Json = parse_json(file.read(), path)
    check_format(record, str(path), FORMAT)
    return record


def _strict_json(value: Any) -> str:
    """Write one line of ASCII. JSON has no NaN or infinity, but a task's data may, and they become null."""
    try:
        line = to_json(value, ensure_ascii=True, inf_nan_mode="null").decode()
    except PydanticSerializationError:  # for half of a surrogate pair, which a cut reply may end in
        finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
        return json.dumps(finite, separators=(",", ":"))
    return line.replace("\x7f", "\\u007f")  # all text is then spelled as `json_holds_key` looks for it


class _OneLine(dict[str, Any]):
    """A table that is written on one line."""


def _line_per_task(value: Any, indent: str = "") -> str:
    """Write JSON in such a way that a diff in git shows the tasks that changed."""
    inner = indent + "  "
    if isinstance(value, dict) and value and not isinstance(value, _OneLine):
        rows = [f"{inner}{json.dumps(key)}: {_line_per_task(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _line_per_task(item, inner) for item in value) + f"\n{indent}]"
    return _SPACED.encode(value)
