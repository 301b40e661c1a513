import os
import threading
from pathlib import Path

import pytest_vf as vf
from pytest_vf.records.playing import PLAYING
from support.project import wait_until


class Waits(vf.Task):
    @vf.reward
    def is_shown(self):
        return wait_until(Path("run", PLAYING).exists)


class Waiting(vf.Taskset):
    __test__ = False

    def load(self):
        return [Waits(id="t", prompt="t")]


def test_what_is_playing_is_written_without_a_sync(project, model, monkeypatch):
    syncing = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: syncing.add(threading.current_thread().name))
    summary = vf.evaluate(Waiting, model="m", base_url=model.url, out="run").summary

    assert summary.cells[0].mean == 1
    assert syncing
    assert "vf-playing" not in syncing
