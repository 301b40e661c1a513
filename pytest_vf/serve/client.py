"""The client of `vf serve`."""

import asyncio
import random
from typing import Any, Self

import aiohttp

from pytest_vf.errors import Fault
from pytest_vf.models.certificates import certificates_for
from pytest_vf.records import wire
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json

_jitter = random.Random()


class Client:
    """Asks `vf serve` for episodes. A call waits while the server is full.

    If you cancel a call, the server cancels its episodes.

        async with vf.Client("http://127.0.0.1:8700") as client:
            episodes = await client.run_group("t0", 4)
    """

    _http: aiohttp.ClientSession

    def __init__(self, url: str, *, token: str | None = None) -> None:
        self._url = url.rstrip("/")
        self._headers = {"Content-Type": wire.MEDIA_TYPE}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    async def __aenter__(self) -> Self:
        timeout = aiohttp.ClientTimeout(sock_connect=30)
        connector = aiohttp.TCPConnector(limit=0, ssl=certificates_for(self._url))
        self._http = aiohttp.ClientSession(headers=self._headers, timeout=timeout, connector=connector)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def info(self) -> Json:
        """Return the server's tasksets with their task ids, and its models."""
        found: Json = await self._ask("info", None)
        return found

    async def run_rollout(
        self, task: str, *, model: str | None = None, sampling: Json | None = None, taskset: str | None = None
    ) -> Episode:
        """Play one episode of the task with this id."""
        order = {"task": task, "model": model, "sampling": sampling or {}, "taskset": taskset}
        reply = await self._ask("run_rollout", order)
        return wire.from_wire(reply["episodes"][0])

    async def run_group(
        self,
        task: str,
        n: int,
        *,
        model: str | None = None,
        sampling: Json | None = None,
        taskset: str | None = None,
    ) -> list[Episode]:
        """Play `n` episodes of the task with this id, with their group rewards and advantages."""
        order = {"task": task, "n": n, "model": model, "sampling": sampling or {}, "taskset": taskset}
        reply = await self._ask("run_group", order)
        return [wire.from_wire(episode) for episode in reply["episodes"]]

    async def _ask(self, route: str, order: Json | None) -> Any:
        method = "POST" if order else "GET"
        data = wire.pack(order) if order else None
        while True:
            async with self._http.request(method, f"{self._url}/{route}", data=data) as reply:
                if reply.status == 200:
                    return wire.unpack(await reply.read())
                if reply.status != 503 or "Retry-After" not in reply.headers:
                    raise Fault("runner", f"{route} gave HTTP {reply.status}: {await reply.text()}")
            await asyncio.sleep(_jitter.uniform(0.5, 1.5))
