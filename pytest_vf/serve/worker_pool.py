"""Episodes on Ray actors, which are started as work arrives and ended when it stops."""

import asyncio
import time
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import ray

from pytest_vf.config.sources import Layers
from pytest_vf.errors import Fault
from pytest_vf.records import wire
from pytest_vf.records.messages import Json
from pytest_vf.run import protocol
from pytest_vf.run.run import Observer, Run
from pytest_vf.run.worker import Worker
from pytest_vf.serve.catalog import Catalog, Order, RunStopped, tasksets_in
from pytest_vf.serve.routes import play_here

_CALLS: ContextVar[list[Any]] = ContextVar("vf_calls")
_TRIES = 3
_UNCAPPED = 100_000
_IDLE_SECONDS = 120
_EPISODES_PER_STEP = 16
"""With this many on the least busy worker, another is started."""


class _Worker:
    """A Ray actor, with a run of its own for its slots. It reports its spending with each order."""

    def __init__(self, path: Path, layers: Layers) -> None:
        self._catalog = Catalog(tasksets_in(path), layers, Observer())
        self._catalog.run.scheduler.budgets = []
        self._catalog.worker.shared.meter.on_call = lambda _, *call: _CALLS.get().append(call)
        self._catalog.start()

    async def play(self, order: Order) -> bytes:
        calls: list[Any] = []
        _CALLS.set(calls)
        return wire.pack([await play_here(self._catalog, order), calls])

    async def ping(self) -> None:
        return None


@dataclass(eq=False)
class _Member:
    """An actor of the pool. Its `load` is how many episodes it is playing."""

    actor: Any
    ready: asyncio.Future[Any]
    load: int = 0
    idle_since: float = 0


class Pool:
    """Plays each order on the least busy of up to `most` Ray actors."""

    def __init__(self, address: str, path: Path, layers: Layers, most: int | None) -> None:
        own = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if address == "local" else {}
        ray.init(address, log_to_driver=False, logging_level="ERROR", **own)
        self.most: int = most or int(ray.cluster_resources().get("CPU", 1))
        self._kind = ray.remote(num_cpus=1, max_concurrency=10_000)(_Worker)
        self._arguments = (path.resolve(), layers)
        self._members: list[_Member] = []
        self._run = Run(layers.resolve().model_copy(update={"concurrency": _UNCAPPED}), Observer())
        """It keeps the budget for all workers."""
        self._front = Worker.in_process_of(self._run)
        self._numbers = count()
        self._run.attach(self._front.receive)

    async def play(self, order: Order) -> list[Json]:
        name = str(next(self._numbers))
        scored = False
        try:
            alike = hash((order.taskset, order.n))  # such orders cost about the same
            if not await asyncio.wrap_future(self._front.ask_for_slot(protocol.Ask(name, alike))):
                raise RunStopped(self._run)
            episodes, calls = await self._play_remotely(order)
            for call in calls:
                self._front.send(protocol.Spent(name, *call))
            scored = not any(episode.get("error") for episode in episodes)
            return list(episodes)
        finally:
            self._front.send(protocol.Ended(name, scored))

    async def _play_remotely(self, order: Order) -> Any:
        """Play an order on an actor. It is played again only if that dies, and never for a low reward."""
        for _ in range(_TRIES):
            member = self._least_busy()
            member.load += order.n
            call = member.actor.play.remote(order)
            try:
                return wire.unpack(await call)
            except asyncio.CancelledError:
                ray.cancel(call)
                raise
            except ray.exceptions.RayActorError as error:
                cause = str(error)
                self._remove(member)
            finally:
                member.load -= order.n
                member.idle_since = time.monotonic()
                asyncio.get_running_loop().call_later(_IDLE_SECONDS + 1, self._shrink)
        raise Fault("runner", f"{_TRIES} Ray workers died on this request. {cause[-1500:]}")

    def close(self) -> None:
        for member in list(self._members):
            self._remove(member)
        ray.shutdown()

    def _least_busy(self) -> _Member:
        """Return the worker for the next order, and start another if even that one is busy.

        A new worker gets no order until it runs, since the cluster may have no room for it.
        """
        running = [member for member in self._members if member.ready.done()]
        best = min(running or self._members, key=lambda member: member.load, default=None)
        is_growing = len(running) < len(self._members)
        may_grow = not is_growing and len(self._members) < self.most
        if best is None or (may_grow and best.load >= _EPISODES_PER_STEP):
            actor = self._kind.remote(*self._arguments)
            self._members.append(_Member(actor, asyncio.gather(actor.ping.remote(), return_exceptions=True)))
        return best or self._members[-1]

    def _shrink(self) -> None:
        for member in list(self._members):
            if not member.load and time.monotonic() - member.idle_since > _IDLE_SECONDS:
                self._remove(member)

    def _remove(self, member: _Member) -> None:
        if member in self._members:
            self._members.remove(member)
            ray.kill(member.actor)
