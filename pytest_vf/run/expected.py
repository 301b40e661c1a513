"""Writes down, before a run, what config asks for and the selection does not hold."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from pytest_vf.config.rules import GateSettings, Rules
from pytest_vf.config.sources import Layers
from pytest_vf.config.tables import AXES
from pytest_vf.episode.job import Job
from pytest_vf.episode.tasksets import rules_for
from pytest_vf.errors import ConfigError, DataError, nearest, suggest
from pytest_vf.records.baseline import DEFAULT_BASELINE, read_baseline
from pytest_vf.records.ledger import BY_COUNT, BY_PATH, ON_PURPOSE, UNEXCUSED, Omitted, Scope
from pytest_vf.records.migrate import former_hashes
from pytest_vf.run.axes import Axes, CollectedCell
from pytest_vf.run.plan import Origin
from pytest_vf.tasks.eval_cases import Cases
from pytest_vf.tasks.loader import SEARCHED_OF_ENDLESS, identified
from pytest_vf.verdict.missing import HOW_TO_CHOOSE, Unjudged, uncollected_cell


def omitted_from(collected: CollectedCell, selected: Collection[Job], why: Callable[[Job], str]) -> Omitted:
    """Give the tasks of a cell that are not selected, by what left them out."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    kept = {(job.task.id, job.rollouts) for job in selected}
    for job in collected.jobs.values():
        if (job.task.id, job.rollouts) not in kept:
            found[why(job)][job.task.id] = None
    if collected.cut_by:
        found[collected.cut_by] = {}
    taskset = collected.resolved.taskset
    if collected.cut_by and isinstance(taskset, Cases):  # pytest has collected them all
        present = {job.task.id for job in collected.jobs.values()}
        found[collected.cut_by] = {case.id: None for case in taskset.load() if case.id not in present}
    return {by: list(tasks) for by, tasks in found.items()}


def weakest_excuse(omitted: Omitted) -> str:
    """Say what left out a cell of which nothing is selected. Of several causes, the least excusable."""
    reasons = [by for by, tasks in omitted.items() if tasks]
    return min(reasons, key=lambda by: (by != UNEXCUSED, by in ON_PURPOSE))


def chosen_axes(layers: Layers, marked: Mapping[str, object], earlier: Collection[str] | None) -> list[str]:
    """Give the axes that the user chose for this run. A resume or a rescore keeps the earlier run's."""
    given = {*layers.flags, *layers.environ, *marked, *(layers.inherited if earlier is None else earlier)}
    return [axis for axis in AXES if axis in given]


def baselines_of(axes: Axes) -> dict[str, str]:
    """Give the baselines by casefolded taskset, where "" stands for all that have no table of their own."""
    if axes.config.validating:
        return {}
    names = ("", *_stray_tables(axes))
    default = DEFAULT_BASELINE if axes.config.accept else ""
    return {name.casefold(): _rules(name, axes.layers).baseline or default for name in names}


def add_stray_tables(unjudged: Unjudged, axes: Axes, excuse: Callable[[str], str | None]) -> None:
    """Fail or excuse each gate under `[tasksets.NAME]` that has no taskset of that name."""
    only_tables = Layers(*({"tasksets": layer.get("tasksets", {})} for layer in axes.layers))
    for name in _stray_tables(axes):
        kinds = [kind for kind in _rules(name, only_tables).kinds if kind in _rules(name, axes.layers).kinds]
        if not kinds:
            continue
        if by := excuse(name):
            unjudged.excuse(uncollected_cell(name), by)
        else:
            reason = f"tasksets.{name} sets this gate, and no taskset of that name was collected."
            advice = "If the taskset was renamed or removed, rename or remove that table."
            unjudged.fail(uncollected_cell(name), kinds, f"{reason} {advice} {HOW_TO_CHOOSE}")


def add_stray_tags(unjudged: Unjudged, axes: Axes, scope: Scope) -> None:
    """Fail each strict tag that no task has, unless the paths or `--vf-tasks` may have left its tasks out."""
    collected_cells = axes.cells.values()
    for tag in dict.fromkeys(
        tag for collected in collected_cells for tag in collected.rules.gate.strict_tags
    ):
        under = [collected for collected in collected_cells if tag in collected.rules.gate.strict_tags]
        known = {one for collected in under for job in collected.jobs.values() for one in job.task.tags}
        if tag in known:
            continue
        cut_by = next((collected.cut_by for collected in under if collected.cut_by), None)
        is_typed = tag in GateSettings(**axes.layers.flags.get("gate", {})).strict_tags
        by = cut_by or (None if "." in scope.paths or is_typed else BY_PATH)
        if by and not nearest(tag, known, cutoff=0.8):
            unjudged.excuse(uncollected_cell(f"any task with the strict tag {tag}"), by)
        else:
            reason = f"gate.strict_tags names {tag!r}, and no task has that tag. {suggest(tag, known)}"
            unjudged.fail(uncollected_cell(under[0].resolved.cell.taskset), ["strict"], reason)


def beyond_the_count(collected_cells: list[CollectedCell], origin: Origin) -> dict[int, list[str]]:
    """Give by cell the baseline's tasks that are still there, though `--vf-tasks` did not load them."""
    found = {}
    read = cache(read_baseline)
    known = dict[tuple[str, Path], list[str]]()
    for number, collected in enumerate(collected_cells):
        taskset = collected.resolved.taskset
        if collected.cut_by != BY_COUNT or not collected.rules.baseline or isinstance(taskset, Cases):
            continue
        path = origin.path_of(collected.rules.baseline)
        key = (repr(taskset), path)
        with suppress(ConfigError, DataError):  # the run reports it; a remote worker may lack the file
            if key not in known:
                cells = (cell for cell in read(path).cells if cell.taskset == taskset.name)
                known[key] = _still_loaded(collected, {task for cell in cells for task in cell.scores})
            found[number] = known[key]
    return found


def renamed_tests(
    collected_cells: list[CollectedCell], origin: Origin
) -> dict[str, dict[str, tuple[str, str]]]:
    """By taskset, the ids and hashes of today for the eval tests that format 1 stored."""
    found = {}
    read = cache(read_baseline)
    for collected in collected_cells:
        taskset = collected.resolved.taskset
        if not isinstance(taskset, Cases) or taskset.name in found:
            continue
        stored: dict[str, str] = {}
        with suppress(ConfigError, DataError):  # the run reports it; a remote worker may lack the file
            cells = read(origin.path_of(collected.rules.baseline)).cells if collected.rules.baseline else []
            for cell in (cell for cell in cells if cell.taskset == taskset.name):
                stored |= former_hashes(cell)
        found[taskset.name] = taskset.renamed(stored)
    return found


def _still_loaded(collected: CollectedCell, tasks: set[str]) -> list[str]:
    taskset = collected.resolved.taskset
    wanted = tasks - {job.task.id for job in collected.jobs.values()}
    limit = taskset.endless and max(SEARCHED_OF_ENDLESS, len(tasks))
    loaded = (task.id for task in islice(identified(taskset), limit) if task.id in wanted)
    return list(islice(loaded, len(wanted)))


def _stray_tables(axes: Axes) -> list[str]:
    present = {resolved.cell.taskset.casefold() for resolved in axes.cells}
    return [name for name in axes.config.tasksets if name.casefold() not in present]


def _rules(name: str, layers: Layers) -> Rules:
    try:
        return rules_for(name, layers)
    except ConfigError:  # a taskset may have a field of its own with the name of a rule
        return rules_for("", layers)
