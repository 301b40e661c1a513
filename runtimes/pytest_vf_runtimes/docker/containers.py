"""The containers of an episode: the sandbox itself, and its services."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from secrets import token_hex
from typing import Any

import pytest_vf as vf
from pytest_vf.extend import Service, start_thread
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.docker import engine
from pytest_vf_runtimes.docker.attached import Attached
from pytest_vf_runtimes.docker.images import Image
from pytest_vf_runtimes.relay import ports_inside
from pytest_vf_runtimes.relay.ports import source_of

# The sandbox's first process. It prints the lines that `SandboxContainer.start` reads, and then becomes the
# relay, which as process 1 is out of reach of an agent's `pkill python`. Without Python it stays a shell that
# waits for a subshell, and so also reaps orphans.
_FIRST_PROCESS = r"""
while read -r key first _; do
    case $key in Uid:) uid=$first ;; Gid:) gid=$first ;; esac
done </proc/1/status
echo "owner $uid:$gid"
mkdir -p "$0" 2>/dev/null || echo "unwritable $0"
[ -w . ] || (set -- * .[!.]*; [ "$*" = '* .[!.]*' ] && echo "unwritable $PWD")
if python3 -I -S -c 'from __future__ import annotations; import _socket' 2>/dev/null; then
    echo "ready relay"
    exec python3 -I -S -c "$1"
fi
echo "ready idle"
trap '' INT
while :; do (read -r _; exit 7); [ $? = 7 ] && exit; done
"""
_READY_SECONDS = 300


def limits_of(settings: vf.Sandbox | Service) -> dict[str, object]:
    """Return the keys of a container's host config that limit its processors and memory."""
    memory = settings.memory_mb and settings.memory_mb << 20
    return {
        "nano_cpus": settings.cpus and int(settings.cpus * 1e9),
        "mem_limit": memory,
        "memswap_limit": memory,
    }


class Container:
    """A container that is removed however its start went: by `remove`, or else by the cleanup process."""

    def __init__(self) -> None:
        self.name = f"vf-{cleanup.OWNER}-{token_hex(4)}"
        self.owner = (0, 0)
        """The uid and gid of the files that are put into it."""
        self._starting: Future[None] | None = None
        self._connections: list[Attached] = []

    def adopt(self, connection: Any) -> Attached:
        """Wrap a connection of the SDK to this container, and close it at the latest with the container."""
        streams = Attached(connection)
        self._connections = [other for other in self._connections if not other.closed]
        self._connections.append(streams)
        return streams

    async def remove(self) -> None:
        if self._starting is None:
            return
        try:
            with suppress(Exception):  # a cancelled start goes on in its thread
                await asyncio.wrap_future(self._starting)
            await engine.call(engine.remove_container, self.name)
            engine.count_container(made=False)
        finally:
            for streams in self._connections:
                streams.close()

    async def _start_in_thread(self, what: str, start: Callable[[], None]) -> None:
        engine.count_container(made=True)
        self._starting = start_thread(start)
        with engine.faults(f"{what} did not start"):
            await asyncio.wrap_future(self._starting)

    def _create(self, image: str, host_config: dict[str, Any], **options: Any) -> None:
        api = engine.api()
        api.create_container(
            image,
            name=self.name,
            labels={engine.OWNER_LABEL: cleanup.OWNER},
            use_config_proxy=False,  # the user's proxy settings may hold a password
            host_config=api.create_host_config(**host_config),
            **options,
        )


class SandboxContainer(Container):
    """A container for commands. Its first process lives as long as our connection to its stdin."""

    stdio: Attached

    def __init__(self) -> None:
        super().__init__()
        self.unwritable: list[str] = []
        """The folders that its user needs, and can neither make nor write to."""
        self.has_relay = False

    async def start(
        self, image: str, scratch: str, host_config: dict[str, Any], options: dict[str, Any]
    ) -> None:
        def start() -> None:
            self._create(
                image,
                {"auto_remove": True, "init": False, "log_config": {"type": "none"}, **host_config},
                entrypoint=["sh", "-c", _FIRST_PROCESS],
                command=[scratch, source_of(ports_inside)],
                stdin_open=True,
                healthcheck={"test": ["NONE"]},
                **options,
            )
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            self.stdio = self.adopt(engine.api().attach_socket(self.name, streams))
            engine.api().start(self.name)

        await self._start_in_thread("The container", start)
        for line in await self._read_greeting():
            key, _, value = line.partition(" ")
            if key == "owner":
                uid, _, gid = value.partition(":")
                self.owner = (int(uid), int(gid))
            elif key == "unwritable":
                self.unwritable.append(value)
            elif key == "ready":
                self.has_relay = value == "relay"

    async def _read_greeting(self) -> list[str]:
        output = {"stdout": "", "stderr": ""}
        while not output["stdout"].endswith(("ready relay\n", "ready idle\n")):
            piece = await self.stdio.read()
            if piece is None:
                problem = f"The container ended as it started. {output['stderr'][-1000:]}"
                raise vf.Fault("runtime", problem.strip())
            stream, data = piece
            output[stream] += data.decode(errors="replace")
        return output["stdout"].splitlines()


class ServiceContainer(Container):
    """The container of a service. It shares the sandbox's network, and so its policy."""

    def __init__(self, name: str, service: Service, image: Image) -> None:
        super().__init__()
        self._title = f"The service {name}"
        self._service = service
        self.image = image
        self.workdir = service.workdir or image.workdir or "/"

    async def start(self, network_of: SandboxContainer) -> None:
        """Start it, and wait until it is ready."""

        def start() -> None:
            self._create(
                self.image.id,
                {"network_mode": f"container:{network_of.name}", **limits_of(self._service)},
                **self._service.model_dump(include={"command", "entrypoint", "user"}),
                environment=self._service.env,
                working_dir=self._service.workdir,
            )
            engine.api().start(self.name)

        await self._start_in_thread(self._title, start)
        try:
            async with asyncio.timeout(_READY_SECONDS):
                while not await engine.call(self._is_ready):  # noqa: ASYNC110
                    await asyncio.sleep(0.2)
        except TimeoutError:
            raise vf.Fault("runtime", f"{self._title} was not ready in {_READY_SECONDS} s.") from None

    def _is_ready(self) -> bool:
        api = engine.api()
        state = api.inspect_container(self.name)["State"]
        if not state["Running"] and (state["ExitCode"] or self._service.ready):
            output = api.logs(self.name, tail=20).decode(errors="replace")
            raise vf.Fault("runtime", f"{self._title} ended with {state['ExitCode']}:\n{output}")
        if self._service.ready is None:
            return True
        check = api.exec_create(self.name, self._service.ready)
        api.exec_start(check)
        return bool(api.exec_inspect(check)["ExitCode"] == 0)
