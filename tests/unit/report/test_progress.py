"""What a run says while it goes on."""

import io
import os

import pytest

from pytest_vf.config.files import locked
from pytest_vf.records.episode import Episode, Previous, Score, TaskRecord
from pytest_vf.records.playing import PLAYING, now_playing
from pytest_vf.records.trace import Call, Trace, Usage
from pytest_vf.report import progress
from pytest_vf.report.progress import ProgressBar, Spending


def trace(cost, cached=False, model="m", **fields):
    usage = Usage(input_tokens=1, output_tokens=1, cost=cost)
    call = Call(node=None, finish_reason="stop", usage=usage, seconds=0, attempts=1, cached=cached)
    return Trace(agent="agent", model=model, calls=[call], **fields)


def episode(*traces, **fields):
    cell = {"taskset": "T", "model": "m", "harness": "null", "runtime": "docker", "variant": None}
    return Episode(**cell, rollout=0, task=TaskRecord(id="a", hash="", data={}), traces=traces, **fields)


RESCORED = {"previous": Previous(reward=1), "rewards": {"old": Score(score=1, weight=1, kept=True)}}


@pytest.mark.parametrize(
    ("ended", "said"),
    [
        (episode(trace(1), trace(2, grades="new")), "$3.00 spent"),
        (episode(trace(1), trace(2, cached=True), trace(4, model="replay:a")), "$1.00 spent"),
        (episode(trace(1), trace(None)), "at least $1.00 spent"),
        (episode(trace(1), trace(2, grades="new"), trace(4, grades="old"), **RESCORED), "$2.00 spent"),
    ],
)
def test_the_cost_is_what_this_command_has_paid(ended, said):
    spending = Spending()
    spending.add(ended)
    assert progress.Progress(1, spending).line(1) == f"1 of 1 episode, {said}"


def test_a_log_gets_a_line_now_and_then(monkeypatch):
    log = io.StringIO()
    bar = ProgressBar(4, Spending(), log)
    bar.add(episode(reward=0.5))
    assert log.getvalue() == ""
    monkeypatch.setattr(progress, "_LOG_EVERY", 0)
    bar.add(episode())
    assert log.getvalue().startswith("vf: 2 of 4 episodes, mean 0.500, 1 error, about ")


def test_a_run_is_playing_only_with_its_lock_and_a_fresh_file(tmp_path):
    (tmp_path / "config.json").touch()
    (tmp_path / PLAYING).write_text('{"ages": {"a": 5}}')
    assert now_playing(tmp_path) is None
    with locked(tmp_path / "config.json", wait=False):
        assert now_playing(tmp_path)["a"] >= 5
        os.utime(tmp_path / PLAYING, (0, 0))
        assert now_playing(tmp_path) is None
        (tmp_path / PLAYING).write_text('{"ages": ')
        assert now_playing(tmp_path) is None
