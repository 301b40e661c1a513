"""Gets a run's files onto the disk soon after they are written, without making an episode wait for that."""

import os
import sys
import threading
from pathlib import Path

from pytest_vf.config.files import sync

_DELAY_SECONDS = 1


class Syncer:
    """Syncs the files that it is told of, within a second and on a thread of its own."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._waiting: set[Path] = set()
        self._timer: threading.Timer | None = None
        self._failure: OSError | None = None
        self._lock = threading.Lock()

    def add(self, file: Path) -> None:
        """Sync this file soon. Raise if an earlier sync has failed, since that file may be lost."""
        with self._lock:
            self._waiting.add(file)
            if self._timer is None:
                self._timer = threading.Timer(_DELAY_SECONDS, self._sync_all)
                self._timer.daemon = True
                self._timer.start()
        if self._failure:
            raise self._failure

    def finish(self) -> None:
        """Sync what is waiting now, and raise if any sync has failed."""
        if timer := self._timer:
            timer.cancel()
            timer.join()
        self._sync_all()
        if self._failure:
            raise self._failure

    def _sync_all(self) -> None:
        with self._lock:
            files = self._waiting
            self._waiting = set()
            self._timer = None
        # A new file is safe only once the folders that lead to it are.
        folders = {folder for file in files for folder in file.parents if folder.is_relative_to(self._top)}
        if sys.platform == "win32":  # which cannot open a folder
            folders = set()
        try:
            for path in (*files, *folders):
                descriptor = os.open(path, os.O_RDONLY if path in folders else os.O_RDWR)
                try:
                    sync(descriptor)
                finally:
                    os.close(descriptor)
        except OSError as error:
            self._failure = error
