"""Shards and their merge, in process. A task's reward is the number that the model replies with."""

import json
import os
import shutil
from pathlib import Path

import pytest

import pytest_vf as vf
from pytest_vf import cli
from pytest_vf.config.shard import Shard
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records.folder import RunFolder
from pytest_vf.run.merging import merge

pytestmark = pytest.mark.heavy
SIZE = 30
SCORES = {}


class Problem(vf.Task):
    @vf.reward
    def right(self, trace, episode):
        episode.attach("note.txt", self.id)
        return float(trace.last_reply)


class Problems(vf.Taskset):
    __test__ = False
    size: int = SIZE
    first: int = 0

    def load(self):
        numbers = range(self.first, self.size)
        return [Problem(id=f"t{n}", prompt=f"t{n}", tags=["odd"] * (n % 2)) for n in numbers]


@pytest.fixture(autouse=True)
def scripted(project, model):
    SCORES.clear()
    model.script = lambda call: str(SCORES.get(call.prompt, 1))
    project.write("pyproject.toml", f'[tool.vf]\nmodel = "m"\nbase_url = "{model.url}"')


def tasks_of(number):
    return [f"t{n}" for n in range(SIZE) if Shard(number, 3).holds("Problems", f"t{n}")]


def play(number, **keys):
    return vf.evaluate(Problems, **{"shard": f"{number}/3", "out": f"s{number}"} | keys)


def merged(*names, ignored=()):
    shutil.rmtree("all", ignore_errors=True)
    return merge([RunFolder(Path(name)) for name in names or ("s3", "s1", "s2")], Path("all"), ignored)


OLD = {"baseline": "old"}
LOST = dict.fromkeys(tasks_of(1), 0)
ONE = tasks_of(1)[0]
# The scores that differ from 1, the config keys, and whether the shards and the whole run pass.
TABLE = {
    "a floor that one shard misses": ({ONE: 0}, {"min_reward": 0.95}, [True] * 3, True),
    "a floor that the whole misses": (LOST, {"min_reward": 0.95}, [True] * 3, False),
    "a ceiling": ({}, {"gate": {"max_mean_tokens": 1}}, [True] * 3, False),
    "strict": ({ONE: 0}, {"strict": True}, [False, True, True], False),
    "a strict tag": ({}, {"gate": {"strict_tags": ["odd"]}, "rollouts": 2}, [True] * 3, True),
    "the mean, by tag too": (LOST, OLD | {"gate": {"by": "tag"}}, [True] * 3, False),
    "a broken case": ({ONE: 0}, OLD | {"confirm": True}, [False, True, True], False),
    "too few tasks pair": ({}, OLD | {"confirm": True, "taskset": {"first": 20}}, [True] * 3, False),
    "new tasks": ({}, OLD | {"confirm": True, "taskset": {"size": 33}}, [True] * 3, True),
    "the first tasks": ({}, OLD | {"confirm": True, "tasks": 2, "seed": 1}, [True] * 3, True),
    "an error that the whole allows": ({ONE: "?"}, {"gate": {"max_error_rate": 0.04}}, [True] * 3, True),
    "an error that it does not": ({ONE: "?"}, {"gate": {"max_error_rate": 0.03}}, [False, True, True], False),
    "two variants": (
        {},
        {"variant": ["a", "b"], "variants": {"a": {}, "b": {}}, "gate": {"min_gain": 0}},
        [True] * 3,
        False,
    ),
}


@pytest.mark.parametrize(("scores", "keys", "shards_pass", "passes"), TABLE.values(), ids=TABLE)
def test_the_merge_judges_as_one_run_does(scores, keys, shards_pass, passes):
    if "baseline" in keys:
        vf.evaluate(Problems, out="old", rollouts=5 if "confirm" in keys else 1)
    SCORES.update(scores)
    whole = vf.evaluate(Problems, out="whole", **keys)
    assert [play(number, **keys).passed for number in (1, 2, 3)] == shards_pass
    summary = merged()
    assert (whole.passed, summary.fails) == (passes, not passes)
    assert (summary.gates, summary.ledger) == (whole.summary.gates, whole.summary.ledger)
    timed = {"cells": {"__all__": {"latency", "p95_latency", "task_usage"}}}
    assert summary.model_dump(exclude=timed) == whole.summary.model_dump(exclude=timed)
    assert RunFolder(Path("all")).cells() == RunFolder(whole.path).cells()


def test_a_shard_does_not_stop_early():
    vf.evaluate(Problems, out="old")
    SCORES.update({f"t{n}": 0 for n in range(SIZE)})
    assert sum(len(play(number, early_stop=True, concurrency=1, **OLD)) for number in (1, 2, 3)) == SIZE
    assert [gate.verdict for gate in merged().gates] == ["regressed"]


def cut_short():
    file = Path("s2/episodes.jsonl")
    file.write_text(file.read_text().partition("\n")[2])


@pytest.mark.parametrize(
    ("damage", "names", "reason"),
    [
        (lambda: None, ["s1", "s3"], "It lacks 1 shard: 2/3."),
        (Path("s2/summary.json").unlink, [], "Shard 2/3 did not finish."),
        (cut_short, [], "Shard 2/3 did not finish."),
    ],
    ids=["missing", "killed", "cut short"],
)
def test_a_run_without_all_of_a_shard_is_incomplete_though_it_has_no_gate(damage, names, reason):
    for number in (1, 2, 3):
        play(number)
    damage()
    summary = merged(*names)
    assert [(gate.verdict, gate.reason) for gate in summary.gates] == [("incomplete", reason)]
    assert summary.fails
    assert not summary.complete
    assert cli.main(["compare", "s1", "all"]) == 1
    assert vf.evaluate(Problems, resume="all").summary.cells[0].episodes == SIZE


def test_the_episodes_and_their_files_are_on_the_disk_before_the_summary(monkeypatch):
    play(1)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    merged("s1")

    notes = list(Path("all/files").rglob("note.txt"))
    assert len(notes) == len(tasks_of(1))
    assert synced.pop() == Path("all/summary.json").stat().st_ino
    assert {path.stat().st_ino for path in (Path("all"), Path("all/episodes.jsonl"), *notes)} <= set(synced)


def test_a_resumed_shard_brings_its_attempts_and_their_files():
    SCORES[ONE] = "?"
    assert not play(1).passed
    SCORES.clear()
    assert vf.evaluate(Problems, resume="s1").passed
    play(2)
    play(3)
    summary = merged()
    [(_, replaced)] = RunFolder(Path("all")).attempts()
    assert (summary.fails, summary.cells[0].retried) == (False, 1)
    assert Path("all", replaced.files["note.txt"]).read_text() == ONE


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shard": "2/4"}, "they are shards 1/3 and 2/4"),
        ({"shard": "1/3"}, "s1 and s2 are both shard 1/3"),
        ({"shard": None}, "s2 is no shard"),
        ({"model": "other"}, "only one of them has"),
        ({"sampling": {"temperature": 0}}, "sampling.temperature is None and 0"),
        ({"rollouts": 2}, "other tasks or rollouts are selected"),
        ({"tasks": 29}, "other tasks or rollouts are selected"),
        ({"min_reward": 0.5}, "min_reward is None and 0.5"),
        ({"cache": "cache", "cache_mode": "refresh"}, "cache_mode is 'auto' and 'refresh'"),
        ({"harness": "null"}, "axis flags or gates differ"),
    ],
)
def test_parts_of_different_runs_are_refused(keys, message):
    play(1)
    play(2, **keys)
    with pytest.raises(ConfigError, match=message):
        merged("s1", "s2")
    assert not Path("all").exists()


def test_other_code_is_refused_unless_the_file_is_named(project):
    project.git("init")
    project.commit()
    play(1, concurrency=3)
    project.write("job.log", "shard 2")
    play(2, budget_tokens=10**6)
    with pytest.raises(ConfigError, match=r"these files differ: job\.log\."):
        merged("s1", "s2")
    assert merged("s1", "s2", ignored=["*.log"]).cells[0].episodes
    project.git("commit", "--allow-empty", "--message=Another")
    play(3)
    with pytest.raises(ConfigError, match="the commit is"):
        merged(ignored=["*"])


def test_another_baseline_of_the_same_name_is_refused():
    vf.evaluate(Problems, out="old")
    play(1, **OLD)
    shutil.rmtree("old")
    SCORES[ONE] = 0
    vf.evaluate(Problems, out="old")
    play(2, **OLD)
    with pytest.raises(ConfigError, match="different baselines"):
        merged("s1", "s2")


def test_episodes_of_another_shard_and_a_used_folder_are_refused():
    play(1)
    play(2)
    with pytest.raises(ConfigError, match="s2 is not empty"):
        merge([RunFolder(Path("s1"))], Path("s2"))
    shutil.copy("s1/episodes.jsonl", "s2")
    with pytest.raises(DataError, match="not of shard 2/3"):
        merged("s1", "s2")
    shutil.copy("s1/shard.json", "s2")
    with pytest.raises(DataError, match="not of the same run"):
        merged("s2")
    Path("s1/shard.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(DataError, match=r"shard\.json"):
        merged("s1")


def test_a_shard_can_neither_accept_nor_be_the_projects_default(project):
    with pytest.raises(ConfigError, match="needs the whole suite"):
        play(1, accept=True)
    project.write("pyproject.toml", '[tool.vf]\nshard = "1/3"')
    with pytest.raises(ConfigError, match=r"cannot be set in pyproject\.toml"):
        vf.evaluate(Problems)
