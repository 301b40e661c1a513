"""`vf show` prints a run's table, or the transcripts of one task."""

import shutil
import sys
from argparse import Namespace

from pytest_vf.cli.shared import ids_matching
from pytest_vf.cli.stored_runs import summary_of
from pytest_vf.errors import DataError
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.playing import now_playing
from pytest_vf.records.run_lookup import find_run
from pytest_vf.records.summary import Summary
from pytest_vf.report import verdicts
from pytest_vf.report.transcript import whole_episode
from pytest_vf.text import count, duration, one_line

_NAMED_TASKS = 8
_NAMED_JOBS = 20


def main(arguments: Namespace) -> None:
    task = arguments.task
    try:
        folder = find_run(arguments.run)
    except DataError:
        if task or not arguments.run or "/" in arguments.run:
            raise
        # The only word names no run, so it is a task of the latest one.
        folder = find_run(None)
        task = arguments.run
    if task is None:
        ages = now_playing(folder.path)
        summary = summary_of(folder)
        if ages is not None:
            summary.problems = []  # it has no verdict yet
        print(f"{folder.path}\n")
        print_summary(summary)
        _print_worst(summary)
        if ages is not None:
            _print_playing(ages)
    else:
        _print_task(folder, task)


def print_summary(summary: Summary) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    print("\n".join(verdicts.summary_lines(summary, width)))


def _print_worst(summary: Summary) -> None:
    scores = [(name, task.rewards, cell) for cell in summary.cells for name, task in cell.scores.items()]
    imperfect = [(name, rewards) for name, rewards, cell in scores if set(rewards) != {cell.reward_range[1]}]
    # Tasks with an error come first, and then those with the lowest reward.
    imperfect.sort(key=lambda task: (None not in task[1], min(reward or 0 for reward in task[1])))
    names = list(dict.fromkeys(one_line(name) for name, _ in imperfect))
    if names:
        print(f"\nLowest: {', '.join(names[:_NAMED_TASKS])}. For a transcript, add a task's id.")


def _print_playing(ages: dict[str, float]) -> None:
    oldest_first = sorted(ages, key=lambda name: -ages[name])
    print(f"\nThe run is still going, with {count(len(ages), 'item')} in flight.")
    for name in oldest_first[:_NAMED_JOBS]:
        print(f"  {duration(ages[name]):>6}  {one_line(name)}")
    if len(ages) > _NAMED_JOBS:
        print(f"  and {len(ages) - _NAMED_JOBS:,} more that began later")


def _print_task(folder: RunFolder, wanted: str) -> None:
    places = [(episode.task.id, episode.rollout, offset) for offset, episode in folder.located()]
    ids = {name for name, _, _ in places}
    fitting = ids_matching(wanted, ids, f"{wanted!r} is neither a run nor a task of {folder.path}.")
    if len(fitting) > 1:
        raise DataError(f"Several ids start with {wanted!r}: {', '.join(fitting[:_NAMED_TASKS])}")
    episodes = (folder.episode_at(offset) for name, _, offset in sorted(places) if name == fitting[0])
    print("\n\n".join(whole_episode(episode, folder.path) for episode in episodes))
    for _, replaced in folder.attempts():
        if replaced.task.id == fitting[0]:
            print(f"\nAn earlier try, which was replaced:\n{whole_episode(replaced, folder.path)}")
