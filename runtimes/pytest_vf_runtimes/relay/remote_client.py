"""The host's end of the relay to a sandbox on another machine."""

import asyncio

from pytest_vf_runtimes.relay import remote_inside
from pytest_vf_runtimes.relay.command_client import READ_PROGRAM, CommandClient
from pytest_vf_runtimes.relay.commands_inside import STDERR, STDOUT
from pytest_vf_runtimes.relay.ports import Stdio
from pytest_vf_runtimes.relay.remote_inside import PING, TAKEN, UNFIT_IMAGE, WINDOW

_IF_PYTHON = (
    f'command -v python3 >/dev/null && exec python3 "$@"; echo "{UNFIT_IMAGE} It has no python3." >&2'
)
SERVER = ("sh", "-c", f"{_IF_PYTHON}; exit 127", "sh", *READ_PROGRAM)
"""The command that a platform must start in the sandbox."""


class RemoteClient(CommandClient):
    """Also checks that the sandbox is still there, and tells it how much output has arrived."""

    modules = (*CommandClient.modules, remote_inside)

    def __init__(self, stdio: Stdio) -> None:
        self._taken = 0
        """The bytes of commands' output that have arrived since the last TAKEN frame."""
        self._pings: dict[int, asyncio.Future[None]] = {}
        super().__init__(stdio)

    async def ping(self) -> None:
        """Wait until the sandbox has answered."""
        number = next(self._numbers)
        answered = self._pings[number] = asyncio.get_running_loop().create_future()
        await self.send(PING, number)
        await self.while_alive(answered)

    async def handle(self, kind: int, number: int, data: bytes) -> None:
        if kind == PING and number in self._pings:
            self._pings.pop(number).set_result(None)
        await super().handle(kind, number, data)
        if kind in (STDOUT, STDERR):
            self._taken += len(data)
        if self._taken >= WINDOW // 4:
            self._start(self.send(TAKEN, self._taken))
            self._taken = 0
