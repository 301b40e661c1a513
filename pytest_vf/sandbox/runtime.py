"""The base class of runtimes, which are where an episode's commands run."""

import asyncio
import errno
import logging
import os
import platform
import posixpath
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from secrets import token_hex
from typing import ClassVar, NamedTuple, Self, TypeVar

from pytest_vf.errors import Fault, describe
from pytest_vf.sandbox.egress import Egress
from pytest_vf.sandbox.entries import Entry
from pytest_vf.sandbox.process import Process, Result
from pytest_vf.sandbox.sandbox_settings import Network, Sandbox
from pytest_vf.threads import in_thread
from pytest_vf.timing.clock import EPISODE_CLOCK, HOOK_CLOCK, paused

T = TypeVar("T")
_LONGEST_ARGUMENT = 100_000  # Linux refuses one over 128 KiB


class Platform(NamedTuple):
    """The operating system and processor of a runtime, which decide what programs it can run."""

    system: str
    """`linux` or `darwin`."""
    machine: str
    """`x86_64` or `aarch64`."""

    @classmethod
    def named(cls, system: str, machine: str) -> "Platform":
        """Return the platform with these names, reading `amd64` and `arm64` as their synonyms."""
        return cls(system, {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine))

    @classmethod
    def of_host(cls) -> "Platform":
        """Return the platform of this machine."""
        return cls.named(sys.platform, platform.machine())


class Runtime(ABC):
    """The place where an episode's commands run and its files live, such as a container.

    An async hook gets it by the parameter `runtime`. To add a kind of runtime, subclass this and implement
    the abstract methods.

        @vf.reward
        async def tests_pass(self, runtime: vf.Runtime) -> bool:
            return (await runtime.run("python -m unittest", timeout=60)).exit_code == 0
    """

    Settings: ClassVar[type[Sandbox]] = Sandbox
    isolated: ClassVar[bool] = True
    """False if commands reach the host. Such a runtime is used for them only when the user names it."""
    remote: ClassVar[bool] = False
    """True if it runs on other machines. This one's cores and memory then set no limit on how many run."""
    lacks: ClassVar[tuple[str, ...]] = ()
    """The settings of a sandbox that it cannot honour, such as `"dockerfile"`."""

    run_name = ""
    """The name of the run's folder, for labels."""
    workdir: str
    """The folder in which commands start."""
    scratch: str
    """A folder outside the working folder, for a harness's own files."""
    image_workdir: str | None = None
    image_entrypoint: Sequence[str] | None = None
    image_command: Sequence[str] | None = None
    """The image's ENTRYPOINT and CMD, which are not run. Each is None if the runtime does not read it."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.programs: dict[Path, str] = {}
        self.on_connection: Callable[[str, bool], None] = lambda host, allowed: None
        self._egress: Egress | None = None
        self._proxy_variables: dict[str, str] = {}

    @classmethod
    def cannot_provide(cls, sandbox: Sandbox) -> str | None:
        """Return why it cannot give this sandbox, or None if it can. Such tasks are skipped."""
        for name in cls.lacks:
            if getattr(sandbox, name):
                return f"cannot give the task its {name}"
        return None

    def diagnose(self) -> str:
        """Describe its state for `vf doctor`, or raise a `Fault` with the fix. It must download nothing."""
        return "installed" if self.isolated else "ready; it is no sandbox"

    def clean(self, everything: bool = False) -> list[str]:
        """Remove the sandboxes that runs have left, for `vf clean`. Return a line for each one found."""
        return []

    @abstractmethod
    async def prepare(self) -> Platform:
        """Do what many episodes can share, such as pulling an image."""

    @abstractmethod
    async def start(self, programs: Sequence[Path] = ()) -> list[str]:
        """Start the sandbox, set `workdir` and `scratch`, and return the paths inside of `programs`."""

    @abstractmethod
    async def stop(self) -> None:
        """Remove the sandbox, leaving nothing behind. Called even if `start` failed or was cancelled."""

    @abstractmethod
    async def start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        """Start a process in the working folder, with `env` added to the sandbox's variables."""

    @abstractmethod
    async def put(self, entries: Sequence[Entry]) -> None:
        """Create these absolute paths and their parents, replacing what is there."""

    @abstractmethod
    async def get(self, path: PurePosixPath) -> list[Entry]:
        """Return the file or folder at an absolute path, named from `.`, without the links inside it."""

    @abstractmethod
    async def reach(self, port: int) -> int:
        """Return a port on the runtime's loopback that leads to this port on the host's."""

    async def expose(self, port: int) -> int:
        """Return a port on the host's loopback that leads to this port on the runtime's."""
        raise Fault("runtime", f"{type(self).__name__} cannot expose a port.")

    async def confirm_alive(self) -> None:
        """Raise a `Fault` if the sandbox is lost. Commands that die with it may seem only to have failed."""
        return

    def as_user(self, user: str | None) -> Self:
        """Return this runtime with its commands run as another user. None stands for the image's own."""
        stays_root = not self.sandbox.user and user in ("0", "root")
        if user != self.sandbox.user and not stays_root:
            raise Fault("runtime", f"{type(self).__name__} cannot change the user of a running sandbox.")
        return self

    def in_service(self, name: str) -> Self:
        """Return this runtime with its commands and files in one of the sandbox's `services`."""
        raise Fault("runtime", f"{type(self).__name__} cannot run commands in a service.")

    async def spawn(self, argv: Sequence[str], *, env: Mapping[str, str] | None = None) -> Process:
        """Start a process in the working folder, and return it without waiting for it."""
        return await self.start_process(argv, {**self._proxy_variables, **(env or {})})

    async def run(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Result:
        """Run a shell string or an argv list. At the timeout, it and all that it started are killed."""
        argv = await self._argv_of(command)
        if any("\0" in word for word in argv):
            return Result(126, "", "a command cannot hold a NUL character\n")
        # A command with a timeout of its own does not count against the hook's.
        with nullcontext() if timeout is None else paused(HOOK_CLOCK):
            process = await self.spawn(argv, env=env)
            return await process.communicate(timeout)

    async def read(self, path: str | PurePosixPath) -> bytes:
        """Return the bytes of a file. A missing file raises `FileNotFoundError`."""
        entries = await self.get(self._absolute(path))
        if not entries:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), str(self._absolute(path)))
        if not isinstance(entries[0].data, bytes):
            raise OSError(errno.EISDIR, "Is a directory", str(path))
        return entries[0].data

    async def write(self, path: str | PurePosixPath, data: str | bytes) -> None:
        """Write a file, creating its folders and replacing what is there."""
        target = self._absolute(path)
        await self.put([Entry.of_text(target, data) if isinstance(data, str) else Entry(target, data)])

    async def upload(self, source: str | Path, path: str | PurePosixPath = ".") -> None:
        """Copy a host file to `path`, or a host folder's contents into it."""
        target = self._absolute(path)
        if target == PurePosixPath(self.workdir) and await in_thread(Path(source).is_file):
            target /= Path(source).name
        await self.put(await in_thread(lambda: list(Entry.of_host(Path(source), target))))

    async def download(self, path: str | PurePosixPath, target: str | Path) -> None:
        """Copy a file to the host path `target`, or a folder's contents into it."""
        entries = await self.get(self._absolute(path))
        if entries and entries[0].data is not None and await in_thread(Path(target).is_dir):
            target = Path(target, PurePosixPath(path).name)
        await in_thread(Entry.write_all, entries, Path(target))

    @asynccontextmanager
    async def fresh(self, *paths: str | PurePosixPath, sandbox: Sandbox | None = None) -> AsyncIterator[Self]:
        """Start a runtime like this one, with copies of these files or folders and nothing else of it.

        A path that does not exist is left out, as are the links inside a folder.
        """

        async def same_programs(platform: Platform) -> list[Path]:
            return list(self.programs)

        settings = self.sandbox
        if sandbox is not None:  # only the settings that are particular to this kind of runtime stay
            given = {name: getattr(sandbox, name) for name in Sandbox.model_fields}
            settings = settings.model_copy(update=given)
        other = type(self)(settings)
        other.on_connection = self.on_connection
        other.run_name = self.run_name
        async with other.running(same_programs):
            await other.end_setup()
            for path in paths:
                with suppress(FileNotFoundError):
                    await self.copy_to(other, path)
            yield other
            await other.confirm_alive()

    async def copy_to(self, other: "Runtime", path: str | PurePosixPath) -> None:
        """Copy a file or a folder to the same path in another runtime."""
        entries = await self.get(self._absolute(path))
        await other.put([replace(entry, path=other._absolute(path) / entry.path) for entry in entries])

    @asynccontextmanager
    async def running(self, install: Callable[[Platform], Awaitable[Sequence[Path]]]) -> AsyncIterator[Self]:
        """Internal: start the runtime for one episode, and stop it when the block ends."""
        try:
            try:
                await self._prepare_and_start(install)
            except Fault:
                raise
            except Exception as error:
                raise Fault("runtime", f"The runtime did not start: {describe(error)}") from None
            yield self
        finally:
            if self._egress:
                self._egress.close()
            await self._stop_even_if_cancelled()

    async def end_setup(self) -> None:
        """Internal: change from the policy `setup_network` to the policy `network`."""
        await self.set_network(self.sandbox.network or "none")

    async def set_network(self, policy: Network) -> None:
        """Change the network policy, and cut the connections that were opened under another one."""
        if self.sandbox.is_wired and policy != "open":
            raise Fault(
                "runtime",
                "A sandbox whose network is open from the start cannot be limited."
                " Use `setup_network` for that.",
            )
        if self._egress:
            self._egress.switch(policy)
        elif self.isolated and not self.sandbox.is_wired and policy != "none":
            self._egress = Egress(policy, lambda host, allowed: self.on_connection(host, allowed))
            host_port = await self._egress.listen()
            url = f"http://127.0.0.1:{await self.reach(host_port)}"
            local = ["127.0.0.1", "localhost", *(self.sandbox.services or ())]
            variables = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(local)}
            self._proxy_variables = variables | {name.upper(): value for name, value in variables.items()}

    async def _prepare_and_start(self, install: Callable[[Platform], Awaitable[Sequence[Path]]]) -> None:
        with paused(HOOK_CLOCK):
            target = await self._within_prepare_timeout(self.prepare())
            programs = await install(target)
        with ExitStack() as clocks:
            if self.remote:  # a platform may keep us waiting for our turn
                clocks.enter_context(paused(HOOK_CLOCK))
                clocks.enter_context(paused(EPISODE_CLOCK))
            paths = await self.start(programs)
        self.programs = dict(zip(programs, paths, strict=True))
        await self.set_network(self.sandbox.setup_network or self.sandbox.network or "none")

    async def _within_prepare_timeout(self, work: Awaitable[T]) -> T:
        seconds = self.sandbox.prepare_timeout
        try:
            return await asyncio.wait_for(work, seconds)
        except TimeoutError:
            problem = f"The image was not ready in {seconds} s. The limit is prepare_timeout."
            raise Fault("runtime", problem) from None

    async def _stop_even_if_cancelled(self) -> None:
        stopping = asyncio.ensure_future(self.stop())
        try:
            await asyncio.shield(stopping)
        except asyncio.CancelledError:
            await asyncio.wait([stopping])
            raise
        except Exception as error:  # the score is already known, and sound
            logging.getLogger(__name__).warning("The runtime did not stop cleanly: %s", error)

    async def _argv_of(self, command: str | Sequence[str]) -> list[str]:
        if not isinstance(command, str):
            argv = list(map(str, command))
        elif len(command.encode(errors="replace")) > _LONGEST_ARGUMENT:
            script = f"{self.scratch}/command-{token_hex(4)}.sh"
            await self.write(script, command)
            argv = ["sh", script]
        else:
            argv = ["sh", "-c", command]
        return [word.encode(errors="replace").decode() for word in argv]

    def _absolute(self, path: str | PurePosixPath) -> PurePosixPath:
        return PurePosixPath(posixpath.normpath(posixpath.join(self.workdir, path)))
