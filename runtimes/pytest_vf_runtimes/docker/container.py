"""One container, whose first process lives as long as our connection to its stdin."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from secrets import token_hex
from typing import Any

import pytest_vf as vf
from pytest_vf.extend import start_thread
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.docker import engine
from pytest_vf_runtimes.docker.attached import Attached
from pytest_vf_runtimes.relay import relay_source

# As process 1, the relay is out of reach of an agent's `pkill python`. Its stand-in, a shell
# that waits for a subshell, also reaps orphans. The greeting is read by `start`.
_MAIN = r"""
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


class Container:
    stdio: Attached

    def __init__(self) -> None:
        self.name = f"vf-{cleanup.OWNER}-{token_hex(4)}"
        self.owner = (0, 0)
        self.unwritable: list[str] = []
        self.has_relay = False
        self.commands: list[Attached] = []
        self._starting: Future[Any] | None = None

    async def start(self, image: str, scratch: str, limits: dict[str, Any], options: dict[str, Any]) -> None:
        engine.count_container(made=True)
        self._starting = start_thread(self._create, image, scratch, limits, options)
        with engine.faults("The container did not start"):
            self.stdio = Attached(await asyncio.wrap_future(self._starting))
        said = {"stdout": "", "stderr": ""}
        while not said["stdout"].endswith(("ready relay\n", "ready idle\n")):
            if (piece := await self.stdio.read()) is None:
                raise vf.Fault(
                    "runtime", f"The container ended as it started. {said['stderr'][-1000:]}".strip()
                )
            said[piece[0]] += piece[1].decode(errors="replace")
        for key, _, value in (line.partition(" ") for line in said["stdout"].splitlines()):
            if key == "owner":
                self.owner = (int(value.partition(":")[0]), int(value.partition(":")[2]))
            elif key == "unwritable":
                self.unwritable.append(value)
        self.has_relay = said["stdout"].endswith("relay\n")

    def _create(self, image: str, scratch: str, limits: dict[str, Any], options: dict[str, Any]) -> Any:
        api = engine.api()
        api.create_container(
            image,
            name=self.name,
            entrypoint=["sh", "-c", _MAIN],
            command=[scratch, relay_source()],
            stdin_open=True,
            labels={engine.OWNER_LABEL: cleanup.OWNER},
            healthcheck={"test": ["NONE"]},
            use_config_proxy=False,  # the user's proxy settings may hold a password
            host_config=api.create_host_config(
                auto_remove=True, init=False, log_config={"type": "none"}, **limits
            ),
            **options,
        )
        connection = api.attach_socket(self.name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        api.start(self.name)
        return connection

    async def remove(self) -> None:
        if self._starting is None:
            return
        with suppress(Exception):  # a cancelled start goes on in its thread
            self.commands.append(Attached(await asyncio.wrap_future(self._starting)))
        try:
            await engine.call(engine.remove_container, self.name)
            engine.count_container(made=False)
        finally:
            for streams in self.commands:
                streams.close()
