"""From the items that pytest selected to a plan."""

from collections import defaultdict
from dataclasses import dataclass

import pytest

from pytest_vf.config.rules import Rules
from pytest_vf.config.settings import Config
from pytest_vf.episode.job import Job, Stage
from pytest_vf.errors import ConfigError
from pytest_vf.plugin.plan import Plan, PlannedCell, PlannedEpisode, content_of, selection_of, settings_of
from pytest_vf.plugin.rescore import Rescore
from pytest_vf.tasks.scorer import scorer_of


@dataclass(frozen=True)
class Offered:
    """What is known of a cell before pytest deselects any of it."""

    nodeid: str
    episodes: int
    whole: bool
    rules: Rules
    classes: frozenset[type]
    reward_code: dict[str, str]


def make_plan(
    config: pytest.Config, jobs: dict[pytest.Item, Job], offers: dict[Stage, Offered], rescore: Rescore | None
) -> Plan:
    selected: dict[Stage, dict[pytest.Item, Job]] = defaultdict(dict)
    for item, job in jobs.items():
        selected[job.stage][item] = job
    stages = [stage for stage in offers if stage in selected]
    cells = [_cell(config, stage, selected[stage], offers[stage], rescore) for stage in stages]
    if any(cell.rules.early_stop for cell in cells) and not any(cell.rules.baseline for cell in cells):
        raise ConfigError("--vf-early-stop needs a --vf-baseline to compare with.")
    numbers = {stage: number for number, stage in enumerate(stages)}
    episodes = {
        item.nodeid: PlannedEpisode(
            numbers[job.stage], job.task.id, job.task.hash, job.rollout, job.uses_runtime and not rescore
        )
        for item, job in jobs.items()
    }
    kept = {
        name
        for stage in stages
        if rescore
        for name in rescore.kept_code(stage.cell, selected[stage].values())
    }
    notes = [f"the reward {name!r} needs the runtime, so it keeps its old score" for name in sorted(kept)]
    return Plan(cells=cells, episodes=episodes, notes=notes)


def _cell(
    config: pytest.Config,
    stage: Stage,
    selected: dict[pytest.Item, Job],
    offered: Offered,
    rescore: Rescore | None,
) -> PlannedCell:
    jobs = selected.values()
    lows, highs = zip(*{job.hooks.reward_range for job in jobs}, strict=True)
    code = offered.reward_code | (rescore.kept_code(stage.cell, jobs) if rescore else {})
    marked_strict = any(item.get_closest_marker("vf_strict") for item in selected)
    filtered = len(selected) < offered.episodes
    return PlannedCell(
        **stage.cell._asdict(),
        settings=settings_of(stage),
        selection=selection_of(jobs),
        content=content_of(jobs),
        reward_code=code,
        scorer=scorer_of(offered.classes, code),
        nodeid=offered.nodeid,
        rules=offered.rules.model_copy(update={"strict": offered.rules.strict or marked_strict}),
        reward_range=(min(lows), max(highs)),
        partial=filtered or not offered.whole,
        chosen=_is_chosen(config, stage.config, filtered, offered),
    )


def _is_chosen(config: pytest.Config, settings: Config, filtered: bool, offered: Offered) -> bool:
    """`--lf`, `--deselect` and node ids also leave a part, but not one that may pass for the whole."""
    others = any(config.getoption(name, None) for name in ("lf", "stepwise", "deselect"))
    if others or any(
        "[" in argument and offered.nodeid.rpartition("::")[2] in argument for argument in config.args
    ):
        return False
    by_expression = bool(config.getoption("keyword") or config.getoption("markexpr"))
    return by_expression if filtered else settings.tasks is not None and not offered.whole
