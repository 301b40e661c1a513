"""What a task that did worse put out, before and after, and why it failed."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_vf.errors import DataError
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.run_lookup import find_run
from pytest_vf.records.summary import Example, Gate, Summary
from pytest_vf.records.trace import replies_in
from pytest_vf.report.exports import reply_of
from pytest_vf.report.verdicts import gates_of_suite
from pytest_vf.text import clip, named
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.pairing import task_score

_MOST_EXAMPLES = 50
_LENGTH = 300
Case = tuple[Cell, str]


def add_examples(
    summary: Summary,
    cells: Sequence[GatedCell],
    folder: RunFolder | None,
    baseline_path: Callable[[GatedCell], Path | None],
    with_lost: bool = False,
) -> None:
    """Give each gate examples of its tasks that did worse. Without a `folder`, they lack the new output."""
    by_cell = {gated.cell.cell: gated for gated in cells}
    wanted = []
    for gate in summary.gates:
        if gate.cell not in by_cell:
            continue
        played = by_cell[gate.cell].cell.scores
        tasks = [task for task in worse_tasks(gate, summary, with_lost) if task in played]
        if tasks:
            wanted.append((gate, tasks[:_MOST_EXAMPLES]))
    cases = {(gate.cell, task) for gate, tasks in wanted for task in tasks}
    new = {}
    if folder and cases:
        new = _texts_in(_episodes_of(folder, cases), is_best=False)
    for gate, tasks in wanted:
        gated = by_cell[gate.cell]
        old = _old_outputs(gated, tasks, baseline_path(gated))
        for task in tasks:
            output, reason = new.get((gate.cell, task), (None, None))
            before = gated.old.scores.get(task) if gated.old else None
            gate.examples.append(
                Example(
                    task=task,
                    old_reward=task_score(before.rewards, None) if before else None,
                    new_reward=task_score(gated.cell.scores[task].rewards, None),
                    old_output=old.get(task),
                    new_output=output,
                    reason=_lacking_rewards(gated, task) or reason,
                )
            )


def worse_tasks(gate: Gate, summary: Summary, with_lost: bool) -> list[str]:
    """Return the tasks that a gate holds against the run. `with_lost` adds those behind a lower mean."""
    tasks = [*(gate.broken_tasks or ()), *(gate.failed_tasks or ())]
    has_dropped = gate.verdict == "regressed"
    if gate.kind == "cases":
        has_dropped = any(one.fails for one in gates_of_suite(gate, summary, "suite"))
    if with_lost and has_dropped:
        tasks += gate.lost_tasks or ()
    return list(dict.fromkeys(tasks))


def best_outputs(episodes: Iterable[Episode]) -> dict[Case, str]:
    """Return the shortened output of each task's best rollout."""
    return {case: output for case, (output, _) in _texts_in(episodes, is_best=True).items()}


def _episodes_of(folder: RunFolder, cases: set[Case]) -> Iterable[Episode]:
    return (episode for episode in folder.shown_episodes() if (episode.cell, episode.task.id) in cases)


def _old_outputs(gated: GatedCell, tasks: list[str], path: Path | None) -> dict[str, str | None]:
    if not (gated.old and path):
        return {}
    with suppress(DataError):  # the baseline may be a file that stands alone, which holds the outputs
        cases = {(gated.old.cell, task) for task in tasks}
        found = best_outputs(_episodes_of(find_run(path), cases))
        return {task: output for (_, task), output in found.items()}
    return {task: gated.old.scores[task].output for task in tasks if task in gated.old.scores}


def _texts_in(episodes: Iterable[Episode], is_best: bool) -> dict[Case, tuple[str, str | None]]:
    """Return the output and the reason of each task's best or worst rollout. Of equals, the first counts."""
    found = {}
    ranks: dict[Case, tuple[float, int]] = {}
    sign = -1 if is_best else 1
    for episode in episodes:
        case = episode.cell, episode.task.id
        if episode.reward is not None:
            rank = (sign * episode.reward, episode.rollout)
            if case not in ranks or rank < ranks[case]:
                ranks[case] = rank
                found[case] = (clip(_output(episode), _LENGTH), _reason(episode))
    return found


def split_output(output: str) -> dict[str, str]:
    """Split an output of `best_outputs` into its start, our own note on what was left out, and its end."""
    if len(output) <= _LENGTH:
        return {"start": output, "gap": "", "end": ""}
    half = _LENGTH // 2
    return {"start": output[:half], "gap": output[half:-half], "end": output[-half:]}


def _output(episode: Episode) -> str:
    """Return an episode's answer, or else the tool calls on which it ended."""
    reply = reply_of(episode)
    if reply.strip() or episode.main_trace is None:
        return reply
    trace = episode.traces[episode.main_trace]
    calls = [call for node, _ in replies_in(trace)[-1:] for call in trace.nodes[node].message.tool_calls]
    return ", ".join(f"{call.name}({call.arguments})" for call in calls)


def worst_reason(episode: Episode) -> str:
    """Return the reason of the lowest reward that has one and falls short of 1. It is empty if none does."""
    explained = [part for part in episode.rewards.values() if part.reason and part.score < 1]
    if not explained:
        return ""
    return min(explained, key=lambda part: part.score).reason or ""


def _reason(episode: Episode) -> str | None:
    """Say why an episode fell short: with a reward's own reason, or else with its scores."""
    parts = sorted(episode.rewards.items(), key=lambda pair: pair[1].score)
    said = " ".join(worst_reason(episode).split())
    scores = ", ".join(f"{name} is {part.score:g}" for name, part in parts)
    return clip(said or scores, _LENGTH) or None


def _lacking_rewards(gated: GatedCell, task: str) -> str | None:
    """Say which rewards a case no longer records, if it still passes. No episode shows that."""
    scores = gated.cell.scores[task]
    if not gated.confirms or task not in gated.paired or scores.has_unsolved:
        return None
    lacking = [name for name in gated.findings[task].fallen if name not in scores.named_rewards]
    return f"no longer recorded: {named(lacking)}" if lacking else None
