"""`vf calibrate` measures how well a judge agrees with the user's labels."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from pytest_vf.errors import ConfigError, DataError, suggest
from pytest_vf.records.episode import PASSED, Episode
from pytest_vf.records.run_lookup import find_run
from pytest_vf.report.agreement import calibration, in_words
from pytest_vf.report.label_files import key_of, read_labels
from pytest_vf.report.table import label
from pytest_vf.text import count, one_line


def main(arguments: Namespace) -> None:
    folder = find_run(arguments.run)
    episodes = list(folder.episodes())
    labels, other_replies = read_labels(Path(arguments.labels).expanduser(), episodes, arguments.column)
    scored = [episode for episode in episodes if episode.reward is not None]
    labelled = [episode for episode in scored if key_of(episode) in labels]
    if not labelled:
        raise DataError(
            f"{arguments.labels} has no label for an episode with a score."
            " Write yes or no in its column of labels."
        )
    name = _reward_of(labelled, arguments.reward)
    results = []
    for cell, stored in folder.cells().items():
        own = [episode for episode in scored if episode.cell == cell and name in episode.rewards]
        if not any(key_of(episode) in labels for episode in own):
            continue
        highest = max(episode.rewards[name].score for episode in own)
        ends = stored.reward_ranges.get(name, (0, max(1, highest)))
        pass_at = ends[1] if arguments.pass_at is None else arguments.pass_at
        results.append((cell, pass_at, calibration(own, labels, name, ends, pass_at)))
    if arguments.json:
        print(json.dumps([found for _, _, found in results], indent=2))
        return
    for cell, pass_at, found in results:
        print(f"{label(cell)}: the reward {one_line(name)}, which passes at {pass_at:g}")
        print("\n".join(in_words(found)), end="\n\n")
    unused = len(labels) - sum(found["labelled"] for _, _, found in results)
    if unused:
        print(f"Left out: {count(unused, 'label')} of episodes that lack this reward.")
    if other_replies:
        print(
            f"WARNING: In {count(other_replies, 'labelled row')}, the reply is not the one that the run has."
        )


def _reward_of(episodes: Sequence[Episode], named: str | None) -> str:
    """Choose the reward that the labels judge: the one that is named, or else the one that asked a judge.

    In an eval test, any `score` may have come from a judge.
    """
    every = {name for episode in episodes for name in episode.rewards}
    if named and named not in every:
        raise ConfigError(f"No labelled episode has a reward {named!r}. {suggest(named, every)}")
    if named:
        return named
    judged = every.intersection(trace.grades for episode in episodes for trace in episode.traces)
    if any(episode.is_eval_test for episode in episodes):
        judged = every - {PASSED}
    choices = sorted(judged or every)
    if len(choices) > 1:
        raise ConfigError(
            f"Which reward do the labels judge? Choose among {', '.join(choices)} with --reward."
        )
    return choices[0]
