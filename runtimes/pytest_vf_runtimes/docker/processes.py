"""A command in a container."""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import count
from secrets import token_hex
from typing import Any, Self

import pytest_vf as vf
from pytest_vf.extend import Stream
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.conventions import IN_FOLDER, KILL_SECONDS, kill_command
from pytest_vf_runtimes.docker import engine
from pytest_vf_runtimes.docker.attached import Attached
from pytest_vf_runtimes.docker.containers import Container
from pytest_vf_runtimes.docker.end_mark import EndMark

# The SDK loses output that arrives with the HTTP headers, so the command waits for our first line.
# That line is its script, where an agent's `pkill -f` cannot match it.
_LAUNCH = 'read -r vf_script && eval "$vf_script"'
_DRAIN = "sleep 3; cat || while read -r _; do :; done"
# The engine closes a command's output 2 s after its end, and a background process would die at its next
# line. So the shell outlives the command, and leaves a reader on each pipe that is or may be still in use.
_OUTLIVE = (
    f"trap : HUP INT QUIT TERM; exec 3>&2 2>/dev/null; (exec 2>&3 3>&-; {IN_FOLDER}); code=$?; "
    "for pipe in /proc/$$/fd/1 /proc/$$/fd/3; do for other in /proc/[0-9]*/fd/[0-9]*; do "
    "case $other in /proc/1/* | /proc/$$/*) continue ;; esac; "
    '[ "$other" -ef $pipe ] || [ ! -e "$other" ] || continue; '
    f"(exec 4<$pipe 3>&- >/dev/null; sh -c '{_DRAIN}' <&4 4<&- &); break; "
    "done; done"
)
_SIGNALLED = 128
_KILLED = 137


class DockerProcess(vf.Process):
    def __init__(self, container: Container, exec_id: str, streams: Attached, tag: str, user: str) -> None:
        self._container = container
        self._id = exec_id
        self._streams = streams
        self._tag = tag
        self._user = user
        self._first_output: bytes | None = None
        self._marks: dict[Stream, EndMark] = {"stdout": EndMark(tag), "stderr": EndMark(tag)}

    @classmethod
    async def start(
        cls,
        container: Container,
        folder: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        user: str,
        outlives: bool = True,
    ) -> Self:
        tag = token_hex(8)
        # The words travel in variables, or `pgrep -f` would find each command twice.
        words = {f"VF_WORD_{number}": word for number, word in enumerate(argv)}
        script = "set --" + "".join(f' "${name}"' for name in words) + f"; unset {' '.join(words)}; "
        mark = EndMark(tag).command
        script += f"{_OUTLIVE}; {mark}; {mark} >&3; exit $code" if outlives else IN_FOLDER

        def begin() -> tuple[str, Any]:
            command = ["sh", "-c", _LAUNCH, folder]
            variables = {**env, **words, cleanup.TAG: tag}
            options = {"stdin": True, "environment": variables, "workdir": "/", "user": user}
            exec_id = engine.api().exec_create(container.name, command, **options)["Id"]
            return exec_id, engine.api().exec_start(exec_id, socket=True)

        exec_id, connection = await engine.call(begin)
        streams = container.adopt(connection)
        await streams.write(f"{script}\n".encode())
        return cls(container, exec_id, streams, tag, user)

    async def read(self) -> tuple[Stream, bytes] | None:
        while piece := await self._streams.read():
            stream, data = piece
            if self._first_output is None:
                self._first_output = data[:500]
            if output := self._marks[stream].without_it(data):
                return stream, output
        return None

    async def write(self, data: bytes) -> None:
        await self._streams.write(data)

    async def close_stdin(self) -> None:
        self._streams.close_stdin()

    async def wait(self) -> int:
        code = await self._exit_code()
        # A shell that was killed prints no mark.
        is_cut = self._streams.ended and not all(mark.was_seen for mark in self._marks.values())
        if is_cut and code <= _SIGNALLED:
            raise _cut_off()
        # The engine reports a killed container later than the commands that died with it.
        if code == _KILLED and await self._run(["sh", "-c", ":"]):
            raise vf.Fault("runtime", "The container was killed from outside.")
        return code

    async def kill(self) -> None:
        self._streams.close()  # while its output waits to be read, the engine reports no other command's end
        await self._run(kill_command(self._tag))

    async def _exit_code(self) -> int:
        for attempt in count():
            state = await engine.call(engine.api().exec_inspect, self._id)
            if state["ExitCode"] is not None and not state["Running"]:
                break
            if self._streams.ended:  # the engine notes a command's end before it closes the streams
                raise _cut_off()
            await asyncio.sleep(min(0.01 * attempt, 0.5))
        self._streams.close()
        if state["ExitCode"] and not state["Pid"]:  # the code is the engine's, and not the command's
            reason = (self._first_output or b"").decode(errors="replace").strip()
            raise vf.Fault("runtime", f"The engine could not start a command. {reason}".strip())
        return int(state["ExitCode"])

    async def _run(self, argv: list[str]) -> int:
        """Run a short command of our own in the same container, and return its exit code."""
        try:
            async with asyncio.timeout(KILL_SECONDS):
                process = await self.start(self._container, "/", argv, {}, self._user, outlives=False)
                while await process.read():
                    pass
                return await process._exit_code()
        except TimeoutError:
            raise vf.Fault("runtime", "The container has stopped answering.") from None


def _cut_off() -> vf.Fault:
    return vf.Fault("runtime", "The connection to the engine broke while a command ran.")
