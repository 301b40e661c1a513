"""Reads a shard's folder, and tells whether two shards are parts of one run."""

import json
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from pytest_vf.config.secrets import could_be
from pytest_vf.config.shard import Shard
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records.baseline import baseline_text
from pytest_vf.records.episode import Cell
from pytest_vf.records.folder import RunFolder, read_record, validated
from pytest_vf.records.ledger import BY_SHARD, Ledger
from pytest_vf.records.messages import Json
from pytest_vf.records.stored import StoredCell, scoring_change
from pytest_vf.records.summary import OTHER_TASKS
from pytest_vf.report.table import label
from pytest_vf.run.plan import without_root
from pytest_vf.run.project_files import MOST_FILES, Snapshot
from pytest_vf.run.sharding import SHARD_FILE, ShardRecord
from pytest_vf.text import clip, named

_SHOWN_DIFFERENCES = 8
_VALUE_LENGTH = 80


class Part:
    """The folder of one shard, and what it says about the whole run."""

    def __init__(self, folder: RunFolder) -> None:
        text = folder.shard()
        file = folder.path / SHARD_FILE
        if not (text and file.is_file()):
            raise ConfigError(f"{folder.path} is no shard: it has no {SHARD_FILE}. See --vf-shard.")
        self.folder = folder
        self.config = folder.config()
        self.record = validated(ShardRecord, read_record(file), str(file))
        self.summary = folder.summary()
        self.snapshot = validated(Snapshot, self.config.get("project"), str(folder.path))
        self._own_cells = folder.cells()
        places = [entry.cell for entry in self.record.ledger.cells]
        self.portable_contents = dict(zip(places, self.record.portable_contents, strict=False))
        if self.record.ledger.shard != text or self.portable_contents.keys() != self._own_cells.keys():
            raise DataError(f"{file} is not of the same run as the config.json beside it.")
        try:
            self.shard = Shard.parse(text)
        except ValueError as error:
            raise DataError(f"{folder.path}: its shard {error}") from None

    @cached_property
    def cells(self) -> dict[Cell, StoredCell]:
        """The cells of the whole run. Their rules are the last try's, since a resume may set others."""
        cells = {}
        for entry in self.record.ledger.cells:
            cell = self._own_cells[entry.cell]
            whole = dict(cell.unsharded or {}) | {"unsharded": None, "rules": entry.rules}
            cells[entry.cell] = cell.model_copy(update=whole)
        return cells

    def relative(self, value: Any) -> Any:
        """Return a JSON value as it would be in a checkout at any path."""
        return without_root(value, self.record.root)

    def ledger(self) -> Ledger:
        """Return the ledger with which the whole run would have begun."""
        ledger = self.record.ledger.model_copy(deep=True, update={"shard": None})
        for entry in ledger.cells:
            entry.tasks += len(self._own_cells[entry.cell].omitted.get(BY_SHARD, ()))
            entry.strict_episodes = self.cells[entry.cell].strict_episodes
            entry.in_other_shards = 0
        return ledger


def refuse_if_different(one: Part, other: Part, ignored: Collection[str]) -> None:
    """Refuse two shards that disagree about the whole run. Files that match `ignored` may differ."""
    lines = list(dict.fromkeys(_differences(one, other, ignored)))
    if not lines:
        return
    shown = lines[:_SHOWN_DIFFERENCES]
    if len(lines) > len(shown):
        shown.append(f"and {len(lines) - len(shown)} more")
    heading = f"{one.folder.path} and {other.folder.path} are not parts of one run:"
    raise ConfigError("\n  ".join([heading, *shown]))


def _differences(one: Part, other: Part, ignored: Collection[str]) -> Iterator[str]:
    def is_same(first: Any, second: Any) -> bool:
        return could_be(first, second) or could_be(one.relative(first), other.relative(second))

    if one.shard.total != other.shard.total:
        yield f"they are shards {one.shard} and {other.shard}"
    yield from _unequal(_settings_of(one), _settings_of(other), is_same)
    yield from _differences_in_code(one.snapshot, other.snapshot, ignored)
    if one.cells.keys() != other.cells.keys():
        yield f"only one of them has {named(sorted(map(label, one.cells.keys() ^ other.cells.keys())))}"
        return
    in_cells = [
        f"{place.taskset}: {line}"
        for place in one.cells
        for line in _differences_in_a_cell(one, other, place, is_same)
    ]
    yield from in_cells
    if _baselines_of(one) != _baselines_of(other):
        yield "they had different baselines"
    elif not in_cells and any(_unequal(_selection_of(one), _selection_of(other), is_same)):
        yield "their paths, -k, -m, axis flags or gates differ"


def _settings_of(part: Part) -> Json:
    """Return the settings that scores depend on, and that no cell holds."""
    settings = part.config["config"]
    keys = ("cache_mode", "cache_ignore", "cache_hosts", "hook_timeout", "price", "seed")
    return {
        "the version of pytest-vf": part.config["versions"]["pytest-vf"],
        "rescore": bool(settings["rescore"]),
        **{key: settings[key] for key in keys},
    }


def _differences_in_code(first: Snapshot, second: Snapshot, ignored: Collection[str]) -> Iterator[str]:
    if first.commit != second.commit:
        yield f"the commit is {first.commit or 'none'} and {second.commit or 'none'}"
        return
    if first.files is None or second.files is None:
        if "*" not in ignored:
            yield (
                f"the project has over {MOST_FILES:,} files that git neither tracks nor ignores, "
                "so nothing shows that the code is the same. If it is, add --ignore='*'"
            )
        return

    def counts(name: str) -> bool:
        is_an_output = any(map(PurePosixPath(name).is_relative_to, [*first.outputs, *second.outputs]))
        return not is_an_output and not any(fnmatchcase(name, pattern) for pattern in ignored)

    differing = {name for name, _ in first.files.items() ^ second.files.items()}
    if names := sorted(filter(counts, differing)):
        yield f"these files differ: {named(names)}. If one cannot affect a score, name it with --ignore"


def _differences_in_a_cell(
    one: Part, other: Part, place: Cell, is_same: Callable[[Any, Any], bool]
) -> Iterator[str]:
    first = one.cells[place]
    second = other.cells[place]
    yield from _unequal(first.settings, second.settings, is_same)
    yield from _unequal(first.rules.model_dump(), second.rules.model_dump(), is_same)
    if first.selection != second.selection:
        yield "other tasks or rollouts are selected"
        return
    if first.content != second.content and one.portable_contents[place] != other.portable_contents[place]:
        yield "the content of some tasks differs"
    tasks = {OTHER_TASKS}
    for names in (*first.reward_inputs.values(), *second.reward_inputs.values()):
        tasks.update(*names.values())
    if change := scoring_change(first, second, tasks):
        yield change


def _unequal(first: Any, second: Any, is_same: Callable[[Any, Any], bool], key: str = "") -> Iterator[str]:
    """Yield a line for each dotted key that has different values in two tables."""
    if isinstance(first, dict) and isinstance(second, dict):
        for name in sorted(first.keys() | second.keys()):
            yield from _unequal(first.get(name), second.get(name), is_same, f"{key}.{name}".lstrip("."))
    elif not is_same(first, second):
        yield f"{key} is {clip(repr(first), _VALUE_LENGTH)} and {clip(repr(second), _VALUE_LENGTH)}"


def _baselines_of(part: Part) -> list[str]:
    return sorted(map(baseline_text, part.record.baselines.values()))


def _selection_of(part: Part) -> Json:
    """Return the rest of what the verdict depends on: the ledger, and why tasks were left out."""
    ledger = part.ledger()
    found = ledger.model_dump(exclude={"cells"})
    for entry in ledger.cells:
        found[repr(entry.cell)] = entry.model_dump() | {"omitted": part.cells[entry.cell].omitted}
    return {key: _unordered(value) for key, value in found.items()}


def _unordered(value: Any) -> Any:
    """Sort every list, since each process loads tasks that come from a set in another order."""
    if isinstance(value, dict):
        return {key: _unordered(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return sorted(map(_unordered, value), key=json.dumps)
    return value
