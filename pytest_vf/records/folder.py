"""A run's folder: `config.json`, `episodes.jsonl` and `summary.json`."""

import json
import secrets
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from pytest_vf.config.secrets import redact
from pytest_vf.config.settings import explain
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records.episode import FORMAT, Episode
from pytest_vf.records.jsonl import parse_json
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import Summary


def to_line(episode: Episode) -> str:
    return redact(_strict_json(episode.to_record()))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._episodes = path / "episodes.jsonl"

    @classmethod
    def create(cls, out: Path | None, root: Path, config: Json) -> Self:
        """Claim `out`, or else a new folder under `root`."""
        folder = cls(out or root / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            refuse_if_used(folder.path)
            folder._episodes.touch(exist_ok=False)  # two runs may race for one folder
            if out is None:
                (root / ".gitignore").write_text("*\n")
            folder._replace("config.json", json.dumps({"format": FORMAT, **config}, indent=2))
        except OSError as error:
            raise ConfigError(f"Cannot write the run to {folder.path}: {error.strerror}") from None
        return folder

    def append(self, line: str) -> None:
        with self._episodes.open("a", encoding="ascii") as file:
            file.write(line + "\n")

    def write_summary(self, summary: Summary) -> None:
        self._replace("summary.json", _line_per_task(summary.model_dump()))

    def episodes(self) -> Iterator[Episode]:
        if not self._episodes.is_file():
            raise DataError(f"{self.path} is not a run folder: it has no episodes.jsonl")
        with self._episodes.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                try:
                    record = parse_json(line.rstrip("\n"), self._episodes, number)
                except DataError:
                    if line.endswith("\n"):
                        raise
                    return  # the run was killed while it wrote this line
                yield _episode(record, f"{self._episodes}, line {number}")

    def _replace(self, name: str, text: str) -> None:
        draft = self.path / f"{name}.part"
        try:
            draft.write_text(text + "\n", encoding="ascii")
            draft.replace(self.path / name)
        finally:
            draft.unlink(missing_ok=True)


def refuse_if_used(path: Path) -> None:
    if path.is_dir() and any(path.iterdir()):
        raise ConfigError(f"{path} is not empty. Give --vf-out a new folder.")


def check_format(record: Any, place: str) -> None:
    found = record.get("format") if isinstance(record, dict) else None
    if found is None:
        raise DataError(f"{place}: not a pytest-vf record")
    if found != FORMAT:
        raise DataError(f"{place}: format {found!r}, but this pytest-vf reads format {FORMAT}. Upgrade it.")


def _episode(record: Any, place: str) -> Episode:
    check_format(record, place)
    try:
        return Episode.model_validate(record)
    except ValidationError as error:
        raise DataError(f"{place}: {explain(error, Episode)[0]}") from None


def _strict_json(value: Any) -> str:
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    except ValueError:  # JSON has no NaN or infinity, but a task's data may
        return _strict_json(json.loads(json.dumps(value), parse_constant=lambda _: None))


def _line_per_task(value: Any, indent: str = "") -> str:
    """JSON whose diff in git shows the tasks that changed."""
    inner = indent + "  "
    if isinstance(value, dict) and value and "hash" not in value:
        rows = [f"{inner}{json.dumps(key)}: {_line_per_task(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _line_per_task(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)
