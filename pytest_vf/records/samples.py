"""Training samples: one for each branch of a trace whose tokens were captured."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

import numpy as np

from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import PER_TOKEN, Node, Trace

GroupMeans = dict[tuple[Cell, str], float]


def group_means(episodes: Iterable[Episode]) -> GroupMeans:
    """The mean reward of each task in each cell. Errors take no part."""
    rewards = defaultdict(list)
    for episode in episodes:
        if episode.reward is not None:
            rewards[episode.cell, episode.task.id].append(episode.reward)
    return {group: fmean(found) for group, found in rewards.items()}


def set_advantages(episode: Episode, means: GroupMeans) -> None:
    """Give each sampled token its episode's reward less the mean of its group."""
    if episode.reward is None:
        return
    advantage = episode.reward - means[episode.cell, episode.task.id]
    for trace in _trained_traces(episode):
        for node in trace.nodes:
            if node.mask is not None:
                node.advantages = [advantage] * sum(node.mask)


def samples_of(episode: Episode) -> Iterator[Json]:
    """Yield an episode's training samples, each with its cell, task, rollout and reward."""
    place = {
        **episode.cell._asdict(),
        "task": episode.task.id,
        "rollout": episode.rollout,
        "reward": episode.reward,
    }
    for trace in _trained_traces(episode):
        for sample in _branches(trace):
            yield {**place, "agent": trace.agent, **sample}


def longest_sample(episode: Episode) -> tuple[Json | None, int]:
    """Return the branch with the most sampled tokens, for a trainer that takes one, and the branch count."""
    traces = _trained_traces(episode)
    samples = [sample for trace in traces for sample in _branches(trace, are_all_trained=False)]
    return max(samples, key=lambda sample: sample["mask"].sum(), default=None), len(samples)


def _trained_traces(episode: Episode) -> list[Trace]:
    if episode.reward is None:
        return []
    return [trace for trace in episode.traces if trace.trained]


def _branches(trace: Trace, are_all_trained: bool = True) -> Iterator[Json]:
    """Yield a sample for each branch of a trace.

    If all of them are trained on, a token that several share is in the mask of the first alone.
    """
    paths = {at: trace.indices_to(at) for at, node in enumerate(trace.nodes) if node.token_ids is not None}
    followed = {index for path in paths.values() for index in path[:-1]}
    used: set[int] = set()
    for last, path in paths.items():
        if last in followed:
            continue
        nodes = {index: trace.nodes[index] for index in path if index in paths}
        masks = [np.array(node.mask, dtype=bool) & (index not in used) for index, node in nodes.items()]
        if are_all_trained:
            used.update(nodes)
        mask = np.concatenate(masks)
        token_ids = [token for node in nodes.values() for token in node.token_ids or ()]
        sample = {
            "token_ids": np.array(token_ids, np.int64),
            "mask": mask,
            "tensors": [trace.nodes[index].tensors for index in path if trace.nodes[index].tensors],
        }
        for name in PER_TOKEN:
            if all(getattr(node, name) is not None for node in nodes.values()):
                values = np.concatenate([_spread(node, name) for node in nodes.values()])
                sample[name] = np.where(mask, values, 0.0)
        yield sample


def _spread(node: Node, name: str) -> np.ndarray:
    """Return a per-token field with a value for every token, which is 0 for those that were not sampled."""
    values = np.zeros(len(node.mask or ()))
    values[np.array(node.mask, dtype=bool)] = getattr(node, name)
    return values
