"""What a task that did worse put out, before and after, and why it failed."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_vf.errors import DataError
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.runs import find_run
from pytest_vf.records.summary import Example, Gate, Summary
from pytest_vf.records.trace import replies_in
from pytest_vf.report.exports import reply_of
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
    wanted = [
        (gate, by_cell[gate.cell], tasks)
        for gate in summary.gates
        if gate.cell in by_cell
        if (
            tasks := [
                task
                for task in worse_tasks(gate, summary, with_lost)
                if task in by_cell[gate.cell].cell.scores
            ]
        )
    ]
    cases = {(gate.cell, task) for gate, _, tasks in wanted for task in tasks[:_MOST_EXAMPLES]}
    episodes = folder.episodes() if folder and cases else ()
    new = _texts_in((e for e in episodes if (e.cell, e.task.id) in cases), is_best=False)
    for gate, gated, tasks in wanted:
        old = _old_outputs(gated, tasks[:_MOST_EXAMPLES], baseline_path(gated))
        for task in tasks[:_MOST_EXAMPLES]:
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
    """Those that this gate holds against the run. `with_lost` adds the ones behind a drop of the mean."""
    tasks = [*(gate.broken_tasks or ()), *(gate.failed_tasks or ())]
    suites = (one for one in summary.gates if one.kind == "suite" and one.cell[1:] == gate.cell[1:])
    has_dropped = any(one.fails for one in suites) if gate.kind == "cases" else gate.verdict == "regressed"
    if with_lost and has_dropped:
        tasks += gate.lost_tasks or ()
    return list(dict.fromkeys(tasks))


def best_outputs(episodes: Iterable[Episode]) -> dict[Case, str]:
    return {case: output for case, (output, _) in _texts_in(episodes, is_best=True).items()}


def _old_outputs(gated: GatedCell, tasks: list[str], path: Path | None) -> dict[str, str | None]:
    if not (gated.old and path):
        return {}
    with suppress(DataError):  # it is a file that stands alone
        cases = {(gated.old.cell, task) for task in tasks}
        found = best_outputs(e for e in find_run(path).episodes() if (e.cell, e.task.id) in cases)
        return {task: output for (_, task), output in found.items()}
    return {task: gated.old.scores[task].output for task in tasks if task in gated.old.scores}


def _texts_in(episodes: Iterable[Episode], is_best: bool) -> dict[Case, tuple[str, str | None]]:
    """The output and the reason of each task's best or worst rollout. Of equal ones, the first counts."""
    found = {}
    ranks: dict[Case, tuple[float, int]] = {}
    for episode in episodes:
        case = episode.cell, episode.task.id
        if episode.reward is not None:
            rank = (-episode.reward if is_best else episode.reward), episode.rollout
            if case not in ranks or rank < ranks[case]:
                ranks[case] = rank
                found[case] = (clip(_output(episode), _LENGTH), _reason(episode))
    return found


def _output(episode: Episode) -> str:
    """Its answer, or else the tool calls on which it ended."""
    if (reply := reply_of(episode)).strip() or episode.main_trace is None:
        return reply
    trace = episode.traces[episode.main_trace]
    calls = [call for node, _ in replies_in(trace)[-1:] for call in trace.nodes[node].message.tool_calls]
    return ", ".join(f"{call.name}({call.arguments})" for call in calls)


def _reason(episode: Episode) -> str | None:
    """That of its lowest reward which has one, or else its rewards."""
    parts = sorted(episode.rewards.items(), key=lambda pair: pair[1].score)
    said = next((" ".join(part.reason.split()) for _, part in parts if part.reason and part.score < 1), None)
    return clip(said or ", ".join(f"{name} is {part.score:g}" for name, part in parts), _LENGTH) or None


def _lacking_rewards(gated: GatedCell, task: str) -> str | None:
    """A sentence for a case that passes, and no longer records rewards that it had. No episode shows that."""
    scores = gated.cell.scores[task]
    if not gated.confirms or task not in gated.paired or scores.has_unsolved:
        return None
    lacking = [name for name in gated.findings[task].fallen if name not in scores.named_rewards]
    return f"no longer recorded: {named(lacking)}" if lacking else None
