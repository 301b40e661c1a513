import errno
import os

import pytest

from pytest_vf.records.syncing import Syncer
from support.project import wait_until


def test_a_file_and_its_folders_are_synced_while_the_run_goes_on(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    file = tmp_path / "run/episodes.jsonl"
    file.parent.mkdir()
    file.touch()
    Syncer(tmp_path).add(file)
    wait_until(lambda: len(synced) == 3)
    assert synced == {path.stat().st_ino for path in (file, file.parent, tmp_path)}


@pytest.mark.parametrize(("number", "is_lost"), [(errno.EIO, True), (errno.EINVAL, False)])
def test_a_failed_sync_is_reported_unless_the_disk_has_none(tmp_path, monkeypatch, number, is_lost):
    def fail(descriptor):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fail)
    (tmp_path / "file").touch()
    syncer = Syncer(tmp_path)
    syncer.add(tmp_path / "file")
    if is_lost:
        with pytest.raises(OSError, match="Input/output"):
            syncer.finish()
    else:
        assert syncer.finish() is None
