"""From the items that pytest selected to a plan."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_vf.config.rules import Rules
from pytest_vf.config.settings import Config
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.roles import Role
from pytest_vf.episode.validation import needing_a_model
from pytest_vf.errors import ConfigError
from pytest_vf.models.providers import split_name
from pytest_vf.records.folder import RunFolder
from pytest_vf.run.plan import Plan, PlannedCell, PlannedItem, content_of, selection_of, settings_of
from pytest_vf.run.rescore import Rescore
from pytest_vf.tasks.fingerprint import scorer_of
from pytest_vf.tasks.hooks import MAIN_ROLE, Hooks
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.inputs import reward_inputs


@dataclass(frozen=True)
class Offered:
    """What is known of a cell before pytest deselects any of it."""

    nodeid: str
    items: int
    whole: bool
    rules: Rules
    hooks: list[Hooks]
    reward_code: dict[str, str]


def make_plan(
    config: pytest.Config,
    jobs: dict[pytest.Item, Job],
    offers: dict[ResolvedCell, Offered],
    rescore: Rescore | None,
) -> Plan:
    selected: dict[ResolvedCell, dict[pytest.Item, Job]] = defaultdict(dict)
    for item, job in jobs.items():
        selected[job.resolved][item] = job
    resolved_cells = [resolved for resolved in offers if resolved in selected]
    cells = [
        _cell(config, resolved, selected[resolved], offers[resolved], rescore) for resolved in resolved_cells
    ]
    if any(cell.rules.early_stop for cell in cells) and not any(cell.rules.baseline for cell in cells):
        raise ConfigError("--vf-early-stop needs a --vf-baseline to compare with.")
    numbers = {resolved: number for number, resolved in enumerate(resolved_cells)}
    items = {
        item.nodeid: PlannedItem(
            numbers[job.resolved], job.task.id, job.task.hash, job.rollouts, job.holds_sandbox and not rescore
        )
        for item, job in jobs.items()
    }
    notes = [
        note for resolved in resolved_cells for note in _notes(resolved, selected[resolved].values(), rescore)
    ]
    return Plan(cells=cells, items=items, notes=notes)


def _cell(
    config: pytest.Config,
    resolved: ResolvedCell,
    selected: dict[pytest.Item, Job],
    offered: Offered,
    rescore: Rescore | None,
) -> PlannedCell:
    jobs = selected.values()
    lows, highs = zip(*{job.hooks.reward_range for job in jobs}, strict=True)
    code = offered.reward_code | (rescore.kept_code(resolved.cell, jobs) if rescore else {})
    inputs = reward_inputs((job.task, job.hooks) for job in jobs)
    inputs |= rescore.kept_inputs(resolved.cell, jobs) if rescore else {}
    roles = [
        resolved.role(name) for name in sorted({MAIN_ROLE}.union(*(hooks.roles for hooks in offered.hooks)))
    ]
    prints = {role.name: _fingerprint(role) for role in roles if not role.under_test}
    prints |= _recorded_roles(resolved, {job.hooks: job for job in jobs}.values(), prints, rescore)
    marked_strict = any(item.get_closest_marker("vf_strict") for item in selected)
    filtered = len(selected) < offered.items
    return PlannedCell(
        **resolved.cell._asdict(),
        settings=settings_of(resolved, roles),
        selection=selection_of(jobs),
        content=content_of(jobs),
        reward_code=code,
        reward_inputs=inputs,
        roles=prints,
        scorer=scorer_of(offered.hooks, code, prints),
        live_models=[role.model for role in roles if role.model and not (rescore and role.under_test)],
        nodeid=offered.nodeid,
        rules=offered.rules.model_copy(
            update={"strict": offered.rules.strict or (marked_strict and not resolved.config.validating)}
        ),
        reward_range=(min(lows), max(highs)),
        episodes=sum(len(job.rollouts) for job in jobs),
        partial=filtered or not offered.whole,
        chosen=_is_chosen(config, resolved.config, filtered, offered),
    )


def _fingerprint(role: Role) -> str:
    """Of what was set, so that a new key with a default changes no scorer."""
    keys = role.config.model_dump(
        include={"system_prompt", "prompt_template", "sampling"}, exclude_defaults=True
    )
    return digest([role.model, role.harness_name, keys])


def _recorded_roles(
    resolved: ResolvedCell, jobs: Iterable[Job], prints: dict[str, str], rescore: Rescore | None
) -> dict[str, str]:
    """A role whose replies come from an earlier run is the one of that run, whatever config says now."""
    scheme, source = split_name(resolved.cell.model)
    if rescore:
        cells = [cell for cell in rescore.cells.values() if cell.cell == resolved.cell]
    elif scheme == "replay" and (folder := Path(source).expanduser()).joinpath("config.json").is_file():
        cells = [cell for cell in RunFolder(folder).cells().values() if cell.taskset == resolved.cell.taskset]
        cells.sort(key=lambda cell: cell.cell[2:] != resolved.cell[2:])
    else:
        return {}
    hooks = ((job, hook) for job in jobs for hook in job.hooks.all)
    fixed = {
        n
        for job, hook in hooks
        if not hook.grades or (rescore and job.needs_runtime(hook))
        for n in hook.roles
    }
    old = cells[0].roles if cells else {}
    return {
        name: old[name]
        for name in prints.keys() & old.keys()
        if name in fixed or not resolved.role(name).model
    }


def _notes(resolved: ResolvedCell, jobs: Iterable[Job], rescore: Rescore | None) -> Iterator[str]:
    for job in {job.hooks: job for job in jobs}.values():
        for name in rescore.kept_code(resolved.cell, [job]) if rescore else ():
            yield f"the reward {name!r} needs the runtime, so it keeps its old score"
        if resolved.config.validating:
            owner = job.hooks.owner.__name__
            yield from (
                f"{owner}.{hook.name} needs a model, so it is not checked"
                for hook in needing_a_model(job.hooks)
            )
            if job.hooks.solve is None:
                yield f"{owner} has no `solve`, so nothing shows that it can be solved"


def _is_chosen(config: pytest.Config, settings: Config, filtered: bool, offered: Offered) -> bool:
    """`--lf`, `--deselect` and node ids also leave a part, but not one that may pass for the whole."""
    others = any(config.getoption(name, None) for name in ("lf", "stepwise", "deselect"))
    if others or any(
        "[" in argument and offered.nodeid.rpartition("::")[2] in argument for argument in config.args
    ):
        return False
    by_expression = bool(config.getoption("keyword") or config.getoption("markexpr"))
    return by_expression if filtered else settings.tasks is not None and not offered.whole
