"""Inspect's `sandbox()` on an episode's runtime.

Inspect copies a sample's files, runs its setup and injects its tools through `exec` and `write_file`.
"""

import asyncio
import errno
import os
import posixpath
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import nullcontext
from contextvars import copy_context
from typing import Any, NamedTuple, TypeVar

import anyio
from inspect_ai.model import get_model
from inspect_ai.util import (
    ExecResult,
    LimitExceededError,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from inspect_ai.util._sandbox.environment import RootAccess

from pytest_vf.errors import Fault, describe
from pytest_vf.formats.compose import ComposeService
from pytest_vf.formats.inspect_ai.compose_layouts import Layout
from pytest_vf.formats.inspect_ai.models import IS_SCORING
from pytest_vf.interception.pipeline import Pipeline
from pytest_vf.sandbox.process import Process, Stream, drain
from pytest_vf.sandbox.runtime import Platform, Runtime

T = TypeVar("T")
PROVIDER = "vf"
_SHELL = "vf-exec"  # the name under which the shell says that it cannot start a command
_IN_FOLDER = ["/bin/sh", "-c", 'cd "$1" && shift && exec "$@"', _SHELL]
_CANNOT_EXECUTE = 126
# Root may run these scripts, so they take no program from a folder that the agent can write to.
_OF_THE_SYSTEM = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_READ = """
[ -f "$0" ] && exec head -c "$1" "$0"
[ -d "$0" ] || [ ! -e "$0" ] && exec cat "$0"
echo Invalid argument >&2; exit 1
"""
_WRITE = '[ -e "$1" ] || mkdir -p "$1" && exec tee "$0" >/dev/null'
_FILE_ERRORS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.EINVAL, errno.ENAMETOOLONG)
_FILE_SECONDS = 600
_READY_SECONDS = 300
_PIECE = 1 << 20


class _Ended(NamedTuple):
    exit_code: int | None
    """None if the command timed out."""
    stdout: bytes
    stderr: bytes


class Sandboxes:
    """The containers of one episode. If one breaks, the episode ends, whatever the eval's code catches."""

    def __init__(self, runtime: Runtime, layout: Layout, agent: Pipeline) -> None:
        self._runtime = runtime
        self._layout = layout
        self._agent = agent
        self._context = copy_context()
        self._fault: asyncio.Future[Fault] = asyncio.get_running_loop().create_future()
        self._tasks: set[asyncio.Task[Any]] = set()
        workdir = runtime.workdir
        if (layout.sandbox.image or layout.sandbox.dockerfile) and not runtime.sandbox.workdir:
            workdir = runtime.image_workdir or "/"
        self._main = Environment(self, runtime, workdir)
        self.by_name = {layout.name: self._main}
        for name in layout.sandbox.services or ():
            service = runtime.in_service(name)
            self.by_name[name] = Environment(self, service, service.workdir)

    async def around(self, play: Callable[[], Awaitable[T]]) -> T:
        """Start the sandbox as Compose would, and play a sample in it."""

        async def start_and_play() -> T:
            with self._agent.clock.paused():
                if self._layout.platform:
                    await self._check_platform(self._layout.platform)
                if self._layout.service:
                    await self._start(self._layout.service)
            return await play()

        playing = asyncio.create_task(start_and_play())
        either: list[asyncio.Future[Any]] = [playing, self._fault]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if self._fault.done():
                raise self._fault.result()
            return playing.result()
        finally:
            tasks = [playing, *self._tasks]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def guard(self, work: Coroutine[Any, Any, T]) -> T:
        """Work on the runtime for Inspect. Setting up and scoring are outside the agent's time limit."""
        is_solving = bool(self._agent.trace.calls) and not IS_SCORING.get()
        task = self._begin(work)
        either: list[asyncio.Future[Any]] = [task, self._agent.ended]
        try:
            with nullcontext() if is_solving else self._agent.clock.paused():
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if is_solving and self._agent.trace.stop_condition == "timeout":
                raise LimitExceededError("custom", value=0, limit=0, message="timeout")
            return await asyncio.shield(task)
        finally:
            task.cancel()
            with anyio.CancelScope(shield=True):  # a scorer must not start while the command is being killed
                await asyncio.wait([task])

    def _begin(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        # In a scorer's context, the judge would capture the requests of a runtime's SDK.
        task = asyncio.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._note_end)
        return task

    def _note_end(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, SandboxUserUnsupportedError) and not self._fault.done():
            self._fault.set_result(error if isinstance(error, Fault) else Fault("runtime", describe(error)))

    async def _check_platform(self, wanted: str) -> None:
        machine = (await self._runtime.run(["uname", "-m"])).stdout.strip()
        if Platform.named(*wanted.split("/")).machine != machine:
            problem = f"The eval asks for {wanted}, and the sandbox is {machine}."
            raise Fault("runtime", f"{problem} For Docker, set DOCKER_DEFAULT_PLATFORM={wanted}.")

    async def _start(self, service: ComposeService) -> None:
        if self._layout.sandbox.services:  # they share this file with the sandbox
            add = ["sh", "-c", 'echo "127.0.0.1 $0" >>/etc/hosts', self._layout.name]
            if (await self._runtime.as_user("root").run(add, env=_OF_THE_SYSTEM)).exit_code:
                raise Fault("runtime", f"The services cannot be told the name {self._layout.name}.")
        if command := self._start_command(service):
            process = await self._runtime.spawn([*_IN_FOLDER, self._main.workdir, *command])
            self._begin(self._watch(process))
        if ready := service.ready_command():
            check = [*_IN_FOLDER, self._main.workdir, *ready]
            try:
                async with asyncio.timeout(_READY_SECONDS):
                    while (await self._runtime.run(check)).exit_code:  # noqa: ASYNC110
                        await asyncio.sleep(0.2)
            except TimeoutError:
                raise Fault("runtime", f"The sandbox was not ready in {_READY_SECONDS} s.") from None

    def _start_command(self, service: ComposeService) -> list[str]:
        entrypoint: Sequence[str] | None = service.entrypoint
        command: Sequence[str] | None = service.command
        if entrypoint is not None:  # which sets the image's CMD aside too
            return [*entrypoint, *(command or ())]
        entrypoint = self._runtime.image_entrypoint
        if command is None:
            command = self._runtime.image_command
        if entrypoint is None or command is None:
            problem = f"{type(self._runtime).__name__} cannot read how an image starts."
            raise Fault("runtime", f"{problem} Set the service's entrypoint and command in a Compose file.")
        return [*entrypoint, *command]

    async def _watch(self, process: Process) -> None:
        """Raise a `Fault` if the sandbox's own command fails. A signal may well be the agent's doing."""
        await process.close_stdin()
        output = b""
        while piece := await process.read():
            output = (output + piece[1])[-1000:]
        code = await process.wait()
        if 0 < code < 128:
            raise Fault(
                "runtime", f"The sandbox's command ended with {code}: {output.decode(errors='replace')}"
            )


@sandboxenv(name=PROVIDER)
class Environment(SandboxEnvironment):  # type: ignore[misc]
    """One container, with the results and the exceptions of Inspect's own `docker` provider."""

    def __init__(self, sandboxes: Sandboxes, runtime: Runtime, workdir: str) -> None:
        super().__init__()
        self.workdir = workdir
        self._sandboxes = sandboxes
        self._runtime = runtime
        self._env = {}
        if not runtime.isolated:  # or all samples would share one server of the injected tools
            self._env["INSPECT_SANDBOX_TOOLS_DIR"] = f"{runtime.scratch}/tools"
        try:
            runtime.as_user("root")
        except Fault as fault:  # Inspect would try root in each sample, also in one that does not need it
            self._root_access = RootAccess("unusable", str(fault))

    @classmethod
    async def sample_init(cls, task_name: str, config: Any, metadata: Any) -> dict[str, "Environment"]:
        return dict(get_model().api.sandboxes.by_name)

    @classmethod
    async def sample_cleanup(cls, task_name: str, config: Any, environments: Any, interrupted: bool) -> None:
        """Leave the containers, which the episode removes."""

    def default_polling_interval(self) -> float:
        return 2 if self._runtime.remote else 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> Any:
        argv = [*_IN_FOLDER, self._absolute(cwd or ""), *map(str, cmd)]
        kept = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        ended = await self._run(argv, env or {}, user, input or b"", timeout, kept)
        stdout = ended.stdout.decode(errors="replace")
        stderr = ended.stderr.decode(errors="replace")
        if ended.exit_code is None:
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, truncated_output=stdout + stderr or None, reason="command")
        if ended.exit_code == _CANNOT_EXECUTE and stderr.startswith(f"{_SHELL}: "):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(ended.exit_code == 0, ended.exit_code, stdout, stderr)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        too_many = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE + 1
        data = await self._on_file(_READ, file, str(too_many), user, b"", too_many)
        if len(data) == too_many:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._on_file(_WRITE, file, posixpath.dirname(self._absolute(file)), user, contents, _PIECE)

    async def _on_file(
        self, script: str, file: str, argument: str, user: str | None, stdin: str | bytes, kept: int
    ) -> bytes:
        """Run a script on a file. The runtime's own `read` and `write` would pass over the user's rights."""
        argv = ["/bin/sh", "-c", script, self._absolute(file), argument]
        ended = await self._run(argv, _OF_THE_SYSTEM, user, stdin, _FILE_SECONDS, max(kept, _PIECE))
        if ended.exit_code is None:
            raise SandboxTimeoutError(f"Timed out on {file}", reason="command")
        if not ended.exit_code:
            return ended.stdout[:kept]
        problem = ended.stderr.decode(errors="replace").strip()
        for code in _FILE_ERRORS:
            if problem.endswith(os.strerror(code)):
                raise OSError(code, os.strerror(code), file)
        raise RuntimeError(f"Cannot use {file}: {problem}")

    def _absolute(self, path: str) -> str:
        return posixpath.join(self.workdir, path)

    async def _run(
        self,
        argv: list[str],
        env: Mapping[str, str],
        user: str | None,
        stdin: str | bytes,
        timeout: float | None,
        kept: int,
    ) -> _Ended:
        """Run a command, and keep the last bytes of each stream. No mistake of the caller is a fault."""
        if any("\0" in word for word in (*argv, *env, *env.values())):
            raise ValueError("embedded null byte")  # Inspect tells the model of an error with these words
        argv = [word.encode(errors="replace").decode() for word in argv]
        data = stdin.encode() if isinstance(stdin, str) else stdin

        async def run() -> _Ended:
            try:
                runtime = self._runtime.as_user(user) if user else self._runtime
                process = await runtime.spawn(argv, env={**self._env, **env})
                return await _communicate(process, data, timeout, kept)
            except Fault:
                if user and await self._lacks(user):
                    raise SandboxUserUnsupportedError(f"The sandbox has no user {user}.") from None
                raise

        return await self._sandboxes.guard(run())

    async def _lacks(self, user: str) -> bool:
        name = user.partition(":")[0]
        if name.isdigit():
            return False
        return (await self._runtime.run(["id", "--", name], env=_OF_THE_SYSTEM)).exit_code == 1


async def _communicate(process: Process, stdin: bytes, timeout: float | None, kept: int) -> _Ended:
    async def feed() -> None:
        for start in range(0, len(stdin), _PIECE):
            await process.write(stdin[start : start + _PIECE])
        await process.close_stdin()

    outputs = {"stdout": bytearray(), "stderr": bytearray()}

    def keep(stream: Stream, data: bytes) -> None:
        outputs[stream] += data
        del outputs[stream][:-kept]

    exit_code = await drain(process, keep, timeout, feeding=asyncio.create_task(feed()))
    return _Ended(exit_code, bytes(outputs["stdout"]), bytes(outputs["stderr"]))
