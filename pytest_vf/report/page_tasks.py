"""The report's index of tasks, and their transcripts, which are packed in chunks and unpacked when opened."""

import base64
import gzip
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from pytest_vf.agents.prompts import to_messages
from pytest_vf.records.episode import Cell, Episode, tags_of, usage_under_test
from pytest_vf.records.folder import RunFolder, to_line
from pytest_vf.records.messages import Json
from pytest_vf.records.migrate import title_of
from pytest_vf.records.summary import CellSummary, Gate, ScoredCell, TaskScores
from pytest_vf.records.trace import PER_TOKEN
from pytest_vf.report.examples import split_output, worst_reason
from pytest_vf.report.exports import prompt_of, reply_of
from pytest_vf.report.failed_calls import failure_of
from pytest_vf.report.page_files import PageFiles
from pytest_vf.stats.causes import causes_of, error_line
from pytest_vf.verdict.pairing import task_score

_CHUNK_BYTES = 1 << 20
_EXCERPT = 121
"""The page shows less, and drops the character at the edge, which may be a part of an emoji."""
_OF_A_NODE = {**dict.fromkeys(("token_ids", "mask", *PER_TOKEN), True), "message": {"provider_state"}}
_UNSHOWN: Json = {
    "task": True,
    "state": True,
    "files": True,
    "traces": {"__all__": {"tools": True, "output": True, "nodes": {"__all__": _OF_A_NODE}}},
}
_LISTS = ("broken", "failed", "lost", "gained", "flaky", "new", "changed")

Index = dict[Cell, dict[str, list[Json]]]
"""By cell and by task, the entry of each episode."""


class Chunks:
    """The page's transcripts, compressed in chunks of about a mebibyte."""

    def __init__(self) -> None:
        self._packed: list[str] = []
        self._open: list[str] = []
        self._size = 0

    def add(self, episode: Episode, files: PageFiles) -> tuple[int, int]:
        """Store an episode, and return the number of its chunk and its place there."""
        if self._size > _CHUNK_BYTES:
            self._pack()
        text = json.dumps(_shown(episode) | {"files": files.of(episode)}, separators=(",", ":"))
        self._open.append(text)
        self._size += len(text)
        return len(self._packed), len(self._open) - 1

    def elements(self) -> Iterator[str]:
        self._pack()
        return (f'<script type="text/plain" class="chunk">{text}</script>\n' for text in self._packed)

    def _pack(self) -> None:
        data = gzip.compress(f"[{','.join(self._open)}]".encode(), compresslevel=6, mtime=0)
        self._packed.append(base64.b64encode(data).decode())
        self._open = []
        self._size = 0


def _shown(episode: Episode) -> Json:
    """Return what the page shows of an episode. A user's values go as text, which no browser rounds."""

    def as_text(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    found = episode.model_dump(exclude=_UNSHOWN)
    data = dict(episode.task.data)
    if not any(trace.nodes for trace in episode.traces if trace.under_test):
        with suppress(ValueError, TypeError):  # then it stays among the fields
            found["prompt"] = [message.model_dump() for message in to_messages(data.get("prompt") or [])]
            data.pop("prompt", None)
    said = {node.message.text for trace in episode.traces for node in trace.nodes}
    is_said = {"prompt": prompt_of(episode) in said, "system_prompt": data.get("system_prompt") in said}
    fields = {
        name: value for name, value in data.items() if value not in (None, []) and not is_said.get(name)
    }
    for shown, trace in zip(found["traces"], episode.traces, strict=True):
        shown["output"] = None if trace.output is None else as_text(trace.output)
        if title := title_of(trace):
            shown["title"] = title
        if episode.is_eval_test:  # to an app, a tool's description is a part of the prompt
            shown["tools"] = [[tool.name, as_text(tool.model_dump(exclude={"name"}))] for tool in trace.tools]
        for node, stored in zip(shown["nodes"], trace.nodes, strict=True):
            if stored.message.role == "tool":
                node["message"]["failure"] = failure_of(stored.message, episode.harness)
    return found | {
        "fields": [[name, as_text(value)] for name, value in fields.items()],
        "state": [[name, as_text(value)] for name, value in episode.state.items()],
    }


def indexed(episodes: Iterable[Episode], chunks: Chunks, files: PageFiles) -> Index:
    """Pack each episode into `chunks`, and make its entry. Empty fields are left out, to save space."""
    index: Index = defaultdict(lambda: defaultdict(list))
    for episode in episodes:
        usage = usage_under_test(episode)
        parts = episode.rewards
        entry = {
            "at": chunks.add(episode, files),
            "rollout": episode.rollout,
            "status": episode.status,
            "reward": episode.reward,
            "tokens": usage and usage.total_tokens,
            "seconds": episode.timing.run,
            "scores": {name: part.score for name, part in parts.items()},
        }
        optional = {
            "confirming": episode.confirming,
            "truncated": any(trace.truncated and trace.under_test for trace in episode.traces),
            "previous": episode.previous and [episode.previous.reward],
            "reply": _answer_of(episode)[-_EXCERPT:],
            "error": episode.error and episode.error.message.strip().partition("\n")[0][:_EXCERPT],
            "cause": episode.error and not episode.confirming and error_line(episode.error),
            "reason": episode.status == "unsolved" and worst_reason(episode)[:_EXCERPT],
            "pairs": {name: part.labels for name, part in parts.items() if part.labels},
            "labels": {name: value for name, value in episode.metrics.items() if isinstance(value, str)},
            "task": {
                "prompt": prompt_of(episode)[:_EXCERPT],
                "tags": tags_of(episode),
                "hash": episode.task.hash[:8],
            },
        }
        entry |= {name: value for name, value in optional.items() if value}
        index[episode.cell][episode.task.id].append(entry)
    return index


def name_causes(index: Index) -> None:
    """Put the cause that errors share in place of each one's own line."""
    errors = [
        (task, entry)
        for tasks in index.values()
        for task, entries in tasks.items()
        for entry in entries
        if "cause" in entry
    ]
    causes = causes_of([(task, entry["cause"]) for task, entry in errors])
    for (_, entry), cause in zip(errors, causes, strict=True):
        entry["cause"] = cause


def earlier_tries(folder: RunFolder, chunks: Chunks, files: PageFiles) -> Index:
    """Index the episodes that a resume or a rerun replaced. `replaced` numbers those of a task from 1."""
    # The round trip hides the secrets that are known now.
    episodes = (Episode(**json.loads(to_line(episode))) for _, episode in folder.attempts())
    index = indexed(episodes, chunks, files)
    for tasks in index.values():
        for entries in tasks.values():
            entries[:] = [_brief(entry) | {"replaced": number} for number, entry in enumerate(entries, 1)]
    return index


def _brief(entry: Json) -> Json:
    """Return what it takes to open an episode that the list does not show."""
    return {key: entry[key] for key in ("at", "rollout", "status", "reward")}


def _answer_of(episode: Episode) -> str:
    output = None if episode.main_trace is None else episode.traces[episode.main_trace].output
    return output if isinstance(output, str) else reply_of(episode)


def tasks_of(
    cell: CellSummary,
    index: dict[str, list[Json]],
    gates: Sequence[Gate],
    old: ScoredCell | None,
    old_index: dict[str, list[Json]],
    tries: dict[str, list[Json]],
    uncounted: Iterable[str],
) -> list[Json]:
    """Make the rows of a cell's tasks. A task's `changes` are the lists of these `gates` that name it."""
    changes: dict[str, dict[str, None]] = defaultdict(dict)
    for word in _LISTS:
        for gate in gates:
            for name in getattr(gate, f"{word}_tasks") or ():
                changes[name][word] = None
    for name in cell.failed_tests:
        changes[name]["failed"] = None
    for name in uncounted:
        changes[name]["uncounted"] = None
    tasks = []
    for name in sorted(index, key=_naturally):
        entries = sorted(index[name], key=lambda entry: entry["rollout"])
        descriptions = [entry.pop("task") for entry in entries]
        task = descriptions[0]
        rewards = [entry["reward"] for entry in entries if not entry.get("confirming")]
        task |= {"id": name, "score": task_score(rewards, None), "episodes": entries}
        if name in changes:
            task["changes"] = list(changes[name])
        if name in tries:
            task["tries"] = tries[name]
        before = old.scores.get(name) if old else None
        if before:
            task["old"] = _old_task(before, old_index.get(name, []))
        _note_lacking_rewards(entries, before)
        tasks.append(task)
    return tasks


def _note_lacking_rewards(entries: list[Json], before: TaskScores | None) -> None:
    """Give each scored episode the rewards that it lacks and its task has, which the means count as 0."""
    scored = [entry for entry in entries if entry["reward"] is not None and not entry.get("confirming")]
    names = {name for entry in scored for name in entry["scores"]}
    if names and before:
        names.update(before.named_rewards)
    for entry in scored:
        if lacking := names.difference(entry["scores"]):
            entry["lacks"] = sorted(lacking)


def _old_task(scores: TaskScores, entries: list[Json]) -> Json:
    """Describe a task of the baseline. Without its episodes, its scores and one output stand in for them."""
    episodes = sorted(map(_brief, entries), key=lambda entry: entry["rollout"])
    task = {"score": task_score(scores.rewards, None), "episodes": episodes}
    if episodes:
        return task
    output = None if scores.output is None else split_output(scores.output)
    return task | {"rewards": scores.rewards, "output": output}


def _naturally(name: str) -> list[tuple[str, int, str]]:
    """Return a key that sorts t2 before t10."""
    return [(text, len(digits), digits) for text, digits in re.findall(r"(\D*)(\d*)", name)]
