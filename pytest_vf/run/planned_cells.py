"""Describes one cell for the plan: its settings, and the fingerprints of its tasks and graders."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.roles import Role
from pytest_vf.episode.validation import can_judge
from pytest_vf.grading.score import RULES
from pytest_vf.models.providers import split_name
from pytest_vf.records.episode import PASSED, TEST_HARNESS
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.scope import ON_PURPOSE, Omitted
from pytest_vf.records.summary import Range
from pytest_vf.run.axes import Offer
from pytest_vf.run.plan import PlannedCell, content_of, selection_of, settings_of
from pytest_vf.run.rescore import Rescore
from pytest_vf.tasks.eval_cases import Case, Cases
from pytest_vf.tasks.fingerprint import reward_code, scorer_of
from pytest_vf.tasks.foreign import SelfDrivenTask
from pytest_vf.tasks.hooks import JUDGE_ROLE, MAIN_ROLE
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.inputs import reward_inputs
from pytest_vf.tasks.task import cluster_of
from pytest_vf.tasks.taskset import aggregates_of


def plan_cell(offered: Offer, jobs: list[Job], omitted: Omitted, rescore: Rescore | None) -> PlannedCell:
    resolved = offered.resolved
    lows, highs = zip(*{job.hooks.reward_range for job in jobs}, strict=True)
    code = reward_code(offered.hooks) | (rescore.kept_code(resolved.cell, jobs) if rescore else {})
    inputs = reward_inputs((job.task, job.hooks) for job in jobs)
    inputs |= rescore.kept_inputs(resolved.cell, jobs) if rescore else {}
    roles = [
        resolved.role(name) for name in sorted({MAIN_ROLE}.union(*(hooks.roles for hooks in offered.hooks)))
    ]
    prints = {role.name: _fingerprint(role) for role in roles if not role.under_test}
    prints |= _recorded_roles(resolved, {job.hooks: job for job in jobs}.values(), prints, rescore)
    cell = PlannedCell(
        **resolved.cell._asdict(),
        settings=settings_of(resolved, roles),
        selection=selection_of(jobs),
        content=content_of(jobs),
        reward_code=code,
        reward_inputs=inputs,
        roles=prints,
        scorer=scorer_of(offered.hooks, code, prints),
        live_models=[
            model
            for role in roles
            for model in (role.model, *role.model_map.values())
            if model and not (rescore and role.under_test)
            if not resolved.config.validating or can_judge(role)
        ],
        nodeid=offered.owner,
        rules=offered.rules,
        reward_range=(min(lows), max(highs)),
        reward_ranges=_reward_ranges(offered),
        solved_at=resolved.taskset.solved_at,
        grading_rules=RULES,
        has_aggregates=bool(aggregates_of(type(resolved.taskset))) and not resolved.config.validating,
        can_be_rescored=not any(isinstance(job.task, Case | SelfDrivenTask) for job in jobs),
        has_clusters=any(cluster_of(job.task) for job in jobs),
        episodes=sum(len(job.rollouts) for job in jobs),
        partial=bool(omitted),
        chosen=bool(omitted) and all(by in ON_PURPOSE for by in omitted),
        omitted=omitted,
    )
    return _of_tests(cell, offered, jobs) if cell.harness == TEST_HARNESS else cell


def _reward_ranges(offered: Offer) -> dict[str, Range]:
    ends: dict[str, list[float]] = defaultdict(list)
    for hook in (hook for hooks in offered.hooks for hook in hooks.all_rewards):
        ends[hook.name] += hook.range
    return {name: (min(ends[name]), max(ends[name])) for name in sorted(ends)}


def _of_tests(cell: PlannedCell, offered: Offer, jobs: list[Job]) -> PlannedCell:
    """Add what is particular to eval tests. The judge counts only for the tests that ask for it."""
    episodes = Counter(job.task.id for job in jobs)
    judge = cell.roles.get(JUDGE_ROLE, "")
    judged = {job.task.id: judge for job in jobs if job.hooks.roles}
    taskset = offered.resolved.taskset
    assert isinstance(taskset, Cases)
    cases = list(taskset.load())
    own = {
        "hash_format": cases[0].hash_format,
        "ids_from_values": sorted({case.id.partition("[")[0] for case in cases if case.has_id_from_values}),
        "former_ids": {case.id: case._former_id for case in cases if case._former_id},
        "scorer": "eval tests",
        "reward_code": {},
        "reward_inputs": {PASSED: {"the judge": judged}} if judged else {},
        "floors": [
            f.model_copy(update={"episodes": sum(episodes[t] for t in f.tasks)}) for f in offered.floors
        ],
    }
    return cell.model_copy(update=own)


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
