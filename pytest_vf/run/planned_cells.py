"""Describes one cell for the plan: its settings, and the fingerprints of its tasks and graders."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.roles import Role
from pytest_vf.episode.validation import can_judge
from pytest_vf.grading.score import RULES
from pytest_vf.models.endpoints import split_name
from pytest_vf.records.episode import PASSED
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.ledger import ON_PURPOSE, Omitted
from pytest_vf.records.stored import CURRENT, IGNORED, TERMS, StoredCell
from pytest_vf.records.summary import OTHER_TASKS, Range, RewardInputs
from pytest_vf.run.axes import CollectedCell
from pytest_vf.run.plan import PlannedCell, content_of, selection_of, settings_of
from pytest_vf.run.rescored_run import Rescore
from pytest_vf.tasks.eval_cases import Case, Cases
from pytest_vf.tasks.fingerprint import reward_inputs, terms_of
from pytest_vf.tasks.foreign import SelfDrivenTask
from pytest_vf.tasks.former.reward_inputs import FormerReader
from pytest_vf.tasks.former.scorer import reward_code, scorer_of
from pytest_vf.tasks.hooks import MAIN_ROLE, Hooks
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.task import Task, cluster_of
from pytest_vf.tasks.taskset import aggregates_of


def plan_cell(
    collected: CollectedCell, jobs: list[Job], omitted: Omitted, rescore: Rescore | None
) -> PlannedCell:
    resolved = collected.resolved
    lows, highs = zip(*{job.hooks.reward_range for job in jobs}, strict=True)
    names = {MAIN_ROLE}.union(*(hooks.roles for hooks in collected.hooks))
    roles = [resolved.role(name) for name in sorted(names)]
    role_digests = {role.name: _digest_of_role(role) for role in roles if not role.under_test}
    role_digests |= _recorded_roles(resolved, jobs, role_digests, rescore)
    if isinstance(resolved.taskset, Cases):
        grading = _fields_of_tests(resolved.taskset, collected, jobs, role_digests)
    else:
        grading = _fingerprints(collected, jobs, role_digests, rescore)
    return PlannedCell(
        **resolved.cell._asdict(),
        **grading,
        settings=settings_of(resolved, roles),
        selection=selection_of(jobs),
        content=content_of(jobs),
        roles=role_digests,
        live_models=_live_models(resolved, roles, rescore),
        nodeid=collected.owner,
        rules=collected.rules,
        reward_range=(min(lows), max(highs)),
        reward_ranges=_reward_ranges(collected),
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


def inputs_to_store(
    tasks: list[tuple[Task, Hooks]], kinds: list[Hooks], roles: dict[str, str], ignored: Collection[str]
) -> RewardInputs:
    """Make a cell's `reward_inputs`: its fingerprint, and the digests by which format 1 can be compared."""
    inputs = reward_inputs(tasks, ignored, FormerReader)
    for reward, digests in reward_inputs(tasks, ignored).items():
        inputs[reward + CURRENT] = digests
    inputs[CURRENT] = {TERMS: {OTHER_TASKS: digest([terms_of(kinds), roles])}}
    if ignored:
        inputs[IGNORED] = {name: {} for name in sorted(ignored)}
    return inputs


def _fingerprints(
    collected: CollectedCell, jobs: list[Job], roles: dict[str, str], rescore: Rescore | None
) -> dict[str, Any]:
    """Make the fields that say how a taskset's cell is graded."""
    tasks = [(job.task, job.hooks) for job in jobs]
    inputs = inputs_to_store(tasks, collected.hooks, roles, collected.resolved.taskset.ignored_inputs)
    code = reward_code(collected.hooks)
    if rescore:
        code |= rescore.kept_code(collected.resolved.cell, jobs)
        rescore.keep_inputs(collected.resolved.cell, jobs, inputs)
    return {"scorer": scorer_of(collected.hooks, code, roles), "reward_code": code, "reward_inputs": inputs}


def _fields_of_tests(
    taskset: Cases, collected: CollectedCell, jobs: list[Job], roles: dict[str, str]
) -> dict[str, Any]:
    """Make the fields that are particular to eval tests. A role counts only where a test asks for it."""
    asked_for: dict[str, dict[str, str]] = defaultdict(dict)
    for job in jobs:
        for role in job.hooks.roles:
            asked_for[f"the {role}"][job.task.id] = roles.get(role, "")
    episodes = Counter(job.task.id for job in jobs)
    floors = [
        floor.model_copy(update={"episodes": sum(episodes[task] for task in floor.tasks)})
        for floor in collected.floors
    ]
    cases = list(taskset.load())
    return {
        "hash_format": cases[0].hash_format,
        "ids_from_values": sorted({case.id.partition("[")[0] for case in cases if case.has_id_from_values}),
        "call_no_model": [case.id for case in cases if not case.calls_a_model],
        "mapped_models": list(collected.resolved.config.model_map.values()),
        "scorer": "eval tests",
        "reward_code": {},
        "reward_inputs": {PASSED: dict(asked_for)} if asked_for else {},
        "floors": floors,
    }


def _live_models(resolved: ResolvedCell, roles: list[Role], rescore: Rescore | None) -> list[str]:
    """List the models that the run may call."""
    if rescore:
        roles = [role for role in roles if not role.under_test]
    if resolved.config.validating:
        roles = [role for role in roles if can_judge(role)]
    return [model for role in roles for model in (role.model, *role.model_map.values()) if model]


def _reward_ranges(collected: CollectedCell) -> dict[str, Range]:
    ends: dict[str, list[float]] = defaultdict(list)
    for hooks in collected.hooks:
        for hook in hooks.all_rewards:
            ends[hook.name] += hook.range
    return {name: (min(ends[name]), max(ends[name])) for name in sorted(ends)}


def _digest_of_role(role: Role) -> str:
    """Digest only the keys that were set, so that a new key with a default changes no fingerprint."""
    keys = role.config.model_dump(
        include={"system_prompt", "prompt_template", "sampling"}, exclude_defaults=True
    )
    return digest([role.model, role.harness_name, keys])


def _recorded_roles(
    resolved: ResolvedCell, jobs: Iterable[Job], names: Iterable[str], rescore: Rescore | None
) -> dict[str, str]:
    """Return an earlier run's digest of each role whose replies come from it, whatever config says now."""
    earlier = _earlier_cell(resolved, rescore)
    if earlier is None:
        return {}
    recorded = {name for name in names if not resolved.role(name).model}
    for job in {job.hooks: job for job in jobs}.values():
        for hook in job.hooks.all:
            if not hook.grades or (rescore and job.needs_runtime(hook)):
                recorded.update(hook.roles)
    return {name: earlier.roles[name] for name in names if name in recorded and name in earlier.roles}


def _earlier_cell(resolved: ResolvedCell, rescore: Rescore | None) -> StoredCell | None:
    """Find the cell that is rescored, or whose episodes are replayed."""
    if rescore:
        return rescore.cells.get(resolved.cell)
    scheme, source = split_name(resolved.cell.model)
    if scheme != "replay":
        return None
    folder = Path(source).expanduser()
    if not (folder / "config.json").is_file():
        return None
    cells = [cell for cell in RunFolder(folder).cells().values() if cell.taskset == resolved.cell.taskset]
    # Prefer the cell of the same harness, runtime and variant.
    return min(cells, key=lambda cell: cell.cell[2:] != resolved.cell[2:], default=None)
