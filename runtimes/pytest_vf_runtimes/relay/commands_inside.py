"""The sandbox's end of the relay, where it also starts commands.

It runs on the image's own Python, from 3.8 on.
"""

from __future__ import annotations

import json
import os
import selectors
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress

from pytest_vf_runtimes.relay.ports_inside import CHUNK, PortServer

READY, SPAWN, STDIN, STDOUT, STDERR, EXIT = range(16, 22)
_PR_SET_DUMPABLE = 4


class CommandServer(PortServer):
    def __init__(self) -> None:
        super().__init__()
        prctl(_PR_SET_DUMPABLE, 0)  # so that no command can open our streams through /proc
        self.children: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}
        """By process id: the command's number, and its process."""
        self.outputs: dict[int, dict[int, int]] = {}
        """By the number of a running command: its open pipes, each with its kind of frame."""
        self.inputs: dict[int, tuple[int, list[bytes]]] = {}
        """By a command's number: the pipe to its stdin, and the pieces that it has yet to take."""
        # A signal writes to this pipe, so the loop wakes when a child ends.
        woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.selector.register(woken, selectors.EVENT_READ, (self.reap, woken))

    def handle(self, kind: int, number: int, data: bytes) -> None:
        if kind == SPAWN:
            self.spawn(number, *json.loads(data))
        elif kind != STDIN:
            super().handle(kind, number, data)
        elif number in self.inputs:
            pipe, unsent = self.inputs[number]
            if not unsent:
                self.selector.register(pipe, selectors.EVENT_WRITE, (self.feed, number))
            unsent.append(data)

    def spawn(self, number: int, argv: list[str], env: dict[str, str], user: str | None) -> None:
        (stdin, feeder) = os.pipe()
        (out, stdout) = os.pipe()
        (err, stderr) = os.pipe()
        self.inputs[number] = (feeder, [])
        self.outputs[number] = {out: STDOUT, err: STDERR}
        for pipe in (feeder, out, err):
            os.set_blocking(pipe, False)
        for pipe in (out, err):
            self.selector.register(pipe, selectors.EVENT_READ, (self.forward, (number, pipe)))
        try:
            change_user, user_env = self.user_settings(user)
            # Not posix_spawn, which cannot start a session on conda's builds of Python.
            child = subprocess.Popen(
                argv,
                executable="/bin/sh",
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **user_env, **env},
                preexec_fn=change_user,
                start_new_session=True,
            )
            self.children[child.pid] = number, child
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            self.send(STDERR, number, str(error).encode())
            self.end(number, 126)
        for pipe in (stdin, stdout, stderr):
            os.close(pipe)

    def user_settings(self, user: str | None) -> tuple[Callable[[], None] | None, dict[str, str]]:
        """Return what a new process must call to become this user, and the variables that this changes."""
        return None, {}

    def feed(self, number: int, events: int) -> None:
        """Write the next piece to a command's stdin. An empty piece stands for the end of its input."""
        if number not in self.inputs:
            return
        pipe, unsent = self.inputs[number]
        if not unsent[0]:
            self.close_input(number)
            return
        try:
            written = os.write(pipe, unsent[0])
        except BlockingIOError:
            return
        except OSError:
            self.close_input(number)
            return
        unsent[0] = unsent[0][written:]
        if not unsent[0]:
            del unsent[0]
        if not unsent:
            self.selector.unregister(pipe)

    def close_input(self, number: int) -> None:
        if number in self.inputs:
            pipe, unsent = self.inputs.pop(number)
            if unsent:
                self.selector.unregister(pipe)
            os.close(pipe)

    def forward(self, subject: tuple[int, int], events: int) -> None:
        """Send a command's output to the host.

        Once the command has ended, what it left in the background is read and dropped, so that it can go on.
        """
        number, pipe = subject
        with suppress(BlockingIOError):
            data = os.read(pipe, CHUNK)
            if not data:
                self.outputs.get(number, {}).pop(pipe, None)
                self.selector.unregister(pipe)
                os.close(pipe)
            elif number in self.outputs:
                self.send(self.outputs[number][pipe], number, data)

    def reap(self, woken: int, events: int) -> None:
        """Collect the children that have ended, among them the orphans that we inherit."""
        os.read(woken, CHUNK)
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if pid in self.children:
                    number, child = self.children.pop(pid)
                    code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
                    child.returncode = code  # or Popen would wait for that id again
                    self.end(number, code)

    def end(self, number: int, code: int) -> None:
        """Send the rest of a command's output, and then its exit code."""
        for pipe, kind in self.outputs.pop(number).items():
            with suppress(BlockingIOError):
                rest = os.read(pipe, 1 << 20)  # no less than a pipe holds
                for start in range(0, len(rest), CHUNK):
                    self.send(kind, number, rest[start : start + CHUNK])
        self.close_input(number)
        self.send(EXIT, number, str(code).encode())


def prctl(option: int, value: int | bytes) -> None:
    """Set an option of this process, unless this Python lacks ctypes."""
    with suppress(ImportError):
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def main(folders: list[str]) -> None:
    """Make these folders, and serve as the sandbox's first process."""
    signal.signal(signal.SIGINT, lambda *_: None)  # commands would inherit SIG_IGN
    for folder in folders:
        os.makedirs(folder, exist_ok=True)  # noqa: PTH103 (pathlib is slow to import)
    server = CommandServer()
    server.send(READY, 0)
    server.run()
