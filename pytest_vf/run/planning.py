"""From the jobs that were selected to a plan."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_vf.config.rules import Rules
from pytest_vf.config.shard import Shard
from pytest_vf.config.sources import Layers
from pytest_vf.config.tables import Table
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.validation import needing_a_model
from pytest_vf.errors import ConfigError
from pytest_vf.formats.format import Format
from pytest_vf.grading.score import RULES
from pytest_vf.models.endpoints import HOW_TO_NAME
from pytest_vf.models.upstream import APP
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.ledger import BY_PATH, BY_RESCORE, UNEXCUSED, LeftOut, Scope
from pytest_vf.run.axes import NO_MODEL, Axes, CollectedCell
from pytest_vf.run.expected import (
    add_stray_tables,
    add_stray_tags,
    baselines_of,
    beyond_the_count,
    chosen_axes,
    omitted_from,
    renamed_tests,
    weakest_excuse,
)
from pytest_vf.run.plan import Origin, Plan, PlannedCell, PlannedItem
from pytest_vf.run.planned_cells import plan_cell
from pytest_vf.run.rescored_run import Rescore
from pytest_vf.run.resume import find_done
from pytest_vf.run.sharding import cut_to_a_shard
from pytest_vf.tasks.eval_cases import Cases
from pytest_vf.tasks.hooks import MAIN_ROLE
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.task import has_own_cluster
from pytest_vf.verdict.missing import Unjudged


@dataclass(frozen=True)
class Selection:
    jobs: dict[str, Job]
    """By name, in the order of play."""
    strict: Mapping[ResolvedCell, Collection[str]] = field(default_factory=dict)
    """The tasks that a mark makes strict."""
    scope: Scope = field(default_factory=lambda: Scope(paths=[]))
    why_left_out: Callable[[Job], str] = lambda job: UNEXCUSED
    excuse_for: Callable[[str], str | None] = lambda name: BY_PATH
    """What left out the taskset of this name, which config names and which was not collected."""
    marks: Mapping[ResolvedCell, Collection[str]] = field(default_factory=dict)
    has_other_tests: bool = False
    done: list[str] | None = None
    """A resume's `Plan.done`, if it must not be read from the folder."""


def in_order_of_play(jobs: Mapping[str, Job], axes: Axes) -> list[str]:
    """Give the jobs' names, shuffled where an early test needs a fair sample. Files are often sorted."""
    if not any(collected.rules.early_stop for collected in axes.cells.values()):
        return list(jobs)
    first: dict[str, int] = {}

    def place(name: str) -> tuple[int, str]:
        job = jobs[name]
        shuffled = axes.cells[job.resolved].rules.early_stop
        draw = digest([job.resolved.config.seed or 0, job.task.id]) if shuffled else ""
        return first.setdefault(job.resolved.cell.taskset, len(first)), draw

    return sorted(jobs, key=place)


def make_plan(axes: Axes, selection: Selection, origin: Origin) -> tuple[Plan, Rescore | None]:
    """Plan a run. A selected job that is not among the plan's items is skipped, or else deselected."""
    settings = axes.config
    jobs = selection.jobs
    skipped: dict[str, str] = {}
    rescore = Rescore(RunFolder(origin.path_of(settings.rescore))) if settings.rescore else None
    if rescore and jobs:
        jobs, skipped = rescore.match(jobs)
    elif not settings.model:
        jobs, skipped = _with_recordings(axes, selection)
    selected: dict[ResolvedCell, list[Job]] = defaultdict(list)
    for job in jobs.values():
        selected[job.resolved].append(job)
    resumed = RunFolder(origin.path_of(settings.resume)) if settings.resume else None
    earlier = rescore.folder if rescore else resumed
    before = earlier.scope() if earlier else None
    scope = Scope(
        paths=selection.scope.paths,
        axes=chosen_axes(axes.layers, axes.marked, before.axes if before else None),
    )
    unjudged = Unjudged()
    collected_cells = []
    cells = []
    asked = set(selection.jobs.values())

    def why(job: Job) -> str:
        if job not in asked:
            return selection.why_left_out(job)
        return BY_RESCORE if rescore and rescore.chose_to_omit(job) else UNEXCUSED

    for resolved, collected in axes.cells.items():
        marked = () if settings.validating or settings.accept else selection.strict.get(resolved, ())
        strict = _strict_tasks(collected, marked)
        collected = replace(collected, rules=_rules_of(collected, marked))
        omitted = omitted_from(collected, selected.get(resolved, ()), why)
        if resolved in selected:
            cell = plan_cell(collected, selected[resolved], omitted, rescore)
            cell.defined_in = _place_of(collected, origin)
            cell.strict_tasks = [] if collected.rules.strict else sorted(strict)
            cell.strict_episodes = sum(
                len(job.rollouts) for job in selected[resolved] if job.task.id in strict
            )
            cell.marks = sorted(selection.marks.get(resolved, ()))
            collected_cells.append(collected)
            cells.append(cell)
        else:
            left_out = LeftOut(**resolved.cell._asdict(), by=weakest_excuse(omitted))
            scope.left_out.append(left_out)
            unjudged.add_left_out(left_out, _gates_of(collected, strict))
    if not settings.validating:
        add_stray_tables(unjudged, axes, selection.excuse_for)
        add_stray_tags(unjudged, axes, scope)
    if any(cell.rules.early_stop for cell in cells) and not any(cell.rules.baseline for cell in cells):
        raise ConfigError("--vf-early-stop needs a --vf-baseline to compare with.")
    numbers = {collected.resolved: number for number, collected in enumerate(collected_cells)}
    items = {
        name: PlannedItem(numbers[job.resolved], job.task.id, job.task.hash, job.rollouts, job.image)
        for name, job in jobs.items()
    }
    notes = [note for resolved in numbers for note in _notes(resolved, selected[resolved], rescore)]
    if axes.layers.flags.get("confirm") and not any(cell.rules.baseline for cell in cells):
        notes.append("--vf-confirm does nothing without a --vf-baseline")
    if resumed:
        notes += _notes_on_a_resume(resumed, cells)
    plan = Plan(
        cells=cells,
        items=items,
        skipped=skipped,
        notes=notes,
        scope=scope,
        unjudged=unjudged,
        baselines=baselines_of(axes),
        beyond_count=beyond_the_count(collected_cells, origin),
        renamed=renamed_tests(collected_cells, origin),
        accepting=settings.accept,
        replaces_all=settings.accept and any("rollouts" in layer for layer in _typed(axes.layers)),
    )
    if settings.shard and cells:
        cut_to_a_shard(plan, Shard.parse(settings.shard), selection.jobs, origin.root)
    if selection.done is not None:
        plan.done = selection.done
    elif resumed and cells:
        plan.done = find_done(plan, resumed)
    return plan, rescore


def _gates_of(collected: CollectedCell, strict_tasks: Collection[str]) -> list[str]:
    """Give the kinds of a cell's gates, with those that come from marks."""
    kinds = list(collected.rules.kinds)
    if collected.floors:
        kinds.append("min_reward")
    if strict_tasks:
        kinds.append("strict")
    return list(dict.fromkeys(kinds))


def _notes_on_a_resume(folder: RunFolder, cells: list[PlannedCell]) -> Iterator[str]:
    if any(cell.grading_rules != RULES for cell in folder.cells().values()):
        fix = "rescore it" if all(cell.can_be_rescored for cell in cells) else "start a new one"
        yield f"vf.scoring and vf.judges have changed since this run began: if it uses them, {fix}"
    if any(cell.is_eval_test for cell in cells) and not folder.config().get("project"):
        yield "this run has no list of the project's files, so it cannot tell whether the app has changed"


def _typed(layers: Layers) -> tuple[Table, ...]:
    """Give the layers that were given for this one run, as against those of the project's files."""
    return layers.inherited, layers.environ, layers.flags


def _rules_of(collected: CollectedCell, marked: Collection[str]) -> Rules:
    """Give a cell's rules, in which a mark on every task of a taskset counts as the key `strict`."""
    rules = collected.rules
    are_tests = collected.resolved.cell.is_eval_test
    is_marked = (
        bool(marked) and not are_tests and all(job.task.id in marked for job in collected.jobs.values())
    )
    confirm = are_tests if rules.confirm is None else rules.confirm
    return rules.model_copy(update={"strict": rules.strict or is_marked, "confirm": confirm})


def _strict_tasks(collected: CollectedCell, marked: Collection[str]) -> set[str]:
    tags = set(collected.rules.gate.strict_tags)
    return {
        *marked,
        *(job.task.id for job in collected.jobs.values() if tags and tags.intersection(job.task.tags)),
    }


def _with_recordings(axes: Axes, selection: Selection) -> tuple[dict[str, Job], dict[str, str]]:
    """Give the jobs that can be played when no model is named, and why the others cannot.

    A gate that passed on a default recording would say nothing about a model, so that is refused.
    """
    for resolved in dict.fromkeys(job.resolved for job in selection.jobs.values()):
        if resolved.cell.model == APP:
            continue
        gated = axes.cells[resolved].rules.has_gate or axes.cells[resolved].floors
        if gated or (resolved.cell.model == NO_MODEL and not selection.has_other_tests):
            why = " for its gate" if gated else ""
            own = ""
            if resolved.role(MAIN_ROLE).harness.captures:
                own = "\n  --vf-model=app               (the app's own models)"
            raise ConfigError(
                f"{resolved.cell.taskset} needs a model{why}. Name one like this:{own}\n{HOW_TO_NAME}"
            )
    playable = {name: job for name, job in selection.jobs.items() if job.resolved.cell.model != NO_MODEL}
    return playable, {
        name: "no model is named: see --vf-model" for name in selection.jobs if name not in playable
    }


def _place_of(collected: CollectedCell, origin: Origin) -> str | None:
    """Say where a taskset is defined. That of a format may stand in many files, so it is their folder."""
    taskset = collected.resolved.taskset
    name = collected.resolved.config.format
    is_of_files = name and not collected.owner.startswith(f"{name}:")
    if is_of_files and isinstance(taskset, Format) and taskset.location.is_dir():
        return Path(os.path.relpath(taskset.location.resolve(), origin.root.resolve())).as_posix()
    return collected.owner if "::" in collected.owner or isinstance(taskset, Cases) else None


def _notes(resolved: ResolvedCell, jobs: Iterable[Job], rescore: Rescore | None) -> Iterator[str]:
    for job in {job.hooks: job for job in jobs}.values():
        if "cluster" in type(job.task).model_fields and has_own_cluster(type(job.task)):
            declares = f"{type(job.task).__name__} declares a field `cluster` of its own"
            yield f"{declares}, so its tasks count as independent. To group them, remove that declaration"
        if rescore:
            for name in rescore.kept_code(resolved.cell, [job]):
                yield f"the reward {name!r} needs the runtime, so it keeps its old score"
        if resolved.config.validating:
            owner = job.hooks.owner.__name__
            yield from (
                f"{owner}.{hook.name} needs a model, so it is not checked. "
                "Name its judge with agents.ROLE.model, and give its key"
                for hook in needing_a_model(job)
            )
            if job.hooks.solve is None:
                yield f"{owner} has no `solve`, so nothing shows that it can be solved"
