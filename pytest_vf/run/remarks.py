"""What a run tells its user at its start and at its end, besides the verdict."""

from collections.abc import Iterator, Sequence

from pytest_vf.config.settings import Config
from pytest_vf.records.summary import Summary
from pytest_vf.report.table import label
from pytest_vf.run.plan import Plan
from pytest_vf.text import count, listed

_NAMED_HOOKS = 5


def introduction(plan: Plan, settings: Config) -> Iterator[str]:
    """Say what is about to be played, in a line for each cell."""
    for cell in plan.cells:
        line = f"{label(cell.cell)}: {count(cell.episodes, 'episode')}"
        if settings.rescore or cell.model.startswith("replay:"):
            kind = "rescore" if settings.rescore else "replay"
            has_others = any(not model.startswith("replay:") for model in cell.live_models)
            called = "only other roles' models may be" if has_others else "no model is"
            line += f" (a {kind}: {called} called)"
        yield line
    if settings.resume:
        yield f"resuming {settings.resume}: {count(plan.episodes_left, 'episode')} left to play"


def hooks_still_running(hooks: Sequence[str]) -> Iterator[str]:
    """Name the hooks that may be why a run did not finish."""
    names = ", ".join(hooks[:_NAMED_HOOKS])
    if len(hooks) > _NAMED_HOOKS:
        names += f", and {len(hooks) - _NAMED_HOOKS} more"
    if hooks:
        yield f"Still running when the run ended: {names}."


def earlier_failures(plan: Plan, summary: Summary) -> Iterator[str]:
    """Name the failed tests that a resume did not play, since pytest does not show them."""
    kept = {episode[:2] for episode in plan.episodes_of(plan.done)}
    failed = [task for cell in summary.cells for task in cell.failed_tests if (cell.cell, task) in kept]
    if failed:
        yield f"Eval tests stay failed in a resume: {listed(failed, 'failed before')}."


def unused_mappings(plan: Plan, summary: Summary) -> Iterator[str]:
    """Name each unused key of `model_map`. If it is misspelt, two variants compare a model with itself."""
    for planned, cell in zip(plan.cells, summary.cells, strict=True):
        if not cell.episodes:
            continue
        for asked, target in planned.settings.get("model_map", {}).items():
            if asked not in cell.answered_by and asked not in (target, target.partition(":")[2]):
                yield f"{label(cell.cell)}: model_map names {asked!r}, and replaced no call of that model."
