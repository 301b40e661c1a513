"""Checks that a run may go on in an earlier one's folder, and finds what is left to play."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_vf.config.secrets import could_be
from pytest_vf.config.sources import Layers
from pytest_vf.errors import ConfigError
from pytest_vf.records.episode import Cell
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.stored import StoredCell, scoring_change
from pytest_vf.report.table import label
from pytest_vf.run.plan import Plan
from pytest_vf.run.project_files import MOST_FILES, ProjectFiles, Snapshot
from pytest_vf.text import listed


def with_inherited(layers: Layers, start: Path) -> Layers:
    """Add the config that the earlier run was given, if this is a resume or a rescore."""
    settings = layers.resolve()
    if earlier := settings.resume or settings.rescore:
        kept = RunFolder(start / Path(earlier).expanduser()).config()["given"]
        return layers.inheriting(kept, earlier, with_gates=bool(settings.resume))
    return layers


def find_done(plan: Plan, folder: RunFolder) -> list[str]:
    """Name the plan's items that the earlier run has scored, or refuse if that run is of another kind."""
    if folder.config()["config"].get("rescore"):
        raise ConfigError(
            f"{folder.path} is a rescore. Resume the run that it came from, and rescore that again."
        )
    if folder.shard() != plan.shard:
        was = f"shard {folder.shard()}" if folder.shard() else "no shard"
        raise ConfigError(f"Cannot resume {folder.path} as another part: it is {was}. Leave out --vf-shard.")
    if differences := list(_differences(plan, folder.cells())):
        lines = [f"Cannot resume {folder.path}: its episodes and the new ones would not be of one kind."]
        lines += [f"  {difference}" for difference in differences]
        if words := folder.config()["selected_by"]:
            lines.append(f"It was selected by: pytest {words}")
        lines.append("Undo the change, or leave out --vf-resume to start a new run.")
        raise ConfigError("\n".join(lines))
    scored = {(e.cell, e.task.id, e.rollout) for e in folder.episodes() if e.status != "error"}
    return [name for name in plan.items if scored.issuperset(plan.episodes_of([name]))]


def refuse_if_the_project_changed(folder: RunFolder, files: ProjectFiles) -> None:
    """Refuse to go on with eval tests whose app may be another one by now."""
    changed = files.changed_since(Snapshot.model_validate(folder.config()["project"]))
    if changed is None:
        problem = (
            "nothing shows that the project is still the same. Its commit is gone, "
            f"or it has over {MOST_FILES:,} files that git neither tracks nor ignores."
        )
    elif changed:
        problem = (
            f"the project has changed since it began ({listed(changed, 'changed')}).\n"
            "If such a file cannot affect a score, have git ignore it. Or undo the change."
        )
    else:
        return
    raise ConfigError(f"Cannot resume {folder.path}: {problem}\nTo start a new run, leave out --vf-resume.")


def _differences(plan: Plan, stored: dict[Cell, StoredCell]) -> Iterator[str]:
    planned = {cell.cell: cell for cell in plan.cells}
    if planned.keys() != stored.keys():
        for axis in Cell._fields:
            was = {getattr(cell, axis) or "none" for cell in stored}
            now = {getattr(cell, axis) or "none" for cell in planned}
            if was != now:
                yield f"{axis} was {', '.join(sorted(was))}, and is now {', '.join(sorted(now))}"
        yield "its cells are: " + "; ".join(map(label, stored))
        return
    for cell, new in planned.items():
        old = stored[cell]
        yield from (f"{cell.taskset}: {line}" for line in _changed_keys(old.settings, new.settings))
        tasks = {item.task for item in plan.items.values() if plan.cells[item.cell] is new}
        if old.selection != new.selection:
            tasks = set()  # it is not known which of them the earlier run had
            yield f"{cell.taskset}: other tasks or rollouts are selected"
        elif old.content != new.content:
            yield f"{cell.taskset}: the content of some tasks has changed"
        if change := scoring_change(old, new, tasks):
            advice = " (--vf-rescore applies new rewards)" if new.can_be_rescored else ""
            yield f"{cell.taskset}: {change}{advice}"


def _changed_keys(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if key == "taskset.ignored_inputs":  # a refusal may have told the user to change it
        return
    if isinstance(old, dict) and isinstance(new, dict):
        names = old.keys() & new.keys()  # a key that only one side has may be one that an upgrade added
        if key.endswith((".extra", ".env", ".renderer", "model_map")):  # but here the user chooses the keys
            names = old.keys() | new.keys()
        for name in sorted(names):
            yield from _changed_keys(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif not could_be(old, new):
        yield f"{key} was {old!r}, and is now {new!r}"
