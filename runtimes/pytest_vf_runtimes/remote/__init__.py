"""Sandboxes on another machine, which are driven through the stdin and stdout of one process there."""

import asyncio
import json
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from copy import copy
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field

import pytest_vf as vf
from pytest_vf.extend import Count, in_thread, once, public_url
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.conventions import PROGRAMS, program_paths
from pytest_vf_runtimes.relay.ports import Stdio
from pytest_vf_runtimes.relay.relayed_runtime import RelayedRuntime
from pytest_vf_runtimes.relay.remote_client import SERVER, RemoteClient
from pytest_vf_runtimes.relay.remote_inside import UNFIT_IMAGE
from pytest_vf_runtimes.remote import retrying
from pytest_vf_runtimes.remote.archives import archive_of
from pytest_vf_runtimes.remote.image_config import ImageConfig
from pytest_vf_runtimes.remote.ownership import OWNER, Listed, labels_for

T = TypeVar("T")
Remedy = Literal["wait", "retry", "stop"]
ANSWER_SECONDS = 120
_TRIES = 3


class RemoteSettings(vf.Sandbox):
    lifetime: Count = Field(default=4 * 3600, exclude=True)  # so that a resume may have a longer one
    """The seconds after which the platform ends a sandbox, whatever has become of its runner."""


class RemoteRuntime(RelayedRuntime):
    """A runtime on a hosted platform or a cluster.

    A subclass makes the platform's calls. This class does the waits, retries, labels and clean-up.
    """

    Settings: ClassVar[type[RemoteSettings]] = RemoteSettings
    remote = True
    lacks: ClassVar[tuple[str, ...]] = ("services", "max_processes")
    scratch = "/tmp/.vf"
    sandbox: RemoteSettings
    _command_client: RemoteClient

    platform_name: ClassVar[str]
    image = ImageConfig()
    """What of the image's config the platform does not apply, so that we must."""

    def __init__(self, sandbox: vf.Sandbox) -> None:
        super().__init__(sandbox)
        self.resources = AsyncExitStack()
        """What a subclass puts here is closed before the sandbox is removed."""
        self._creating: asyncio.Task[str] | None = None
        self._uid = 0

    @abstractmethod
    async def build(self, archive: Path | None) -> Any:
        """Make what sandboxes start from: the image, with this archive unpacked in `PROGRAMS`."""

    @abstractmethod
    async def create(self, built: Any, labels: dict[str, str]) -> str:
        """Ask for a sandbox with the lifetime, resources and network of the settings, and give its id."""

    @abstractmethod
    async def attach(self, sandbox_id: str, argv: Sequence[str]) -> Stdio:
        """Wait until the sandbox is up, and start a process there that has no time limit."""

    @abstractmethod
    async def remove(self, sandbox_id: str) -> None:
        """Remove a sandbox, which may be gone already."""

    @abstractmethod
    async def listed(self) -> list[Listed]:
        """Return the sandboxes that have the labels of `ownership.MARK`."""

    @abstractmethod
    def remedy(self, error: Exception) -> Remedy:
        """Say what to do about an error of the platform.

        `wait` is for a quota or a rate limit, `stop` for what every try would meet, and `retry` for the rest.
        """

    async def prepare(self) -> vf.Platform:
        if refusal := self.cannot_provide(self.sandbox):  # as for a sandbox that `fresh` was given
            raise vf.Fault("runtime", f"{self.platform_name} {refusal}.")
        return vf.Platform("linux", "x86_64")

    async def start(self, programs: Sequence[Path] = ()) -> list[str]:
        archive = await once(archive_of, tuple(programs)) if programs else None
        settings = self.sandbox.model_dump_json(
            exclude={"env", "network", "setup_network", "user", "workdir"}
        )
        key = f"{settings} {archive} {self.edition()}"
        built = await self._within_prepare_timeout(self.shared(key, lambda helper: helper.build(archive)))
        await self.start_from(built)
        return list(program_paths(programs))

    def edition(self) -> str:
        """Return a text that changes when what `build` gave is too old to be used."""
        return ""

    def first_folder(self) -> str | None:
        """Return the working folder, or None for the one in which the platform starts a process."""
        return self.sandbox.workdir

    async def start_from(self, built: Any) -> None:
        """Start a sandbox from what `build` gave, trying again if that may help."""
        for attempt in range(1, _TRIES + 1):
            try:
                await self._try_to_start(built)
                return
            except Exception as error:
                is_fatal = error.fatal if isinstance(error, vf.Fault) else self.remedy(error) != "retry"
                if is_fatal or attempt == _TRIES:
                    raise self._fault("did not start a sandbox", error, is_fatal) from None
            with suppress(Exception):  # the cleanup process tries again
                await self.stop()
            await asyncio.sleep(attempt * retrying.FIRST_PAUSE)

    async def shared(self, key: str, work: Callable[[Self], Awaitable[T]]) -> T:
        """Call `work` with a helper, once for all the runtimes of this kind that pass this key."""
        result: T = await once(_run_shared, _SharedWork(type(self), key, self.helper(), work))
        return result

    def helper(self, **settings: object) -> Self:
        """Return another runtime of this kind, for our own use. It needs `start_from` and `stop`."""
        other = type(self)(self.sandbox.model_copy(update={"user": None, "workdir": None, **settings}))
        other.run_name = self.run_name
        return other

    async def unpack(self, archive: Path, folder: str = PROGRAMS) -> None:
        """Send an archive through the relay, where the platform has no better way."""
        script = 'mkdir -p "$0" && exec tar -xzof - -C "$0"'
        tar = await self._command_client.spawn("/", ["sh", "-c", script, folder], {})
        with archive.open("rb") as file:
            while data := await in_thread(file.read, 1 << 20):
                await tar.write(data)
        result = await tar.communicate()
        if result.exit_code:
            raise vf.Fault("runtime", f"Cannot unpack the agent's program in the sandbox: {result.stderr}")

    def as_user(self, user: str | None) -> Self:
        if self._uid and user not in (None, self.sandbox.user, str(self._uid)):
            raise vf.Fault("runtime", f"The image does not start as root, so no command can run as {user}.")
        other = copy(self)
        other._user = user or self.image.user
        return other

    async def confirm_alive(self) -> None:
        try:
            await asyncio.wait_for(self._command_client.ping(), ANSWER_SECONDS)
        except TimeoutError:
            raise vf.Fault("runtime", f"The sandbox on {self.platform_name} has stopped answering.") from None

    async def stop(self) -> None:
        creating = self._creating
        self._creating = None
        try:
            await self.resources.aclose()
        finally:
            if creating:
                await self._remove_once_created(creating)

    async def retry_while_busy(self, call: Callable[[], Awaitable[T]], seconds: float | None = None) -> T:
        """Call again for as long as the platform says to wait.

        By default it gives up after `lifetime`, by when every sandbox that filled a quota has ended.
        """
        return await retrying.retry_while_busy(
            call,
            lambda error: self.remedy(error) == "wait",
            self.platform_name,
            seconds or self.sandbox.lifetime,
        )

    def diagnose(self) -> str:
        found = asyncio.run(self._ours())
        lines = [f"signed in, with {len(found) or 'no'} sandboxes of ours", *map(str, found)]
        if found:
            lines.append("`vf clean` removes those that are left over.")
        return "\n".join(lines)

    def clean(self, everything: bool = False) -> list[str]:
        return asyncio.run(self._remove_all(lambda one: everything or one.is_left_over))

    def remove_those_of(self, owner: str) -> None:
        """Remove the sandboxes that one process made. The cleanup process calls this."""
        asyncio.run(self._remove_all(lambda one: one.labels.get(OWNER) == owner))

    async def _try_to_start(self, built: Any) -> None:
        sandbox = self.sandbox
        sandbox_id = await self.retry_while_busy(lambda: self._create(built))
        self.sandbox_id = sandbox_id
        self._user = sandbox.user or self.image.user
        variables = [f"{name}={value}" for name, value in self.image.env.items()]
        argv = ["env", *variables, *SERVER] if variables else SERVER
        stdio = await self.retry_while_busy(lambda: self.attach(sandbox_id, argv))
        state = await self._start_relay(stdio)
        self._command_client.end_message = (
            f"The sandbox {sandbox_id} on {self.platform_name} was lost. It was ended or cut off, ran out of "
            f"memory, or reached its `lifetime` of {sandbox.lifetime} s."
        )
        self.workdir = state["workdir"]
        self.image_workdir = state["image_workdir"]
        self._uid = state["uid"]

    async def _start_relay(self, stdio: Stdio) -> Any:
        """Start the sandbox's end of the relay, and return what it reports of the sandbox."""
        client = self._command_client = RemoteClient(stdio)
        self.resources.push_async_callback(client.close)
        settings = {
            "user": self._user,
            "workdir": self.first_folder(),
            "scratch": self.scratch,
        }
        try:
            return json.loads(await asyncio.wait_for(client.start_server(settings), ANSWER_SECONDS))
        except vf.Fault:
            if UNFIT_IMAGE in client.last_output:
                raise vf.Fault("runtime", client.last_output, fatal=True) from None
            raise

    async def _create(self, built: Any) -> str:
        """Ask for a sandbox. If we are cancelled the request goes on, so `stop` learns what to remove."""
        self._count_for_cleanup(made=True)
        self._creating = asyncio.create_task(self.create(built, labels_for(self.run_name)))
        try:
            return await asyncio.shield(self._creating)
        except Exception as error:
            if self.remedy(error) != "retry":  # after any other failure, the sandbox may exist
                self._count_for_cleanup(made=False)
            raise

    async def _remove_once_created(self, creating: asyncio.Task[str]) -> None:
        await asyncio.wait([creating], timeout=10)
        if not creating.done():  # the cleanup process removes what may yet come of it
            creating.cancel()
        elif not creating.exception():
            await self.retry_while_busy(lambda: self.remove(creating.result()), ANSWER_SECONDS)
            self._count_for_cleanup(made=False)

    def _count_for_cleanup(self, made: bool) -> None:
        settings = self.sandbox.model_dump(mode="json", exclude=set(vf.Sandbox.model_fields))
        cleanup.count(_remove_those_of, type(self).__module__, type(self).__qualname__, settings, made=made)

    async def _ours(self) -> list[Listed]:
        try:
            found = await asyncio.wait_for(self.retry_while_busy(self.listed), ANSWER_SECONDS)
        except Exception as error:
            raise self._fault("did not list its sandboxes", error) from None
        return [one for one in found if one.is_ours]

    async def _remove_all(self, is_chosen: Callable[[Listed], bool]) -> list[str]:
        at_once = asyncio.Semaphore(16)

        async def remove(one: Listed) -> str:
            if not is_chosen(one):
                return f"kept {one}"
            async with at_once:
                await self.retry_while_busy(lambda: self.remove(one.id), ANSWER_SECONDS)
            return f"removed {one}"

        results = await asyncio.gather(*map(remove, await self._ours()), return_exceptions=True)
        for result in results:
            if isinstance(result, Exception):
                raise self._fault("did not remove a sandbox", result)
        return list(map(str, results))

    def _fault(self, what: str, error: Exception, fatal: bool = False) -> vf.Fault:
        cause = str(error) if isinstance(error, vf.Fault) else f"{type(error).__name__}: {error}"
        message = public_url(f"{self.platform_name} {what}. {cause.strip(': ')}")
        return vf.Fault("runtime", message, fatal=fatal)


@dataclass(frozen=True)
class _SharedWork:
    """An argument for `once`. Two are equal if their kind and key are, whichever episode made them."""

    kind: type
    key: str
    helper: RemoteRuntime = field(compare=False)
    work: Callable[[Any], Awaitable[Any]] = field(compare=False)


def _run_shared(shared: _SharedWork) -> Any:
    """Do shared work on a loop of its own, so that it outlives the episode that asked first."""
    helper = shared.helper
    try:
        return asyncio.run(helper.retry_while_busy(lambda: shared.work(helper)))
    except vf.Fault:
        raise
    except Exception as error:
        raise helper._fault("could not be prepared", error, fatal=True) from None


def _remove_those_of(owner: str, module: str, name: str, settings: dict[str, Any]) -> None:
    kind = getattr(import_module(module), name)
    kind(kind.Settings(**settings)).remove_those_of(owner)
