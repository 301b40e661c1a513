"""The sandbox's end of the relay on another machine, where it is not the sandbox's first process.

It runs on the image's own Python, from 3.8 on.
"""

from __future__ import annotations

import grp
import json
import os
import pwd
import selectors
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pytest_vf_runtimes.relay.commands_inside import READY, STDERR, STDOUT, CommandServer, prctl
from pytest_vf_runtimes.relay.ports_inside import HEADER

PING, TAKEN = range(32, 34)
"""The number of a TAKEN frame is how many more bytes of commands' output the host has read."""
WINDOW = 4 << 20
"""The most output that may be in transit. A platform would store any amount ahead of a command's end."""
UNFIT_IMAGE = "An image needs sh, python3 and its user."
"""Written to stderr, this tells the host that another try with the same image would fail too."""
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36


class RemoteServer(CommandServer):
    def __init__(self) -> None:
        super().__init__()
        self.in_transit = 0
        self.paused: list[tuple[int, int]] = []
        """The commands' pipes that are not read while the window is full, as (number, pipe)."""

    def send(self, kind: int, number: int, data: bytes = b"") -> None:
        frame = HEADER.pack(kind, number, len(data)) + data
        self.output.write(frame)
        self.output.flush()
        if kind in (STDOUT, STDERR):
            self.in_transit += len(data)

    def handle(self, kind: int, number: int, data: bytes) -> None:
        if kind == PING:
            self.send(PING, number)
        elif kind == TAKEN:
            self.in_transit -= number
            while self.paused:
                command, pipe = self.paused.pop()
                self.selector.register(pipe, selectors.EVENT_READ, (self.forward, (command, pipe)))
        else:
            super().handle(kind, number, data)

    def forward(self, subject: tuple[int, int], events: int) -> None:
        if self.in_transit < WINDOW:
            super().forward(subject, events)
        else:
            _, pipe = subject
            self.selector.unregister(pipe)
            self.paused.append(subject)

    def user_settings(self, user: str | None) -> tuple[Callable[[], None] | None, dict[str, str]]:
        if not user or os.getuid():
            return None, {}
        uid, gid, groups, home = look_up(user)
        return partial(_change_ids, uid, gid, groups), {"HOME": home}


def _change_ids(uid: int, gid: int, groups: list[int]) -> None:
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)


def look_up(user: str) -> tuple[int, int, list[int], str]:
    """Return the uid, gid, other groups and home of `USER[:GROUP]`. As in Docker, a number needs no entry."""
    name, _, group = user.partition(":")
    entry = next((one for one in pwd.getpwall() if name in (one.pw_name, str(one.pw_uid))), None)
    gid: int | None
    if group.isdigit():
        gid = int(group)
    else:
        gid = next((one.gr_gid for one in grp.getgrall() if one.gr_name == group), None)
    if not (entry or name.isdigit()) or (group and gid is None):
        raise ValueError(f"The image has no user {user}.")
    if entry is None:
        return int(name), gid or 0, [], "/"
    if gid is None:
        return entry.pw_uid, entry.pw_gid, os.getgrouplist(entry.pw_name, entry.pw_gid), entry.pw_dir
    return entry.pw_uid, gid, [], entry.pw_dir


def _make_folder(path: str, user: str | None) -> None:
    with suppress(FileExistsError):
        os.makedirs(path)  # noqa: PTH103 (pathlib is slow to import)
        if user and not os.getuid():
            os.chown(path, *look_up(user)[:2])


def _set_up(settings: dict[str, Any]) -> dict[str, Any]:
    """Check the user and make the folders. Return what the host needs to know of the sandbox."""
    user = settings["user"]
    start = os.getcwd()  # noqa: PTH109
    image_workdir = None if start == "/" else start
    workdir = settings["workdir"] or image_workdir or "/workspace"
    if user and os.getuid() not in (0, look_up(user)[0]):
        raise ValueError(f"The sandbox does not start as root, so it cannot run commands as {user}.")
    _make_folder(settings["scratch"], user)
    try:
        _make_folder(workdir, user)
    except PermissionError:
        if settings["workdir"]:
            raise
        workdir = "/tmp/workspace"
        _make_folder(workdir, user)
    return {"workdir": workdir, "image_workdir": image_workdir, "uid": os.getuid()}


def main(settings: dict[str, Any]) -> None:
    # Agents stop their own servers with `pkill python`. Commands would inherit SIG_IGN.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    prctl(_PR_SET_NAME, b"vf-relay")
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        state = _set_up(settings)
    except ValueError as error:
        sys.exit(f"{UNFIT_IMAGE} {error}")
    except OSError as error:
        sys.exit(str(error))
    server = RemoteServer()
    server.send(READY, 0, json.dumps(state).encode())
    server.run()
